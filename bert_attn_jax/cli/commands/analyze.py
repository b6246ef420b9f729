from typing import Any

from bert_attn_jax.cli.command import Command
from bert_attn_jax.settings.analyze import AnalyzeSettings


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.cli.analysis_summary import print_results
    from bert_attn_jax.pipelines.analyze import analyze

    settings = AnalyzeSettings(**arguments)
    print_results(analyze(**arguments), settings.output_dir, report=settings.report)


COMMAND = Command(
    summary="Measure what each head attends to over a corpus. Surface statistics, distances"
    " between heads, syntax, coreference and gradient importance, with figures and a report.",
    example="bert-attn analyze --input=dev.conllu --output_dir=out",
    settings=AnalyzeSettings,
    run=_run,
    shards=True,
)
