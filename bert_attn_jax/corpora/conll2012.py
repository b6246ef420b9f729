"""The CoNLL-2012 layout of OntoNotes and LitBank: words, tags and coreference."""

import itertools
import re

from bert_attn_jax.corpora.blocks import line_blocks
from bert_attn_jax.corpora.mentions import Brackets, split_brackets
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import Documents, Malformed, Stream, shown
from bert_attn_jax.settings.reading import ReadSettings

BEGIN_DOCUMENT = re.compile(r"^#\s*begin document", re.IGNORECASE | re.MULTILINE)

_DOCUMENT, _PART, _NUMBER, _WORD, _TAG = range(5)
_NOTHING = ("-", "_", "")
# A named entity or an argument, which comes last in a row whose coreference cell is empty.
_OTHER_LAYER = re.compile(r".*\*.*|\(\D+\)")


def read_conll2012(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    """Each part is a document, since entities are numbered anew in it."""
    part = None
    for first, block in line_blocks(source, settings.encoding):
        numbered = enumerate(map(str.strip, block), first)
        for is_comment, group in itertools.groupby(numbered, lambda row: row[1][0] == "#"):
            numbers, lines = zip(*group, strict=True)
            if is_comment:
                if any(map(BEGIN_DOCUMENT.match, lines)):
                    documents.end()
                continue
            rows = [_cells(line) for line in lines]
            try:
                coreference = _coreference_column(rows, numbers)
                if rows[0][:_NUMBER] != part:
                    part = rows[0][:_NUMBER]
                    documents.end()
                yield _sentence(source.name, rows, numbers, coreference, documents)
            except Malformed as fault:
                yield fault.skipped(source.name, numbers[0])


def _cells(line: str) -> list[str]:
    if "\t" not in line:
        return line.split()
    return [cell.strip(" ") for cell in line.split("\t")]


def _coreference_column(rows: list[list[str]], numbers: tuple[int, ...]) -> list[str]:
    """Checks the rows' shape. The last column may be empty, which shortens a row by one."""
    width = max(map(len, rows))
    column = [row[-1] if len(row) == width > _TAG else "" for row in rows]
    may_be_empty = all(cell == "" or _has_brackets(cell) for cell in column)
    for index, (row, number) in enumerate(zip(rows, numbers, strict=True)):
        lacks_last = may_be_empty and len(row) == width - 1 and not _has_brackets(row[-1])
        if len(row) <= _WORD or not (len(row) == width or lacks_last):
            raise Malformed(
                f"expected {max(width, 5)} columns (document, part, number, word, ...,"
                f" coreference), but found {len(row)}",
                number,
            )
        start = rows[0][_NUMBER]
        expected = index + (int(start) if start.isdecimal() and len(start) < 10 else 0)
        if row[_NUMBER] != str(expected):
            raise Malformed(
                f"expected word number {expected} in column 3, but found {shown(row[_NUMBER])}",
                number,
            )
    return column


def _has_brackets(cell: str) -> bool:
    return len(cell) > 1 and ("(" in cell or ")" in cell) and not _OTHER_LAYER.fullmatch(cell)


def _sentence(
    source: str,
    rows: list[list[str]],
    numbers: tuple[int, ...],
    coreference: list[str],
    documents: Documents,
) -> Sentence:
    brackets = Brackets()
    for word, (cell, number) in enumerate(zip(coreference, numbers, strict=True)):
        if cell in _NOTHING or _OTHER_LAYER.fullmatch(cell):
            continue
        for piece in cell.split("|"):
            for entity, opens, closes in split_brackets(piece, number):
                if opens:
                    brackets.open(entity, word)
                if closes:
                    brackets.close(entity, word + 1)
    mentions, notes = brackets.finish()
    has_tags = max(map(len, rows)) > _TAG + 1 and any(row[_TAG] not in _NOTHING for row in rows)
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
