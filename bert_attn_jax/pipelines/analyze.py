"""A corpus → what each head looks at, as JSON, CSV, figures and a report."""

import functools
from typing import Any

import numpy as np

from bert_attn_jax.analyses.analysis import NAMES, Analysis
from bert_attn_jax.analyses.examples import HORIZON, attend_to_examples
from bert_attn_jax.analyses.header import head_header
from bert_attn_jax.analyses.inputs import Setup
from bert_attn_jax.analyses.plan import (
    chosen_names,
    make_analyses,
    names_without_corpus,
    plan_passes,
)
from bert_attn_jax.corpora.corpus import Corpus, open_corpus
from bert_attn_jax.distributed.shares import WHOLE_RUN, Role
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.pipelines.in_python import gives_results
from bert_attn_jax.report import draw_report
from bert_attn_jax.runs.chunks import Spool
from bert_attn_jax.runs.ledger import Ledger, Totals, merge_totals
from bert_attn_jax.runs.output import Writes
from bert_attn_jax.runs.run import Run, start_run
from bert_attn_jax.runs.scan import scan_corpus, scan_items
from bert_attn_jax.settings.attention import AnalyzeSettings


@gives_results(AnalyzeSettings)
def analyze(settings: AnalyzeSettings, role: Role = WHOLE_RUN) -> dict[str, Any] | None:
    """Measures what each head attends to over a corpus (Clark et al. 2019, sections 3, 4 and 6).

    The analyses share a forward pass, and keep only sums, so memory doesn't grow with the corpus.
    A stopped run continues when it is called again.

    Returns:
        The content of each analysis's NAME.json, by name. A grid is `[layer][head]`.

    Example:
        ```python
        results = analyze("dev.conllu", "out", analyses=["surface", "syntax"])
        results["surface"]["sep"][7][9]  # head 8-10's share of attention to [SEP]
        results["syntax"]["relations"]["all"]["head"]  # the head that is the best parser
        ```
    """
    if settings.per_input and not settings.custom:
        raise BertAttnError("--per_input keeps the values of your own analyses. Give --custom")
    corpus = None if settings.input is None else open_corpus(settings.input, settings)
    names, setup, chunks_of = _prepared(settings, corpus, role)
    analyses = make_analyses(names, setup)
    shown = [name for name in analyses if name in names or name not in NAMES]

    writes = Writes(shown, report=settings.report)
    with start_run("analyze", settings, setup.model, {"input": corpus}, writes, role) as run:
        drawn = {
            name: its for name in shown if settings.examples and (its := analyses[name].examples)
        }
        samples = run.output.parcels.from_first(
            lambda: {n: its.draw(setup) for n, its in drawn.items()}
        )
        for name, sample in samples.items():
            analyses[name].sampled = frozenset(
                one.position for its in sample.values() for one in its
            )

        measured: dict[str, tuple[str, Totals]] = {}
        for shared in plan_passes(analyses, setup):
            if (items := shared.inputs.items) not in chunks_of:
                chunks_of[items] = scan_items(items(), settings, role).chunks
            if not all(one.can_resume for one in shared.tallies.analyses.values()):
                run.output.forget(shared.name)
            work = shared.work(Ledger(run.output.work_folder(shared.name)), chunks_of[items])
            run.passes.fill(work)
            if role.is_shard:
                continue
            merged = merge_totals(work.ledger, run.passes.complete(work))
            for name, totals in shared.tallies.by_analysis(merged).items():
                if _has_data(run, settings, shared.name, analyses[name], totals):
                    measured[name] = shared.name, totals
        if role.is_shard:
            return None

        results: dict[str, Any] = {}
        attend = functools.partial(attend_to_examples, run.engine, setup)
        for name in sorted(measured, key=lambda name: bool(analyses[name].builds_on)):
            analysis, (step, totals) = analyses[name], measured[name]
            header = head_header(
                *(setup.model, setup.aligner, corpus if analysis.reads_corpus else None),
                weighting="norm" if analysis.reducer.needs.value_norms else "attention",
                packed=analysis.inputs(setup).items == setup.packs.items,
            )
            results[name] = result = analysis.finalize(totals, header, results)
            if name not in shown:
                continue
            results[name] = run.write_result(analysis.format, result, step=step, indent=None)
            run.write_tables(analysis.tables(name, result))
            if settings.per_input:
                items = analysis.inputs(setup).items
                run.write_tables(analysis.input_tables(totals, result, items()))
            if examples := drawn.get(name):
                made = examples.make(result, totals, samples[name], header, attend)
                examples.format.write(run.folder, made, indent=None)
    draw_report(run)
    return {name: results[name] for name in shown if name in results}


def _prepared(
    settings: AnalyzeSettings, corpus: Corpus | None, role: Role
) -> tuple[list[str], Setup, dict[object, Spool]]:
    """The analyses' names, what they are made from, and any inputs that are in chunks already."""
    if corpus is None:
        return names_without_corpus(settings), Setup(settings, load_model(settings.model), ()), {}
    model = load_model(settings.model)
    # Packs and windows take several sentences each, so the labels are sought further on.
    most = settings.max_inputs and max(settings.max_inputs, HORIZON)
    scan = scan_corpus(corpus, settings, role, most)
    setup = Setup(settings, model, scan.chunks if scan.chunks.is_whole and not most else corpus)
    names = chosen_names(settings, corpus, scan.summary)
    return names, setup, {} if most else {setup.sentences.items: scan.chunks}


def _has_data(
    run: Run, settings: AnalyzeSettings, step: str, analysis: Analysis[Any], totals: Totals
) -> bool:
    """An analysis with no data is an error, unless it ran only because the corpus has labels."""
    name, (key, cause) = analysis.format.name, analysis.counted
    run.account.note(name, analysis.notes(totals))
    if np.any(totals.get(key, 0)):
        return True
    if analysis.labels and settings.analyses is None:
        run.account.note(name, {f"left out, since {cause}": 1})
        return False
    skips = "".join(f"; skipped {n:,}: {reason}" for reason, n in run.account.skipped[step].items())
    raise BertAttnError(f"{name} has nothing to measure: {cause}{skips}")
