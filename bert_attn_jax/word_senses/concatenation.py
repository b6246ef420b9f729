"""Does a word's sense blur when its sentence is joined to another? (Coenen et al., section 4.3)"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np
from jaxtyping import Float, Int

from bert_attn_jax.geometry.means import GroupedMean
from bert_attn_jax.geometry.projection import Projection, project, unit
from bert_attn_jax.results.geometry import Mean, NoMean
from bert_attn_jax.results.senses import Condition, ConditionScores, Ratios
from bert_attn_jax.word_senses.semantic import ByTag, TagMask

# The two occurrences of a pair lie along the `side` axis.
PairVectors = Float[np.ndarray, "pair side dim"]
Cosines = Float[np.ndarray, "2 pair side"]

_SENTENCE_ENDS = frozenset(".!?;")


class SensePair(NamedTuple):
    """Two tags of one word, and a sentence without that word, to join them to instead."""

    first: int
    second: int
    control: int


def draw_pairs(
    words: ByTag, senses: ByTag, sentences: ByTag, allowed: TagMask, most: int, seed: int
) -> list[SensePair]:
    """Words take turns, so that common ones don't crowd out the others. No tag is used twice.

    A tag qualifies if it is `allowed`, if its sense has another tag anywhere to make a centroid
    of, and if it is the only tag of its word in its sentence. A sense of -1 marks no tag.
    """
    random = np.random.default_rng([seed, 0xC0CA7])
    _, cell, in_cell = np.unique(
        sentences.astype(np.int64) * (words.max() + 2) + words + 1,
        return_inverse=True,
        return_counts=True,
    )
    repeated = np.bincount(senses + 1)[senses + 1] >= 2
    qualified = np.flatnonzero(allowed & (senses >= 0) & repeated & (in_cell[cell] == 1))
    by_word: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for tag in random.permutation(qualified).tolist():
        by_word[words.item(tag)][senses.item(tag)].append(tag)
    turns = [_pairs_of(by_word[word], random) for word in random.permutation(sorted(by_word))]
    in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*turns)))
    candidates = np.unique(sentences[allowed])
    pairs: list[SensePair] = []
    for first, second in in_turn:
        others = np.setdiff1d(candidates, sentences[words == words[first]])
        if len(others):
            pairs.append(SensePair(first, second, int(random.choice(others))))
        if len(pairs) == most:
            break
    return pairs


def _pairs_of(
    tags_of_sense: dict[int, list[int]], random: np.random.Generator
) -> Iterator[tuple[int, int]]:
    while len(left := [tags for tags in tags_of_sense.values() if tags]) >= 2:
        first, second = random.choice(len(left), 2, replace=False)
        yield left[first].pop(), left[second].pop()


def join(first: Sequence[str], second: Sequence[str], link: str) -> tuple[tuple[str, ...], int]:
    """One sentence of the two, without the first's closing mark, and where the second starts."""
    kept = len(first) - (len(first) > 1 and first[-1] in _SENTENCE_ENDS)
    return (*first[:kept], link, *second), kept + 1


def without_occurrence(
    centroids: PairVectors, counts: Int[np.ndarray, "pair side"], alone: PairVectors
) -> PairVectors:
    """(n·c − v) / (n − 1): each sense's centroid, had it never seen this one of its n vectors."""
    return (counts[..., None] * centroids.astype(np.float64) - alone) / (counts[..., None] - 1)


@dataclass(frozen=True)
class LayerVectors:
    """The occurrences in each `Condition`, and their senses' centroids of `counts` vectors."""

    layer: int
    occurrences: Float[np.ndarray, "3 pair side dim"]
    centroids: PairVectors
    counts: Int[np.ndarray, "pair side"]

    def scores(self, projection: Projection, leave_out: str) -> Iterator[ConditionScores]:
        """Of each condition: on the model's own vectors, and then after the semantic probe."""
        own = without_occurrence(self.centroids, self.counts, self.occurrences[0])
        other = (own if leave_out == "pair" else self.centroids)[:, ::-1]
        arrays = np.stack([own, other, *self.occurrences])
        for probe, views in ((False, arrays), (True, project(arrays, projection))):
            cosines = [cosines_to_senses(vectors, *views[:2]) for vectors in views[2:]]
            for condition, found in zip(get_args(Condition), cosines, strict=True):
                # Each occurrence's own change has a far tighter interval than the ratios have.
                change = _mean_over_pairs(_ratios(found) - _ratios(cosines[0]))
                yield {
                    "layer": self.layer,
                    "probe": probe,
                    "condition": condition,
                    **summarise(found),
                    "change": None if condition == "alone" else change,
                }


def cosines_to_senses(vectors: PairVectors, own: PairVectors, other: PairVectors) -> Cosines:
    """Each occurrence's cosine to its own sense's centroid, then to the other sense's."""
    return np.stack([np.sum(unit(vectors) * unit(centroid), axis=-1) for centroid in (own, other)])


def summarise(cosines: Cosines) -> Ratios:
    """The ratio own/other, and the share of occurrences that lie nearer the other centroid.

    The ratio means nothing unless the cosine to the other sense is above 0, so such occurrences
    are left out of it, and counted. Intervals treat a pair as one draw.
    """
    own, other = cosines
    ratios = _ratios(cosines)
    defined = ~np.isnan(ratios)
    return {
        "ratio": _mean_over_pairs(ratios),
        "median_ratio": float(np.median(ratios[defined])) if defined.any() else None,
        "undefined_ratios": int((~defined).sum()),
        "nearer_wrong": _mean_over_pairs((other > own).astype(np.float64), 0.0, 1.0),
    }


def _ratios(cosines: Cosines) -> Float[np.ndarray, "pair side"]:
    own, other = cosines
    return np.divide(own, other, out=np.full(own.shape, np.nan), where=other > 0)


def _mean_over_pairs(values: Float[np.ndarray, "pair side"], *limits: float) -> Mean | NoMean:
    mean = GroupedMean()
    for pair in values:
        if len(defined := pair[~np.isnan(pair)]):
            mean.add(float(defined.sum()), len(defined))
    return mean.summary(*limits) if mean.groups else NoMean(mean=None, interval=None)
