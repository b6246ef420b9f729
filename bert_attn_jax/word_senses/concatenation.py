"""Does a word's sense blur when its sentence is joined to another? (Coenen et al., section 4.3)"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from bert_attn_jax.geometry.means import GroupedMean
from bert_attn_jax.word_senses.centroids import unit

# The two occurrences of a pair lie along the `side` axis.
PairVectors = Float[np.ndarray, "pair side dim"]

_SENTENCE_ENDS = frozenset(".!?;")


def join(first: Sequence[str], second: Sequence[str], link: str) -> tuple[tuple[str, ...], int]:
    """One sentence of the two, without the first's closing mark, and where the second starts."""
    kept = len(first) - (len(first) > 1 and first[-1] in _SENTENCE_ENDS)
    return (*first[:kept], link, *second), kept + 1


def without_occurrence(
    centroids: PairVectors, counts: Int[np.ndarray, "pair side"], alone: PairVectors
) -> PairVectors:
    """(n·c − v) / (n − 1): each sense's centroid, had it never seen this one of its n vectors."""
    return (counts[..., None] * centroids.astype(np.float64) - alone) / (counts[..., None] - 1)


def cosines_to_senses(
    vectors: PairVectors, own: PairVectors, other: PairVectors
) -> Float[np.ndarray, "2 pair side"]:
    """Each occurrence's cosine to its own sense's centroid, then to the other sense's."""
    return np.stack([np.sum(unit(vectors) * unit(centroid), axis=-1) for centroid in (own, other)])


def summarise(cosines: Float[np.ndarray, "2 pair side"]) -> dict[str, Any]:
    """The ratio own/other, and the share of occurrences that lie nearer the other centroid.

    The ratio means nothing unless the cosine to the other sense is above 0, so such occurrences
    are left out of it, and counted. Intervals treat a pair as one draw.
    """
    own, other = cosines
    ratios = _ratios(cosines)
    defined = ~np.isnan(ratios)
    return {
        "ratio": _mean_over_pairs(ratios).summary(),
        "median_ratio": float(np.median(ratios[defined])) if defined.any() else None,
        "undefined_ratios": int((~defined).sum()),
        "nearer_wrong": _mean_over_pairs((other > own).astype(np.float64)).summary(0.0, 1.0),
    }


def change_in_ratio(
    after: Float[np.ndarray, "2 pair side"], before: Float[np.ndarray, "2 pair side"]
) -> dict[str, Any]:
    """The mean of each occurrence's own change, whose interval is far tighter than the ratios'."""
    return _mean_over_pairs(_ratios(after) - _ratios(before)).summary()


def _ratios(cosines: Float[np.ndarray, "2 pair side"]) -> Float[np.ndarray, "pair side"]:
    own, other = cosines
    return np.divide(own, other, out=np.full(own.shape, np.nan), where=other > 0)


def _mean_over_pairs(values: Float[np.ndarray, "pair side"]) -> GroupedMean:
    mean = GroupedMean()
    for pair in values:
        if len(defined := pair[~np.isnan(pair)]):
            mean.add(float(defined.sum()), len(defined))
    return mean
