"""Which cells of a map a model's mask leaves open. All others are zero by construction."""

import numpy as np
from jaxtyping import Bool, Int


def permitted_rows(
    sizes: Int[np.ndarray, " row"], *, causal: bool, window: int | None, pooling: str = "mean"
) -> Bool[np.ndarray, "row row"]:
    """Whether any piece that speaks for a row may attend to any piece of a column.

    The rows have `sizes` pieces, and `window` is the greatest distance between two that may attend.
    """
    last = sizes.cumsum() - 1
    first = last + 1 - sizes
    back = np.inf if window is None else window
    lowest, highest = first - back, (last if pooling == "mean" else first) + (0 if causal else back)
    return (last[None, :] >= lowest[:, None]) & (first[None, :] <= highest[:, None])
