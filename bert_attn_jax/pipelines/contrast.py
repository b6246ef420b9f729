"""A table of stimuli → which heads attend differently from source to target, by condition."""

from typing import Any

from bert_attn_jax.analyses.header import head_header
from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.distributed.shares import WHOLE_RUN, Role
from bert_attn_jax.engine.reducer import Needs
from bert_attn_jax.experiments.contrast import (
    ContrastReducer,
    contrast_result,
    keep_weights,
    row_table,
    weighed_rows,
)
from bert_attn_jax.experiments.stimuli import Stimuli
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.pipelines.in_python import gives_results
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.contrast import CONTRAST, PAIRS_TABLE, ROWS_TABLE, ContrastResult, tables
from bert_attn_jax.runs.feeding import Pass
from bert_attn_jax.runs.ledger import Ledger, totals_sink
from bert_attn_jax.runs.output import Writes
from bert_attn_jax.runs.run import start_run
from bert_attn_jax.runs.scan import scan_corpus
from bert_attn_jax.settings.experiments import ContrastSettings


@gives_results(ContrastSettings, CONTRAST)
def contrast(settings: ContrastSettings, role: Role = WHOLE_RUN) -> dict[str, Any] | None:
    """Tests whether each head's attention from one word to another differs between conditions.

    Each row of the table has a text, a source, a target, a condition and an item. A stopped run
    continues when it is called again.

    Returns:
        The content of contrast.json. A grid is `[layer][head]`.

    Example:
        ```python
        result = contrast("agreement.csv", "out", source_column="verb", target_column="subject")
        result["difference"][7][9], result["q"][7][9]  # of head 8-10
        ```
    """
    corpus, model = open_corpus(settings.input, settings), load_model(settings.model)
    stimuli = Stimuli(corpus, model, settings)
    # A merge reads the rows again, for their items and their text.
    scan = scan_corpus(corpus, settings, Role(role.shard), items=stimuli)
    further = [f"{stem}.csv" for stem in (PAIRS_TABLE, ROWS_TABLE)]
    writes = Writes([CONTRAST.name], further, report=settings.report)
    with start_run("contrast", settings, model, {"input": corpus}, writes, role) as run:
        needs = Needs.all_heads(model.config, value_norms=settings.weighting == "norm")
        ledger, reducer = (
            Ledger(run.output.work_folder("rows")),
            ContrastReducer(needs, settings.pooling),
        )
        work = Pass("rows", ledger, scan.chunks, [reducer], totals_sink(keep_weights))
        run.passes.fill(work)
        if role.is_shard:
            return None
        run.passes.complete(work)
        if not scan.summary.sentences:
            raise run.passes.nothing_left(work)

        def tested() -> ContrastResult:
            header = head_header(model, run.aligner, corpus, weighting=settings.weighting)
            rows, design = weighed_rows(ledger, scan.chunks), stimuli.design
            found = contrast_result(rows, design, header, settings.examples, settings.seed)
            rows = weighed_rows(ledger, scan.chunks)
            run.write_tables({ROWS_TABLE: row_table(rows, design, with_text=settings.examples > 0)})
            return found

        # Only the first process of a job has read the table.
        result = run.write_result(CONTRAST, run.output.parcels.from_first(tested), indent=None)
        run.write_tables(tables(result))
    draw_report(run)
    return dict(result)
