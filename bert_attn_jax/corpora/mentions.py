"""A sentence's mentions, from the brackets of CorefUD and CoNLL-2012 or from e2e-coref's lists."""

import bisect
import itertools
import re
from collections.abc import Iterable
from typing import Any

from bert_attn_jax.corpora.sentence import Mention, Sentence, Skipped
from bert_attn_jax.corpora.stream import EMPTY, MAX_WORDS, Documents, Malformed, shown

CROSSES_SENTENCES = "mention left out: it runs past the end of its sentence"
NEVER_OPENED = "closing bracket ignored: its mention does not start in this sentence"
DISCONTINUOUS = "mention left out: it is discontinuous"
NO_WORDS = "mention left out: it has only empty nodes"
TYPE_ONLY = "mention left out: it has a type, but no entity id"
REPEATED = "mention left out: it is given twice"

# "(name", "(name)" or "name)"
_BRACKET = re.compile(r"\(([^()]+)(\))?|([^()]+)\)")
_PART = re.compile(r"\[(\d+)/\d+\]$")


class Brackets:
    """Pairs each closing bracket with the latest open one of the same entity."""

    def __init__(self) -> None:
        self._open: dict[str, list[int]] = {}
        self._mentions: dict[Mention, None] = {}
        self._notes: list[str] = []

    def open(self, entity: str, start: int) -> None:
        self._open.setdefault(entity, []).append(start)

    def close(self, entity: str, end: int) -> None:
        if self._open.get(entity):
            self.add(self._open[entity].pop(), end, entity)
        else:
            self._notes.append(NEVER_OPENED)

    def add(self, start: int, end: int, entity: str) -> None:
        mention = Mention(start, end, entity)
        if part := _PART.search(entity):
            if part[1] == "1":
                self._notes.append(DISCONTINUOUS)
        elif mention.start == end:
            self._notes.append(NO_WORDS)
        elif mention in self._mentions:
            self._notes.append(REPEATED)
        else:
            self._mentions[mention] = None

    def finish(self) -> tuple[tuple[Mention, ...], tuple[str, ...]]:
        """The mentions by their start, the longer first, and a note for each one left out."""
        unclosed = [CROSSES_SENTENCES] * sum(map(len, self._open.values()))
        mentions = sorted(self._mentions, key=lambda mention: (mention.start, -mention.end))
        return tuple(mentions), (*self._notes, *unclosed)


def entity_mentions(
    rows: Iterable[tuple[int, bool, str, int]], declared: str | None
) -> tuple[tuple[Mention, ...], tuple[str, ...]]:
    """Reads CorefUD. A row is (words before it, whether it is a word, its MISC column, line).

    `declared` is the file's global.Entity, which names the fields in a bracket.
    """
    brackets, types = Brackets(), []
    names = (declared or "")[:200].lower().split("-")
    may_have_ids = not declared or not {"eid", "grp", "id"}.isdisjoint(names)
    for position, is_word, misc, line in rows:
        for attribute in misc.split("|"):
            if not attribute.startswith("Entity="):
                continue
            value = attribute.removeprefix("Entity=")
            for name, opens, closes in split_brackets(value, line):
                entity = _entity_id(name)
                # Undeclared, an id is told from a type, as in (place), by having a digit.
                if names[0] not in ("eid", "grp") and not (
                    may_have_ids and re.search(r"\d", entity)
                ):
                    types += [TYPE_ONLY] * opens
                    continue
                if opens:
                    brackets.open(entity, position)
                if closes:
                    brackets.close(entity, position + is_word)
    mentions, notes = brackets.finish()
    return mentions, (*notes, *types)


def _entity_id(name: str) -> str:
    """The first field, except in GUM's early releases, which write (person-1 for (1-person."""
    first, _, rest = name.partition("-")
    second = rest.partition("-")[0]
    return second if first.isalpha() and len(first) > 1 and second.isdecimal() else first


def split_brackets(value: str, line: int) -> list[tuple[str, bool, bool]]:
    """Each bracket's name, whether it opens a mention, and whether it closes one."""
    found, position = [], 0
    while position < len(value):
        match = _BRACKET.match(value, position)
        if not match:
            raise Malformed(
                f"expected coreference brackets such as (1, 1) or (1), but found {shown(value)}",
                line,
            )
        found.append((match[1] or match[3], bool(match[1]), bool(match[2] or match[3])))
        position = match.end()
    return found


def is_document(fields: dict[str, Any]) -> bool:
    """Whether a record is a whole document, as e2e-coref writes OntoNotes."""
    return "sentences" in fields and ("clusters" in fields or "doc_key" in fields)


def document_sentences(
    fields: dict[str, Any], notes: list[str], source: str, line: int, documents: Documents
) -> list[Sentence | Skipped]:
    sentences, clusters = fields.pop("sentences"), fields.pop("clusters", None) or []
    if "subtoken_map" in fields:
        raise Malformed(
            "expected sentences of words, but subtoken_map shows that these are a model's pieces."
            " Give the CoNLL-2012 files that they were made from"
        )
    if not _is_lists_of(str, sentences) or max(map(len, sentences), default=0) > MAX_WORDS:
        raise Malformed(
            f"expected sentences to be lists of up to {MAX_WORDS:,} words, but found"
            f" {shown(sentences)}"
        )
    if not _is_lists_of(list, clusters):
        raise Malformed(f"expected clusters to be lists of spans, but found {shown(clusters)}")
    starts = [0, *itertools.accumulate(map(len, sentences))]
    brackets = [Brackets() for _ in sentences]
    for entity, spans in enumerate(clusters):
        for span in spans:
            if [*map(type, span)] != [int, int] or not 0 <= span[0] <= span[1] < starts[-1]:
                raise Malformed(
                    f"expected a span's first and last word, from 0 to {starts[-1] - 1}, but found"
                    f" {shown(span)}"
                )
            index = bisect.bisect_right(starts, span[0]) - 1
            if span[1] < starts[index + 1]:
                brackets[index].add(
                    span[0] - starts[index], span[1] + 1 - starts[index], str(entity)
                )
            else:
                brackets[index].open(str(entity), span[0] - starts[index])
    whole = {name: value for name, value in fields.items() if not isinstance(value, list | dict)}
    by_word = {
        name: value
        for name, value in fields.items()
        if _is_lists_of(object, value) and [*map(len, value)] == [*map(len, sentences)]
    }
    documents.end()
    items: list[Sentence | Skipped] = []
    for index, words in enumerate(sentences):
        mentions, left_out = brackets[index].finish()
        items.append(
            Sentence(
                source=source,
                line=line,
                document=documents.current(),
                words=tuple(words),
                mentions=mentions,
                fields=whole | {name: value[index] for name, value in by_word.items()},
                notes=(*dict.fromkeys(() if index else notes), *left_out),
            )
            if words
            else Skipped(source, line, EMPTY)
        )
    documents.end()
    return items or [Skipped(source, line, EMPTY)]


def _is_lists_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(inner, list) and all(isinstance(item, kind) for item in inner) for inner in value
    )
