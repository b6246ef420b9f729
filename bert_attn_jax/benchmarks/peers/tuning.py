"""A peer's batches, with little padding, and the size and number in flight that suit it best."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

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


BATCH_TOKENS = {"cpu": (256, 512, 1024, 2048), "gpu": (8192, 16384, 32768, 65536)}
# How many options take part in each round of trials; None is all.
_ROUNDS = (None, None, 3, 3)
# Noise doesn't explain a trial this many times slower than the best.
_HOPELESS = 1.5


class Tuning(NamedTuple):
    batch_tokens: int
    # Batches in flight on each device, and the CPU threads that each of them has.
    lanes: int
    threads: int


def options(platform: str, length: int, cores: int, logical_cores: int) -> list[Tuning]:
    """For inputs of this length. `cores` is how many threads the library takes by itself."""
    sizes = _sizes(platform, length)
    shares = {(1, cores), (2, max(1, cores // 2))}
    if platform == "cpu":
        shares.add((2, max(1, logical_cores // 2)))
    return [
        Tuning(size, lanes, threads)
        for lanes, threads in sorted(shares)
        for size in sizes
        if size * lanes <= sizes[-1] or lanes == 1
    ]


def trial_inputs(lengths: Sequence[int], platform: str, devices: int) -> Positions:
    """Inputs of the corpus's middle length, longest first, that make whole batches of any size."""
    order = np.argsort(np.negative(lengths), kind="stable")
    ends = np.cumsum(np.asarray(lengths)[order])
    middle = int(np.searchsorted(ends, ends[-1] / 2))
    length = lengths[order[middle]]
    sizes = _sizes(platform, length)
    count = devices * max(1, sizes[0] // length) * (sizes[-1] // sizes[0])
    return order[max(0, min(middle, len(order) - count)) :][:count]


def fastest(candidates: Sequence[Tuning], seconds: Callable[[Tuning], float]) -> Tuning:
    """They take turns. Each counts with its best trial, since noise only ever adds time."""
    best = dict.fromkeys(candidates, math.inf)
    for kept in _ROUNDS:
        ranked = sorted(best, key=best.__getitem__)[:kept]
        running = [one for one in ranked if best[one] <= _HOPELESS * best[ranked[0]]]
        for one in running if len(running) > 1 else ():
            best[one] = min(best[one], seconds(one))
    return min(best, key=best.__getitem__)


def _sizes(platform: str, length: int) -> list[int]:
    """All budgets below one input's length would make the same batches."""
    return [size for size in BATCH_TOKENS[platform] if size >= length] or [length]
