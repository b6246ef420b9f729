"""Word senses by nearest centroid (Coenen et al., section 4.2), and the F1 of such answers."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bert_attn_jax.corpora.sentence import SenseTag
from bert_attn_jax.geometry.means import GroupedMean
from bert_attn_jax.geometry.projection import project, unit
from bert_attn_jax.results.geometry import Mean

# A lemma and its part of speech.
Word = tuple[str, str]


class Sense(NamedTuple):
    lemma: str
    pos: str
    key: str

    @property
    def word(self) -> Word:
        return self.lemma, self.pos


def sense_of(tag: SenseTag) -> Sense:
    """What a training tag teaches: the first of its senses."""
    return Sense(tag.lemma, tag.pos, tag.keys[0])


@dataclass(frozen=True)
class Centroids:
    """The mean vector of each sense. The middle axis holds layers, or any other views of a word."""

    senses: tuple[Sense, ...]
    counts: Int[np.ndarray, " sense"]
    vectors: Float[np.ndarray, "sense layer dim"]

    @functools.cached_property
    def rows_of_word(self) -> dict[Word, list[int]]:
        rows = defaultdict(list)
        for row, sense in enumerate(self.senses):
            rows[sense.word].append(row)
        return dict(rows)

    def cosines(
        self, word: Word, vectors: Float[np.ndarray, "occurrence layer dim"]
    ) -> Float[np.ndarray, "layer occurrence candidate"]:
        """With each of the word's senses, in the order of `rows_of_word`."""
        candidates = unit(self.vectors[self.rows_of_word[word]])
        return unit(vectors).transpose(1, 0, 2) @ candidates.transpose(1, 2, 0)

    def nearest(
        self, words: Sequence[Word], vectors: Float[np.ndarray, "occurrence layer dim"]
    ) -> Int[np.ndarray, "occurrence layer"]:
        """The row of the word's sense with the highest cosine; -1 for a word with no centroid.

        A tie goes to the earlier row.
        """
        occurrences = defaultdict(list)
        for position, word in enumerate(words):
            occurrences[word].append(position)
        chosen = np.full(vectors.shape[:2], -1)
        for word, positions in occurrences.items():
            if rows := self.rows_of_word.get(word):
                best = self.cosines(word, vectors[positions]).argmax(axis=-1)
                chosen[positions] = np.array(rows)[best.T]
        return chosen

    def projected(self, projection: Float[np.ndarray, "dim rank"]) -> "Centroids":
        """The centroids of the projected vectors, which are the projected centroids."""
        return Centroids(self.senses, self.counts, project(self.vectors, projection))


class CentroidSums:
    """Running float64 sums, one for each sense that has been seen."""

    def __init__(self, layers: int, dim: int) -> None:
        self._shape = (layers, dim)
        self._sums: dict[Sense, np.ndarray] = defaultdict(lambda: np.zeros(self._shape))
        self._counts: Counter[Sense] = Counter()

    def add(self, sense: Sense, vector: Float[np.ndarray, "layer dim"]) -> None:
        self._sums[sense] += vector
        self._counts[sense] += 1

    def centroids(self) -> Centroids:
        """Sorted by word, and commonest first within a word, so that a tie goes to that sense."""
        senses = sorted(self._sums, key=lambda sense: (sense.word, -self._counts[sense], sense.key))
        counts = np.array([self._counts[sense] for sense in senses], dtype=np.int64)
        vectors = np.empty((len(senses), *self._shape), np.float32)
        for row, sense in enumerate(senses):
            vectors[row] = self._sums[sense] / counts[row]
        return Centroids(tuple(senses), counts, vectors)


@dataclass(frozen=True)
class Marks:
    """Which instances got an answer, and which a right one. Intervals take a sentence as a draw."""

    answered: Bool[np.ndarray, " instance"]
    right: Float[np.ndarray, " instance"]
    sentences: Int[np.ndarray, " instance"]

    def of(self, chosen: Bool[np.ndarray, " instance"]) -> "Marks":
        return Marks(self.answered[chosen], self.right[chosen], self.sentences[chosen])

    def f1(self, lowest: float = 0.0) -> Mean:
        """2·right / (answered + instances), as Raganato et al.'s scorer has it for one answer."""
        _, groups = np.unique(self.sentences, return_inverse=True)
        totals, sizes = np.bincount(groups, 2 * self.right), np.bincount(groups, 1 + self.answered)
        mean = GroupedMean()
        for total, size in zip(totals.tolist(), sizes.tolist(), strict=True):
            mean.add(total, int(size))
        return mean.summary(lowest, 1.0)

    def gain_over(self, baseline: "Marks") -> Mean:
        """The difference in F1 from a system that answers the same instances, paired by these."""
        return Marks(self.answered, self.right - baseline.right, self.sentences).f1(lowest=-1.0)
