"""A corpus → how much the model's loss rises without each head, or without a set of them."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from bert_attn_jax.analyses.header import head_header
from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.distributed.shares import WHOLE_RUN, Role
from bert_attn_jax.engine.edits import ContextSums, EditingEngine, Edits
from bert_attn_jax.engine.reducer import Needs, Reducer
from bert_attn_jax.experiments import head_sets
from bert_attn_jax.experiments.ablation import (
    MAIN_PASS,
    Ablation,
    LossTally,
    importance_of,
    pruning_step,
    tally_contexts,
)
from bert_attn_jax.experiments.losses import Loss, loss_of, with_labels
from bert_attn_jax.model.loading import classifier_hash, load_model
from bert_attn_jax.pipelines.in_python import gives_results
from bert_attn_jax.report import draw_report
from bert_attn_jax.results import ablation
from bert_attn_jax.results.ablation import ABLATION, PruningStep
from bert_attn_jax.runs.chunks import Spool
from bert_attn_jax.runs.feeding import Pass
from bert_attn_jax.runs.ledger import Collect, Ledger, Totals, totals_sink
from bert_attn_jax.runs.output import Writes
from bert_attn_jax.runs.provenance import key_of
from bert_attn_jax.runs.run import Run, start_run
from bert_attn_jax.runs.scan import scan_corpus
from bert_attn_jax.settings.experiments import AblateSettings

Fill = Float[np.ndarray, "layer head head_dim"]

# A classifier that is at most this far above chance was probably given its labels in another order.
_ABOVE_CHANCE = 0.05


@gives_results(AblateSettings, ABLATION)
def ablate(settings: AblateSettings, role: Role = WHOLE_RUN) -> dict[str, Any] | None:
    """Measures which heads the model needs, by removing them (Michel et al. 2019).

    The loss follows the checkpoint: masked-LM, next-token or the classifier's. A stopped run
    continues when it is called again.

    Returns:
        The content of ablation.json. A grid is `[layer][head]`.

    Example:
        ```python
        result = ablate("dev.conllu", "out", remove=["8-10"], max_inputs=500)
        result["change"][7][9]  # how much the loss rises without head 8-10, in nats
        result["relations"]["obj"]["removed"]  # the same on direct objects, with its interval
        ```
    """
    corpus, model = open_corpus(settings.input, settings), load_model(settings.model)
    loss, classifier = loss_of(model, settings), model.classifier
    plan = Ablation(settings, model)
    # Pruning can't be shared out, since each step needs all of the one before.
    prunes = settings.prune and role.share.has(0)
    scan = scan_corpus(
        *(corpus, settings, WHOLE_RUN if prunes or settings.method == "mean" else role),
        most=settings.max_inputs,
        items=with_labels(corpus, classifier.labels, settings) if classifier else None,
    )
    tables = [f"{stem}.csv" for stem in ablation.FURTHER_TABLES]
    writes = Writes([ABLATION.name], tables, report=settings.report)
    hashes = {"classifier_sha256": classifier_hash(classifier)} if classifier else None
    with (
        start_run("ablate", settings, model, {"input": corpus}, writes, role, hashes=hashes) as run,
        contextlib.closing(EditingEngine(model, settings)) as engine,
    ):
        if classifier and model.config.causal and settings.opening_token:
            run.account.caution(
                "each input got an opening token. If this classifier was tuned without one, as"
                " transformers does for GPT-2, Qwen and Pythia, pass --noopening_token"
            )
        passes = _Passes(run, engine, scan.chunks, loss)
        fill = passes.means(role) if settings.method == "mean" else passes.zeros
        tally = LossTally(settings.seed, by_relation=loss.kind == "masked_pieces")
        work = passes.filled(MAIN_PASS, passes.edits(plan.removed, fill), tally)
        pruning = list(passes.pruning(fill)) if prunes else []
        if role.is_shard:
            return None

        totals = run.passes.totals(work)
        result = plan.result(totals, head_header(model, run.aligner, corpus), loss.kind, pruning)
        if classifier and result["accuracy"] <= 1 / len(classifier.labels) + _ABOVE_CHANCE:
            order = ", ".join(f"{n} is {name}" for n, name in enumerate(classifier.labels[:12]))
            run.account.caution(
                f"the intact model gets only {result['accuracy']:.0%} of the labels right. Check"
                f" that --label_column numbers them as the model does: {order}"
            )
        unrelated = "a masked piece's input has no tree, or was cut, so it is under no relation"
        run.account.note(MAIN_PASS, {unrelated: result["without_relation"]})
        result = run.write_result(ABLATION, result, indent=None)
        run.write_tables(ablation.tables(result))
    draw_report(run)
    return dict(result)


@dataclass(frozen=True)
class _Passes:
    """All of them read the same inputs, with the same masks."""

    run: Run
    engine: EditingEngine
    chunks: Spool
    loss: Loss

    @property
    def zeros(self) -> Fill:
        config = self.run.model.config
        return np.zeros((config.layers, config.heads, config.head_dim))

    def edits(
        self, removed: head_sets.HeadSets, fill: Fill, sloped: head_sets.HeadSet | None = None
    ) -> Edits:
        needs = Needs.all_heads(self.run.model.config, gradients=True)
        sloped = np.zeros(fill.shape[:2], bool) if sloped is None else sloped
        return Edits(needs, removed, fill, sloped, self.loss.kind == "own_predictions")

    def filled(self, name: str, reducer: Reducer, tally: Collect, whole_in: str = "") -> Pass:
        """A pass that others build on is done whole, in the folder `whole_in`."""
        ledger, sink = Ledger(self.run.output.work_folder(whole_in or name)), totals_sink(tally)
        work = Pass(name, ledger, self.chunks, [reducer], sink, self.loss.prepare, bool(whole_in))
        self.run.passes.fill(work, self.engine)
        return work

    def means(self, role: Role) -> Fill:
        """Each shard finds them for itself, which takes one forward pass. A merge needs none."""
        if role.is_merge:
            return self.zeros
        folder = "means-{}-of-{}".format(*role.shard) if role.shard else "means"
        sums = ContextSums(Needs.all_heads(self.run.model.config))
        totals = self._totals(self.filled("means", sums, tally_contexts, folder))
        return totals["sums"] / totals["pieces"]

    def pruning(self, fill: Fill) -> Iterator[PruningStep]:
        layers, heads = fill.shape[:2]
        removed, importance = np.zeros((layers, heads), bool), np.zeros((layers, heads))
        seed = self.run.settings.seed
        for size in head_sets.pruning_sizes(layers * heads):
            before, removed = removed, head_sets.pruned_further(removed, importance, size)
            sets = [removed, *head_sets.pruned_at_random(layers, heads, size, seed)]
            # Other devices may round a near tie the other way, and then later steps differ.
            folder = f"pruning-{size}-{key_of(removed.tolist())}"
            name = f"pruning {size} of {layers * heads} heads"
            edits = self.edits(np.stack(sets), fill, removed)
            totals = self._totals(self.filled(name, edits, LossTally(seed), folder))
            importance = importance_of(totals)
            yield pruning_step(totals, before, removed)

    def _totals(self, work: Pass) -> Totals:
        return self.run.passes.totals(work, counted=False)
