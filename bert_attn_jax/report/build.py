"""The report of one output folder."""

import dataclasses

from markupsafe import Markup

from bert_attn_jax.files import Folder
from bert_attn_jax.report import provenance
from bert_attn_jax.report.document import Part, Report, write_document
from bert_attn_jax.report.head_map.section import head_map_section
from bert_attn_jax.report.results import Results, read_results, reading, section_module
from bert_attn_jax.runs.ownership import REPORT_FILE, OutputFolder, read_records, report_folder

__all__ = ["REPORT_FILE", "write_report"]


def write_report(
    folder: Folder,
    output: OutputFolder | None = None,
    *,
    reuse_figures: bool = True,
    progress: bool = False,
) -> Report:
    """Writes report.html and figures/ for all of a folder's results, by default beside them."""
    results = read_results(folder)
    with reading(f"A run's record in {folder}"):
        records = read_records(folder)
        origins = {
            name: provenance.origin(result, provenance.record_of(name, records))
            for name, result in results.by_name.items()
        }
        subtitle = provenance.joint_origin(results.by_name, records)
        notes = provenance.cautions(results.by_name, records)
        how = Part("provenance", provenance.provenance_section(records))

    parts = []
    for name in results.by_name:
        with reading(folder.path_of(f"{name}.json")):
            parts.append(_part(name, results, "" if origins[name] == subtitle else origins[name]))
    with reading(f"A result in {folder}"):
        heads = head_map_section(results)
    return write_document(
        output or report_folder(folder),
        "What the model attends to" if heads else "What the model represents",
        subtitle,
        notes,
        [*([Part("heads", heads)] if heads else []), *parts, how],
        reuse_figures=reuse_figures,
        progress=progress,
    )


def _part(name: str, results: Results, origin: str) -> Part:
    results.consulted = {name}
    section = section_module(name).section(results.by_name[name], results)
    if origin:
        line = Markup('<span class="muted">{}</span>').format(origin)
        section = dataclasses.replace(section, blocks=[line, *section.blocks])
    sources = " ".join(results.digests.get(source, "") for source in sorted(results.consulted))
    return Part(name, section, sources)
