"""Cuts inputs into batches of similar length, with little padding."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

MOST_PADDING = 0.05

Positions = Int[np.ndarray, " input"]


def cut_batches(lengths: Sequence[int], batch_tokens: int) -> list[Positions]:
    """Longest first, with at most `MOST_PADDING` of all positions padded.

    Small batches are slow too. So every batch may pad by the same number of positions, the
    largest that keeps the total within bounds.
    """
    order = np.argsort(np.negative(lengths), kind="stable")
    falling = np.asarray(lengths)[order]
    allowance = batch_tokens
    while True:
        batches = np.split(order, _starts(falling, batch_tokens, allowance)[1:])
        if real_share(lengths, batches) >= 1 - MOST_PADDING:
            return batches
        allowance = int(0.8 * allowance)


def real_share(lengths: Sequence[int], batches: Sequence[Positions]) -> float:
    return sum(lengths) / sum(len(batch) * lengths[batch[0]] for batch in batches)


def _starts(falling: Int[np.ndarray, " input"], batch_tokens: int, allowance: int) -> list[int]:
    starts, start = [], 0
    while start < len(falling):
        starts.append(start)
        fitting = falling[start : start + max(1, batch_tokens // falling[start])]
        start += int((np.cumsum(fitting[0] - fitting) <= allowance).sum())
    return starts
