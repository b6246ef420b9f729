"""What `ablate` writes, and its numbers for each head. A change is the loss less the intact one."""

from collections.abc import Iterator
from typing import Literal, TypedDict

from bert_attn_jax.numbering import head_name
from bert_attn_jax.results import wording
from bert_attn_jax.results.attention import HeadResult
from bert_attn_jax.results.common import FALSE_DISCOVERY_RATE, Format, Grid, Tested, ends, entry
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
    Key,
    Statistic,
    bounds_of,
    falling,
    fitting_format,
    grid,
    shown_as_change,
)
from bert_attn_jax.results.wording import counted, number

LossKind = Literal["masked_pieces", "next_pieces", "labels", "own_predictions"]

TITLE = "Which heads the model needs"
LOSSES: dict[LossKind, str] = {
    "masked_pieces": "masked-word loss",
    "next_pieces": "next-token loss",
    "labels": "loss on the labels",
    "own_predictions": "loss on its own predictions",
}
ESTIMATE = (
    "The estimate is linear, and may be far off, even in its sign. Its interval and q don't allow"
    " for that, so test heads with --remove."
)
# The names of two single numbers, for `key_of`.
INTACT, NAMED_SET = "intact", "named set"


class Gradient(Tested):
    """Its `change` is the estimate −∂L/∂ξ."""

    # Michel et al.'s: the mean over inputs of |∂L/∂ξ|.
    importance: Grid
    # Of the estimate with the measured change, over all heads. None where either is constant or
    # was not measured.
    pearson: float | None
    spearman: float | None
    # Of the importance with the measured change.
    importance_spearman: float | None


class RandomSet(TypedDict):
    heads: list[str]
    change: float


class RemovedSet(Tested):
    heads: list[str]
    accuracy: float
    random_sets: list[RandomSet]
    # The share of all these sets, itself included, that raise the loss at least as much as it does.
    rank_p: float | None


class ByRelation(TypedDict):
    """Means over the masked pieces of the words that have it."""

    count: int
    loss: float
    # None under the method "gradient".
    heads: Tested | None
    removed: Tested | None
    # The mean change of the random sets.
    random_change: float | None


class PruningStep(Tested):
    # How many heads are gone, and which went in this step.
    removed: int
    heads: list[str]
    loss: float
    accuracy: float
    # Means over some random orders.
    random_loss: float
    random_accuracy: float


class AblationResult(HeadResult, Tested):
    weights_sha256: str
    method: str
    loss_kind: LossKind
    inputs: int
    scored_pieces: int
    loss: float
    # The mean over inputs of the share of their targets that get the highest score.
    accuracy: float
    gradient: Gradient
    removed: RemovedSet | None
    min_count: int
    # Masked pieces of inputs that have no tree, or were cut, if any other has a relation.
    without_relation: int
    relations: dict[str, ByRelation]
    pruning: list[PruningStep]


ABLATION = Format("ablation", AblationResult, 1)
FURTHER_TABLES = ("ablation_sets", "ablation_relations", "ablation_pruning")


def treatment(result: AblationResult) -> str:
    """What is done to a head."""
    return "replaced by the mean" if result["method"] == "mean" else "zeroed"


def accuracy_name(result: AblationResult) -> str:
    return "share of unchanged answers" if result["loss_kind"] == "own_predictions" else "accuracy"


def change_format(result: AblationResult) -> str:
    return fitting_format(grid(result["change"]))


def key_of(result: AblationResult, name: str) -> Key:
    """Two runs' numbers share a key only where they mean the same."""
    return "ablation", name, result["loss_kind"] + f", {treatment(result)}" * (name != INTACT)


def _short_format(changes: Grid) -> str:
    """Two digits, as a cell of the map must hold the sign too."""
    return fitting_format(10 * grid(changes))


def statistics(result: AblationResult) -> Iterator[Statistic]:
    how = f"the {LOSSES[result['loss_kind']]} rises, in nats, when a head is {treatment(result)}"
    gradient = result["gradient"]
    variant = key_of(result, "")[-1]
    if result["method"] != "gradient":
        yield Statistic(
            *("ablation", TITLE, "change", "Change in loss", f"How much {how}."),
            **shown_as_change(result),
            format=_short_format(result["change"]),
            variant=variant,
        )
    yield Statistic(
        *("ablation", TITLE, "estimate", "Estimated change in loss"),
        f"The gradient's estimate of how much {how}. It may be far off, even in its sign.",
        values=grid(gradient["change"]),
        bounds=bounds_of(gradient["interval"]),
        signed=True,
        format=_short_format(gradient["change"]),
        variant=variant,
    )
    yield Statistic(
        *("ablation", TITLE, "importance", "Head importance"),
        "The mean size, over inputs, of the gradient's estimate (Michel et al.).",
        values=grid(gradient["importance"]),
        format=fitting_format(grid(gradient["importance"])),
        variant=variant,
    )
    for relation, row in result["relations"].items():
        if row["heads"] and row["count"] >= result["min_count"]:
            pieces = counted(row["count"], "masked piece")
            yield Statistic(
                *("ablation", "Change in loss, by the masked word's relation"),
                *(f"relation:{relation}", f"Loss on {wording.relation_label(relation)}"),
                f"How much {how}, over {pieces} of words with the relation {relation}.",
                **shown_as_change(row["heads"]),
                format=_short_format(row["heads"]["change"]),
                variant=variant,
                in_profile=False,
            )


