"""CoNLL-U, its older form CoNLL-X, and CoNLL-U Plus."""

import bisect
import re
from collections.abc import Sequence
from typing import Any

from bert_attn_jax.corpora.blocks import line_blocks
from bert_attn_jax.corpora.heads import checked_heads
from bert_attn_jax.corpora.limits import MAX_CHARACTERS
from bert_attn_jax.corpora.mentions import entity_mentions
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import Documents, Malformed, Stream, shown
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.reading import ReadSettings

COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
# CONJ is the first release's name for CCONJ.
UPOS_TAGS = frozenset(
    {"ADJ", "ADP", "ADV", "AUX", "CCONJ", "CONJ", "DET", "INTJ", "NOUN", "NUM", "PART", "PRON"}
    | {"PROPN", "PUNCT", "SCONJ", "SYM", "VERB", "X", "_"}
)
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")
_NEW_DOCUMENT = re.compile(r"#\s*newdoc(?![a-z])", re.IGNORECASE)


def read_conllu(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    layout = _Layout()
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
            layout = _Layout(fields.pop("global.columns").upper().split())
        if not rows:
            # Comments that a blank line sets apart belong to the sentence that follows.
            carried += sum(map(len, block))
            if carried > MAX_CHARACTERS:
                raise BertAttnError(
                    f"{source.name}:{first}: expected a sentence, but comments run past the limit"
                    f" of {MAX_CHARACTERS:,} characters"
                )
            continue
        try:
            yield _sentence(source.name, layout.split(rows, numbers), numbers, fields, documents)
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


class _Layout:
    """Splits rows into the ten columns of CoNLL-U."""

    def __init__(self, names: Sequence[str] | None = None) -> None:
        self._names = names
        self._width = len(names) if names else 0

    def split(self, rows: list[str], numbers: list[int]) -> list[list[str]]:
        if self._width == 10 and not self._names:
            # The usual case, without a Python step for each cell.
            text = "\t".join(["", *rows, ""])
            table = [row.split("\t") for row in rows]
            if set(map(len, table)) == {10} and "\t " not in text and " \t" not in text:
                return table
        return list(map(self._split_row, rows, numbers))

    def _split_row(self, line: str, number: int) -> list[str]:
        cells = line.split("\t") if "\t" in line.strip() else line.split()
        cells = [cell.strip(" ") for cell in cells]
        # Some parsers leave out CoNLL-X's last two columns, but then on every row.
        if not self._width:
            self._width = 8 if len(cells) in (8, 9) and not any(cells[8:]) else 10
        if len(cells) < self._width or any(cells[self._width :]):
            found = max(index + 1 for index, cell in enumerate(cells) if cell)
            raise Malformed(
                f"expected {self._width} columns with tabs between them, but found {found}"
                f" in {shown(line)}",
                number,
            )
        if self._names:
            by_name = dict(zip(self._names, cells, strict=False))
            if "FORM" not in by_name or "ID" not in by_name:
                raise Malformed("expected ID and FORM among the global.columns", number)
            return [by_name.get(name, "_") for name in COLUMNS]
        return [*cells[: self._width], "_", "_"][:10]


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
    mentions, notes = entity_mentions(entities) if entities else ((), ())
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
