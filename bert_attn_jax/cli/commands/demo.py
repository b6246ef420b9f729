from typing import Any

from bert_attn_jax.cli.command import Command
from bert_attn_jax.settings.demo import DemoSettings


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.cli.analysis_summary import print_results
    from bert_attn_jax.pipelines.demo import demo

    print_results(demo(**arguments), DemoSettings(**arguments).output_dir, report=True)


COMMAND = Command(
    summary="Run every attention analysis on a small bundled sample, and write a report. The"
    " sample is model-labelled, and too small to draw conclusions from.",
    example="bert-attn demo",
    settings=DemoSettings,
    run=_run,
)
