"""The CoNLL-2012 layout of OntoNotes and LitBank: words, tags and coreference."""

import itertools
import re

from bert_attn_jax.corpora.decoding import line_blocks
from bert_attn_jax.corpora.mentions import Brackets, split_brackets
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import Documents, Malformed, Stream, shown
from bert_attn_jax.settings.common import ReadSettings

_BEGIN_DOCUMENT = re.compile(r"#\s*begin document", re.IGNORECASE)

_DOCUMENT, _PART, _NUMBER, _WORD, _TAG = range(5)
_NOTHING = ("-", "_", "")
# A named entity or an argument, which comes last in a row whose coreference cell is empty.
_OTHER_LAYER = re.compile(r".*\*.*|\(\D+\)")


def read_conll2012(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    """Each part is a document, since entities are numbered anew in it."""
    part = None
    for first, block in line_blocks(source, settings.encoding):
        numbered = enumerate(block, first)
        for is_comment, group in itertools.groupby(numbered, lambda row: row[1].lstrip()[0] == "#"):
            numbers, lines = zip(*group, strict=True)
            if is_comment:
                if any(_BEGIN_DOCUMENT.match(line.lstrip()) for line in lines):
                    documents.end()
                continue
            try:
                rows = _full_rows(lines, numbers)
                if rows[0][:_NUMBER] != part:
                    part = rows[0][:_NUMBER]
                    documents.end()
                yield _sentence(source.name, rows, numbers, documents)
            except Malformed as fault:
                yield fault.skipped(source.name, numbers[0])


def _cells(line: str) -> list[str]:
    if "\t" not in line:
        return line.split()
    return [cell.strip(" ") for cell in line.split("\t")]


def _full_rows(lines: tuple[str, ...], numbers: tuple[int, ...]) -> list[list[str]]:
    """Rows of equal width, with coreference last.

    LitBank leaves that column empty outside mentions, and an editor may then remove the tab before
    it, or add tabs after any row. A row that is short for another reason has lost a column.
    """
    rows = [_cells(line.strip()) for line in lines]
    tabbed = [line.rstrip(" ").endswith("\t") for line in lines]
    width = max(map(len, rows))
    last = [row[-1] for row in rows if len(row) == width]
    all_empty = all(tabbed) and not any(_has_brackets(cell) or cell in _NOTHING for cell in last)
    if all_empty or width <= _TAG:
        width, last = max(width, _TAG) + 1, []
    may_be_empty = all(map(_has_brackets, last))
    before_last = {row[-2] for row in rows if len(row) == width}
    start = rows[0][_NUMBER] if len(rows[0]) > _NUMBER else ""
    expected = int(start) if start.isdecimal() and len(start) < 10 else 0
    for row, has_tab, number in zip(rows, tabbed, numbers, strict=True):
        if may_be_empty and len(row) == width - 1:
            is_filler = row[-1] in _NOTHING and not has_tab and row[-1] not in before_last
            if len(row) == _TAG or not (is_filler or _has_brackets(row[-1])):
                row.append("")
        if len(row) != width:
            raise Malformed(
                f"expected {width} columns (document, part, number, word, ..., coreference),"
                f" but found {len(row)}",
                number,
            )
        if row[_NUMBER] != str(expected):
            raise Malformed(
                f"expected word number {expected} in column 3, but found {shown(row[_NUMBER])}",
                number,
            )
        expected += 1
    return rows


def _has_brackets(cell: str) -> bool:
    return len(cell) > 1 and ("(" in cell or ")" in cell) and not _OTHER_LAYER.fullmatch(cell)


def _sentence(
    source: str, rows: list[list[str]], numbers: tuple[int, ...], documents: Documents
) -> Sentence:
    brackets = Brackets()
    for word, (row, number) in enumerate(zip(rows, numbers, strict=True)):
        cell = row[-1]
        if cell in _NOTHING or _OTHER_LAYER.fullmatch(cell):
            continue
        for piece in cell.split("|"):
            for entity, opens, closes in split_brackets(piece, number):
                if opens:
                    brackets.open(entity, word)
                if closes:
                    brackets.close(entity, word + 1)
    mentions, notes = brackets.finish()
    has_tags = len(rows[0]) > _TAG + 1 and any(row[_TAG] not in _NOTHING for row in rows)
    return Sentence(
        source=source,
        line=numbers[0],
        document=documents.current(),
        words=tuple(row[_WORD] for row in rows),
        xpos=tuple(row[_TAG] for row in rows) if has_tags else None,
        mentions=mentions,
        fields={"doc_id": rows[0][_DOCUMENT], "part": rows[0][_PART]},
        notes=notes,
    )
