"""Sentences with their gold edges as arcs above, and their predicted edges as arcs below."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from bert_attn_jax.report import palette
from bert_attn_jax.report.drawing import WIDE, Canvas, new_figure, printable, text_width
from bert_attn_jax.report.results import Result

Edge = tuple[int, int]

_STYLES = {
    "Gold": (palette.INK, "-"),
    "Predicted, right": (palette.BLUE, "-"),
    "Predicted, wrong": (palette.VERMILION, "--"),
}
_TEXT_SIZE = 9.0
# Inches.
_GAP, _ROW_HEIGHT = 0.14, 1.4


def draw_trees(examples: Sequence[Result]) -> Canvas:
    figure = new_figure(WIDE, 0.3 + _ROW_HEIGHT * len(examples))
    panels = figure.subplots(len(examples), squeeze=False)[:, 0]
    for axes, example in zip(panels, examples, strict=True):
        _draw_sentence(axes, example)
    handles = [Line2D([], [], color=colour, ls=line, lw=1.1) for colour, line in _STYLES.values()]
    figure.legend(handles, list(_STYLES), loc="outside upper left", ncols=3)
    return figure


def _draw_sentence(axes: Axes, example: Result) -> None:
    words = [printable(word, 18) for word in example["words"]]
    widths = np.array([text_width(word, _TEXT_SIZE) + _GAP for word in words])
    centres = np.cumsum(widths) - widths / 2
    extent = max(widths.sum(), WIDE - 0.2)
    size = _TEXT_SIZE * (WIDE - 0.2) / extent
    for word, centre, is_mark in zip(words, centres, example["punctuation"], strict=True):
        colour = palette.MUTED if is_mark else palette.INK
        axes.text(centre, 0, word, size=size, color=colour, ha="center", va="center_baseline")

    gold, found = (_edges(example[key], example["punctuation"]) for key in ("gold_heads", "heads"))
    angles = np.linspace(0, np.pi, 30)
    longest = max((centres[j] - centres[i] for i, j in gold | found), default=1)
    for (colour, line), edges, side in zip(
        _STYLES.values(), (gold, found & gold, found - gold), (1, -1, -1), strict=True
    ):
        arcs = []
        for i, j in sorted(edges):
            span = centres[j] - centres[i]
            x = centres[i] + span * (1 - np.cos(angles)) / 2
            y = 0.17 + 0.78 * (span / longest) ** 0.6 * np.sin(angles)
            arcs.append(np.column_stack([x, side * y]))
        axes.add_collection(LineCollection(arcs, colors=colour, linestyles=line, linewidths=1.1))
    axes.set(xlim=(0, extent), ylim=(-1, 1))
    axes.set_axis_off()


def _edges(heads: Sequence[int], is_punctuation: Sequence[bool]) -> set[Edge]:
    pairs = ((word, head - 1) for word, head in enumerate(heads) if head)
    return {
        (min(p), max(p)) for p in pairs if not is_punctuation[p[0]] and not is_punctuation[p[1]]
    }
