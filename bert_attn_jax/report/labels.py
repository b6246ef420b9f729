"""Labels for the points of a figure, placed where they cover nothing that matters."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from bert_attn_jax.report import palette
from bert_attn_jax.report.drawing import fix_layout, printable, text_width

# Points, from a marker to the nearest edge of its label.
_DISTANCES = (4.5, 11, 18, 27, 38)
_ANGLES = 16
_MARKER_RADIUS = 3.0
# For square panels, whose labels are placed before the figure is laid out.
_DIRECTIONS = np.array([(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)])
_GAPS_IN_POINTS = (2.5, 7, 13, 20, 28, 37, 47)
_BACKING = {"boxstyle": "round,pad=0.05", "color": "white", "alpha": 0.75, "linewidth": 0}
_TEXT: dict[str, Any] = {"ha": "center", "va": "center", "bbox": _BACKING, "in_layout": False}


def label_points(
    axes: Axes,
    points: Float[np.ndarray, "point 2"],
    labels: Sequence[tuple[int, str]],
    size: float = 7,
) -> int:
    """Writes each (index, text) by its point, in order. Returns how many found no room.

    No label covers another, or a labelled point. Call this last: it fixes the figure's layout.
    """
    figure = axes.get_figure(root=True)
    assert figure is not None
    fix_layout(figure)
    axes.apply_aspect()
    to_points = 72 / figure.dpi
    spots = axes.transData.transform(points) * to_points
    frame = axes.bbox.get_points() * to_points
    angles = np.linspace(0, 2 * np.pi, _ANGLES, endpoint=False)
    directions = np.tile(np.stack([np.cos(angles), np.sin(angles)], 1), (len(_DISTANCES), 1))
    distances = np.repeat(_DISTANCES, _ANGLES)

    centres = spots[[index for index, _ in labels]]
    halves = np.full_like(centres, _MARKER_RADIUS)
    # The centre and half size of each label so far.
    written = np.empty((0, 2, 2))
    left_out = 0
    for index, text in labels:
        half = np.array([text_width(text, size) * 36 + 1, size * 0.6])
        anchors = spots[index] + directions * distances[:, None]
        places = anchors + np.clip(2 * directions, -1, 1) * half
        free = ((places - half >= frame[0]) & (places + half <= frame[1])).all(1)
        free &= ~(abs(places[:, None] - centres) < half + halves).all(2).any(1)
        if not free.any():
            left_out += 1
            continue
        covered = (abs(places[:, None] - spots) < half + _MARKER_RADIUS).all(2).sum(1)
        # A line that passes another labelled point would seem to end there.
        leaders = np.linspace(spots[index], anchors, 12, axis=1)
        others = spots[[other for other, _ in labels if other != index]]
        near = abs(leaders[:, 2:, None] - others) < _MARKER_RADIUS + 1
        passed = near.all(3).any(1).sum(1)
        # Nor should it strike through an earlier label.
        inside: np.ndarray = abs(leaders[:, :, None] - written[:, 0]) < written[:, 1]
        passed += np.any(np.all(inside, axis=3), axis=1).sum(1)
        best = int(np.where(free, distances + 12 * covered + 60 * passed, np.inf).argmin())
        # Later labels keep off this one's line too.
        leader = leaders[best]
        centres = np.vstack([centres, places[best], leader])
        halves = np.vstack([halves, half, np.zeros_like(leader)])
        written = np.vstack([written, [[places[best], half]]])
        to_data = axes.transData.inverted().transform
        x, y = to_data(places[best] / to_points)
        axes.text(x, y, text, size=size, ha="center", va="center", zorder=5)
        line = to_data(leader[[0, -1]] / to_points).T
        axes.plot(*line, color=palette.MUTED, lw=0.5, zorder=1.5, scalex=False, scaley=False)
    return left_out


def square_panel(axes: Axes, reach: float) -> None:
    """Shows [-reach, reach] both ways, with no axes: a projection's coordinates mean nothing."""
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), xticks=[], yticks=[], aspect="equal")
    axes.spines[:].set(visible=True, color=palette.FAINT)


def label_all_points(
    axes: Axes, points: np.ndarray, words: Sequence[str], *, inches: float, size: float
) -> None:
    """Labels every point of a square panel about `inches` wide, with a line where it is far."""
    reach = axes.get_xlim()[1]
    unit = 2 * reach / (72 * inches)
    taken = [np.array([*point, 2 * unit, 2 * unit]) for point in points]
    leaders = []
    for point, word in zip(points, map(printable, words), strict=True):
        half = _half_size(word, size) * unit
        places = np.concatenate([point + _DIRECTIONS * (half + g * unit) for g in _GAPS_IN_POINTS])
        outside = (np.abs(places) + half > reach).any(axis=1)
        best = np.argmin(_covered(places, half, taken) + outside * reach**2)
        taken.append(np.array([*places[best], *half]))
        x, y = places[best]
        axes.text(x, y, word, size=size, **_TEXT)
        if best >= len(_DIRECTIONS):
            leaders.append([point, places[best] - _DIRECTIONS[best % len(_DIRECTIONS)] * half])
    axes.add_collection(LineCollection(leaders, colors=palette.GREY, linewidths=0.3), autolim=False)


def label_places(
    axes: Axes, places: np.ndarray, words: Sequence[str], *, inches: float, size: float
) -> None:
    """Writes each word on its place, in order, leaving out those that would cover another."""
    reach = axes.get_xlim()[1]
    taken: list[np.ndarray] = []
    for wanted, word in zip(places, map(printable, words), strict=True):
        half = (_half_size(word, size) + 1) * 2 * reach / (72 * inches)
        place = np.clip(wanted, half - reach, reach - half)
        if not taken or not _covered(place[None], half, taken)[0]:
            taken.append(np.array([*place, *half]))
            axes.text(place[0], place[1], word, size=size, **_TEXT)


def _half_size(word: str, size: float) -> np.ndarray:
    """In points, estimated: the true size is unknown until the figure has been laid out."""
    ems = sum(
        1 if unicodedata.east_asian_width(c) in "WF" or c in "mwMW" else 0.7 if c.isupper() else 0.6
        for c in word
    )
    return np.array([ems, 1.15]) * size / 2


def _covered(places: np.ndarray, half: np.ndarray, taken: list[np.ndarray]) -> np.ndarray:
    """For a box at each place, how much it overlaps the boxes (x, y, half width, half height)."""
    boxes = np.array(taken)
    overlaps = np.maximum(half + boxes[:, 2:] - np.abs(places[:, None] - boxes[:, :2]), 0)
    return overlaps.prod(axis=-1).sum(axis=-1)
