"""Both runs' curves over layers, in one figure."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from bert_attn_jax.report import palette
from bert_attn_jax.report.drawing import WIDE, Canvas, fitted, layer_axis, new_figure, percent_axis

LOOKS = ((palette.BLUE, "o"), (palette.VERMILION, "s"))

Curves = Sequence[Float[np.ndarray, " layer"]]


def draw_curves(panels: Sequence[tuple[str, Curves, bool]], names: Sequence[str]) -> Canvas:
    """Each panel is a title, a curve for each run, and whether the values are shares."""
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = -(-len(panels) // columns)
    figure = new_figure(WIDE, 0.4 + 1.95 * rows)
    depths = [len(curve) for curve in panels[0][1]]
    for number, (title, curves, are_shares) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number)
        for curve, (colour, marker), style in zip(curves, LOOKS, ("-", "--"), strict=True):
            x = np.arange(1, len(curve) + 1) / (1 if depths[0] == depths[1] else len(curve))
            axes.plot(x, curve, style, color=colour, marker=marker, ms=3, lw=1.3)
        if depths[0] == depths[1]:
            layer_axis(axes, 1, depths[0])
            axes.set_xticks(range(1, depths[0] + 1, 1 + (depths[0] - 1) // 8))
        else:
            axes.set(xlim=(0, 1.04), xticks=(0, 0.5, 1), xlabel="Layer ÷ number of layers")
        axes.set_title(fitted(title, WIDE / columns - 0.6, 8.5), size=8.5)
        axes.set_ylim(0, 1.08 * max(np.nanmax(curve) for curve in curves) or 1)
        axes.grid(axis="y")
        if are_shares:
            percent_axis(axes.yaxis)
    labels = [fitted(name, 2.8, 8.5) for name in names]
    figure.legend(figure.axes[0].lines, labels, loc="outside upper left", ncols=2)
    return figure
