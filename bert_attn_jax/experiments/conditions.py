"""Tests of each head between conditions, from moments that add up as the rows stream by."""

import itertools

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from bert_attn_jax.results.significance import Difference, t_test

# With more conditions, each is set only against the first.
_MOST_FOR_ALL_PAIRS = 6
# A weight comes out of a float32 softmax, and varies by up to this share with its place in a batch.
_RESOLUTION = 1e-5

ByHead = Float[np.ndarray, "*head"]


class Moments:
    """Paired items have a weight under every condition. Any other has one under just one."""

    def __init__(self, conditions: int, shape: tuple[int, ...], *, paired: bool) -> None:
        self.paired = paired
        self.counts: Int[np.ndarray, " condition"] = np.zeros(conditions, np.int64)
        self._sums = np.zeros((conditions, *shape))
        self._products = np.zeros((conditions, conditions, *shape))

    def add_items(self, weights: Float[np.ndarray, "item condition *head"]) -> None:
        self.counts += len(weights)
        self._sums += weights.sum(axis=0)
        self._products += np.einsum("ia...,ib...->ab...", weights, weights)

    def add_rows(self, condition: int, weights: Float[np.ndarray, "row *head"]) -> None:
        self.counts[condition] += len(weights)
        self._sums[condition] += weights.sum(axis=0)
        self._products[condition, condition] += np.square(weights).sum(axis=0)

    def mean(self, condition: int) -> ByHead:
        return self._sums[condition] / self.counts[condition]

    def covariance(self, first: int, second: int) -> ByHead:
        centred = self._products[first, second] - self._sums[first] * self.mean(second)
        return centred / (self.counts[first] - 1)

    def squared_error(self, condition: int) -> ByHead:
        """Of its mean."""
        return np.maximum(self.covariance(condition, condition), 0) / self.counts[condition]

    def bounds(self, condition: int) -> Float[np.ndarray, "2 *head"] | None:
        """The 95% t interval of its mean, within what a share of attention can be."""
        if (count := self.counts[condition]) < 2:
            return None
        error = np.sqrt(self.squared_error(condition))
        return t_test(self.mean(condition), error, count - 1)[0].clip(0, 1)


def pairs_of(conditions: int) -> list[tuple[int, int]]:
    pairs = itertools.combinations(range(conditions), 2)
    return [pair for pair in pairs if conditions <= _MOST_FOR_ALL_PAIRS or pair[0] == 0]


def difference(moments: Moments, first: int, second: int) -> Difference:
    """The second's mean less the first's, by the paired t-test, or else by Welch's."""
    values, counts = moments.mean(second) - moments.mean(first), moments.counts[[first, second]]
    if counts.min() < 2:
        return Difference(values, None, None)
    a, b = moments.squared_error(first), moments.squared_error(second)
    if moments.paired:
        variance = np.maximum(a + b - 2 * moments.covariance(first, second) / counts[0], 0)
        freedom = counts[0] - 1
    else:
        variance, spread = a + b, a**2 / (counts[0] - 1) + b**2 / (counts[1] - 1)
        freedom = np.divide(variance**2, spread, out=np.ones_like(spread), where=spread > 0)
    bounds, p = t_test(values, np.sqrt(variance), freedom)
    is_rounding = np.abs(values) + np.sqrt(variance) <= _RESOLUTION * moments.mean(first)
    return Difference(values, bounds, np.where(is_rounding, 1, p))


def overall(moments: Moments) -> Difference:
    """The highest of three or more means less the lowest, and whether they differ at all."""
    means = np.stack([moments.mean(one) for one in range(len(moments.counts))])
    spread = np.ptp(means, axis=0)
    if moments.counts.min() < 2:
        return Difference(spread, None, None)
    with np.errstate(divide="ignore", invalid="ignore"):
        p = (_repeated_measures if moments.paired else _welch)(moments, means)
    # It is NaN where every weight is the same.
    is_void = np.isnan(p) | (spread <= _RESOLUTION * means.max(axis=0))
    return Difference(spread, None, np.where(is_void, 1, p))


def _repeated_measures(moments: Moments, means: Float[np.ndarray, "condition *head"]) -> ByHead:
    """With Greenhouse and Geisser's correction, so the conditions may differ in variance."""
    size, items = len(means), moments.counts[0]
    matrix = np.array([[moments.covariance(a, b) for b in range(size)] for a in range(size)])
    for axis in (0, 1):
        matrix = matrix - matrix.mean(axis=axis, keepdims=True)
    trace = np.maximum(np.trace(matrix), 0)
    ratio = items * np.square(means - means.mean(axis=0)).sum(axis=0) / trace
    freedom = (trace**2 / np.square(matrix).sum(axis=(0, 1))).clip(1, size - 1)
    return special.fdtrc(freedom, freedom * (items - 1), ratio)


def _welch(moments: Moments, means: Float[np.ndarray, "condition *head"]) -> ByHead:
    size = len(means)
    # A condition may have no variance, as where a window hides its target.
    least = np.square(1e-9 * means.max(axis=0))
    weights = 1 / np.stack([np.maximum(moments.squared_error(one), least) for one in range(size)])
    shares = weights / weights.sum(axis=0)
    between = (weights * np.square(means - (shares * means).sum(axis=0))).sum(axis=0) / (size - 1)
    lopsided = np.tensordot(1 / (moments.counts - 1), np.square(1 - shares), 1) / (size**2 - 1)
    return special.fdtrc(size - 1, 1 / (3 * lopsided), between / (1 + 2 * (size - 2) * lopsided))
