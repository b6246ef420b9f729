"""Clark et al.'s examples: objects with `text`, `words` or `tokens`, and any other fields."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.corpora.decoding import without_surrogates
from bert_attn_jax.corpora.detection import detect_format
from bert_attn_jax.corpora.json_files import json_values
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import Malformed, shown
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.common import ReadSettings
from bert_attn_jax.store.item import Item

Example = dict[str, Any]

# In the original tool's order of preference.
FORMS = ("tokens", "text", "words")


def read_examples(source: Source) -> Iterator[tuple[int, Example | Skipped]]:
    """Each example with its line. JSON objects stay just as they are, whatever `heads` holds."""
    if detect_format(source, ReadSettings()) not in ("json", "jsonl"):
        for item in open_corpus(source.path):
            yield item.line, item if isinstance(item, Skipped) else _as_example(item)
        return
    for line, value in json_values(source, None):
        if isinstance(value, Malformed):
            raise BertAttnError(f"{source.name}:{line}: {value.detail}")
        if not isinstance(value, dict) or all(value.get(form) is None for form in FORMS):
            raise BertAttnError(
                f"{source.name}:{line}: expected an object with text, words or tokens, but found"
                f" {shown(value)}"
            )
        yield line, value


def as_sentence(example: Example, form: str, source: str, line: int) -> Sentence:
    """The example's input in one of `FORMS`."""
    value = example[form]
    given: dict[str, Any]
    if form == "text" and isinstance(value, str):
        given = {form: without_surrogates(value)}
    elif form != "text" and isinstance(value, list) and all(isinstance(v, str) for v in value):
        given = {form: tuple(map(without_surrogates, value))}
    else:
        expected = "a string" if form == "text" else "a list of strings"
        raise BertAttnError(
            f"{source}:{line}: expected {form} to be {expected}, but found {shown(value)}"
        )
    return Sentence(source, line, **given)


def stored_example(item: Item) -> Example:
    """A store's item as the notebooks read it."""
    sentence = item.sentence
    example = _as_example(sentence)
    if item.text != " ".join(example["words"]):
        example["text"] = item.text
    if sentence.heads is None:
        # An input that was cut keeps its fields, but the whole sentence's tree no longer fits it.
        for name in ("heads", "relns"):
            if isinstance(example.get(name), list) and len(example[name]) > len(example["words"]):
                del example[name]
    return example | {"tokens": item.tokens, "attns": item.attention.astype(np.float16, copy=False)}


def _as_example(sentence: Sentence) -> Example:
    example = dict(sentence.fields)
    for name in (*FORMS, "text_pair", "words_pair", "heads", "relations", "upos", "xpos"):
        if (value := getattr(sentence, name)) is not None:
            key = "relns" if name == "relations" else name
            example[key] = value if isinstance(value, str) else list(value)
    return example
