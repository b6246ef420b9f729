"""The change in loss when heads are removed (Michel et al. 2019): its totals, and their result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from bert_attn_jax.engine.batching import BatchResult
from bert_attn_jax.experiments import head_sets
from bert_attn_jax.experiments.head_sets import HeadSet, HeadSets
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.results.ablation import (
    INTACT,
    NAMED_SET,
    AblationResult,
    ByRelation,
    Gradient,
    LossKind,
    PruningStep,
    RemovedSet,
    key_of,
)
from bert_attn_jax.results.attention import HeadResult
from bert_attn_jax.results.common import rounded
from bert_attn_jax.results.resampling import GROUPS, groups_of, sum_by
from bert_attn_jax.results.significance import (
    Difference,
    Grouped,
    paired_difference,
    tested,
    tested_together,
)
from bert_attn_jax.results.statistics import Key, correlation
from bert_attn_jax.runs.ledger import SomeRows, Totals, add_to
from bert_attn_jax.settings.experiments import AblateSettings

MAIN_PASS = "heads"
_RELATION = "relation:"


def tally_contexts(totals: Totals, batch: BatchResult) -> None:
    pieces = sum(len(sequence.ids) for sequence in batch.sequences)
    add_to(totals, {"sums": batch.outputs[0]["sums"], "pieces": np.asarray(pieces)})


@dataclass(frozen=True)
class LossTally:
    """Sums of the inputs' own means, by group. A *model* is the intact one, or one edit of it."""

    seed: int
    by_relation: bool = False

    def __call__(self, totals: Totals, batch: BatchResult) -> None:
        sequences, (outputs,) = batch
        sizes = np.array([sum(target >= 0 for target in one.targets or ()) for one in sequences])
        owners = np.repeat(np.arange(len(sequences)), sizes)
        groups = groups_of((one.index for one in sequences), self.seed)
        losses, hits = (
            sum_by(groups[owners], outputs[name] / sizes[owners, None])
            for name in ("losses", "hits")
        )
        more: dict[str, Any] = {
            "inputs": sum_by(groups, np.ones_like(groups)),
            "scored": np.asarray(sizes.sum()),
            "losses": losses,
            "hits": hits,
            "slopes": sum_by(groups, outputs["slopes"]),
            "slope_sizes": np.abs(outputs["slopes"]).sum(axis=0, dtype=np.float64),
        }
        if self.by_relation:
            relations = np.array([name for one in sequences for name in _relations(one)], object)
            counted = np.column_stack([outputs["losses"], np.ones(len(owners))])
            for name in sorted(set(relations) - {"", "_"}):
                met, among_met = np.unique(groups[owners[relations == name]], return_inverse=True)
                sums = sum_by(among_met, counted[relations == name], len(met))
                more[_RELATION + name] = SomeRows(met, sums, GROUPS)
        add_to(totals, more)


def _relations(sequence: Encoded) -> list[str]:
    """Of the word of each piece that has a target. An input that was cut has none."""
    by_row = np.full(len(sequence.row_sizes), "", object)
    if relations := sequence.sentence.relations:
        by_row[sequence.word_rows[: len(relations)]] = relations
    return list(by_row.repeat(sequence.row_sizes)[np.array(sequence.targets) >= 0])


def _changes(losses: Grouped, models: int | Sequence[int] | np.ndarray) -> Difference:
    """In the shape of `models`, each against the intact one."""
    intact = np.zeros_like(models)
    first, second = (Grouped(losses.sums[:, at], losses.counts) for at in (intact, models))
    return paired_difference(first, second)


def importance_of(totals: Totals) -> Float[np.ndarray, "layer head"]:
    return totals["slope_sizes"] / totals["inputs"].sum()


