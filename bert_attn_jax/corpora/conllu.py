"""CoNLL-U, its older form CoNLL-X, and CoNLL-U Plus."""

import re
from collections.abc import Sequence
from typing import Any

from bert_attn_jax.corpora.blocks import line_blocks
from bert_attn_jax.corpora.heads import checked_heads
from bert_attn_jax.corpora.mentions import entity_mentions
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import Documents, Malformed, Stream, shown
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
    for first, block in line_blocks(source, settings.encoding):
        rows = []
        for number, line in enumerate(block, first):
            line = line.lstrip(" ")
            if line[0] != "#":
                rows.append((number, line))
                continue
            if _NEW_DOCUMENT.match(line):
                documents.end()
            _keep_comment(line, fields)
        if "global.columns" in fields:
            layout = _Layout(fields.pop("global.columns").upper().split())
        # Comments that a blank line sets apart belong to the sentence that follows.
        if not rows:
            if len(fields) > 1000 or len(fields.get("comments", ())) > 1000:
                fields = {}
            continue
        try:
            yield _sentence(source.name, rows, layout, fields, documents)
        except Malformed as fault:
            yield fault.skipped(source.name, rows[0][0])
        fields = {}


def _keep_comment(line: str, fields: dict[str, Any]) -> None:
    key, equals, value = line[1:].partition("=")
    key = key.strip()
    if equals and key and key != "comments":
        fields[key] = value.strip()
    elif comment := line[1:].strip():
        fields.setdefault("comments", []).append(comment)


class _Layout:
    """Splits a row into the ten columns of CoNLL-U."""

    def __init__(self, names: Sequence[str] | None = None) -> None:
        self._names = names
        self._width = len(names) if names else 0

    def split(self, line: str, number: int) -> list[str]:
        cells = line.split("\t") if "\t" in line.rstrip() else line.split()
        if len(cells) == 10 == self._width and not self._names and " " not in line:
            return cells
        cells = [cell.strip(" ") for cell in cells]
        # Some parsers leave out CoNLL-X's last two columns, but then on every row.
        if not self._width:
            self._width = 8 if len(cells) >= 8 and not any(cells[8:]) else 10
        if len(cells) < self._width or any(cells[self._width :]):
            found = len(cells) if len(cells) < self._width else len(line.rstrip().split("\t"))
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


def _sentence(
    source: str,
    rows: list[tuple[int, str]],
    layout: _Layout,
    fields: dict[str, Any],
    documents: Documents,
) -> Sentence:
    words: list[list[str]] = []
    lines: list[int] = []
    entities: list[tuple[int, bool, str, int]] = []
    for number, line in rows:
        cells = layout.split(line, number)
        is_word = cells[0] == str(len(words) + 1)
        if not is_word and not _NOT_A_WORD.fullmatch(cells[0]):
            raise Malformed(
                f"expected word number {len(words) + 1}, but found {shown(cells[0])}", number
            )
        if "Entity=" in cells[9]:
            entities.append((len(words), is_word, cells[9], number))
        if is_word:
            words.append(cells)
            lines.append(number)
    if not words:
        raise Malformed("expected a sentence, but found only ranges and empty nodes")
    _, forms, lemmas, coarse, fine, features, heads, relations, _, _ = zip(*words, strict=True)
    tree = checked_heads(heads, lines) if _given(heads) else None
    mentions, notes = entity_mentions(entities) if entities else ((), ())
    # CoNLL-X has any coarse tag set where CoNLL-U has the universal one.
    is_universal = UPOS_TAGS.issuperset(coarse)
    return Sentence(
        source=source,
        line=rows[0][0],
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
