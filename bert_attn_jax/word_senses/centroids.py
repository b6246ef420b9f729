"""Word senses by nearest centroid (Coenen et al., section 4.2)."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from bert_attn_jax.corpora.sentence import SenseTag

# A lemma and its part of speech.
Word = tuple[str, str]


class Sense(NamedTuple):
    lemma: str
    pos: str
    key: str

    @property
    def word(self) -> Word:
        return self.lemma, self.pos


def word_of(tag: SenseTag) -> Word:
    return tag.lemma, tag.pos


def sense_of(tag: SenseTag) -> Sense:
    """What a training tag teaches: the first of its senses."""
    return Sense(tag.lemma, tag.pos, tag.keys[0])


def unit(vectors: Float[np.ndarray, "*any dim"]) -> Float[np.ndarray, "*any dim"]:
    """Scaled to length 1. A zero vector stays zero, so its cosine with anything is 0."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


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


def project(
    vectors: Float[np.ndarray, "*any dim"], projection: Float[np.ndarray, "dim rank"]
) -> Float[np.ndarray, "*any rank"]:
    # One large product; NumPy would otherwise make a small one for each leading index.
    flat = vectors.reshape(-1, vectors.shape[-1]) @ projection
    return flat.reshape(*vectors.shape[:-1], projection.shape[1])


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
