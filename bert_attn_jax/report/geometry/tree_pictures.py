"""A sentence's tree in four panels: the model's, the exact one, and two random controls."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.lines import Line2D

from bert_attn_jax.report import palette
from bert_attn_jax.report.drawing import WIDE, Canvas, new_figure
from bert_attn_jax.report.geometry.labels import label_points, square_panel

EMBEDDING_TITLES = {
    "model": "The model, after the probe",
    "exact": "Exact Pythagorean embedding",
    "random_branches": "Random branches",
    "random_points": "Random points",
    "shuffled_words": "The model's points, given to other words",
}
_PANEL_INCHES = 3.2
# The usual diverging maps are white in the middle, where the edges of the right length are.
_LENGTH_COLOURS = LinearSegmentedColormap.from_list(
    "length", [palette.BLUE, "#8c8c8c", palette.VERMILION]
)


def draw_picture(picture: dict[str, Any], near: float) -> Canvas:
    panels = picture["panels"]
    rows = (len(panels) + 1) // 2
    figure = new_figure(WIDE, 3.5 * rows + 0.9)
    grid = figure.subplots(rows, 2, squeeze=False)
    colours = ScalarMappable(Normalize(-2, 2, clip=True), _LENGTH_COLOURS)
    for axes, panel in zip(grid.flat, panels, strict=False):
        _draw_panel(axes, panel, picture["words"], colours)
    for axes in grid.flat[len(panels) :]:
        axes.set_visible(False)
    bar = figure.colorbar(colours, ax=grid, location="bottom", shrink=0.5, aspect=35, pad=0.02)
    bar.set_ticks([-2, -1, 0, 1, 2], labels=["¼", "½", "1", "2", "4"])
    bar.set_label("Squared distance ÷ tree distance")
    figure.legend(
        [Line2D([], [], color=palette.MUTED, linestyle=style) for style in ("-", "--")],
        ["Edge of the tree", f"No edge, but a squared distance under {near:g}"],
        loc="outside upper left",
        ncols=2,
    )
    return figure


def _draw_panel(
    axes: Axes, panel: dict[str, Any], words: list[str], colours: ScalarMappable
) -> None:
    points = np.array(panel["points"])
    square_panel(axes, 1.3)
    for pairs, style, width in ((panel["near"], "--", 1.0), (panel["edges"], "-", 1.8)):
        ratios = np.array([pair["squared_distance"] / pair["tree_distance"] for pair in pairs])
        lines = LineCollection(
            [points[pair["words"]] for pair in pairs],
            colors=colours.to_rgba(np.log2(np.maximum(ratios, 1e-9))),
            linestyles=style,
            linewidths=width,
            zorder=1,
        )
        axes.add_collection(lines, autolim=False)
    axes.scatter(points[:, 0], points[:, 1], s=9, color=palette.INK, linewidths=0, zorder=4)
    label_points(axes, points, words, inches=_PANEL_INCHES, size=7.5 if len(words) <= 30 else 5.5)
    axes.set_title(f"{EMBEDDING_TITLES[panel['embedding']]} ({panel['variance_shown']:.0%})")
