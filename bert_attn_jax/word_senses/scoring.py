"""Scores on the test set: of centroids, and of a semantic probe, also beside a structural one."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Shaped

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.corpora.sentence import SenseTag, Sentence
from bert_attn_jax.corpora.wordnet import SenseIndex
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.geometry.projection import Projection, compare_subspaces, project
from bert_attn_jax.model.loading import Model
from bert_attn_jax.numbering import choose
from bert_attn_jax.probes.devices import Predictor
from bert_attn_jax.probes.examples import Examples
from bert_attn_jax.probes.saved import SavedProbe, open_distance_probe, open_trees
from bert_attn_jax.probes.structural import Structural, score_probes
from bert_attn_jax.probes.treebank import Treebank
from bert_attn_jax.results.senses import PartScores, ScoredProbe, SenseScores, Subspaces
from bert_attn_jax.runs.features import features
from bert_attn_jax.runs.run import Run
from bert_attn_jax.settings.geometry import ProbeSensesSettings, SensesSettings
from bert_attn_jax.word_senses.centroids import Centroids, Marks
from bert_attn_jax.word_senses.semantic import Vectors, random_projection
from bert_attn_jax.word_senses.semantic_probes import SemanticProbe
from bert_attn_jax.word_senses.tagged_corpus import (
    TaggedCorpus,
    TrainingTags,
    fill_tagged,
    vector_blocks,
)

logger = logging.getLogger(__name__)

RANDOM_DRAWS = 5
# As in ALL, whose names are such as senseval2.d000.s000.t000.
_NAME_WITH_DATA_SET = re.compile(r"(.+)\.d\d+\.s\d+\.t\d+")
# More files than this are one corpus, not a data set each.
_MOST_DATA_SETS = 20


def main_layer(settings: SensesSettings, model: Model) -> int:
    """The last by default. The best would be chosen on the test set."""
    last = model.config.layers
    return last if settings.layer is None else choose("layer", settings.layer, 0, last)[0]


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
        self._sentences, self.data_sets = np.array(sentences), np.array(data_sets)
        self.words = [(tag.lemma, tag.pos) for tag in self.tags]
        self.parts_of_speech = np.array([tag.pos for tag in self.tags])
        self._first_senses = [index.first_sense(*word) for word in self.words]
        self.first_sense = self.mark(self._first_senses)

        self._store = fill_tagged(run, corpus)()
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

    def answers(
        self, centroids: Centroids, layers: Sequence[int], projection: Projection | None = None
    ) -> list[list[str | None]]:
        """At each of the centroids' `layers`, every instance's sense key."""
        if projection is not None:
            centroids = centroids.projected(projection)
        chosen, done = np.full((len(self.tags), len(layers)), -1), 0
        for block in vector_blocks(self._store, layers):
            instances, vectors = self._stored[done : done + len(block)], block.astype(np.float32)
            vectors = vectors if projection is None else project(vectors, projection)
            chosen[instances] = centroids.nearest([self.words[i] for i in instances], vectors)
            done += len(block)
        keys = [sense.key for sense in centroids.senses]
        by_layer = (zip(rows, self._first_senses, strict=True) for rows in chosen.T.tolist())
        return [[keys[row] if row >= 0 else first for row, first in one] for one in by_layer]

    def mark(self, answers: Sequence[str | None]) -> Marks:
        """An answer is right if it is any of the gold keys."""
        right = [answer in tag.keys for answer, tag in zip(answers, self.tags, strict=True)]
        answered = np.array([answer is not None for answer in answers])
        return Marks(answered, np.array(right, float), self._sentences)


class SenseScorer:
    """The marks at every layer, summed up over all instances or over parts of them."""

    def __init__(
        self, test: SenseTest, centroids: Centroids, marks: list[Marks], layer: int
    ) -> None:
        self._first_sense, self._marks, self._layer = test.first_sense, marks, layer
        self._fallback = np.array([word not in centroids.rows_of_word for word in test.words])

    def scores(self, chosen: Bool[np.ndarray, " instance"]) -> SenseScores:
        by_layer = [marks.of(chosen).f1() for marks in self._marks]
        return {
            "instances": int(chosen.sum()),
            "fallbacks": int(self._fallback[chosen].sum()),
            "unanswered": int((~self._marks[self._layer].answered[chosen]).sum()),
            "first_sense_f1": self._first_sense.of(chosen).f1()["mean"],
            "f1": by_layer[self._layer]["mean"],
            "f1_by_layer": [f1["mean"] for f1 in by_layer],
            "f1_intervals": [f1["interval"] for f1 in by_layer],
        }

    def by_part(self, names: Shaped[np.ndarray, " instance"]) -> list[PartScores]:
        distinct = dict.fromkeys(names.tolist())
        return [{"name": name, **self.scores(names == name)} for name in distinct]


class ProjectionScorer:
    """Scores projections on the test set, with one layer's centroids from the whole of --train."""

    def __init__(self, test: SenseTest, tags: TrainingTags, layer: int, vectors: Vectors) -> None:
        self._test, self._layer = test, layer
        self._centroids = tags.centroids(
            tags.of_words(test.words), lambda some: vectors[some, None]
        )
        self._unprojected = self.marks(None)

    def marks(self, projection: Projection | None) -> Marks:
        return self._test.mark(self._test.answers(self._centroids, [self._layer], projection)[0])

    def scored(self, probe: SemanticProbe, seed: int) -> ScoredProbe:
        trained, (dim, rank) = self.marks(probe.projection), probe.projection.shape
        draws = [self.marks(random_projection(dim, rank, seed, n)) for n in range(RANDOM_DRAWS)]
        random = replace(trained, right=np.mean([draw.right for draw in draws], axis=0))
        return {
            "f1": trained.f1()["mean"],
            "f1_interval": trained.f1()["interval"],
            "random_f1": random.f1()["mean"],
            "random_f1_by_draw": [draw.f1()["mean"] for draw in draws],
            "unprojected_f1": self._unprojected.f1()["mean"],
            "gain": trained.gain_over(self._unprojected),
            "gain_over_random": trained.gain_over(random),
            **probe.record,
        }