class Ablation:
    """The edits of the main pass: each head alone, a named set, and random sets."""

    def __init__(self, settings: AblateSettings, model: Model) -> None:
        self._settings, self._model = settings, model
        layers, heads = model.config.layers, model.config.heads
        alone = head_sets.each_head_alone(layers, heads)
        alone = alone[:0] if settings.method == "gradient" else alone
        self._sets = alone[:0]
        if settings.remove is not None:
            named = head_sets.named_set(settings.remove, layers, heads)
            others = head_sets.random_sets(named, settings.random_sets, settings.seed)
            self._sets = np.concatenate([named[None], others])
        self.removed: HeadSets = np.concatenate([alone, self._sets])
        self._alone = 1 + np.arange(len(alone)).reshape(-1, heads)
        self._named = 1 + len(alone)

    def result(
        self, totals: Totals, header: HeadResult, kind: LossKind, pruning: list[PruningStep]
    ) -> AblationResult:
        inputs = totals["inputs"]
        losses, hits = Grouped(totals["losses"], inputs), Grouped(totals["hits"], inputs)
        nothing = Grouped(np.zeros_like(totals["slopes"]), inputs)
        estimate = paired_difference(nothing, Grouped(-totals["slopes"], inputs))
        relations = self._by_relation(totals)
        related = sum(row["count"] for row in relations.values())
        measured = _changes(losses, self._alone) if self._alone.size else None
        return {
            **header,
            "weights_sha256": self._model.identity()["weights_sha256"],
            "method": self._settings.method,
            "loss_kind": kind,
            "inputs": int(inputs.sum()),
            "scored_pieces": int(totals["scored"]),
            "loss": rounded(losses.mean[0]),
            "accuracy": rounded(hits.mean[0]),
            **tested(measured or estimate),
            "gradient": _gradient(estimate, importance_of(totals), measured),
            "removed": self._removed(losses, hits) if len(self._sets) else None,
            "min_count": self._settings.min_count,
            "without_relation": int(totals["scored"]) - related if related else 0,
            "relations": relations,
            "pruning": pruning,
        }

    def _removed(self, losses: Grouped, hits: Grouped) -> RemovedSet:
        changes = losses.mean[self._named :] - losses.mean[0]
        return {
            "heads": head_sets.names_of(self._sets[0]),
            **tested(_changes(losses, self._named)),
            "accuracy": rounded(hits.mean[self._named]),
            "random_sets": [
                {"heads": head_sets.names_of(one), "change": rounded(change)}
                for one, change in zip(self._sets[1:], changes[1:], strict=True)
            ],
            "rank_p": rounded(np.mean(changes >= changes[0])) if len(changes) > 1 else None,
        }

    def _by_relation(self, totals: Totals) -> dict[str, ByRelation]:
        found = {
            key.removeprefix(_RELATION): Grouped(sums[:, :-1], sums[:, -1].astype(np.int64))
            for key, sums in totals.items()
            if key.startswith(_RELATION)
        }
        names = sorted(found, key=lambda name: (-found[name].counts.sum(), name))

        alone, named = (
            tested_together({name: _changes(found[name], models) for name in names if are_there})
            for models, are_there in (
                (self._alone, self._alone.size),
                (self._named, len(self._sets)),
            )
        )
        rows: dict[str, ByRelation] = {}
        for name in names:
            mean = found[name].mean
            random = mean[self._named + 1 :] - mean[0]
            rows[name] = {
                "count": int(found[name].counts.sum()),
                "loss": rounded(mean[0]),
                "heads": alone.get(name),
                "removed": named.get(name),
                "random_change": rounded(random.mean()) if len(random) else None,
            }
        return rows


def _gradient(
    estimate: Difference, importance: Float[np.ndarray, "layer head"], measured: Difference | None
) -> Gradient:
    change = np.zeros(0) if measured is None else measured.values
    return {
        **tested(estimate),
        "importance": rounded(importance),
        "pearson": correlation(estimate.values, change),
        "spearman": correlation(estimate.values, change, of_ranks=True),
        "importance_spearman": correlation(importance, change, of_ranks=True),
    }


def grouped(totals: Totals, result: AblationResult) -> Iterator[tuple[Key, Grouped]]:
    """As `Analysis.grouped`, of the main pass. A single number is a grid of one head."""
    inputs, losses = totals["inputs"], totals["losses"][:, :, None, None]
    changes = losses[:, 1:] - losses[:, :1]
    alone = result["layers"] * result["heads"] * (result["method"] != "gradient")
    sums = {INTACT: losses[:, 0], "estimate": -totals["slopes"]}
    sums |= {"change": changes[:, :alone].reshape(totals["slopes"].shape)} if alone else {}
    sums |= {NAMED_SET: changes[:, alone]} if result["removed"] else {}
    return ((key_of(result, name), Grouped(its, inputs)) for name, its in sums.items())


def pruning_step(totals: Totals, before: HeadSet, removed: HeadSet) -> PruningStep:
    """Its models are the intact one, the pruned one, and those that were pruned at random."""
    losses, hits = (Grouped(totals[name], totals["inputs"]) for name in ("losses", "hits"))
    return {
        "removed": int(removed.sum()),
        "heads": head_sets.names_of(removed & ~before),
        "loss": rounded(losses.mean[1]),
        **tested(_changes(losses, 1)),
        "accuracy": rounded(hits.mean[1]),
        "random_loss": rounded(losses.mean[2:].mean()),
        "random_accuracy": rounded(hits.mean[2:].mean()),
    }
