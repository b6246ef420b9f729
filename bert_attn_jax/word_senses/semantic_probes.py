"""Trains semantic probes on one part of the training corpus, and chooses among them on the rest."""

import typing
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.geometry.projection import project
from bert_attn_jax.model.loading import Model
from bert_attn_jax.numbering import choose, listed
from bert_attn_jax.probes import saved
from bert_attn_jax.probes.schedule import Schedule
from bert_attn_jax.probes.training import Loop, Trained, Trainee, train
from bert_attn_jax.results.senses import Clamp, TrainedProbe, Trial
from bert_attn_jax.runs.run import Run
from bert_attn_jax.settings.geometry import (
    ConcatenationSettings,
    ProbeSensesSettings,
    SemanticTrainingSettings,
)
from bert_attn_jax.word_senses import semantic
from bert_attn_jax.word_senses.centroids import Centroids
from bert_attn_jax.word_senses.semantic import Packs, TagMask, Vectors, ambiguous
from bert_attn_jax.word_senses.tagged_corpus import TrainingTags

_KIND = "semantic"
_PAPERS_RANKS = (512, 256, 128, 64, 32, 16)
_USUAL_RANK = 128
_PATIENCE = 2
_TAGS_IN_A_BLOCK = 8192


class SemanticProbe(NamedTuple):
    projection: Float[np.ndarray, "dim rank"]
    record: TrainedProbe


def checked_rank(flag: str, rank: int | None, model: Model) -> int:
    dim = model.config.dim
    if rank is not None and rank > dim:
        raise BertAttnError(f"--{flag} has {rank}, but the valid range is 1 to {dim}")
    return min(_USUAL_RANK, dim) if rank is None else rank


def chosen_ranks(settings: ProbeSensesSettings, model: Model) -> list[int]:
    dim = model.config.dim
    if settings.ranks is None:
        return [dim, *(rank for rank in _PAPERS_RANKS if rank < dim)]
    if listed(settings.ranks) == ["all"] or not (ranks := choose("ranks", settings.ranks, 1, dim)):
        raise BertAttnError(f"--ranks takes sizes from 1 to {dim}, such as 32,128")
    return sorted(ranks, reverse=True)


def probe_file(layer: int, rank: int) -> str:
    return f"probes/{_KIND}-layer{layer}-rank{rank}{saved.SUFFIX}"


def read_semantic_probes(
    settings: ConcatenationSettings, model: Model, layers: Sequence[int], rank: int
) -> list[saved.SavedProbe]:
    if settings.semantic_probes is None:
        return []
    folder, probes = Folder(settings.semantic_probes), []
    for layer in layers:
        if not folder.exists(probe_file(layer, rank)):
            raise BertAttnError(
                f"{folder} has no {probe_file(layer, rank)}. Give the output folder of a"
                " probe_senses run whose --layers and --layer_rank match --layers and --rank"
            )
        probes.append(saved.read_probe(folder.path_of(probe_file(layer, rank))))
        probes[-1].require(kinds=(_KIND,), model=model, layer=layer)
        saved.require_same_reading(probes[-1], settings)
    return probes


def unseen_by(probes: Sequence[saved.SavedProbe], tags: TrainingTags) -> TagMask:
    """A probe would flatter itself on the occurrences that it learned from."""
    for probe in probes:
        if probe.details["tags"] != tags.digest:
            raise BertAttnError(
                f"{probe.path} learned from other tags than --train has, so what it has not seen"
                " is unknown. Give the same corpus and settings, or leave out --semantic_probes"
            )
    splits = {(probe.details["held_out"], probe.details["seed"]) for probe in probes}
    return np.all([tags.held_out(*split) for split in splits], axis=0)


