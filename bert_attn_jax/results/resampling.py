"""Bootstrap intervals and held-out choices, in memory that doesn't grow with the corpus.

Sentences or documents are dealt into a fixed number of groups, and only each group's sums are
kept. Groups are as exchangeable as what was dealt, so resampling them estimates the same variance.
"""

import functools
import hashlib
import math
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy.sparse import csc_array

GROUPS = 100
FOLDS = 5
RESAMPLES = 1000
# With fewer groups a percentile interval is much too narrow, so none is given.
FEWEST_GROUPS = 10


def seeded_hash(seed: int, *parts: object) -> int:
    """64 bits that are the same in every process and on every machine."""
    text = repr((seed, *parts)).encode("utf-8", "backslashreplace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "big")


def groups_of(positions: Iterable[int], seed: int) -> Int[np.ndarray, " unit"]:
    """Each run of GROUPS positions is shuffled over all the groups.

    So the groups are of equal size, and a corpus made from a template doesn't line up with them.
    """
    places = (divmod(position, GROUPS) for position in positions)
    return np.array([_shuffled(seed, run)[place] for run, place in places], np.int64)


@functools.lru_cache(maxsize=4096)
def _shuffled(seed: int, run: int) -> np.ndarray:
    return np.random.default_rng([seed, run]).permutation(GROUPS).astype(np.int16)


def sum_by(
    keys: Int[np.ndarray, " unit"], values: Shaped[np.ndarray, "unit *shape"], size: int = GROUPS
) -> Shaped[np.ndarray, "size *shape"]:
    """The sum of the values under each key, as float64 or int64."""
    kind = np.float64 if values.dtype.kind == "f" else np.int64
    # Counting in the narrowest type that can't overflow is four times as fast.
    working = np.min_scalar_type(len(keys)) if values.dtype == bool else kind
    # A sparse product is several times as fast as np.add.reduceat.
    members = (np.ones(len(keys), working), keys, np.arange(len(keys) + 1))
    flat = values.reshape(len(keys), math.prod(values.shape[1:]))
    sums = csc_array(members, (size, len(keys))) @ flat
    return sums.astype(kind, copy=False).reshape(size, *values.shape[1:])


def bootstrap(
    sums: Shaped[np.ndarray, "group *shape"], counts: Int[np.ndarray, " group"], seed: int
) -> Float[np.ndarray, "2 *shape"] | None:
    """The 2.5th and 97.5th percentiles of Σ sums / Σ counts, over resamples of the groups."""
    filled = counts > 0
    size = int(filled.sum())
    if size < FEWEST_GROUPS:
        return None
    draws = _draws(size, seed)
    ratios = sums[filled].reshape(size, -1).T @ draws / (counts[filled] @ draws)
    ratios.sort(axis=1)
    tail = RESAMPLES // 40
    return ratios[:, [tail - 1, -tail]].T.reshape(2, *sums.shape[1:])


@functools.lru_cache(maxsize=16)
def _draws(size: int, seed: int) -> Float[np.ndarray, "group resample"]:
    draws = np.random.default_rng(seed).multinomial(size, np.full(size, 1 / size), RESAMPLES)
    return draws.T.astype(np.float64)


def choose_held_out(
    hits: Int[np.ndarray, "group system"], counts: Int[np.ndarray, " group"]
) -> Int[np.ndarray, " fold"] | None:
    """For each fold, the system with the most hits on the others; ties go to the first.

    Group g is in fold g mod FOLDS. A fold with nothing to score gets -1. None if all the data
    lie in one fold.
    """
    folds = np.arange(GROUPS) % FOLDS
    filled = sum_by(folds, counts, FOLDS) > 0
    if filled.sum() < 2:
        return None
    elsewhere = hits.sum(axis=0) - sum_by(folds, hits, FOLDS)
    return np.where(filled, elsewhere.argmax(axis=1), -1)


def held_out_hits(
    hits: Int[np.ndarray, "group system"], chosen: Int[np.ndarray, " fold"]
) -> Int[np.ndarray, " group"]:
    """Each group's hits with the system that was chosen without it."""
    groups = np.arange(GROUPS)
    return hits[groups, chosen[groups % FOLDS]]


def times_chosen(chosen: Int[np.ndarray, " fold"]) -> list[tuple[int, int]]:
    """Each system with its number of folds, the commonest first."""
    systems, times = np.unique(chosen[chosen >= 0], return_counts=True)
    return sorted(zip(systems.tolist(), times.tolist(), strict=True), key=lambda pair: -pair[1])
