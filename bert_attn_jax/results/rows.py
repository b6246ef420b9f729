"""Results as the rows of CSV files and printed tables."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bert_attn_jax.numbering import parse_head
from bert_attn_jax.results import wording
from bert_attn_jax.results.attention import Accuracies, HeadResult
from bert_attn_jax.results.common import Band, Interval, Tested, ends, entry
from bert_attn_jax.results.geometry import Mean

# By column.
Row = dict[str, Any]
# Rows of a ranking of heads in the terminal.
MOST_PRINTED = 10


class Printed(NamedTuple):
    """A short table for the terminal."""

    heading: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    notes: Sequence[str] = ()


def as_table(
    rows: Iterable[Mapping[str, Any]], *keys: str, means: Sequence[str] = ()
) -> tuple[list[str], Iterable[list[Any]]]:
    """A header and its cells. Each of `means` takes three columns, with its interval's ends."""

    def cells(mean: Mean | None) -> tuple[float | None, ...]:
        return (mean["mean"], *ends(mean["interval"])) if mean else (None,) * 3

    header = [*keys, *(name + end for name in means for end in ("", "_low", "_high"))]
    return header, (
        [*map(row.get, keys), *(c for m in means for c in cells(row[m]))] for row in rows
    )


def each_head(result: HeadResult) -> Iterator[tuple[tuple[int, int], Row]]:
    """Its indices, and the start of its row. Two columns, as spreadsheets read 8-10 as a date."""
    for layer, head in itertools.product(range(result["layers"]), range(result["heads"])):
        yield (layer, head), {"layer": layer + 1, "head": head + 1}


def head_columns(name: str | None, prefix: str = "") -> Row:
    numbers = [index + 1 for index in parse_head(name)] if name else [None, None]
    return dict(zip((f"{prefix}layer", f"{prefix}head"), numbers, strict=True))


def interval_columns(stored: Interval | Band, *indices: int, prefix: str = "") -> Row:
    return dict(zip((f"{prefix}low", f"{prefix}high"), ends(stored, *indices), strict=True))


def tested_columns(tested: Tested, *indices: int, name: str = "change") -> Row:
    return {
        name: entry(tested["change"], *indices),
        **interval_columns(tested["interval"], *indices),
        "p": entry(tested["p"], *indices),
        "q": entry(tested["q"], *indices),
    }


def tested_cells(tested: Tested, indices: Sequence[int], format_: str) -> list[str | None]:
    """As text: the change, its interval and q."""
    return [
        wording.change(entry(tested["change"], *indices), format_),
        wording.change_interval(ends(tested["interval"], *indices), format_),
        wording.probability(entry(tested["q"], *indices)),
    ]


def accuracy_rows(result: HeadResult, table: Accuracies, **keys: Any) -> Iterator[Row]:
    for place, row in each_head(result):
        accuracy = {"accuracy": entry(table["accuracy"], *place)}
        ceiling = {"ceiling": table["ceiling"][place[0]]} if "ceiling" in table else {}
        yield keys | row | accuracy | interval_columns(table["interval"], *place) | ceiling
