"""CoNLL-U, CoNLL-U Plus, and their kin: CoNLL-X, CoNLL-2009 and CoreNLP's columns."""

import bisect
import re
from collections.abc import Sequence
from typing import Any

from bert_attn_jax.corpora import stream
from bert_attn_jax.corpora.decoding import line_blocks
from bert_attn_jax.corpora.mentions import entity_mentions
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import Documents, Malformed, Stream, checked_heads, shown
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.common import ReadSettings

COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_CONLL_2009 = ("ID", "FORM", "LEMMA", "", "XPOS", "", "FEATS", "", "HEAD", "", "DEPREL", "")
_CORENLP = ("ID", "FORM", "LEMMA", "XPOS", "", "HEAD", "DEPREL")
# CONJ is the first release's name for CCONJ.
UPOS_TAGS = frozenset(
    {"ADJ", "ADP", "ADV", "AUX", "CCONJ", "CONJ", "DET", "INTJ", "NOUN", "NUM", "PART", "PRON"}
    | {"PROPN", "PUNCT", "SCONJ", "SYM", "VERB", "X", "_"}
)
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")
_NEW_DOCUMENT = re.compile(r"#\s*newdoc(?![a-z])", re.IGNORECASE)


def read_conllu(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    columns: Sequence[str] = ()
    entity_fields = None
    fields: dict[str, Any] = {}
    carried = 0
    for first, block in line_blocks(source, settings.encoding):
        rows, numbers = [], []
        for number, line in enumerate(block, first):
            if line[0] in "# \t" and (comment := line.strip())[0] == "#":
                if _NEW_DOCUMENT.match(comment):
                    documents.end()
                _keep_comment(comment, fields)
            else:
                rows.append(line)
                numbers.append(number)
        if "global.columns" in fields:
            columns = tuple(fields.pop("global.columns").upper().split())
        entity_fields = fields.get("global.Entity", entity_fields)
        if not rows:
            # Comments that a blank line sets apart belong to the sentence that follows.
            carried += sum(map(len, block))
            if carried > stream.MAX_CHARACTERS:
                raise BertAttnError(
                    f"{source.name}:{first}: expected a sentence, but comments run past the limit"
                    f" of {stream.MAX_CHARACTERS:,} characters"
                )
            continue
        try:
            # The first sentence that can be read settles the columns for the file.
            tried = columns or _columns_of(_cells(rows[0]))
            table = _table(rows, numbers, tried)
            yield _sentence(source.name, table, numbers, fields, entity_fields, documents)
            columns = tried
        except Malformed as fault:
            yield fault.skipped(source.name, numbers[0])
        fields, carried = {}, 0


def _keep_comment(line: str, fields: dict[str, Any]) -> None:
    key, equals, value = line[1:].partition("=")
    key = key.strip()
    if equals and key and key != "comments":
        fields[key] = value.strip()
    elif comment := line[1:].strip():
        fields.setdefault("comments", []).append(comment)


def _cells(line: str) -> list[str]:
    if "\t" not in line.strip():
        return line.split()
    return [cell.strip(" ") for cell in line.rstrip("\t ").split("\t")]


def _columns_of(cells: list[str]) -> Sequence[str]:
    """The formats differ in their width, and in where the head's number stands."""
    kinds = "".join("9" if cell.isdecimal() else "_" if cell == "_" else "a" for cell in cells[:13])
    if re.fullmatch(r".{6}[_a].(9[9_]|_9)...", kinds):
        return _CONLL_2009
    if re.fullmatch(r".{5}(9[_a]|__)", kinds):
        return _CORENLP
    # Some parsers leave out CoNLL-X's last two columns.
    return COLUMNS[:8] if len(cells) == 8 else COLUMNS


def _table(rows: list[str], numbers: list[int], columns: Sequence[str]) -> list[list[str]]:
    """The rows in the ten columns of CoNLL-U."""
    if columns is COLUMNS:
        # The usual case, without a Python step for each cell.
        text = "\t".join(["", *rows, ""])
        table = [row.split("\t") for row in rows]
        if set(map(len, table)) == {10} and "\t " not in text and " \t" not in text:
            return table
    if "FORM" not in columns or "ID" not in columns:
        raise Malformed("expected ID and FORM among the global.columns")
    table, width = list(map(_cells, rows)), len(columns)
    widths = [len(cells) for cells in table if cells[0].isdecimal()]
    is_even = len(widths) > 1 and len(set(widths)) == 1
    for cells, row, number in zip(table, rows, numbers, strict=True):
        found = len(cells)
        cells += [""] * (min(row.count("\t") + 1, width) - found) * ("\t" in row.strip())
        # In some rows alone, more columns may come of a tab in a word or of a lost line end.
        has_head = 10 < found < 19 and (cells[6].isdecimal() or len(table) == 1)
        is_aligned = has_head and re.match(r"[_\d]", cells[8])
        may_have_more = columns is _CONLL_2009 or (columns is COLUMNS and (is_even or is_aligned))
        if len(cells) < width or (found > width and not may_have_more):
            raise Malformed(
                f"expected {width} columns with tabs between them, but found {found}"
                f" in {shown(row)}",
                number,
            )
    places = {name: place for place, name in enumerate(columns)}
    return [[row[places[name]] if name in places else "_" for name in COLUMNS] for row in table]


def _word_rows(table: list[list[str]], numbers: list[int]) -> list[int]:
    """Which rows are words, rather than multiword ranges (1-2) or empty nodes (8.1)."""
    kept: list[int] = []
    for index, cells in enumerate(table):
        if cells[0] == str(len(kept) + 1):
            kept.append(index)
        elif not _NOT_A_WORD.fullmatch(cells[0]):
            raise Malformed(
                f"expected word number {len(kept) + 1}, but found {shown(cells[0])}", numbers[index]
            )
    if not kept:
        raise Malformed("expected a sentence, but found only ranges and empty nodes")
    return kept


def _sentence(
    source: str,
    table: list[list[str]],
    numbers: list[int],
    fields: dict[str, Any],
    entity_fields: str | None,
    documents: Documents,
) -> Sentence:
    kept = _word_rows(table, numbers)
    words = table if len(kept) == len(table) else [table[index] for index in kept]
    _, forms, lemmas, coarse, fine, features, heads, relations, _, _ = zip(*words, strict=True)
    tree = checked_heads(heads, [numbers[index] for index in kept]) if _given(heads) else None
    entities = [
        (bisect.bisect_left(kept, index), cells[0].isdecimal(), cells[9], numbers[index])
        for index, cells in enumerate(table)
        if "Entity=" in cells[9]
    ]
    mentions, notes = entity_mentions(entities, entity_fields) if entities else ((), ())
    # CoNLL-X has any coarse tag set where CoNLL-U has the universal one.
    is_universal = UPOS_TAGS.issuperset(coarse)
    return Sentence(
        source=source,
        line=numbers[0],
        document=documents.current(),
        words=forms,
        heads=tree,
        relations=_given(relations) if tree else None,
        upos=_given(coarse) if is_universal else None,
        xpos=_given(fine) or (None if is_universal else _given(coarse)),
        lemmas=_given(lemmas),
        features=_given(features),
        mentions=mentions,
        fields=fields,
        notes=notes,
    )


def _given(column: tuple[str, ...]) -> tuple[str, ...] | None:
    return None if column.count("_") + column.count("") == len(column) else column
