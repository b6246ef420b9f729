"""A table's cells as text, for pages and for LaTeX alike."""

import math
import numbers
from dataclasses import dataclass

from bert_attn_jax.report.blocks import Cell, Change, Column, Estimate, Head, Table
from bert_attn_jax.results.wording import MISSING, change, change_interval, number


@dataclass(frozen=True)
class Shown:
    text: str
    # Empty where the cell sorts by its text.
    sort: str = ""
    interval: str = ""
    head: Head | None = None


def shown_rows(table: Table) -> list[tuple[Shown, ...]]:
    columns = ([_shown(cell, column) for cell in column.cells] for column in table.columns)
    return list(zip(*columns, strict=True))


def _shown(cell: Cell, column: Column) -> Shown:
    if isinstance(cell, Head):
        return Shown(cell.name + cell.remark, head=cell)
    if isinstance(cell, str):
        return Shown(cell)
    if isinstance(cell, Change):
        text = change(cell.value, cell.format)
        sort = "" if text == MISSING else repr(float(cell.value or 0))
        return Shown(text, sort, change_interval(cell.interval, cell.format) or "")
    estimate = cell if isinstance(cell, Estimate) else Estimate(cell)
    if estimate.value is None or not math.isfinite(estimate.value):
        return Shown(MISSING)
    plain = "d" if isinstance(estimate.value, numbers.Integral) else ".4g"
    format_ = estimate.format or column.format or plain
    bounds = [] if estimate.interval is None else list(estimate.interval)
    ends = [number(bound, format_).removesuffix("%") for bound in bounds]
    interval = "" if MISSING in ends else (" to " if "−" in "".join(ends) else "–").join(ends)
    return Shown(number(estimate.value, format_), repr(float(estimate.value)), interval)
