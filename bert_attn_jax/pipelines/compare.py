"""Two or more models and a corpus → how far each head has moved from the first model's."""

from collections.abc import Sequence
from typing import Any

from bert_attn_jax.analyses.header import head_header
from bert_attn_jax.analyses.inputs import Setup
from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.distributed import hosts
from bert_attn_jax.distributed.shares import WHOLE_RUN, Role
from bert_attn_jax.engine.pairs import PairedEngine
from bert_attn_jax.experiments import checkpoints
from bert_attn_jax.experiments.checkpoints import Checkpoint
from bert_attn_jax.experiments.comparison import Comparison, PairTally
from bert_attn_jax.model.loading import Model, load_model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.pipelines.in_python import gives_results
from bert_attn_jax.progress import Progress
from bert_attn_jax.report import draw_report
from bert_attn_jax.results import comparison
from bert_attn_jax.results.comparison import COMPARE
from bert_attn_jax.runs.chunks import Spool
from bert_attn_jax.runs.feeding import Pass
from bert_attn_jax.runs.ledger import Ledger, totals_sink
from bert_attn_jax.runs.output import Writes
from bert_attn_jax.runs.provenance import key_of
from bert_attn_jax.runs.run import start_run
from bert_attn_jax.runs.scan import scan_corpus
from bert_attn_jax.settings.attention import AnalyzeSettings
from bert_attn_jax.settings.base import declared
from bert_attn_jax.settings.common import ModelSource
from bert_attn_jax.settings.experiments import CompareSettings


@gives_results(CompareSettings, COMPARE)
def compare(settings: CompareSettings, role: Role = WHOLE_RUN) -> dict[str, Any] | None:
    """Measures how each head of some models differs from the same head of the first.

    It gives the divergence of their maps, and paired differences of the surface statistics, and
    of the syntax scores if the corpus has trees. Only two of the models are in memory at a time.
    A stopped run continues when it is called again.

    Returns:
        The content of compare.json. A grid is `[layer][head]`.

    Example:
        ```python
        result = compare("dev.conllu", "out", models=["google-bert/bert-base-uncased", "tuned/"])
        result["divergence"][0][7][9]  # how far head 8-10 has moved, in nats
        ```
    """
    corpus, given = open_corpus(settings.input, settings), checkpoints.expanded(settings.models)
    first = load_model(given[0])
    scan = scan_corpus(corpus, settings, role, settings.max_inputs)
    found = _checked(first, given, scan.chunks, settings)
    tally = PairTally(_setup(settings, first), with_syntax=scan.summary.with_trees > 0)
    with start_run(
        *("compare", settings, first, {"input": corpus}),
        Writes([COMPARE.name], [f"{comparison.SCORES_TABLE}.csv"], report=settings.report),
        role,
        hashes={"others_sha256": key_of([one.hashes for one in found[1:]])},
        resolved={"models": [one.flag for one in found]},
    ) as run:
        header = head_header(first, run.aligner, corpus, weighting=settings.weighting)
        compared = Comparison(tally, header)
        for number, other in enumerate(found[1:], 2):
            ledger = Ledger(run.output.work_folder(f"model-{number}"))
            name = f"model {number} of {len(found)}"
            work = Pass(name, ledger, scan.chunks, tally.reducers, totals_sink(tally))
            # The engine lives for this call only, so that the next model finds its memory free.
            run.passes.fill(
                work, None if role.is_merge else PairedEngine(first, other.load(), settings)
            )
            if not role.is_shard:
                compared.add(run.passes.totals(work, counted=number == 2))
        if role.is_shard:
            return None

        run.account.note("syntax", compared.notes)
        result = run.write_result(COMPARE, compared.result(found), indent=None)
        run.write_tables(comparison.tables(result))
    draw_report(run)
    return dict(result)


def _checked(
    first: Model, given: Sequence[ModelSource], chunks: Spool, settings: CompareSettings
) -> list[Checkpoint]:
    """Loads each model once, so that one that doesn't fit is refused before any work."""
    found, agreed = [Checkpoint.of(given[0], first)], {first.tokenizer.fingerprint}
    shown = settings.progress and hosts.is_first()
    with (
        hosts.together() if settings.distributed else hosts.alone(),
        Progress("checking", len(given) - 1, unit="models", enabled=shown, delay=3) as bar,
    ):
        for source in given[1:]:
            both = first, checkpoints.load_next(source)
            checkpoints.require_same_shape(*both)
            if (fingerprint := both[1].tokenizer.fingerprint) not in agreed:
                aligners = [Aligner(model, settings) for model in both]
                checkpoints.require_same_pieces([model.name for model in both], aligners, chunks)
                agreed.add(fingerprint)
            found.append(Checkpoint.of(source, both[1]))
            del both
            bar.advance()
    return found


def _setup(settings: CompareSettings, model: Model) -> Setup:
    """That of `analyze`, with the same flags."""
    shared = {one.name for one in declared(AnalyzeSettings)} & vars(settings).keys()
    return Setup(AnalyzeSettings(**{name: getattr(settings, name) for name in shared}), model, ())
