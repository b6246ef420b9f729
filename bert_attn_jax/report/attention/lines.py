"""Attention maps as lines between two columns of tokens, as in Clark et al.'s figures 1 and 5."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array

from bert_attn_jax.report import palette
from bert_attn_jax.report.drawing import WIDE, Canvas, fitted, printable, text_width

MOST_ROWS = 22
_COLUMNS = 3
# Inches.
_PANEL = WIDE / _COLUMNS
_ROW = 0.128
_TITLE = 0.46
_LABEL = 0.7
_FONT_SIZE = 7.5
# For a longer token, such as <|endoftext|>, before it is cut.
_LONG_FONT_SIZE = 6.0
# A fainter line can't be seen, and would only swell the vector files.
_FAINTEST = 0.01


@dataclass(frozen=True)
class Panel:
    title: str
    subtitle: str
    tokens: Sequence[str]
    attention: Float[np.ndarray, "from to"]
    # The lines that leave these tokens, or that arrive at them, stand out.
    sources: Collection[int] = ()
    targets: Collection[int] = ()
    # Where those lines should end. Set in bold, in the opposite column.
    answers: Collection[int] = ()
    # Kept when a long input is cut, besides the first and last token.
    keep: Collection[int] = ()


def draw_panels(panels: Sequence[Panel]) -> Canvas:
    rows = [
        shown_rows(len(p.tokens), [*p.sources, *p.targets, *p.answers, *p.keep]) for p in panels
    ]
    bands = [rows[start : start + _COLUMNS] for start in range(0, len(rows), _COLUMNS)]
    tops = np.cumsum([0.04] + [_TITLE + _ROW * max(map(len, band)) + 0.08 for band in bands])
    width = _PANEL * min(len(panels), _COLUMNS)
    # One axes, measured in inches: a layout engine would take longer than the drawing.
    figure = Canvas(figsize=(width, tops[-1]))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(tops[-1], 0))
    axes.set_axis_off()
    for number, (panel, shown) in enumerate(zip(panels, rows, strict=True)):
        _draw_panel(axes, panel, shown, _PANEL * (number % _COLUMNS), tops[number // _COLUMNS])
    return figure


def shown_rows(length: int, keep: Collection[int]) -> list[int | None]:
    """The tokens to draw: the ends and those nearest to `keep`. None stands for a gap."""
    if length <= MOST_ROWS:
        return list(range(length))
    distance = abs(np.arange(length)[:, None] - np.array([*keep] or [0])).min(1)
    distance[[0, -1]] = -1
    nearest = np.argsort(distance, kind="stable")
    for count in range(MOST_ROWS, 0, -1):
        rows: list[int | None] = []
        before = -1
        for index in sorted(nearest[:count].tolist()):
            # A gap of one token takes as much room as the token.
            if index - before > 1:
                rows.append(index - 1 if index - before == 2 else None)
            rows.append(index)
            before = index
        if len(rows) <= MOST_ROWS:
            break
    return rows


def _draw_panel(axes: Axes, panel: Panel, rows: list[int | None], x: float, y: float) -> None:
    for text, down, bold in [(panel.title, 0.1, True), (panel.subtitle, 0.26, False)]:
        label = fitted(text, _PANEL - 0.08, 8, bold=bold)
        weight = "bold" if bold else "normal"
        axes.text(x + _PANEL / 2, y + down, label, size=8, weight=weight, ha="center", va="center")

    left, right = x + _LABEL + 0.08, x + _PANEL - _LABEL - 0.08
    heights = {}
    for row, index in enumerate(rows):
        height = y + _TITLE + _ROW * row
        if index is not None:
            heights[index] = height
        for edge, align, focus, opposite in [
            (left - 0.04, "right", panel.sources, panel.targets),
            (right + 0.04, "left", panel.targets, panel.sources),
        ]:
            bold = index in focus or (bool(opposite) and index in panel.answers)
            token = "⋮" if index is None else panel.tokens[index]
            fits = text_width(printable(token), _FONT_SIZE, bold=bold) <= _LABEL
            size = _FONT_SIZE if fits else _LONG_FONT_SIZE
            axes.text(
                edge,
                height + size / 72 * 0.3,
                fitted(token, _LABEL, size, bold=bold),
                size=size,
                ha=align,
                weight="bold" if bold else "normal",
                color=palette.VERMILION if index in focus else palette.INK,
            )

    pairs = [(i, j) for i in heights for j in heights if panel.attention[i, j] >= _FAINTEST]
    marked = [(i, j) for i, j in pairs if i in panel.sources or j in panel.targets]
    rest = sorted({*pairs} - {*marked})
    fade = 0.4 if panel.sources or panel.targets else 1
    for group, colour, strength in [(rest, palette.BLUE, fade), (marked, palette.VERMILION, 1)]:
        if group:
            opacity = [min(1, panel.attention[pair]) * strength for pair in group]
            segments = [[(left, heights[i]), (right, heights[j])] for i, j in group]
            colours = to_rgba_array([colour] * len(group), alpha=np.array(opacity))
            width = 1.1 if strength < 1 else 1.4
            axes.add_collection(LineCollection(segments, colors=colours, lw=width), autolim=False)
