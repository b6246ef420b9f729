from typing import Any

from bert_attn_jax.cli.command import Command, printable
from bert_attn_jax.settings.report import ReportSettings


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.pipelines.report import make_report

    report = make_report(**arguments)
    for title, finding in report.findings.items():
        print(printable(f"{title}: {finding}".replace("\N{NO-BREAK SPACE}", " ")))
    print(f"\nReport: {printable(report.path)}")


COMMAND = Command(
    summary="Draw a run's report and figures again, or compare two runs. Needs no model or corpus.",
    example="bert-attn report out\nbert-attn report before after --output_dir=comparison",
    settings=ReportSettings,
    run=_run,
    positional=("folder", "other"),
)
