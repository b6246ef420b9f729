"""Pieces → rows, on the host. A row is a word or a special token, of `sizes` pieces in turn."""

import numpy as np
from jaxtyping import Float, Int

Sizes = Int[np.ndarray, " row"]


def mean_by_row(
    values: Float[np.ndarray, "*batch piece n"], sizes: Sizes
) -> Float[np.ndarray, "*batch row n"]:
    return _sum_by_row(values, sizes) / sizes[:, None].astype(values.dtype)


def word_attention(
    attention: Float[np.ndarray, "piece piece"], sizes: Sizes, pooling: str
) -> Float[np.ndarray, "row row"]:
    """Sums over the attended word's pieces; the attending word is their mean or the first."""
    rows = mean_by_row(attention, sizes) if pooling == "mean" else attention[sizes.cumsum() - sizes]
    return _sum_by_row(rows.T, sizes).T


def _sum_by_row(
    values: Float[np.ndarray, "*batch piece n"], sizes: Sizes
) -> Float[np.ndarray, "*batch row n"]:
    # Several times as fast as np.add.reduceat, since most words have one piece.
    starts = sizes.cumsum() - sizes
    sums = values[..., starts, :]
    for offset in range(1, sizes.max()):
        longer = np.flatnonzero(sizes > offset)
        sums[..., longer, :] += values[..., starts[longer] + offset, :]
    return sums