class SemanticTrainer:
    def __init__(self, run: Run, settings: SemanticTrainingSettings, tags: TrainingTags) -> None:
        self._run, self._settings, self._tags = run, settings, tags
        self.held_out = tags.held_out(settings.held_out, settings.seed)
        seen = tags.usable & ~self.held_out
        eligible = ambiguous(tags.words, tags.senses, seen)
        self._packs = Packs.of(tags.words, tags.senses, eligible & seen, settings.seed)
        if not self._packs.pair_counts().all():
            raise BertAttnError(
                "the semantic probe needs words with two senses that are each tagged twice or"
                " more, but --train has none outside its --held_out part. Give a larger corpus"
            )
        dev = Packs.of(tags.words, tags.senses, eligible & self.held_out, settings.seed)
        self._dev_packs = dev if dev.pair_counts().all() else None
        # The clamps are judged like the test: on all the senses of the words, rare ones too.
        of_eligible_words = np.isin(tags.words, tags.words[eligible])
        self._for_centroids = of_eligible_words & seen
        self._judged = np.flatnonzero(of_eligible_words & self.held_out)
        if self._dev_packs is None:
            run.account.note(
                "train", {"too few held-out pairs, so the training loss chose the epoch": 1}
            )

    def describe(self) -> dict[str, int]:
        learned = self._packs.order
        same, different = self._packs.pair_counts().tolist()
        return {
            "words": len(np.unique(self._tags.words[learned])),
            "senses": len(np.unique(self._tags.senses[learned])),
            "occurrences": len(learned),
            "same_sense_pairs": same,
            "different_sense_pairs": different,
            "held_out_occurrences": len(self._judged),
        }

    def train(self, layer: int, vectors: Vectors, ranks: Sequence[int]) -> dict[int, SemanticProbe]:
        """One probe for each rank. All of them share each pass."""
        clamp = self._settings.clamp
        clamps: tuple[Clamp, ...] = typing.get_args(Clamp) if clamp == "best" else (clamp,)
        centroids = self._tags.centroids(self._for_centroids, lambda tags: vectors[tags, None])
        trained, probes = self._train(layer, ranks, clamps, vectors), {}
        for rank in ranks:
            own = [trained[_name(rank, clamp)] for clamp in clamps]
            trials = [
                Trial(
                    clamp=clamp,
                    held_out_accuracy=self._accuracy(centroids, vectors, one),
                    **one.history.as_json(),
                )
                for clamp, one in zip(clamps, own, strict=True)
            ]
            best = int(np.argmax([trial["held_out_accuracy"] or 0 for trial in trials]))
            file, epoch = probe_file(layer, rank), trials[best]["best_epoch"]
            record = TrainedProbe(
                layer=layer, rank=rank, file=file, clamp=clamps[best], epoch=epoch, trials=trials
            )
            probes[rank] = SemanticProbe(own[best].parameters["projection"], record)
        return probes

    def _train(
        self, layer: int, ranks: Sequence[int], clamps: Sequence[Clamp], vectors: Vectors
    ) -> dict[str, Trained]:
        settings, run = self._settings, self._run
        schedule = Schedule(settings.learning_rate, patience=_PATIENCE, epochs=settings.epochs)
        shared = {name: name for name in ("hidden", "words", "senses", "pairs")}
        trainees, bounds = [], {}
        for rank in ranks:
            start = {
                "projection": semantic.random_projection(vectors.shape[1], rank, settings.seed)
            }
            means = self._packs.mean_cosines(vectors, start["projection"])
            for clamp in clamps:
                name = _name(rank, clamp)
                bounds[name] = semantic.clamp_bounds(means, settings.margin, clamp)
                inputs = shared | {"bounds": name}
                trainees.append(Trainee(name, semantic.semantic_loss, start, inputs, schedule))
        loop = Loop(
            batch_size=settings.batch_size,
            seed=settings.seed,
            checkpoints=run.output.work_folder(f"layer{layer}"),
            identity=[run.output.identity["model"], run.output.identity["inputs"]],
            progress=settings.progress,
            title=f"Layer {layer}",
        )
        dev = self._dev_packs.examples(vectors, bounds) if self._dev_packs else None
        trained = train(trainees, self._packs.examples(vectors, bounds), dev, loop)
        saved.caution_if_gaining(run, trained, settings.epochs, f" of layer {layer}")
        return trained

    def _accuracy(self, centroids: Centroids, vectors: Vectors, trained: Trained) -> float | None:
        projection = trained.parameters["projection"]
        projected, right = centroids.projected(projection), 0
        for start in range(0, len(self._judged), _TAGS_IN_A_BLOCK):
            judged = self._judged[start : start + _TAGS_IN_A_BLOCK]
            gold = [self._tags.sense_names[sense] for sense in self._tags.senses[judged].tolist()]
            points = project(vectors[judged].astype(np.float32), projection)[:, None]
            rows = projected.nearest([sense.word for sense in gold], points)[:, 0].tolist()
            right += sum(centroids.senses[row] == s for row, s in zip(rows, gold, strict=True))
        return right / len(self._judged) if len(self._judged) else None

    def save(self, probe: SemanticProbe) -> None:
        record, settings = probe.record, self._settings
        chosen = {"rank": record["rank"], "clamp": record["clamp"], "epoch": record["epoch"]}
        split = {"seed": settings.seed, "held_out": settings.held_out, "tags": self._tags.digest}
        arrays = {"projection": probe.projection}
        saved.write_learned(
            self._run, record["file"], _KIND, arrays, record["layer"], chosen | split
        )


def _name(rank: int, clamp: str) -> str:
    return f"rank{rank}-{clamp}"
