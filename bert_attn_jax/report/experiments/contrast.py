"""The section for contrast.json."""

import itertools
from collections.abc import Iterator, Sequence

from markupsafe import Markup

from bert_attn_jax.numbering import head_name
from bert_attn_jax.report.blocks import (
    Block,
    Column,
    Estimate,
    Figure,
    Heading,
    Note,
    Score,
    Section,
    Table,
)
from bert_attn_jax.report.experiments import common
from bert_attn_jax.report.experiments.common import (
    Heat,
    Place,
    change_columns,
    draw_heat,
    head_column,
)
from bert_attn_jax.report.results import Results
from bert_attn_jax.results import contrast
from bert_attn_jax.results.common import ends, entry
from bert_attn_jax.results.contrast import MOST_SHOWN_CONDITIONS, ContrastResult, ExampleRow
from bert_attn_jax.results.statistics import highest_of
from bert_attn_jax.results.wording import probability

_NO_TEST = "There are too few rows for a test."
_MOST_PANELS = 6
_EXAMPLE_HEADS = 3
_MOST_EXAMPLE_ROWS = 60


def section(result: ContrastResult, results: Results) -> Section:
    strongest, names = contrast.strongest(result), result["conditions"]
    blocks: list[Block] = [
        f"The table has {contrast.extent(result)}. A row's weight is the share of the source's"
        " attention that goes to the target. It also depends on how far apart they stand and on how"
        " many pieces the target has, so the conditions should be matched in both."
    ]
    if result["pairs"] and not result["paired"]:
        blocks.append(Note(contrast.UNPAIRED))
    means = [Heat(name, result["means"][name]) for name in names[:_MOST_PANELS]]
    blocks += [
        *_differences(result),
        Figure(
            "contrast_means",
            lambda: draw_heat(means, "Attention (%)", shares=True),
            "Attention from source to target, by condition",
            f"The mean over {'items' if result['paired'] else 'rows'}.{_first_of(names)}",
        ),
        _heads_table(result, strongest[: common.MOST_LISTED]),
        *_examples(result, strongest[:_EXAMPLE_HEADS]),
    ]
    return Section(contrast.TITLE, blocks, contrast.finding(result))


def scores(result: ContrastResult) -> list[Score]:
    tops = ((name, *highest_of(values)) for name, values in result["means"].items())
    return [Score(f"{name}, highest head", value, detail=head) for name, head, value in tops]


def _first_of(panels: Sequence[object]) -> str:
    shown = f" These are the first {_MOST_PANELS} of {len(panels):,}. The CSV files have all."
    return shown * (len(panels) > _MOST_PANELS)


def _differences(result: ContrastResult) -> Iterator[Block]:
    pairs = [Heat(contrast.pair_label(one), one["change"], one["q"]) for one in result["pairs"]]
    if len(pairs) > 1:
        spread = Heat("Highest condition less lowest", result["difference"], result["q"])
        yield Figure(
            "contrast_range",
            lambda: draw_heat([spread], "Range (points)", shares=True),
            "Which heads differ between the conditions at all",
            f"{common.DOTS} Test: {result['test']}." if result["q"] else _NO_TEST,
        )
    if pairs:
        test = "paired t-test" if result["paired"] else "Welch's t-test"
        over = "all heads" + " and pairs" * (len(pairs) > 1)
        how = f"{common.DOTS} Test: {test}, corrected over {over}." if result["q"] else _NO_TEST
        yield Figure(
            "contrast_difference",
            lambda: draw_heat(
                pairs[:_MOST_PANELS], "Difference (points)", signed=True, shares=True
            ),
            "Which heads respond",
            how + _first_of(pairs),
        )


def _heads_table(result: ContrastResult, places: Sequence[Place]) -> Table:
    format_, pairs = contrast.share_format(*result["means"].values()), result["pairs"]
    columns = [head_column(places)]
    for name in result["conditions"][:MOST_SHOWN_CONDITIONS]:
        means, band = result["means"][name], result["intervals"][name]
        cells = [Estimate(entry(means, *at), ends(band, *at)) for at in places]
        columns.append(Column(name, cells, format_))
    if len(pairs) == 1:
        columns += change_columns("Difference", [(pairs[0], at, format_) for at in places])
    elif pairs:
        columns.append(Column("q", [probability(entry(result["q"], *at)) for at in places], ""))
    caption = (
        f"The significant heads first, by the size of their difference. {common.TESTS}."
        if pairs
        else "The heads that attend most to the target. Small grey numbers are 95% intervals."
    )
    return Table(
        columns,
        f"{caption} contrast.csv has every head, and contrast_rows.csv every row.",
        "contrast",
    )


def _examples(result: ContrastResult, places: Sequence[Place]) -> Iterator[Block]:
    if not (rows := result["examples"][:_MOST_EXAMPLE_ROWS]):
        return
    label = "Item" if result["paired"] else "Line"
    columns = [
        Column(label, [row["item"] or str(row["line"]) for row in rows]),
        Column("Condition", [row["condition"] for row in rows]),
        Column("Text", list(map(_marked, rows))),
        *(
            Column(f"Head {head_name(*at)}", [entry(row["weights"], *at) for row in rows], ".1%")
            for at in places
        ),
    ]
    yield Heading("Examples")
    yield Table(
        columns,
        "The source is in bold, and the target is highlighted. These rows were drawn at random, not"
        " by their weights.",
    )


def _marked(row: ExampleRow) -> Markup:
    text, spans = row["text"], {"b": row["source_span"], "mark": row["target_span"]}
    parts = []
    for start, end in itertools.pairwise(sorted({0, len(text), *itertools.chain(*spans.values())})):
        part = Markup.escape(text[start:end])
        for tag, (first, last) in spans.items():
            part = Markup("<{0}>{1}</{0}>").format(tag, part) if first <= start < last else part
        parts.append(part)
    return Markup().join(parts)
