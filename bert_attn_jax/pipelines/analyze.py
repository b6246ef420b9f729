"""A corpus → what each head looks at, as JSON, CSV, figures and a report."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bert_attn_jax.analyses import clustering, examples
from bert_attn_jax.analyses.analysis import FORMAT_VERSION, Result, Totals
from bert_attn_jax.analyses.plan import Items, Plan, Samples, Stream, chosen_analyses
from bert_attn_jax.analyses.sampling import HORIZON
from bert_attn_jax.analyses.tables import tables
from bert_attn_jax.corpora.corpus import Corpus, open_corpus
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.distributed.shares import WHOLE_RUN, Role
from bert_attn_jax.engine.extraction import Extraction
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.numbering import parse_head
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.common import Format
from bert_attn_jax.runs.chunks import Spool
from bert_attn_jax.runs.claiming import Writes
from bert_attn_jax.runs.feeding import Pass
from bert_attn_jax.runs.ledger import Ledger
from bert_attn_jax.runs.run import Run, start_run
from bert_attn_jax.runs.scan import scan_corpus, scan_items
from bert_attn_jax.runs.totals import merge_totals, totals_sink
from bert_attn_jax.sample import SAMPLE_NOTICE, SAMPLE_PATH
from bert_attn_jax.settings.attention import AnalyzeSettings
from bert_attn_jax.settings.base import takes_role

# The total that is zero when an analysis has nothing to report, and the likely cause.
_NEEDED = {
    "syntax": ("sentences", "no sentence with a tree was whole after --max_length"),
    "coreference": ("windows", "no window has a mention with an earlier one of the same entity"),
}
_NEEDED_OTHERWISE = ("inputs", "every input was skipped")


@takes_role(AnalyzeSettings)
def analyze(settings: AnalyzeSettings, role: Role = WHOLE_RUN) -> dict[str, Result] | None:
    """Runs attention analyses over a corpus. Returns each one's NAME.json, by name."""
    corpus = open_corpus(settings.input, settings)
    model = load_model(settings.model)
    # Packs and windows take several sentences each, so the labels are sought further on.
    most = settings.max_inputs and max(settings.max_inputs, HORIZON)
    scan = scan_corpus(corpus, settings, role, most)
    names = chosen_analyses(settings, corpus, scan.summary)
    is_spooled = scan.chunks.is_whole and not most
    plan = Plan(settings, names, scan.chunks if is_spooled else corpus, model)
    chunks_of: dict[Items, Spool] = {} if most else {plan.sentences: scan.chunks}

    planned = [name for stream in plan.streams.values() for name in stream.analyses]
    written = [name for name in planned if name != "surface" or name in names]
    writes = Writes(written, report=settings.report)

    with start_run("analyze", settings, model, {"input": corpus}, writes, role) as run:
        totals: dict[str, Totals] = {}
        results: dict[str, Result] = {}
        samples = run.output.parcels.from_first(plan.draw_samples)
        plan.keep_predictions_for(samples)
        passes = {}
        for step, stream in plan.streams.items():
            if stream.items not in chunks_of:
                chunks_of[stream.items] = scan_items(stream.items(), settings, role).chunks
            if stream.calls_python:
                run.output.forget(step)
            reducers = [analysis.reducer for analysis in stream.analyses.values()]
            passes[step] = Pass(
                step,
                Ledger(run.output.work_folder(step)),
                chunks_of[stream.items],
                reducers,
                totals_sink(stream.collect),
                stream.prepare,
            )
            run.passes.fill(passes[step])
        if role.is_shard:
            return None
        for step, stream in plan.streams.items():
            totals |= _totals(run, passes[step], stream)
            for name, analysis in stream.analyses.items():
                if _has_data(run, step, name, totals[name], settings):
                    results[name] = _header(run, settings, corpus, name)
                    results[name] |= analysis.finalize(totals[name])
        if distances := results.get("distances"):
            divergence = np.array(distances["divergence"])
            distances |= clustering.head_map(divergence, model.config.heads, settings.seed)
            distances["behaviours"] = clustering.behaviours(results)
            if "surface" not in names:
                del results["surface"]
        for step, stream in plan.streams.items():
            for name in filter(results.__contains__, stream.analyses):
                _write(run, step, name, results[name])
        if settings.examples:
            for name, shown in _examples(run, plan, samples, results, totals).items():
                header = _header(run, settings, corpus, name)
                run.folder.write_json(f"{name}_examples.json", header | shown)
    draw_report(run)
    return results


