"""A word and its tags on each line: CoNLL-2000, 2002 and 2003, WNUT, GermEval and their kin."""

import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from bert_attn_jax.corpora.conllu import UPOS_TAGS
from bert_attn_jax.corpora.decoding import line_blocks
from bert_attn_jax.corpora.records import plain_name
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import Documents, Malformed, Stream, shown
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.common import ReadSettings

SPAN_TAG = re.compile(r"[OBI]|[BIESLU]-\S+")
WORD_TITLES = ("word", "words", "token", "tokens", "form")
_NEW_DOCUMENT = "-DOCSTART-"
_CHUNK = re.compile(r"O|.-(NP|VP|PP|ADVP|ADJP|SBAR|PRT|CONJP|INTJ|LST|UCP)")
_SENTENCES_JUDGED = 200
# Lines among which the header may be.
_TITLES = 11

# A line's number and its cells.
_Row = tuple[int, list[str]]


def read_iob(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    blocks = _blocks(source, settings.encoding)
    first = list(itertools.islice(blocks, _SENTENCES_JUDGED))
    names = _column_names(source, first)
    for block in itertools.chain(first, blocks):
        if block and block[0][1][0].upper() == _NEW_DOCUMENT:
            documents.end()
            block = block[1:]
        if rows := [row for row in block if not _is_comment(row[1], names)]:
            try:
                yield _sentence(source.name, rows, names, documents)
            except Malformed as fault:
                yield fault.skipped(source.name, rows[0][0])


def _blocks(source: Source, encoding: str | None) -> Iterator[list[_Row]]:
    for first, block in line_blocks(source, encoding):
        yield [(number, cells_of(line)) for number, line in enumerate(block, first)]


def cells_of(line: str) -> list[str]:
    """Between tabs, a word may have a space in it."""
    line = line.strip(" \t")
    return [cell.strip(" ") for cell in re.split(r"\t+" if "\t" in line else " +", line)]


def _is_comment(cells: Sequence[str], names: Sequence[str]) -> bool:
    """The words # and #hashtag have their tags beside them."""
    if not cells[0].startswith("#"):
        return False
    if len(cells) != len(names) or names[0] == "" or "=" in cells[1:]:
        return True
    spans = (cell for cell, name in zip(cells, names, strict=True) if name in ("ner", "chunk"))
    return not all(map(SPAN_TAG.fullmatch, spans))


def _column_names(source: Source, blocks: list[list[_Row]]) -> list[str]:
    """By the header, which is taken out, or else by what the columns hold. "" numbers the words."""
    data = [
        [cells for _, cells in block if not cells[0].upper().startswith(("#", _NEW_DOCUMENT))]
        for block in blocks
    ]
    if not (widths := [len(cells) for block in data for cells in block]):
        raise BertAttnError(f"{source.name}: expected a word and its tags on each line")
    width = statistics.mode(widths)
    header = _header(source, blocks, width)
    rows = [cells for block in data for cells in block if len(cells) == width]
    columns = list(zip(*(cells for cells in rows if cells is not header), strict=True))
    if width < 2 or not columns:
        raise BertAttnError(f"{source.name}: expected a word and at least one tag on each line")
    if header:
        titles = ["word" if plain_name(cell) in WORD_TITLES else cell for cell in header]
        if len(set(map(plain_name, titles))) < width:
            raise BertAttnError(f"{source.name}: two columns have the same name. Rename one")
        return titles
    names: list[str] = []
    for number, column in enumerate(columns, 1):
        kind = _kind(column, has_word="word" in names, may_count=number == 1 and width > 2)
        names.append(f"column{number}" if kind is None or kind in names else kind)
    if "word" not in names:
        raise BertAttnError(f"{source.name}: expected a column of words, but found only tags")
    return names


def _header(source: Source, blocks: list[list[_Row]], width: int) -> list[str] | None:
    for place, (number, cells) in enumerate(itertools.islice(itertools.chain(*blocks), _TITLES)):
        titles = list(map(plain_name, cells))
        has_tag = any(SPAN_TAG.fullmatch(cell) or cell in _WORD_CLASSES for cell in cells)
        if len(cells) == width and set(titles) & set(WORD_TITLES) and not has_tag:
            if place:
                source.warn(f"passed over what stands above the header (line {number})")
            blocks[:] = ([row for row in block if row[0] > number] for block in blocks)
            return cells
        if len(cells) == width and has_tag:
            break
    return None


# Those that a first word such as "Words" could have.
_WORD_CLASSES = UPOS_TAGS | {"NN", "NNS", "NNP", "VB", "JJ"}


def _kind(column: Sequence[str], *, has_word: bool, may_count: bool) -> str | None:
    def mostly(fits: Any) -> bool:
        return sum(map(bool, map(fits, column))) > 0.9 * len(column)

    if may_count and mostly(str.isdecimal):
        return ""
    if mostly(SPAN_TAG.fullmatch):
        return "chunk" if set(column) != {"O"} and all(map(_CHUNK.fullmatch, column)) else "ner"
    if not has_word:
        return "word"
    if set(column) <= {"-", "_"}:
        return None
    if UPOS_TAGS.issuperset(column):
        return "upos"
    # Tags are in capitals, or else far fewer than words, which lemmas are not.
    is_tag = mostly(lambda cell: cell == cell.upper()) or len(set(column)) < len(column) ** 0.5
    return "xpos" if is_tag else None


def _sentence(source: str, rows: list[_Row], names: list[str], documents: Documents) -> Sentence:
    for number, cells in rows:
        if len(cells) != len(names):
            raise Malformed(
                f"expected {len(names)} columns, but found {len(cells)} in"
                f" {shown(' '.join(cells))}",
                number,
            )
    columns = dict(zip(names, zip(*(cells for _, cells in rows), strict=True), strict=True))
    for name in ("ner", "chunk"):
        for (number, _), tag in zip(rows, columns.get(name, ()), strict=False):
            if not SPAN_TAG.fullmatch(tag):
                raise Malformed(
                    f"expected a tag such as O or B-PER, but found {shown(tag)}", number
                )
    words = columns.pop("word")
    tags: dict[str, Any] = {name: columns.pop(name, None) for name in ("upos", "xpos")}
    fields = {name: list(values) for name, values in columns.items() if name}
    return Sentence(source, rows[0][0], documents.current(), words=words, fields=fields, **tags)
