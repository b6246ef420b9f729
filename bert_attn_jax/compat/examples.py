"""Clark et al.'s examples: objects with `text`, `words` or `tokens`, and any other fields."""

import dataclasses
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from bert_attn_jax.compat.pickles import FORMS, Example, as_example
from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.corpora.decoding import without_surrogates
from bert_attn_jax.corpora.detection import detect_format
from bert_attn_jax.corpora.json_files import json_values
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import Malformed, shown
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.extraction import Extraction, rows_of, stored_bytes
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.model.tokenization.notes import count_unknown, unknown_caution
from bert_attn_jax.progress import Progress
from bert_attn_jax.runs.chunks import in_runs
from bert_attn_jax.settings.common import ReadSettings
from bert_attn_jax.store.layout import Layout

logger = logging.getLogger(__name__)

# The maps that are held at once, to be batched by length and written in order.
_CHUNK_BYTES = 500_000_000
# Stands for what else an input holds on to.
_OTHER_BYTES = 100_000
_MOST_LISTED = 20

Input = tuple[Example, Encoded]


def read_examples(source: Source) -> Iterator[tuple[int, Example | Skipped]]:
    """Each example with its line. JSON objects stay just as they are, whatever `heads` holds."""
    if detect_format(source, ReadSettings()) not in ("json", "jsonl"):
        for item in open_corpus(source.path):
            yield item.line, item if isinstance(item, Skipped) else as_example(item)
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


def with_casing(model: Model, *, cased: bool) -> Model:
    """In the original, the flag alone decides whether a WordPiece tokenizer lower-cases."""
    tokenizer = model.tokenizer.with_lower_casing(not cased)
    if tokenizer is model.tokenizer:
        return model
    if cased:
        advice = "is uncased, so capitals become unknown tokens. Leave out --cased"
    else:
        advice = "is cased, but its input is lower-cased. Pass --cased"
    logger.warning("%s %s, unless that is meant", model.name, advice)
    return dataclasses.replace(model, tokenizer=tokenizer)


def encoded_examples(
    source: Source, aligner: Aligner, *, word_level: bool
) -> Iterator[Input | Skipped]:
    for line, example in read_examples(source):
        if isinstance(example, Skipped):
            yield example
            continue
        encoded = _encode(example, source, line, aligner, word_level=word_level)
        yield encoded if isinstance(encoded, Skipped) else (example, encoded)


def _encode(
    example: Example, source: Source, line: int, aligner: Aligner, *, word_level: bool
) -> Encoded | Skipped:
    def encoded_as(form: str) -> Encoded | Skipped:
        return aligner.encode([as_sentence(example, form, source.name, line)])[0]

    forms = [form for form in FORMS if example.get(form) is not None]
    if not (word_level and "words" in forms):
        return encoded_as(forms[0])
    words = encoded_as("words")
    if "tokens" not in forms or isinstance(words, Skipped):
        return words
    # The model sees the tokens, of which some may be masked, and the words only group them.
    tokens = encoded_as("tokens")
    if isinstance(tokens, Skipped) or len(tokens.ids) != len(words.ids):
        raise BertAttnError(
            f"{source.name}:{line}: the words make {len(words.ids)} pieces, special ones included,"
            f" but there are {len(example['tokens'])} tokens. Give only one of the two"
        )
    return dataclasses.replace(words, ids=tokens.ids)


def scan_examples(
    inputs: Iterable[Input | Skipped], layout: Layout, source: Source, unknown_id: int
) -> tuple[int, int]:
    """The pieces and bytes to come. Says what is left out or mended, before any work is done."""
    pieces = size = 0
    skipped: dict[str, list[int]] = {}
    notes: Counter[str] = Counter()
    unknown = np.zeros(2, int)
    for position, one in enumerate(inputs):
        if isinstance(one, Skipped):
            reason = one.reason.replace("--long_inputs", "--max_sequence_length")
            skipped.setdefault(reason, []).append(position)
            continue
        example, encoded = one
        pieces += len(encoded.ids)
        size += stored_bytes(encoded, layout)
        unknown += count_unknown([encoded], unknown_id)
        notes.update(encoded.sentence.notes)
        if len(example.get("tokens") or encoded.ids) != len(encoded.ids):
            notes["the opening or closing special token was added to tokens"] += 1
    if not pieces:
        reasons = "; ".join(f"{len(where):,} {reason}" for reason, where in skipped.items())
        raise BertAttnError(f"{source.name} has no usable input: {reasons or 'it is empty'}")
    for reason, where in skipped.items():
        listed = ", ".join(map(str, where[:_MOST_LISTED])) + ", …" * (len(where) > _MOST_LISTED)
        logger.warning("skipped %d, at index %s: %s", len(where), listed, reason)
    for note, count in notes.items():
        # The original has no --keep_mask, and neither has this.
        advice = "(a mask must be given among `tokens`)"
        logger.warning("%d × %s", count, re.sub(r"\([^()]*--keep_mask[^()]*\)", advice, note))
    if caution := unknown_caution(*unknown.tolist()):
        logger.warning("%s", caution)
    return pieces, size


def with_attention(
    inputs: Iterable[Input | Skipped], engine: Engine, layout: Layout, progress: Progress
) -> Iterator[Example]:
    """The usable examples in their order, each with its `tokens` and `attns`."""
    usable = (one for one in inputs if not isinstance(one, Skipped))
    chunks = in_runs(usable, lambda one: stored_bytes(one[1], layout) + _OTHER_BYTES, _CHUNK_BYTES)
    for chunk, _ in chunks:
        yield from _attend(chunk, engine, layout, progress)


def _attend(
    chunk: list[Input], engine: Engine, layout: Layout, progress: Progress
) -> Iterator[Example]:
    added: dict[int, Example] = {}
    sequences = [dataclasses.replace(one, index=at) for at, (_, one) in enumerate(chunk)]
    for batch in engine.run(sequences, [Extraction.of(layout, "first")]):
        for row in rows_of(batch, layout, engine.model.tokenizer):
            added[row["index"]] = {"tokens": row["tokens"], "attns": np.stack(row["attention"])}
            if layout.level == "word" and chunk[row["index"]][0].get("words") is None:
                added[row["index"]]["words"] = row["words"]
        progress.advance(sum(len(sequence.ids) for sequence in batch.sequences))
    for index, (example, _) in enumerate(chunk):
        yield example | added.pop(index)
