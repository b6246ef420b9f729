"""`report`: draw a folder's results again, or compare two folders."""

import os

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.report.atlas_page.page import PAGE_FILE, atlas_page
from bert_attn_jax.report.build import write_report
from bert_attn_jax.report.comparison import build as comparison
from bert_attn_jax.report.comparison.maps import CHANGE_COLUMNS, head_changes
from bert_attn_jax.report.comparison.pairing import Pairing
from bert_attn_jax.report.document import Report
from bert_attn_jax.report.provenance import base_name
from bert_attn_jax.report.results import reading, result_names
from bert_attn_jax.results.geometry import ATLAS
from bert_attn_jax.results.record import RECORD_SUFFIX, REPORT
from bert_attn_jax.runs import ownership
from bert_attn_jax.runs.locks import Lock
from bert_attn_jax.settings.base import PathLike, takes
from bert_attn_jax.settings.pages import ReportSettings


@takes(ReportSettings)
def make_report(settings: ReportSettings) -> Report:
    """Draws report.html and its figures from a folder's results, with no model or corpus.

    Given two folders, it shows what changed from the first to the second. The returned page has
    the file's `path`, and shows inline in a notebook.

    Example:
        ```python
        make_report("before", "after").findings["Maps of heads"]  # which head changed most
        ```
    """
    folders = [_result_folder(p) for p in (settings.folder, settings.other) if p is not None]
    first = folders[0]
    default = first if len(folders) == 1 else "_vs_".join(base_name(f.path) for f in folders)
    output = Folder(settings.output_dir or default)
    if len(folders) == 1 and _resolved(output) == first.path:
        with Lock(first, "report", wait=True):
            return _redraw_in_place(first, progress=settings.progress)

    record = {"folders": [folder.path for folder in folders]}
    output = _claimed(output, folders, overwrite=settings.overwrite)
    if len(folders) == 1:
        REPORT.write(output, record)
        _redraw_atlas(first, output)
        return write_report(first, output, reuse_figures=False, progress=settings.progress)
    a, b = comparison.read_sides(*folders)
    with reading(f"A result in {a.folder} or {b.folder}"):
        pairing = Pairing(a, b)
        scores = comparison.compared_scores(a, b, pairing)
    REPORT.write(output, {**record, "scores": scores})
    output.write_csv("comparison.csv", comparison.SCORE_COLUMNS, map(dict.values, scores))
    if changes := list(head_changes(a.results, b.results, pairing)):
        output.write_csv("comparison_heads.csv", CHANGE_COLUMNS, changes)
    return comparison.write_comparison(a, b, pairing, output, progress=settings.progress)


def _redraw_in_place(folder: Folder, *, progress: bool) -> Report:
    if "atlas" in result_names(folder):
        records = ownership.read_records(folder)
        files = [name for one in records if one["command"] == "atlas" for name in one["files"]]
        files += [PAGE_FILE] * ownership.is_our_page(folder, PAGE_FILE)
        earlier = [name for name in files if not folder.is_folder(name)]
        _redraw_atlas(folder, ownership.OutputFolder(folder, "atlas", earlier=earlier))
    return write_report(folder, reuse_figures=False, progress=progress)


def _redraw_atlas(folder: Folder, output: ownership.OutputFolder) -> None:
    """The report links to the atlas's own page."""
    if "atlas" in result_names(folder):
        with reading(folder.path_of("atlas.json")):
            output.write_text(PAGE_FILE, atlas_page(ATLAS.read(folder)))


def _resolved(folder: Folder) -> str:
    return folder.path if folder.is_remote else os.path.realpath(folder.path)


def _result_folder(path: PathLike) -> Folder:
    folder = Folder(path)
    if not folder.is_folder(""):
        what = "is a file" if folder.exists() else "does not exist"
        raise BertAttnError(f"{folder} {what}. Give the --output_dir of an earlier run")
    if not result_names(folder):
        raise BertAttnError(
            f"{folder} has no results, such as syntax.json or structural_probe.json. Give the"
            " --output_dir of a finished analysis or probe"
        )
    return Folder(_resolved(folder))


def _claimed(output: Folder, folders: list[Folder], *, overwrite: bool) -> ownership.OutputFolder:
    """Only a report of the same folders is replaced unasked, and a run's own never is."""
    if any(name.endswith(RECORD_SUFFIX) for name in output.names()) or result_names(output):
        raise BertAttnError(
            f"{output} holds a run, whose own report would be lost. Choose another --output_dir"
        )
    ownership.require_no_strangers(output, overwrite=overwrite, also_ours=REPORT.file)
    claimed = ownership.report_folder(output)
    claimed.require_free([REPORT.file, ownership.REPORT_FILE])
    if output.exists(REPORT.file) and not overwrite:
        record = REPORT.read(output)
        if record["folders"] != [folder.path for folder in folders]:
            raise BertAttnError(
                f"{output} holds the report of {' and '.join(record['folders'])}. Choose another"
                " --output_dir, or pass --overwrite"
            )
    return claimed
