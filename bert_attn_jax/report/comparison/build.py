"""The report that sets two output folders side by side."""

from collections.abc import Iterator, Sequence
from typing import Any

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.report import provenance
from bert_attn_jax.report.blocks import Block, Heading, Section, Table
from bert_attn_jax.report.comparison.maps import maps_section
from bert_attn_jax.report.comparison.pairing import Pairing, Side
from bert_attn_jax.report.comparison.sections import (
    TEST_COLUMNS,
    compared_section,
    paired_cells,
    paired_scores,
)
from bert_attn_jax.report.document import Part, Report, write_document
from bert_attn_jax.report.results import read_results, reading, section_module
from bert_attn_jax.results.ablation import ABLATION
from bert_attn_jax.runs.ownership import OutputFolder, read_records

_WHERE_COLUMNS = ("a_at", "b_at", "a_direction", "b_direction")
SCORE_COLUMNS = ("result", "score", "a", "b", "change", *_WHERE_COLUMNS, *TEST_COLUMNS)
# These decide what a run holds, but not the value of any score.
_SCORES_IGNORE = ("analyses", "custom", "examples", "min_count", "chunk_size")


def read_sides(first: Folder, second: Folder) -> tuple[Side, Side]:
    a, b = (
        Side(letter, folder, read_results(folder), read_records(folder))
        for letter, folder in (("A", first), ("B", second))
    )
    if not _shared(a, b):
        raise BertAttnError(
            f"there is nothing to compare: {first} has {', '.join(a.results.by_name)}, and {second}"
            f" has {', '.join(b.results.by_name)}. Run the same command into both folders"
        )
    return a, b


def compared_scores(a: Side, b: Side, pairing: Pairing) -> list[dict[str, Any]]:
    """Every score of the results that both runs have; None where a run lacks it."""
    scores = []
    for name in _shared(a, b):
        for row in paired_scores(name, (a.results.by_name[name], b.results.by_name[name]), pairing):
            where = row.a.detail, row.b.detail, row.a.direction, row.b.direction
            values: tuple[Any, ...] = (
                name,
                row.a.label,
                row.a.value,
                row.b.value,
                row.change,
                *where,
            )
            values += tuple(paired_cells(row.paired))
            scores.append(dict(zip(SCORE_COLUMNS, values, strict=True)))
    return scores


def write_comparison(
    a: Side, b: Side, pairing: Pairing, output: OutputFolder, *, progress: bool = False
) -> Report:
    shared = _shared(a, b)
    with reading(f"A result or record in {a.folder} or {b.folder}"):
        maps = maps_section(a.results, b.results, pairing)
        parts = [Part("heads", maps)] if maps else []
        for name in shared:
            both = a.results.by_name[name], b.results.by_name[name]
            title = section_module(name).section(both[0], a.results).title
            parts.append(Part(name, compared_section(name, title, both, [a.name, b.name], pairing)))
        parts.append(Part("provenance", _differences_section(a, b)))
        subtitle = " ".join(f"{side.name} ({_origins(side, shared)})." for side in (a, b))
        notes = list(_cautions(a, b))
    if pairing.unpaired:
        notes.append(
            f"The runs had the same corpus, but these have no paired intervals:"
            f" {', '.join(pairing.unpaired)}. That takes the same --seed, the same inputs after"
            " skipping, and each folder's COMMAND.work/."
        )
    return write_document(
        output,
        "Two runs side by side",
        subtitle,
        notes,
        parts,
        reuse_figures=False,
        progress=progress,
    )


def _shared(a: Side, b: Side) -> list[str]:
    return [name for name in a.results.by_name if name in b.results.by_name]


def _origins(side: Side, names: Sequence[str]) -> str:
    return provenance.joint_origin({n: side.results.by_name[n] for n in names}, side.records)


def _record_pairs(a: Side, b: Side) -> list[tuple[provenance.Record, provenance.Record]]:
    """The two runs behind each shared result, once each."""
    pairs = [(a.record_of(name), b.record_of(name)) for name in _shared(a, b)]
    return list({(x["command"], y["command"]): (x, y) for x, y in pairs if x and y}.values())


def _changed_settings(x: provenance.Record, y: provenance.Record) -> list[str]:
    first, second = x["identity"]["settings"], y["identity"]["settings"]
    return [k for k, v in first.items() if second.get(k, v) != v and k not in _SCORES_IGNORE]


def _what_differs(a: Side, b: Side) -> list[str]:
    found = []
    for x, y in _record_pairs(a, b):
        found += ["the model"] * (x["identity"]["model"] != y["identity"]["model"])
        corpora = [sorted(record["identity"]["inputs"].values()) for record in (x, y)]
        found += ["the corpus"] * (corpora[0] != corpora[1])
        found += [f"--{name}" for name in _changed_settings(x, y)]
    return list(dict.fromkeys(found))


def _cautions(a: Side, b: Side) -> Iterator[str]:
    if len(differing := _what_differs(a, b)) > 1:
        yield (
            f"The runs differ in more than one way ({', '.join(differing)}), so a change can't be"
            " put down to any one of them."
        )
    notes = [provenance.cautions(side.results.by_name, side.records) for side in (a, b)]
    for note in dict.fromkeys(notes[0] + notes[1]):
        letters = [letter for letter, own in zip("AB", notes, strict=True) if note in own]
        yield f"{' and '.join(letters)}: {note}"
    ablations = [ABLATION.among(side.results.by_name) for side in (a, b)]
    if len({(one["method"], one["loss_kind"]) for one in ablations if one}) > 1:
        yield "The ablations differ in method or loss, so their changes are not subtracted."
    for side in (a, b):
        if alone := [name for name in side.results.by_name if name not in _shared(a, b)]:
            yield f"Only in {side.letter}, and so not compared: {', '.join(alone)}."


def _differences_section(a: Side, b: Side) -> Section:
    blocks: list[Block] = []
    for x, y in _record_pairs(a, b):
        first, second = provenance.facts(x), provenance.facts(y)
        rows = [[key, first.get(key), second.get(key)] for key in {**first, **second}]
        rows += [
            [f"--{name}", *(provenance.setting_text(r["settings"][name]) for r in (x, y))]
            for name in _changed_settings(x, y)
        ]
        rows += [
            [library, version, y["versions"].get(library)]
            for library, version in x["versions"].items()
            if version != y["versions"].get(library)
        ]
        caption = "Settings and libraries are listed only where they differ."
        commands = " and ".join(dict.fromkeys([x["command"], y["command"]]))
        table = Table.of_text(["What", "A", "B"], rows, caption)
        blocks += [Heading(f"bert-attn {commands}"), table]
    for side in (a, b):
        for record in side.records:
            if skips := provenance.skips_table(record):
                blocks += [Heading(f"{record['command']} in {side.letter}"), skips]
    if not _record_pairs(a, b):
        finding = "A folder has no COMMAND.run.json, so its inputs and settings are unknown."
    elif differing := _what_differs(a, b):
        finding = f"The runs differ in {', '.join(differing)}."
    else:
        finding = "The runs have the same model, corpus and settings."
    return Section("How the runs differ", [finding, *blocks], finding)
