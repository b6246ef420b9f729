"""Words placed beside their points so that none covers another."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from bert_attn_jax.report import palette
from bert_attn_jax.report.drawing import printable

_DIRECTIONS = np.array([(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)])
_GAPS_IN_POINTS = (2.5, 7, 13, 20, 28, 37, 47)
_BACKING = {"boxstyle": "round,pad=0.05", "color": "white", "alpha": 0.75, "linewidth": 0}
_TEXT: dict[str, Any] = {"ha": "center", "va": "center", "bbox": _BACKING, "in_layout": False}


def square_panel(axes: Axes, reach: float) -> None:
    """Shows [-reach, reach] both ways, with no axes: a projection's coordinates mean nothing."""
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), xticks=[], yticks=[], aspect="equal")
    axes.spines[:].set(visible=True, color=palette.FAINT)


def label_points(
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
