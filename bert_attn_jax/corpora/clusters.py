"""A whole document in one record, as e2e-coref writes OntoNotes: `sentences` and `clusters`."""

import bisect
import itertools
from typing import Any

from bert_attn_jax.corpora.limits import MAX_WORDS
from bert_attn_jax.corpora.mentions import Brackets
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.corpora.stream import EMPTY, Documents, Malformed, shown


def is_document(fields: dict[str, Any]) -> bool:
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
