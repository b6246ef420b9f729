"""Results to figures and pages: the only package that plots."""

from typing import TYPE_CHECKING

from bert_attn_jax.files import Folder, MirrorFolder
from bert_attn_jax.runs.locks import Lock
from bert_attn_jax.runs.ownership import report_folder

if TYPE_CHECKING:
    from bert_attn_jax.runs.run import Run


def draw_report(run: "Run") -> None:
    """Of all the results in a finished run's folder, unless it had --noreport."""
    if run.output.writes.report and not isinstance(run.folder, MirrorFolder):
        # Matplotlib takes a second to import.
        from bert_attn_jax.report.build import write_report

        folder = Folder(run.folder)
        # Other commands in this folder draw the same report.
        with Lock(folder, "report", wait=True):
            output = report_folder(folder, run.output.input_paths)
            write_report(folder, output, progress=run.settings.progress)
