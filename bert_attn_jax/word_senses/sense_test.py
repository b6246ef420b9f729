"""The instances that senses are scored on, and their answers under given centroids."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from bert_attn_jax.corpora.sentence import SenseTag, Sentence
from bert_attn_jax.corpora.wordnet import SenseIndex
from bert_attn_jax.runs.run import Run
from bert_attn_jax.word_senses.centroids import Centroids, project, word_of
from bert_attn_jax.word_senses.sense_scores import Marks, f1_score
from bert_attn_jax.word_senses.tagged_corpus import TaggedCorpus, encode_tagged, vector_blocks

# As in ALL, whose names are such as senseval2.d000.s000.t000.
_NAME_WITH_DATA_SET = re.compile(r"(.+)\.d\d+\.s\d+\.t\d+")
# More files than this are one corpus, not a data set each.
_MOST_DATA_SETS = 20


class SenseTest:
    """Every instance is scored: one that has no vector or no centroid gets the first sense."""

    def __init__(self, run: Run, corpus: TaggedCorpus, index: SenseIndex) -> None:
        self.tags: list[SenseTag] = []
        sentences, data_sets, first_tag = [], [], {}
        few_files = len(corpus.corpus.files) <= _MOST_DATA_SETS
        for position, item in enumerate(corpus):
            if isinstance(item, Sentence):
                first_tag[position] = len(self.tags)
                self.tags += item.senses
                sentences += [position] * len(item.senses)
                file = os.path.basename(item.source).partition(".")[0] if few_files else "test"
                names = (_NAME_WITH_DATA_SET.fullmatch(tag.instance) for tag in item.senses)
                data_sets += [name[1] if name else file for name in names]
        self.sentences, self.data_sets = np.array(sentences), np.array(data_sets)
        self.words = [word_of(tag) for tag in self.tags]
        self.first_senses = [index.first_sense(*word) for word in self.words]

        self._store = encode_tagged(run, corpus)
        # The instance of each stored vector. A cut sentence keeps its leading tags, in order.
        stored: list[int] = []
        for part in self._store:
            count = part.hidden.shape[1]
            stored += range(first_tag[part.index], first_tag[part.index] + count)
            first_tag[part.index] += count
        self._stored = np.array(stored, dtype=np.int64)
        self.not_encoded = len(self.tags) - len(stored)
        unknown = sum(not any(key in index for key in tag.keys) for tag in self.tags)
        absent = corpus.keys.keys() - {tag.instance for tag in self.tags}
        run.account.note(
            "test",
            {
                "an instance has no vector, so it gets the first sense": self.not_encoded,
                "none of an instance's gold keys is in --sense_index": unknown,
                "an instance of --gold is not in --test, and is not scored": len(absent),
            },
        )

    def choose(
        self,
        centroids: Centroids,
        layers: Sequence[int],
        projection: Float[np.ndarray, "dim rank"] | None = None,
    ) -> Int[np.ndarray, "instance layer"]:
        """Each instance's nearest centroid, or -1. The centroids must be those of `layers`."""
        if projection is not None:
            centroids = centroids.projected(projection)
        chosen, done = np.full((len(self.tags), len(layers)), -1), 0
        for block in vector_blocks(self._store, layers):
            instances, vectors = self._stored[done : done + len(block)], block.astype(np.float32)
            vectors = vectors if projection is None else project(vectors, projection)
            chosen[instances] = centroids.nearest([self.words[i] for i in instances], vectors)
            done += len(block)
        return chosen

    def answers(self, centroids: Centroids, rows: Int[np.ndarray, " instance"]) -> list[str | None]:
        return [
            centroids.senses[row].key if row >= 0 else first
            for row, first in zip(rows.tolist(), self.first_senses, strict=True)
        ]

    def mark(self, answers: Sequence[str | None]) -> Marks:
        """An answer is right if it is any of the gold keys."""
        right = [answer in tag.keys for answer, tag in zip(answers, self.tags, strict=True)]
        return Marks(np.array([answer is not None for answer in answers]), np.array(right, float))

    def f1(self, marks: Marks) -> dict[str, Any]:
        return f1_score(marks, self.sentences)
