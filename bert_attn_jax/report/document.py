"""Sections → one page, with their figures saved beside it."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from bert_attn_jax.progress import Progress
from bert_attn_jax.report.blocks import (
    Block,
    Details,
    Figure,
    Heading,
    Link,
    Note,
    Section,
    Table,
    Widget,
    unfolded,
)
from bert_attn_jax.report.cells import shown_rows
from bert_attn_jax.report.drawing import Embedded, FigureFiles, file_names
from bert_attn_jax.report.latex import table_latex
from bert_attn_jax.report.page import Page, build_page, render_template
from bert_attn_jax.report.results import reading
from bert_attn_jax.runs.ownership import REPORT_FILE, OutputFolder

# Characters, above which a cell is a phrase that needs a wider column.
_WORDY = 20


@dataclass(frozen=True, kw_only=True)
class Report(Page):
    """A page that has been written to `path`. `findings` has a sentence for each section."""

    path: str
    findings: Mapping[str, str]


@dataclass(frozen=True)
class Part:
    """A section in its place on the page."""

    anchor: str
    section: Section
    # Changes whenever the data behind the section's figures does.
    sources: str = ""


def write_document(
    output: OutputFolder,
    title: str,
    subtitle: str,
    notes: Sequence[str],
    parts: Sequence[Part],
    *,
    reuse_figures: bool,
    progress: bool,
) -> Report:
    files = FigureFiles(output, reuse=reuse_figures)
    blocks = [(part, block) for part in parts for block in unfolded(part.section.blocks)]
    figures = [(part, block) for part, block in blocks if isinstance(block, Figure)]
    tables = {_latex_file(one): one for _, one in blocks if isinstance(one, Table) and one.name}
    images = [name for _, one in figures for name in file_names(one)]
    output.require_free([REPORT_FILE, *images, *tables])
    drawn = {}
    with Progress("Drawing", len(figures), unit="figures", enabled=progress, delay=2) as bar:
        for part, figure in figures:
            with reading(f"{part.anchor}.json"):
                drawn[figure.name] = files.update(figure, part.sources)
            bar.advance()
    files.finish()
    for name, table in tables.items():
        output.write_text(name, table_latex(table))

    widgets = [block for _, block in blocks if isinstance(block, Widget)]
    data: dict[str, Any] = {name: value for w in widgets for name, value in w.data.items()}
    body = render_template(
        "assets/report.html",
        title=title,
        subtitle=subtitle,
        notes=notes,
        parts=[(part, _blocks_html(part.section.blocks, drawn)) for part in parts],
    )
    page = build_page(
        title,
        body,
        styles=["assets/report.css", *(style for w in widgets for style in w.styles)],
        scripts=[
            "assets/tables.js",
            "assets/scrolling.js",
            "assets/downloads.js",
            *(script for w in widgets for script in w.scripts),
        ],
        data=data,
    )
    output.write_text(REPORT_FILE, page.html)
    output.remove_stale()
    findings = {part.section.title: part.section.finding for part in parts}
    return Report(page.html, 900, path=output.path_of(REPORT_FILE), findings=findings)


def _blocks_html(blocks: Sequence[Block], drawn: Mapping[str, Embedded]) -> Markup:
    return Markup("\n").join(_block_html(block, drawn) for block in blocks)


def _block_html(block: Block, drawn: Mapping[str, Embedded]) -> Markup:
    match block:
        case str():
            return Markup("<p>{}</p>").format(block)
        case Heading(text):
            return Markup("<h3>{}</h3>").format(text)
        case Note(text):
            return Markup('<p class="note">{}</p>').format(text)
        case Link(text, file):
            return Markup('<p class="file"><a href="./{}">{}</a></p>').format(file, text)
        case Table():
            return table_html(block)
        case Figure():
            return _figure_html(block, *drawn[block.name])
        case Details(summary, blocks):
            inside = _blocks_html(blocks, drawn)
            return Markup("<details><summary>{}</summary>{}</details>").format(summary, inside)
        case Widget():
            return render_template(block.template)


def _figure_html(figure: Figure, svg: bytes, pdf: bytes) -> Markup:
    size = re.search(rb'width="([\d.]+)pt" height="([\d.]+)pt"', svg)
    assert size, "matplotlib gives every SVG its size"
    return render_template(
        "assets/figure.html",
        figure=figure,
        pdf=base64.b64encode(pdf).decode(),
        width=round(float(size[1])),
        height=round(float(size[2])),
        svg=base64.b64encode(svg).decode(),
    )


def table_html(table: Table, *, linked: bool = True) -> Markup:
    rows = shown_rows(table)
    by_column = list(zip(*rows, strict=True))
    return render_template(
        "assets/table.html",
        caption=table.caption,
        columns=table.columns,
        rows=[list(zip(table.columns, row, strict=True)) for row in rows],
        interval_lengths=[max(len(cell.interval) for cell in cells) for cells in by_column],
        has_sentences=[any(len(cell.text) > _WORDY for cell in cells) for cells in by_column],
        name=table.name,
        latex=table_latex(table) if linked and table.name else "",
    )


def _latex_file(table: Table) -> str:
    return f"tables/{table.name}.tex"
