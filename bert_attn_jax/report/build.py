"""The report of one output folder."""

from bert_attn_jax.files import Folder
from bert_attn_jax.report.document import Part, document
from bert_attn_jax.report.figure_files import FigureFiles
from bert_attn_jax.report.page import Page
from bert_attn_jax.report.results import Results, read_results, section_module

REPORT_FILE = "report.html"


def write_report(folder: Folder, *, reuse_figures: bool = True, progress: bool = False) -> Page:
    """Writes report.html and figures/ for all the results that the folder holds."""
    results = read_results(folder)
    parts = [_part(name, results) for name in results.by_name]
    files = FigureFiles(folder, reuse=reuse_figures)
    page = document("Report", "", [], parts, files, progress=progress)
    folder.write_text(REPORT_FILE, page.html)
    return page


def _part(name: str, results: Results) -> Part:
    results.consulted = {name}
    section = section_module(name).section(results.by_name[name], results)
    sources = " ".join(results.digests.get(source, "") for source in sorted(results.consulted))
    return Part(name, section, sources)
