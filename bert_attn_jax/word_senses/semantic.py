"""The semantic probe: a projection that parts a word's senses (Coenen et al., section 4.2.1).

    loss = mean over different-sense pairs of clamp(cos) − mean over same-sense pairs of clamp(cos)

Both occurrences of a pair are of one word. An example is a pack of occurrences of a few words.
A *tag* is one tagged word of the corpus, and arrays by tag hold numbers for its word and sense.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bert_attn_jax.geometry.projection import project, unit
from bert_attn_jax.probes.examples import Examples, Field
from bert_attn_jax.results.senses import Clamp

PACK_SIZE = 64
# Occurrences pair up within groups of this size. With all pairs, "be" would outweigh all else.
GROUP_SIZE = 16
# Enough to know a mean cosine within about 0.002.
_PACKS_FOR_MEANS = 400

ByTag = Int[np.ndarray, " tag"]
TagMask = Bool[np.ndarray, " tag"]
Vectors = Float[np.ndarray, "tag dim"]
# Arrays by `kind` hold the same-sense pairs' entry, then the different-sense pairs'.
ByKind = Float[np.ndarray, " kind"]


def random_projection(
    dim: int, rank: int, seed: int, draw: int = 0
) -> Float[np.ndarray, "dim rank"]:
    """Gaussian, with columns of about unit length. Training starts from draw 0."""
    # A stream of its own, or a structural probe with this seed would start out parallel to it.
    random = np.random.default_rng([seed, 0x5E45E, rank, draw])
    return (random.standard_normal((dim, rank)) / np.sqrt(dim)).astype(np.float32)


def pair_kinds(
    words: Int[Any, " occurrence"], senses: Int[Any, " occurrence"]
) -> tuple[Bool[Any, "occurrence occurrence"], Bool[Any, "occurrence occurrence"]]:
    """Which pairs have the same sense, and which the same word in different senses; each once."""
    order = np.arange(len(words))
    same_word = (words[:, None] == words[None, :]) & (order[:, None] < order[None, :])
    same_sense = senses[:, None] == senses[None, :]
    return same_word & same_sense, same_word & ~same_sense


def clamp_bounds(means: ByKind, margin: float, clamp: Clamp) -> Float[np.ndarray, "kind 2"]:
    """The lowest and highest cosine that count, around each kind's mean before training.

    A one-sided clamp stops rewarding a pair that is good enough, but never gives up on a bad one.
    """
    bounds = means[:, None] + np.array([-margin, margin])
    if clamp == "one_sided":
        bounds[0, 0], bounds[1, 1] = -np.inf, np.inf
    return bounds.astype(np.float32)


def semantic_loss(
    parameters: Mapping[str, Array], example: Mapping[str, Array]
) -> Float[Array, ""]:
    """One pack's share of the loss. Padding, where `mask` is false, is in no pair.

    `pairs` is the mean number of pairs of each kind in a pack. Dividing by it, rather than by
    this pack's own numbers, makes the mean over packs a mean over pairs.
    """
    points = example["hidden"].astype(jnp.float32) @ parameters["projection"]
    gram = points @ points.T
    # The floor keeps the gradient finite on padding, whose points are zero.
    lengths = jnp.sqrt(jnp.maximum(jnp.sum(points**2, axis=-1), 1e-12))
    cosines = gram / (lengths[:, None] * lengths[None, :])
    real = example["mask"][:, None] & example["mask"][None, :]
    same, different = (
        jnp.sum(jnp.where(pairs & real, jnp.clip(cosines, *example["bounds"][kind]), 0))
        / example["pairs"][kind]
        for kind, pairs in enumerate(pair_kinds(example["words"], example["senses"]))
    )
    return different - same


def ambiguous(words: ByTag, senses: ByTag, among: TagMask) -> TagMask:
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
    def of(cls, words: ByTag, senses: ByTag, chosen: TagMask, seed: int) -> "Packs":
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
        counts = (self._kinds(pack).sum(axis=(1, 2)) for pack in range(len(self)))
        return sum(counts, np.zeros(2, np.int64))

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
        return Examples(np.array([len(self.tags(pack)) for pack in range(len(self))], int), fields)

    def _kinds(self, pack: int) -> Bool[np.ndarray, "kind occurrence occurrence"]:
        tags = self.tags(pack)
        return np.stack(pair_kinds(self.words[tags], self.senses[tags]))


def _constant(value: np.ndarray) -> Field:
    return Field(lambda _: value, ragged_axes=())
