"""A structural probe beside a semantic one: their angles, and each task after each projection."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import Model
from bert_attn_jax.probes.distance_probe import open_distance_probe, open_trees
from bert_attn_jax.probes.examples import Examples
from bert_attn_jax.probes.prediction import Predictor
from bert_attn_jax.probes.saved import SavedProbe
from bert_attn_jax.probes.structural import Structural
from bert_attn_jax.probes.structural_scores import score_probes
from bert_attn_jax.probes.treebank import Treebank
from bert_attn_jax.runs.features import features
from bert_attn_jax.runs.run import Run
from bert_attn_jax.settings.senses import ProbeSensesSettings
from bert_attn_jax.word_senses.semantic import random_projection
from bert_attn_jax.word_senses.subspaces import Projection, compare_subspaces

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Comparison:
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

    def compare(
        self, run: Run, semantic: Projection, sense_f1: Callable[[Projection | None], float]
    ) -> dict[str, Any]:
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
            "layer": self.probe.layer,
            **compare_subspaces(structural, semantic, seed),
            "scores": [
                {"projection": name, "f1": sense_f1(projection), "uuas": score}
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
        return [score["uuas"] for score in scores]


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


def write_comparison(run: Run, result: dict[str, Any]) -> None:
    random = [result["random"][key] for key in ("angles", "lowest_angles", "highest_angles")]
    header = ("degrees", "random_mean", "random_lowest", "random_highest")
    run.folder.write_csv("subspace_angles.csv", header, zip(result["angles"], *random, strict=True))
    rows = (row.values() for row in result["scores"])
    run.folder.write_csv("subspace_scores.csv", ("projection", "f1", "uuas"), map(list, rows))
