"""Labels for the points of a scatter plot, placed where they cover nothing that matters."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from bert_attn_jax.report import palette
from bert_attn_jax.report.drawing import fix_layout, text_width

# Points, from a marker to the nearest edge of its label.
_DISTANCES = (4.5, 11, 18, 27, 38)
_DIRECTIONS = 16
_MARKER_RADIUS = 3.0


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
    angles = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False)
    directions = np.tile(np.stack([np.cos(angles), np.sin(angles)], 1), (len(_DISTANCES), 1))
    distances = np.repeat(_DISTANCES, _DIRECTIONS)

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
