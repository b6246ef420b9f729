"""What `compare` writes, and its numbers for each head. A change is a model's less the first's."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypedDict

import numpy as np

from bert_attn_jax.numbering import head_name
from bert_attn_jax.results import wording
from bert_attn_jax.results.attention import HeadResult
from bert_attn_jax.results.common import (
    FALSE_DISCOVERY_RATE,
    Band,
    Format,
    Grid,
    Tested,
    entry,
)
from bert_attn_jax.results.rows import (
    MOST_PRINTED,
    Printed,
    Row,
    each_head,
    interval_columns,
    tested_cells,
    tested_columns,
)
from bert_attn_jax.results.statistics import (
    Statistic,
    bounds_of,
    count_significant,
    falling,
    fitting_format,
    grid,
    highest_of,
    shown_as_change,
)

TITLE = "What changed between the models"


class ComparedScore(TypedDict):
    """One of `analyze`'s numbers for each head. The entries before `first` are a `Statistic`'s."""

    analysis: str
    name: str
    variant: str
    label: str
    phrase: str
    format: str
    rare: bool
    # The inputs or the words that it is a mean over.
    count: int
    first: Grid
    # For each model after the first.
    later: list[Tested]


class CompareResult(HeadResult):
    """Its `model` is the last one."""

    # As they were given, with any @revision that is no commit.
    models: list[str]
    revisions: list[str | None]
    weights_sha256: list[str]
    inputs: int
    pieces: int
    # For each model after the first.
    divergence: list[Grid]
    divergence_intervals: list[Band | None]
    scores: list[ComparedScore]


COMPARE = Format("compare", CompareResult, 1)
SCORES_TABLE = "compare_scores"


def short_names(models: list[str]) -> list[str]:
    """As little of their ends as tells them apart. Equal ones get their number."""
    parts = [re.split(r"[/\\]|@(?=\D)", one.rstrip("/\\")) for one in models]
    for kept in range(1, max(map(len, parts)) + 1):
        if len(set(names := ["/".join(its[-kept:]) for its in parts])) == len(set(models)):
            break
    return [f"{one} ({at})" if names.count(one) > 1 else one for at, one in enumerate(names, 1)]


def steps_of(models: list[str]) -> list[int] | None:
    """If the models are named after their steps, and those rise. A bare name may be of any step."""
    found = [re.search(r"(?i)(?:step|checkpoint|ckpt)[-_]?(\d+)/?$", one) for one in models]
    steps = [int(match[1]) for match in found if match]
    return steps if all(found) and steps == sorted(set(steps)) else None


class HeadChange(NamedTuple):
    score: ComparedScore
    place: tuple[int, int]

    @property
    def name(self) -> str:
        score = self.score
        return wording.phrase(score["phrase"], score["label"], score["variant"])

    @property
    def short_name(self) -> str:
        """For a figure: a relation goes unexplained."""
        return self.name.replace(wording.relation_label(self.score["name"]), self.score["name"])

    @property
    def last(self) -> Tested:
        return self.score["later"][-1]


def largest_changes(result: CompareResult, most: int) -> list[HeadChange]:
    """Of shares and accuracies in the last model, the largest first. Each head's largest only."""
    main = [one for one in result["scores"] if one["phrase"] and not one["rare"]]
    sizes = np.abs(grid([one["later"][-1]["change"] for one in main]))
    return [
        HeadChange(main[int(sizes[:, layer, head].argmax())], (layer, head))
        for layer, head in falling(sizes.max(axis=0))[:most]
        if sizes[:, layer, head].any()
    ]


def statistics(result: CompareResult) -> Iterator[Statistic]:
    first, *later = short_names(result["models"])
    format_ = fitting_format(grid(result["divergence"]))
    each = zip(later, result["divergence"], result["divergence_intervals"], strict=True)
    for name, values, band in reversed(list(each)):
        yield Statistic(
            *("compare", TITLE, "divergence", "Divergence from the first model"),
            f"The Jensen-Shannon divergence, in nats, between a head's attention in {name} and in"
            f" {first}: 0 if it is the same, and 0.69 if it has nothing in common.",
            *(grid(values), bounds_of(band), format_),
            variant=name * (len(later) > 1),
            in_profile=name == later[-1],
        )
    for score in result["scores"]:
        if not score["rare"]:
            yield Statistic(
                *("compare", "Change from the first model to the last"),
                *(f"{score['analysis']}:{score['name']}", f"Change: {score['label']}"),
                f"This score in {later[-1]}, less the same in {first}.",
                **shown_as_change(score["later"][-1]),
                format=score["format"],
                variant=score["variant"],
                in_profile=False,
            )


def tables(result: CompareResult) -> dict[str, Iterable[Row]]:
    each = zip(result["divergence"], result["divergence_intervals"], strict=True)
    rows = [
        {"model": model, **row, "divergence": entry(values, *at), **interval_columns(band, *at)}
        for model, (values, band) in zip(result["models"][1:], each, strict=True)
        for at, row in each_head(result)
    ]
    return {"compare": rows, SCORES_TABLE: _score_rows(result)}


def _score_rows(result: CompareResult) -> Iterator[Row]:
    """Too many for a list, with twenty models."""
    for number, model in enumerate(result["models"][1:]):
        for score in result["scores"]:
            keys = {"model": model, "result": score["analysis"], "statistic": score["name"]}
            keys |= {"variant": score["variant"]}
            for at, row in each_head(result):
                first, tested = entry(score["first"], *at), score["later"][number]
                values = {"first": first, "value": round(first + entry(tested["change"], *at), 6)}
                yield keys | {"count": score["count"]} | row | values | tested_columns(tested, *at)


def finding(result: CompareResult) -> str:
    first, *_, last = short_names(result["models"])
    if not (values := grid(result["divergence"][-1])).any():
        return f"No head's attention differs between {first} and {last}."
    head, most = highest_of(values)
    format_, by_layer = fitting_format(values), values.mean(axis=1)
    return (
        f"From {first} to {last}, head {head} moved most, by {most:{format_}} nats. The mean of all"
        f" heads is {values.mean():{format_}}, and that of layer {by_layer.argmax() + 1}, the"
        f" highest, is {by_layer.max():{format_}}."
    )


def tests_finding(result: CompareResult) -> str:
    tested = [q for score in result["scores"] if (q := score["later"][-1]["q"]) is not None]
    if not tested:
        return "There are too few inputs to test the changes in the heads' scores."
    return (
        f"In the last model, {count_significant(tested):,} of {grid(tested).size:,} scores of"
        " single heads differ from the first's, at a false-discovery rate of"
        f" {FALSE_DISCOVERY_RATE:.0%}."
    )


def printed(result: CompareResult) -> Printed:
    rows = [
        [
            head_name(*one.place),
            entry(result["divergence"][-1], *one.place),
            one.name,
            wording.number(entry(one.score["first"], *one.place), one.score["format"]),
            *tested_cells(one.last, one.place, one.score["format"]),
        ]
        for one in largest_changes(result, MOST_PRINTED)
    ]
    return Printed(
        f"The largest changes: {len(result['models'])} models on"
        f" {wording.counted(result['inputs'], 'input')}",
        ["head", "divergence", "what changed most", "first", "change", "95% interval", "q"],
        rows,
        [finding(result), tests_finding(result)],
    )
