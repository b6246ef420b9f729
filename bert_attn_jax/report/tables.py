"""A table's cells as the page shows and sorts them."""

import math
import numbers
from dataclasses import dataclass

from markupsafe import Markup

from bert_attn_jax.report.blocks import Cell, Change, Column, Estimate, Head, Table
from bert_attn_jax.report.page import render_template
from bert_attn_jax.results.wording import MISSING, change, number
from bert_attn_jax.results.wording import counted as counted


@dataclass(frozen=True)
class _Shown:
    text: str
    # Empty where the cell sorts by its text.
    sort: str = ""
    interval: str = ""
    is_head: bool = False


def table_html(table: Table) -> Markup:
    columns = [Column(c) if isinstance(c, str) else c for c in table.columns]
    rows = [
        [(column, _shown(cell, column)) for column, cell in zip(columns, row, strict=True)]
        for row in table.rows
    ]
    return render_template(
        "assets/table.html",
        caption=table.caption,
        columns=columns,
        rows=rows,
        with_intervals={i for row in rows for i, (_, cell) in enumerate(row) if cell.interval},
    )


def _shown(cell: Cell, column: Column) -> _Shown:
    if isinstance(cell, Head):
        return _Shown(cell.name, is_head=True)
    if isinstance(cell, str):
        return _Shown(cell)
    if isinstance(cell, Change):
        text = change(cell.value, cell.format)
        return _Shown(text, "" if text == MISSING else repr(float(cell.value or 0)))
    estimate = cell if isinstance(cell, Estimate) else Estimate(cell)
    if estimate.value is None or not math.isfinite(estimate.value):
        return _Shown(MISSING)
    plain = "d" if isinstance(estimate.value, numbers.Integral) else ".4g"
    format_ = estimate.format or column.format or plain
    bounds = [] if estimate.interval is None else list(estimate.interval)
    ends = [number(bound, format_).removesuffix("%") for bound in bounds]
    interval = "" if MISSING in ends else (" to " if "−" in "".join(ends) else "–").join(ends)
    return _Shown(number(estimate.value, format_), repr(float(estimate.value)), interval)
