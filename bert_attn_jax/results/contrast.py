"""What `contrast` writes, and its numbers for each head."""

from collections.abc import Iterator

import numpy as np

from bert_attn_jax.numbering import head_name
from bert_attn_jax.results.attention import HeadResult, Located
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
    shown_as_change,
)
from bert_attn_jax.results.wording import counted, number, probability

TITLE = "Attention from source to target"
UNPAIRED = "The table has no items, so rows are taken to be independent (see --item_column)."
# In a table with a column for each.
MOST_SHOWN_CONDITIONS = 8


class ConditionPair(Tested):
    """Its `change` is the second's mean less the first's."""

    first: str
    second: str


class ExampleRow(Located):
    item: str
    condition: str
    text: str
    # Where each starts and ends in `text`.
    source_span: list[int]
    target_span: list[int]
    weights: Grid


class ContrastResult(HeadResult):
    """With one condition, or too few items, there is no test, and its entries are None."""

    # In the file's order.
    conditions: list[str]
    paired: bool
    # Without a column of items, each row is one.
    items: int
    rows: int
    # By condition: the items, their mean weight, and its interval.
    counts: dict[str, int]
    means: dict[str, Grid]
    intervals: dict[str, Band | None]
    test: str | None
    # Of two conditions, the second's mean less the first's. Of more, the highest less the lowest.
    difference: Grid | None
    p: Grid | None
    q: Grid | None
    pairs: list[ConditionPair]
    examples: list[ExampleRow]


CONTRAST = Format("contrast", ContrastResult, 1)
PAIRS_TABLE, ROWS_TABLE = "contrast_pairs", "contrast_rows"


def share_format(*grids: Grid) -> str:
    """Percentages, with more decimals where all are small."""
    return f".{max(1, int(fitting_format(100 * grid(grids))[1:-1]))}%"


def pair_label(pair: ConditionPair) -> str:
    return f"{pair['second']} − {pair['first']}"


def statistics(result: ContrastResult) -> Iterator[Statistic]:
    what, has_many = "a head's attention from the source to the target", len(result["pairs"]) > 1
    if has_many and result["difference"]:
        yield Statistic(
            *("contrast", TITLE, "range", "Range over the conditions"),
            f"The highest condition's mean less the lowest's, of {what}.",
            values=grid(result["difference"]),
            format=share_format(result["difference"]),
            q=grid(result["q"]) if result["q"] else None,
        )
    for pair in result["pairs"]:
        yield Statistic(
            *("contrast", TITLE, f"difference:{pair_label(pair)}", pair_label(pair)),
            f"The mean of {what} under {pair['second']}, less that under {pair['first']}.",
            **shown_as_change(pair),
            format=share_format(pair["change"]),
            in_profile=not has_many,
        )
    for condition, means in result["means"].items():
        yield Statistic(
            *("contrast", TITLE, f"mean:{condition}", f"Source to target: {condition}"),
            f"The mean of {what}, under the condition {condition}.",
            *(grid(means), bounds_of(result["intervals"][condition])),
            share_format(*result["means"].values()),
        )


def tables(result: ContrastResult) -> dict[str, list[Row]]:
    heads = []
    for at, row in each_head(result):
        for condition, means in result["means"].items():
            row[f"mean:{condition}"] = entry(means, *at)
            for end, value in interval_columns(result["intervals"][condition], *at).items():
                row[f"{end}:{condition}"] = value
        if len(result["pairs"]) == 1:
            row |= tested_columns(result["pairs"][0], *at, name="difference")
        elif result["pairs"]:
            row |= {key: entry(result.get(key), *at) for key in ("difference", "p", "q")}
        heads.append(row)
    pairs = [
        {"first": pair["first"], "second": pair["second"]}
        | row
        | tested_columns(pair, *at, name="difference")
        for pair in result["pairs"]
        for at, row in each_head(result)
    ]
    return {"contrast": heads, PAIRS_TABLE: pairs if len(result["pairs"]) > 1 else []}


def strongest(result: ContrastResult) -> list[tuple[int, int]]:
    """All heads, the significant ones first, by the size of their difference or their one mean."""
    sizes = np.abs(grid(result["difference"] or result["means"][result["conditions"][0]]))
    return falling(sizes + (grid(result["q"] or 1) < FALSE_DISCOVERY_RATE))


def extent(result: ContrastResult) -> str:
    rows = counted(result["rows"], "row")
    return f"{counted(result['items'], 'item')} in {rows}" if result["paired"] else rows


def finding(result: ContrastResult) -> str:
    top, format_ = strongest(result)[0], share_format(*result["means"].values())
    means = {name: entry(values, *top) for name, values in result["means"].items()}
    if not result["pairs"]:
        share = number(max(means.values()), format_)
        return (
            "There is one condition, and so no test (see --condition_column). Head"
            f" {head_name(*top)} attends most from the source to the target: {share}."
        )
    low, *_, high = sorted(means, key=means.__getitem__)
    largest = (
        f"in head {head_name(*top)}: {number(means[high], format_)} under {high}, and"
        f" {number(means[low], format_)} under {low}."
    )
    if result["q"] is None:
        return f"There are too few rows for a test. The largest difference is {largest}"
    how = f"({result['test']}, false-discovery rate {FALSE_DISCOVERY_RATE:.0%})"
    if not (count := count_significant(result["q"])):
        return f"No head differs significantly between the conditions {how}."
    return (
        f"The conditions differ in {count:,} of {counted(grid(result['q']).size, 'head')} {how},"
        f" most {largest}"
    )


def printed(result: ContrastResult) -> Printed:
    format_, pairs = share_format(*result["means"].values()), result["pairs"]
    shown = result["conditions"][:MOST_SHOWN_CONDITIONS]

    def tested(at: tuple[int, int]) -> list[str | None]:
        if len(pairs) == 1:
            return tested_cells(pairs[0], at, format_)
        spread, q = (entry(result.get(key), *at) for key in ("difference", "q"))
        return [number(spread, format_), probability(q)] if pairs else []

    rows = [
        [
            head_name(*at),
            *(number(entry(result["means"][c], *at), format_) for c in shown),
            *tested(at),
        ]
        for at in strongest(result)[:MOST_PRINTED]
    ]
    tests = ["difference", "95% interval", "q"] if len(pairs) == 1 else ["range", "q"] * bool(pairs)
    notes = [finding(result), *[UNPAIRED] * (bool(pairs) and not result["paired"])]
    return Printed(f"{TITLE}: {extent(result)}", ["head", *shown, *tests], rows, notes)
