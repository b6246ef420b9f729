"""Occurrences of ambiguous words, cut into packs of one size for the training loop.

A *tag* is one tagged word of the corpus, and arrays by tag hold numbers for its word and sense.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from bert_attn_jax.probes.examples import Examples, Field
from bert_attn_jax.word_senses.centroids import project, unit
from bert_attn_jax.word_senses.semantic import ByKind, pair_kinds

PACK_SIZE = 64
# Occurrences pair up within groups of this size. With all pairs, "be" would outweigh all else.
GROUP_SIZE = 16
# Enough to know a mean cosine within about 0.002.
_PACKS_FOR_MEANS = 400

ByTag = Int[np.ndarray, " tag"]
Vectors = Float[np.ndarray, "tag dim"]


def ambiguous(
    words: ByTag, senses: ByTag, among: Bool[np.ndarray, " tag"]
) -> Bool[np.ndarray, " tag"]:
    """The tags of senses that are seen twice or more `among` these, if a word has two such."""
    repeated = np.bincount(senses[among], minlength=senses.max() + 1) >= 2
    word_of_sense = np.zeros(len(repeated), np.int64)
    word_of_sense[senses[among]] = words[among]
    has_two = np.bincount(word_of_sense[repeated], minlength=words.max() + 1) >= 2
    return (senses >= 0) & repeated[senses] & has_two[words]


@dataclass(frozen=True)
class Packs:
    """Pack i is the tags `order[i * PACK_SIZE : (i + 1) * PACK_SIZE]`."""

    order: Int[np.ndarray, " chosen"]
    words: ByTag
    senses: ByTag

    @classmethod
    def of(
        cls, words: ByTag, senses: ByTag, chosen: Bool[np.ndarray, " tag"], seed: int
    ) -> "Packs":
        """Each word's occurrences are dealt into groups at random, and the groups are shuffled."""
        random = np.random.default_rng([seed, 0xBAC5])
        tags = random.permutation(np.flatnonzero(chosen))
        tags = tags[np.argsort(words[tags], kind="stable")]
        place_in_word = np.arange(len(tags)) - np.searchsorted(words[tags], words[tags])
        groups = np.cumsum(place_in_word % GROUP_SIZE == 0)
        lots = random.random(len(tags) + 1)
        return cls(tags[np.argsort(lots[groups], kind="stable")], words, senses)

    def __len__(self) -> int:
        return -(-len(self.order) // PACK_SIZE)

    def tags(self, pack: int) -> Int[np.ndarray, " occurrence"]:
        return self.order[pack * PACK_SIZE : (pack + 1) * PACK_SIZE]

    def pair_counts(self) -> Int[np.ndarray, " kind"]:
        counts = np.zeros(2, np.int64)
        for pack in range(len(self)):
            counts += self._kinds(pack).sum(axis=(1, 2))
        return counts

    def mean_cosines(self, vectors: Vectors, projection: Float[np.ndarray, "dim rank"]) -> ByKind:
        """Of each kind of pair, in the first packs, which are a random sample."""
        sums, counts = np.zeros(2), np.zeros(2)
        for pack in range(len(self)):
            if pack >= _PACKS_FOR_MEANS and counts.all():
                break
            points = unit(project(vectors[self.tags(pack)].astype(np.float32), projection))
            kinds = self._kinds(pack)
            sums += (kinds * (points @ points.T)).sum(axis=(1, 2), dtype=np.float64)
            counts += kinds.sum(axis=(1, 2))
        return sums / counts

    def examples(self, vectors: Vectors, constants: dict[str, np.ndarray]) -> Examples:
        """With the fields that the loss needs, and each of `constants` in every example."""
        constants = {"pairs": (self.pair_counts() / len(self)).astype(np.float32), **constants}
        fields = {
            "hidden": Field(lambda pack: vectors[self.tags(pack)]),
            "words": Field(lambda pack: self.words[self.tags(pack)]),
            "senses": Field(lambda pack: self.senses[self.tags(pack)]),
            **{name: _constant(value) for name, value in constants.items()},
        }
        return Examples(np.array([len(self.tags(pack)) for pack in range(len(self))]), fields)

    def _kinds(self, pack: int) -> Bool[np.ndarray, "kind occurrence occurrence"]:
        tags = self.tags(pack)
        return np.stack(pair_kinds(self.words[tags], self.senses[tags]))


def _constant(value: np.ndarray) -> Field:
    return Field(lambda _: value, ragged_axes=())
