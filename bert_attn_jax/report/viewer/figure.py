"""One head as a figure for print: lines, a heat map, or both. Distances are in points."""

import math
import textwrap
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array
from matplotlib.font_manager import FontProperties
from matplotlib.patches import PathPatch, Polygon, Rectangle
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

from bert_attn_jax.report import palette
from bert_attn_jax.report.drawing import Canvas
from bert_attn_jax.report.viewer.maps import (
    GOLD,
    MASKED,
    MOST_LINES,
    RAMP,
    Arc,
    Display,
    SentenceMaps,
    Shown,
    label,
    shown_map,
)

_LINE_LENGTH = 90
_GAP = 22
_MARGIN = 8
_SCALE_LENGTH = 130
# Up to here, every token is labelled and every cell is a vector square.
_MOST_LABELLED = 128
# In characters: no word is cut, but only such things as a long URL.
_LONGEST_WORD = 70
_BOUNDARY: dict[str, Any] = {"color": palette.INK, "linewidth": 0.7, "linestyle": (0, (5, 3))}
_RAMP = LinearSegmentedColormap.from_list("weight", RAMP).with_extremes(bad=MASKED)
# Only our own words are bold, and matplotlib complains of fallback fonts that have no bold.
_BOLD: dict[str, Any] = {"weight": "bold", "family": ["DejaVu Sans", "sans-serif"]}
_FOUND: dict[bool, dict[str, Any]] = {
    True: {"linewidth": 1.1},
    False: {"linewidth": 0.7, "linestyle": (0, (3, 2))},
}


class _Rows(NamedTuple):
    """Where the rows lie. Both pictures share them, so a token's lines face its cells."""

    top: float
    height: float
    font_size: float
    labels: dict[int, str]
    label_width: float

    def middle(self, row: Any) -> Any:
        return self.top + (row + 0.5) * self.height


def head_figure(maps: SentenceMaps, display: Display) -> Canvas:
    """Call this through `drawing.render`, which sets the style."""
    kind = display.figure
    shown = shown_map(maps, display)
    rows = _rows(shown, under_column_labels=kind != "lines")
    figure = Canvas()
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    bottom = rows.top + len(shown.labels) * rows.height
    right, notes = _MARGIN - _GAP + 0.0, [f"{label(maps.model)}.", shown.description]
    if kind != "heat_map":
        right, note = _draw_lines(axes, shown, rows, right + _GAP)
        notes.append(note)
    if kind != "lines":
        right = _draw_heat_map(axes, shown, rows, right + _GAP)
        bottom += 30
    if len(rows.labels) < len(shown.labels):
        notes.append(f"One token in {list(rows.labels)[1]} is labelled.")
    caption = textwrap.wrap(" ".join(notes), int((right - _MARGIN) / 3.8))
    _text(axes, _MARGIN, 13, f"Head {maps.name_of(display.head)}", 11, **_BOLD)
    for line, text in enumerate(caption):
        _text(axes, _MARGIN, bottom + 12 + 9 * line, text, 6.5, color=palette.MUTED)
    width, height = right + _MARGIN, bottom + 9 * len(caption) + 8 + _MARGIN
    figure.set_size_inches(width / 72, height / 72)
    axes.set(xlim=(0, width), ylim=(height, 0), aspect="auto")
    return figure


def _rows(shown: Shown, *, under_column_labels: bool) -> _Rows:
    count = len(shown.labels)
    height = min(15, max(9.5, 420 / count)) if count <= _MOST_LABELLED else 640 / count
    font_size = 8.5 if height >= 11 else 7.5
    step = math.ceil(1.2 * font_size / height)
    # The last token always has its label: in BERT it is a separator, and often the darkest column.
    labelled = [*range(0, count - step, step), count - 1]
    labels = {row: label(shown.labels[row], _LONGEST_WORD) for row in labelled}
    width = max(_width(text, font_size) for text in ["From", *labels.values()])
    return _Rows(38 + (width + 2 if under_column_labels else 0), height, font_size, labels, width)


