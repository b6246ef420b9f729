"""The semantic probe at several sizes and layers, beside random projections."""

import dataclasses
import functools
from collections import defaultdict
from typing import Any

import numpy as np
from jaxtyping import Float

from bert_attn_jax.corpora.wordnet import read_sense_index
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.geometry.means import as_cells
from bert_attn_jax.model.loading import Model, load_model
from bert_attn_jax.numbering import choose, listed
from bert_attn_jax.pipelines.senses import main_layer
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.senses import SEMANTIC_PROBE
from bert_attn_jax.runs.claiming import Writes
from bert_attn_jax.runs.run import Run, start_run
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.senses import ProbeSensesSettings
from bert_attn_jax.word_senses.centroids import Centroids
from bert_attn_jax.word_senses.semantic import random_projection
from bert_attn_jax.word_senses.semantic_packs import Vectors
from bert_attn_jax.word_senses.semantic_probes import SemanticProbe, SemanticTrainer, checked_rank
from bert_attn_jax.word_senses.sense_scores import Marks, f1_gain
from bert_attn_jax.word_senses.sense_test import SenseTest
from bert_attn_jax.word_senses.subspace_scores import open_comparison, write_comparison
from bert_attn_jax.word_senses.tagged_corpus import open_test, open_training
from bert_attn_jax.word_senses.training_tags import TrainingTags

RANDOM_DRAWS = 5
_PAPERS_RANKS = (512, 256, 128, 64, 32, 16)

Projection = Float[np.ndarray, "dim rank"]


@takes(ProbeSensesSettings)
def probe_senses(settings: ProbeSensesSettings) -> dict[str, Any]:
    """Trains Coenen et al.'s semantic probes, and returns what semantic_probe.json holds."""
    training, testing = open_training(settings), open_test(settings)
    index = read_sense_index(settings.sense_index, settings.encoding)
    model = load_model(settings.model)
    layer, comparison = main_layer(settings, model), open_comparison(settings, model)
    by_rank = [(layer, rank) for rank in _ranks(settings, model)]
    layer_rank = checked_rank("layer_rank", settings.layer_rank, model)
    by_layer = [
        (one, layer_rank) for one in choose("layers", settings.layers, 0, model.config.layers)
    ]
    ranks_of_layer = defaultdict(list)
    for one, rank in dict.fromkeys(by_rank + by_layer + ([comparison.place] if comparison else [])):
        ranks_of_layer[one].append(rank)

    inputs = training.inputs | testing.inputs | {"sense_index": settings.sense_index}
    inputs |= comparison.inputs if comparison else {}
    writes = Writes(["semantic_probe"], report=settings.report)
    with start_run("probe_senses", settings, model, inputs, writes) as run:
        test, tags = SenseTest(run, testing, index), TrainingTags(run, training, index)
        trainer = SemanticTrainer(run, settings, tags)
        entries: dict[tuple[int, int], dict[str, Any]] = {}
        subspaces = None
        for one, ranks in ranks_of_layer.items():
            vectors = tags.layer_vectors(one)
            probes = trainer.train(one, vectors, ranks)
            for probe in probes.values():
                trainer.save(probe)
            scorer = _Scorer.of(test, tags, one, vectors)
            entries |= {(one, rank): scorer.entry(p, settings.seed) for rank, p in probes.items()}
            if comparison and comparison.place[0] == one:
                semantic = probes[comparison.place[1]].projection
                subspaces = comparison.compare(run, semantic, scorer.f1)
        result = {
            "model": model.name,
            "layer": layer,
            "instances": len(test.tags),
            "first_sense_f1": test.f1(test.mark(test.first_senses))["mean"],
            "random_draws": RANDOM_DRAWS,
            "training": trainer.describe(),
            "by_rank": [entries[place] for place in by_rank],
            "by_layer": [entries[place] for place in by_layer],
            "subspaces": subspaces,
        }
        result = run.write_result(SEMANTIC_PROBE, result)
        _write_table(run, [entries[place] for place in sorted(entries)])
        if subspaces:
            write_comparison(run, subspaces)
    draw_report(run)
    return result


def _ranks(settings: ProbeSensesSettings, model: Model) -> list[int]:
    dim = model.config.dim
    if settings.ranks is None:
        return [dim, *(rank for rank in _PAPERS_RANKS if rank < dim)]
    if listed(settings.ranks) == ["all"] or not (ranks := choose("ranks", settings.ranks, 1, dim)):
        raise BertAttnError(f"--ranks takes sizes from 1 to {dim}, such as 32,128")
    return sorted(ranks, reverse=True)


@dataclasses.dataclass(frozen=True)
class _Scorer:
    """Scores projections on the test set, with one layer's centroids from the whole of --train."""

    test: SenseTest
    centroids: Centroids
    layer: int

    @classmethod
    def of(cls, test: SenseTest, tags: TrainingTags, layer: int, vectors: Vectors) -> "_Scorer":
        centroids = tags.centroids(tags.of_words(test.words), lambda some: vectors[some, None])
        return cls(test, centroids, layer)

    @functools.cached_property
    def unprojected(self) -> Marks:
        return self.marks(None)

    def marks(self, projection: Projection | None) -> Marks:
        rows = self.test.choose(self.centroids, [self.layer], projection)[:, 0]
        return self.test.mark(self.test.answers(self.centroids, rows))

    def f1(self, projection: Projection | None) -> float:
        return self.test.f1(self.marks(projection))["mean"]

    def entry(self, probe: SemanticProbe, seed: int) -> dict[str, Any]:
        test, (dim, rank) = self.test, probe.projection.shape
        trained, plain = self.marks(probe.projection), self.unprojected
        draws = [self.marks(random_projection(dim, rank, seed, n)) for n in range(RANDOM_DRAWS)]
        random = Marks(trained.answered, np.mean([draw.right for draw in draws], axis=0))
        return {
            "f1": test.f1(trained)["mean"],
            "random_f1": test.f1(random)["mean"],
            "random_f1_by_draw": [test.f1(draw)["mean"] for draw in draws],
            "unprojected_f1": test.f1(plain)["mean"],
            "gain": f1_gain(trained, plain, test.sentences),
            "gain_over_random": f1_gain(trained, random, test.sentences),
            **probe.record,
        }


def _write_table(run: Run, entries: list[dict[str, Any]]) -> None:
    keys = ("layer", "rank", "clamp", "epoch", "f1", "random_f1", "unprojected_f1")
    gains = ("gain", "gain_over_random")
    header = [*keys, *(gain + end for gain in gains for end in ("", "_low", "_high"))]
    rows = (
        [*map(entry.get, keys), *(cell for gain in gains for cell in as_cells(entry[gain]))]
        for entry in entries
    )
    run.folder.write_csv("semantic_probe.csv", header, rows)
