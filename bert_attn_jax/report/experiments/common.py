"""Heat maps of heads, and the columns of a table of tests."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator

from bert_attn_jax.numbering import head_name
from bert_attn_jax.report import palette
from bert_attn_jax.report.blocks import Change, Column, Head
from bert_attn_jax.report.drawing import NARROW, WIDE, Canvas, fitted, new_figure
from bert_attn_jax.results.common import FALSE_DISCOVERY_RATE, Nested, Tested, ends, entry
from bert_attn_jax.results.statistics import grid
from bert_attn_jax.results.wording import probability

MOST_LISTED = 20
DOTS = f"A dot marks a head with q < {FALSE_DISCOVERY_RATE}."
TESTS = (
    "Small grey numbers are 95% intervals. q is the p-value after Benjamini and Hochberg's"
    " correction"
)

Place = tuple[int, ...]


class Heat(NamedTuple):
    title: str
    values: Nested
    q: Nested = None


def draw_heat(
    panels: Sequence[Heat], label: str, *, signed: bool = False, shares: bool = False
) -> Canvas:
    """All panels have one colour scale. Layer 1 is at the top, as on the map of heads."""
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows, (layers, heads) = -(-len(panels) // columns), grid(panels[0].values).shape
    width = NARROW if columns == 1 else WIDE
    tall = np.clip((width - 1.3) / columns * layers / heads, 1.2, np.clip(0.3 * layers, 1.2, 4.5))
    figure = new_figure(width, rows * (tall + 0.65))
    most = float(np.abs(grid([panel.values for panel in panels])).max()) or 1
    scale: dict[str, Any] = {"vmin": -most * signed, "vmax": most}
    scale["cmap"] = palette.DIVERGING if signed else palette.AMOUNT
    for number, panel in enumerate(panels):
        axes, values = figure.add_subplot(rows, columns, number + 1), grid(panel.values)
        # Vector cells, which a PDF viewer doesn't blur.
        edges = np.arange(heads + 1) + 0.5, np.arange(layers + 1) + 0.5
        mesh = axes.pcolormesh(*edges, values, edgecolors="white", linewidth=0.3, **scale)
        if panel.q is not None:
            at = np.nonzero(grid(panel.q) < FALSE_DISCOVERY_RATE)
            ink = np.where(np.abs(values[at]) > 0.6 * most, "white", palette.INK)
            axes.scatter(at[1] + 1, at[0] + 1, s=min(9, 130 / max(layers, heads)), c=ink, lw=0)
        axes.set(xlabel="Head", ylabel="" if number % columns else "Layer")
        axes.set(xlim=(0.5, heads + 0.5), ylim=(layers + 0.5, 0.5))
        axes.set_xticks(range(1, heads + 1, 1 + (heads - 1) // (16 if columns < 3 else 8)))
        axes.set_yticks(range(1, layers + 1, 1 + (layers - 1) // 16))
        axes.tick_params(length=0, labelsize=7.5)
        axes.spines[:].set_visible(False)
        axes.set_title(fitted(panel.title, (width - 1.2) / columns, 9), size=9)
    bar = figure.colorbar(mesh, ax=figure.axes, label=label, aspect=14 * rows * tall / 1.5)
    bar.locator = MaxNLocator(5, steps=[1, 2, 5, 10])
    factor = 100 if shares else 1
    bar.formatter = FuncFormatter(lambda x, _: f"{round(factor * x, 12) + 0:g}".replace("-", "−"))
    return figure


def head_column(places: Sequence[Place]) -> Column:
    return Column("Head", [Head(head_name(*place)) for place in places])


def change_at(tested: Tested, place: Place, format_: str) -> Change:
    return Change(entry(tested["change"], *place), format_, ends(tested["interval"], *place))


def change_columns(title: str, cells: Sequence[tuple[Tested, Place, str]]) -> list[Column]:
    """The changes with their intervals, and q. Each cell is a test, a place in it and a format."""
    q = [probability(entry(tested["q"], *place)) for tested, place, _ in cells]
    return [Column(title, [change_at(*cell) for cell in cells], ""), Column("q", q, "")]