def _draw_lines(axes: Axes, shown: Shown, rows: _Rows, x: float) -> tuple[float, str]:
    """Returns the picture's right edge, and a sentence on how to read it."""
    if shown.arcs:
        x = _draw_tree(axes, shown.arcs, rows, x)
    left = x + rows.label_width + 6
    right = left + max(_LINE_LENGTH, len(shown.labels) * rows.height / 6)
    weights = shown.weights
    weakest = max(np.sort(weights, axis=None)[::-1][:MOST_LINES][-1], shown.top / 500)
    # Strictly above, where ties would bring back all the lines.
    is_drawn = (
        weights >= weakest if (weights >= weakest).sum() <= 2 * MOST_LINES else weights > weakest
    )
    sources, targets = np.nonzero(is_drawn)
    segments = [
        [(left, rows.middle(i)), (right, rows.middle(j))]
        for i, j in zip(sources, targets, strict=True)
    ]
    colours = np.repeat(to_rgba_array(palette.BLUE), len(segments), axis=0)
    colours[:, 3] = weights[is_drawn] / shown.top
    width = min(1.3, rows.height / 2)
    axes.add_collection(LineCollection(segments, colors=colours, linewidths=width, gid="lines"))
    for edge, title, side in ((left - 4, "From", "right"), (right + 4, "To", "left")):
        _heading(axes, edge, rows.top - 7, title, ha=side)
        for row, text in rows.labels.items():
            style = {"ha": side, "color": _ink(shown, row)}
            _text(axes, edge, rows.middle(row), text, rows.font_size, **style)
    if shown.boundary:
        for edges in ((x, left), (right, right + 4 + rows.label_width)):
            axes.plot(edges, [rows.middle(shown.boundary - 0.5)] * 2, **_BOUNDARY)
    note = f"A solid line is {shown.top:.3f}."
    if weakest > shown.top / 500 and not is_drawn.all():
        note += f" Only the {len(segments):,} strongest lines are drawn."
    return right + 4 + rows.label_width, note


def _draw_tree(axes: Axes, arcs: list[Arc], rows: _Rows, x: float) -> float:
    _heading(axes, x, rows.top - 7, "Gold tree", color=GOLD)
    highest = max(arc.height for arc in arcs)
    step = min(8, 48 / highest)
    end = x + 0.75 * (8 + step * highest)
    widths = [44 - (end - x)]
    for arc in arcs:
        tip = rows.middle(arc.dependent.start)
        tail = rows.middle(arc.parent.start)
        tail += math.copysign(rows.height / 5, tip - tail)
        bulge = end - 8 - step * arc.height
        points = [(end, tail), (bulge, tail), (bulge, tip), (end - 3, tip)]
        curve = Path(points, [Path.MOVETO, *[Path.CURVE4] * 3])
        axes.add_artist(PathPatch(curve, fill=False, color=_colour(arc), **_FOUND[arc.found]))
        arrow = [(end, tip), (end - 4, tip - 2), (end - 4, tip + 2)]
        axes.add_artist(Polygon(arrow, color=_colour(arc), linewidth=0))
        if arc.dependent.start in rows.labels:
            relation = label(arc.relation, _LONGEST_WORD)
            _text(axes, end + 2, tip, relation, 7, color=_colour(arc))
            widths.append(_width(relation, 7) + 4)
    return end + max(widths)