def _totals(run: Run, work: Pass, stream: Stream) -> dict[str, Totals]:
    merged = merge_totals(work.ledger, run.passes.complete(work))
    by_name: dict[str, dict[str, np.ndarray]] = {name: {} for name in stream.analyses}
    for key, value in merged.items():
        name, _, rest = key.partition("/")
        by_name[name][rest] = value
    return dict(by_name)


def _has_data(run: Run, step: str, name: str, totals: Totals, settings: AnalyzeSettings) -> bool:
    """An analysis with no data is an error, unless it ran only because the corpus has labels."""
    if without_tree := int(totals.get("without_tree", 0)):
        run.account.note(
            name, {"an input has no tree, or was cut, so it is not scored": without_tree}
        )
    key, cause = _NEEDED.get(name, _NEEDED_OTHERWISE)
    if np.any(totals.get(key, 0)):
        return True
    skips = "".join(f"; skipped {n:,}: {reason}" for reason, n in run.account.skipped[step].items())
    if name in _NEEDED and settings.analyses is None:
        run.account.note(name, {f"left out, since {cause}": 1})
        return False
    raise BertAttnError(f"{name} has nothing to measure: {cause}{skips}")


def _header(run: Run, settings: AnalyzeSettings, corpus: Corpus, name: str) -> Result:
    model = run.model
    cls, sep = model.tokenizer.pieces([model.tokenizer.cls_id, model.tokenizer.sep_id])
    header = {
        "format_version": FORMAT_VERSION,
        "model": model.name,
        "layers": model.config.layers,
        "heads": model.config.heads,
        "weighting": "attention" if name == "importance" else settings.weighting,
        "packed": settings.pack and name not in ("syntax", "coreference"),
        "special_tokens": {"cls": cls, "sep": sep},
    }
    if any(Path(file).absolute() == SAMPLE_PATH.absolute() for file in corpus.files):
        header["notice"] = SAMPLE_NOTICE
    return header


def _write(run: Run, step: str, name: str, result: Result) -> None:
    result |= run.write_result(Format(name, dict, FORMAT_VERSION), result, step=step, indent=None)
    for stem, rows in tables(name, result).items():
        if rows:
            run.folder.write_csv(f"{stem}.csv", list(rows[0]), (list(row.values()) for row in rows))


def _examples(
    run: Run,
    plan: Plan,
    samples: Samples,
    results: Mapping[str, Result],
    totals: Mapping[str, Totals],
) -> dict[str, Result]:
    pooling = run.settings.pooling
    reducers = [Extraction(plan.needs, level, pooling, "float32") for level in ("token", "word")]
    config = run.model.config

    def attend(wanted: Sequence[tuple[Sentence, Sequence[str]]]) -> list[examples.Maps | None]:
        encoded = run.aligner.encode([sentence for sentence, _ in wanted])
        sequences = [one for one in encoded if not isinstance(one, Skipped) and not one.first_word]
        found: list[examples.Maps | None] = [None] * len(wanted)
        for batch in run.engine.run(sequences, reducers):
            by_level = (outputs["attention"] for outputs in batch.outputs)
            for sequence, pieces, words in zip(batch.sequences, *by_level, strict=True):
                shown = examples.Maps(run.model.tokenizer.pieces(sequence.ids), {}, {})
                for name in wanted[sequence.index][1]:
                    layer, head = parse_head(name, config.layers, config.heads)
                    shown.by_piece[name] = pieces[layer][head].copy()
                    shown.by_word[name] = words[layer][head].copy()
                found[sequence.index] = shown
        return found

    shown = {}
    if result := results.get("surface"):
        shown["surface"] = examples.surface_examples(result, samples.short, attend)
    if result := results.get("syntax"):
        shown["syntax"] = examples.syntax_examples(result, totals["syntax"], samples.trees, attend)
    if result := results.get("coreference"):
        shown["coreference"] = examples.coreference_examples(
            result, totals["coreference"], samples.windows, attend
        )
    return shown
