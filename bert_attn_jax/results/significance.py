"""Paired differences from the groups' sums, and control of false discoveries."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy import special

from bert_attn_jax.results.common import Tested, as_band, rounded
from bert_attn_jax.results.resampling import FEWEST_GROUPS

# Two means that differ by less than this share of their size may differ by rounding alone.
_RESOLUTION = 1e-6

Name = TypeVar("Name")


class Grouped(NamedTuple):
    """A mean, Σ sums / Σ counts, by the groups of `resampling.groups_of`."""

    sums: Shaped[np.ndarray, "group *shape"]
    counts: Int[np.ndarray, " group"]

    @property
    def mean(self) -> Float[np.ndarray, "..."]:
        return np.asarray(self.sums.sum(axis=0) / self.counts.sum())


class Difference(NamedTuple):
    """With too few groups, it has neither bounds nor p-values."""

    values: Float[np.ndarray, "*shape"]
    bounds: Float[np.ndarray, "2 *shape"] | None
    p: Float[np.ndarray, "*shape"] | None


def paired_difference(first: Grouped, second: Grouped) -> Difference:
    """The second mean less the first, of the same inputs, with a 95% interval and a two-sided p.

    Of G groups with differences d and counts n, the variance of D = Σ d / Σ n is
    G / (G − 1) · Σ (d − D·n)² / (Σ n)², with G − 1 degrees of freedom. For groups of one size,
    that is the paired t-test. A bootstrap's p-values would stop at one in its resamples, which is
    too coarse to correct for thousands of tests.
    """
    filled = first.counts > 0
    counts, size = first.counts[filled], int(filled.sum())
    by_group = (second.sums - first.sums)[filled]
    values = np.asarray(by_group.sum(axis=0) / counts.sum())
    if size < FEWEST_GROUPS:
        return Difference(values, None, None)
    residuals = by_group - np.multiply.outer(counts, values)
    error = np.sqrt(np.square(residuals).sum(axis=0) * size / (size - 1)) / counts.sum()
    bounds, p = t_test(values, np.asarray(error), size - 1)
    is_rounding = np.abs(values) <= _RESOLUTION * np.abs(first.mean)
    return Difference(values, bounds, np.where(is_rounding, 1, p))


def t_test(
    values: Float[np.ndarray, "*shape"], error: Float[np.ndarray, "*shape"], freedom: Any
) -> tuple[Float[np.ndarray, "2 *shape"], Float[np.ndarray, "*shape"]]:
    """The 95% interval, and the two-sided p-value against zero."""
    half_width = special.stdtrit(freedom, 0.975) * error
    with np.errstate(divide="ignore", invalid="ignore"):
        p = 2 * special.stdtr(freedom, -np.abs(values) / error)
    return np.stack([values - half_width, values + half_width]), np.where(values == 0, 1, p)


def tested(difference: Difference) -> Tested:
    return tested_together({0: difference})[0]


def tested_together(differences: Mapping[Name, Difference]) -> dict[Name, Tested]:
    """With Benjamini and Hochberg's q-values, over all of their p-values."""
    # It takes half a second to import, which most commands need not pay.
    from scipy.stats import false_discovery_control

    p = {name: one.p for name, one in differences.items() if one.p is not None}
    joined = np.concatenate([np.zeros(0), *(one.ravel() for one in p.values())])
    ends = np.cumsum([one.size for one in p.values()], dtype=int)
    q = dict(zip(p, np.split(np.atleast_1d(false_discovery_control(joined)), ends), strict=False))
    return {
        name: {
            "change": rounded(one.values),
            "interval": as_band(one.bounds),
            "p": rounded(p[name]) if name in p else None,
            "q": rounded(q[name].reshape(p[name].shape)) if name in p else None,
        }
        for name, one in differences.items()
    }