def _draw_heat_map(axes: Axes, shown: Shown, rows: _Rows, x: float) -> float:
    """Returns the picture's right edge."""
    count, cell, top = len(shown.labels), rows.height, rows.top
    left, side = x + 16 + rows.label_width, count * cell
    shades = np.where(shown.permitted, np.sqrt(shown.weights / shown.top), np.nan)
    _draw_cells(axes, shades, left, top, side, side, gid="cells")
    for arc in shown.arcs:
        corner = (left + arc.parent.start * cell, top + arc.dependent.start * cell)
        size = (len(arc.parent) * cell, len(arc.dependent) * cell)
        style = {"color": _colour(arc), **_FOUND[arc.found]}
        axes.add_artist(Rectangle(corner, *size, fill=False, **style))
    if shown.boundary:
        at = shown.boundary * cell
        axes.plot([left, left + side], [top + at] * 2, gid="boundary", **_BOUNDARY)
        axes.plot([left + at] * 2, [top, top + side], **_BOUNDARY)
    ticks = []
    for row, text in rows.labels.items():
        across, down, ink = left + (row + 0.5) * cell, rows.middle(row), _ink(shown, row)
        _text(axes, left - 4, down, text, rows.font_size, ha="right", color=ink)
        _text(axes, across, top - 4, text, rows.font_size, rotation=90, color=ink)
        ticks += [[(left - 2, down), (left, down)], [(across, top - 2), (across, top)]]
    _heading(axes, x + 3, top + side / 2, "From", ha="center", rotation=90)
    _heading(axes, left + side / 2, top - rows.label_width - 11, "To", ha="center")

    scale_top = top + side + 8
    _draw_cells(axes, np.linspace(0, 1, 64)[None], left, scale_top, _SCALE_LENGTH, 6)
    values = {0, shown.top, *(round(shown.top * share, 3) for share in (1 / 9, 4 / 9))}
    for text, value in {f"{v:.3f}": v for v in sorted(values)}.items():
        place = left + _SCALE_LENGTH * math.sqrt(value / shown.top)
        ticks.append([(place, scale_top + 6), (place, scale_top + 8)])
        _text(axes, place, scale_top + 14, text if value else "0", 7, ha="center")
    axes.add_collection(LineCollection(ticks, colors=palette.MUTED, linewidths=0.5))
    legend = "square-root scale"
    _text(axes, left + _SCALE_LENGTH + 5, scale_top + 3, legend, 6.5, color=palette.MUTED)
    right = left + _SCALE_LENGTH + 5 + _width(legend, 6.5)
    if not shown.permitted.all():
        _draw_cells(axes, np.full((1, 1), np.nan), right + 8, scale_top, 9, 6)
        _text(axes, right + 20, scale_top + 3, "masked", 6.5, color=palette.MUTED)
        right += 20 + _width("masked", 6.5)
    return max(left + side, right)


def _draw_cells(
    axes: Axes,
    shades: Float[np.ndarray, "row column"],
    left: float,
    top: float,
    width: float,
    height: float,
    gid: str | None = None,
) -> None:
    style: dict[str, Any] = {"cmap": _RAMP, "vmin": 0, "vmax": 1, "gid": gid}
    if len(shades) <= _MOST_LABELLED:
        across = np.linspace(left, left + width, shades.shape[1] + 1)
        down = np.linspace(top, top + height, shades.shape[0] + 1)
        # Edges in the cell's own colour close the seams that PDF readers show between squares.
        axes.pcolormesh(across, down, shades, edgecolors="face", linewidth=0.3, **style)
    else:
        extent = (left, left + width, top + height, top)
        axes.imshow(shades, extent=extent, interpolation="none", **style)
    axes.add_artist(
        Rectangle((left, top), width, height, fill=False, color=palette.MUTED, linewidth=0.5)
    )


def _colour(arc: Arc) -> str:
    return palette.MUTED if arc.masked else GOLD


def _ink(shown: Shown, row: int) -> str:
    return palette.MUTED if shown.is_special[row] else palette.INK


def _heading(axes: Axes, x: float, y: float, text: str, **style: Any) -> None:
    _text(axes, x, y, text, 7.5, **{**_BOLD, "color": palette.MUTED, **style})


def _text(axes: Axes, x: float, y: float, text: str, size: float, **style: Any) -> None:
    axes.text(x, y, text, size=size, va="center_baseline", rotation_mode="anchor", **style)


def _width(text: str, size: float) -> float:
    font = FontProperties(size=size)
    # Hinted text, as in a PNG, comes out a little wider than its outline.
    return 1.05 * text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