def tables(result: AblationResult) -> dict[str, list[Row]]:
    gradient = result["gradient"]
    heads = [
        row
        | tested_columns(result, *place)
        | {"estimate": entry(gradient["change"], *place)}
        | interval_columns(gradient["interval"], *place, prefix="estimate_")
        | {"importance": entry(gradient["importance"], *place)}
        for place, row in each_head(result)
    ]
    pruning = [
        {"removed": step["removed"], "heads": _in_a_cell(step["heads"]), "loss": step["loss"]}
        | {"change": step["change"], **interval_columns(step["interval"])}
        | {key: step.get(key) for key in ("accuracy", "random_loss", "random_accuracy")}
        for step in result["pruning"]
    ]
    further = list(_set_rows(result)), list(_relation_rows(result)), pruning
    return {"ablation": heads, **dict(zip(FURTHER_TABLES, further, strict=True))}


def _in_a_cell(heads: list[str]) -> str:
    """In brackets, as a spreadsheet would read a lone 8-10 as a date."""
    return f"[{' '.join(heads)}]"


def _set_rows(result: AblationResult) -> Iterator[Row]:
    if named := result["removed"]:
        row = {"set": "named", "heads": _in_a_cell(named["heads"]), "change": named["change"]}
        yield row | interval_columns(named["interval"])
        for one in named["random_sets"]:
            row = {"set": "random", "heads": _in_a_cell(one["heads"]), "change": one["change"]}
            yield row | interval_columns(None)


def _relation_rows(result: AblationResult) -> Iterator[Row]:
    for relation, its in result["relations"].items():
        keys = {"relation": relation, "count": its["count"], "loss": its["loss"]}
        if its["removed"]:
            place = {"removed": "named set", "layer": None, "head": None}
            yield keys | place | tested_columns(its["removed"])
        if its["heads"]:
            for at, row in each_head(result):
                yield keys | {"removed": "one head"} | row | tested_columns(its["heads"], *at)


def most_needed(result: AblationResult) -> list[tuple[int, int]]:
    """All heads, from the one whose removal raises the loss most."""
    return falling(grid(result["change"]))


def finding(result: AblationResult) -> str:
    top = most_needed(result)[0]
    verb = "is estimated to change" if result["method"] == "gradient" else "changes"
    opening = f"Head {head_name(*top)} matters most"
    if entry(result["change"], *top) <= 0:
        opening = f"No head raises the loss. The nearest is {head_name(*top)}"
    text = (
        f"{opening}: when it is {treatment(result)}, the"
        f" {LOSSES[result['loss_kind']]} {verb} by"
        f" {wording.change(entry(result['change'], *top), change_format(result))} nats, from"
        f" {result['loss']:.3f}."
    )
    if result["method"] == "gradient":
        return f"{text} {ESTIMATE}"
    if result["q"] is None:
        return f"{text} There are too few inputs for intervals."
    raising = (grid(result["q"]) < FALSE_DISCOVERY_RATE) & (grid(result["change"]) > 0)
    but = ", but not for that one" if raising.any() and not raising[top] else ""
    heads = counted(raising.size, "head")
    return f"{text} The rise is significant for {raising.sum():,} of {heads}{but}."


def agreement(result: AblationResult) -> str | None:
    pearson, spearman = result["gradient"]["pearson"], result["gradient"]["spearman"]
    if pearson is None or spearman is None:
        return None
    return (
        "Over all heads, the gradient's estimate agrees with the measured change at Pearson's r ="
        f" {number(pearson, '.2f')} and Spearman's ρ = {number(spearman, '.2f')}."
    )


def set_finding(result: AblationResult) -> str | None:
    if not (named := result["removed"]):
        return None
    others = [one["change"] for one in named["random_sets"]]
    format_ = fitting_format(grid([named["change"], *others]))
    interval = wording.change_interval(ends(named["interval"]), format_)
    heads = ", ".join(named["heads"]) if len(named["heads"]) <= 12 else "the named heads"
    text = (
        f"With {heads} {treatment(result)}, the loss changes by"
        f" {wording.change(named['change'], format_)}{f' ({interval})' if interval else ''}."
    )
    if named["rank_p"] is None:
        return f"{text} No other set from the same layers was tried."
    worse = sum(one >= named["change"] for one in others)
    return (
        f"{text} The mean of {counted(len(others), 'random set')} from the same layers is"
        f" {wording.change(float(grid(others).mean()), format_)}, and {worse or 'none'} of them"
        f" {'raises' if worse <= 1 else 'raise'} it as much (p = {named['rank_p']:.3f})."
    )


def pruning_finding(result: AblationResult) -> str | None:
    if len(steps := result["pruning"]) < 3:
        return None
    half = steps[len(steps) // 2]
    return (
        f"With {half['removed']:,} of {counted(steps[-1]['removed'], 'head')} pruned, the loss is"
        f" {half['loss']:.3f} and the {accuracy_name(result)} {half['accuracy']:.1%}, against"
        f" {result['loss']:.3f} and {result['accuracy']:.1%} intact. Pruning at random gives"
        f" {half['random_loss']:.3f} and {half['random_accuracy']:.1%}."
    )


def printed(result: AblationResult) -> Printed:
    format_, is_measured = change_format(result), result["method"] != "gradient"
    rows = [
        [head_name(*at), *tested_cells(result, at, format_)]
        + [wording.change(entry(result["gradient"]["change"], *at), format_)] * is_measured
        for at in most_needed(result)[:MOST_PRINTED]
    ]
    columns = ["head", "change" if is_measured else "estimate", "95% interval", "q"]
    notes = [tell(result) for tell in (finding, agreement, set_finding, pruning_finding)]
    return Printed(
        f"Ablation: the {LOSSES[result['loss_kind']]}, in nats, on"
        f" {counted(result['inputs'], 'input')}",
        columns + ["estimate"] * is_measured,
        rows,
        list(filter(None, notes)),
    )