@dataclass(frozen=True)
class Comparison:
    """A structural probe beside a semantic one: their angles, and each task after each."""

    probe: SavedProbe
    treebank: Corpus

    @property
    def inputs(self) -> dict[str, Any]:
        return {"structural_probe": self.probe.path, "treebank": self.treebank}

    @property
    def place(self) -> tuple[int, int]:
        """The layer and the rank that the semantic probe must have."""
        assert self.probe.layer is not None
        return self.probe.layer, min(self.probe.arrays["projection"].shape)

    def compare(self, run: Run, semantic: Projection, scorer: ProjectionScorer) -> Subspaces:
        structural, seed = self.probe.arrays["projection"], run.settings.seed
        projections = {
            "none": np.eye(len(semantic), dtype=np.float32),
            "structural": structural,
            "semantic": semantic,
            # The semantic probe's own start, so the two differ by training alone.
            "random": random_projection(len(semantic), semantic.shape[1], seed),
        }
        uuas = self._uuas(run, list(projections.values()))
        return {
            "layer": self.place[0],
            **compare_subspaces(structural, semantic, seed),
            "scores": [
                {"projection": name, "f1": scorer.marks(projection).f1()["mean"], "uuas": score}
                for (name, projection), score in zip(projections.items(), uuas, strict=True)
            ],
        }

    def _uuas(self, run: Run, projections: list[Projection]) -> list[float | None]:
        layer = self.place[0]
        store = features(run, "treebank", self.treebank, hidden_layers=(layer,))
        treebank = Treebank(store, one_root=True)
        run.account.skip("treebank", treebank.skipped)
        if not treebank:
            raise BertAttnError("--treebank has no whole tree left. Raise --max_length")
        examples = Examples(treebank.sizes, {"hidden": treebank.hidden()[layer]})
        predictors = [
            Predictor(Structural("distance"), {"matrix": projection.T}, {"hidden": "hidden"})
            for projection in projections
        ]
        scores = score_probes(predictors, examples, treebank.trees, progress=run.settings.progress)
        return [score["uuas"].score for score in scores]


def open_comparison(settings: ProbeSensesSettings, model: Model) -> Comparison | None:
    if settings.structural_probe is None and settings.treebank is None:
        return None
    if settings.structural_probe is None or settings.treebank is None:
        raise BertAttnError(
            "to compare the subspaces, give both --structural_probe and a --treebank to score it on"
        )
    probe = open_distance_probe(settings.structural_probe, settings, model)
    if probe.arrays["projection"].shape[1] >= model.config.dim:
        logger.warning(
            "%s spans the model's whole space, so every angle will be 0. Use a lower rank",
            probe.path,
        )
    return Comparison(probe, open_trees("treebank", settings.treebank, settings))
