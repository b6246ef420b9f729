"""`extract_attention`: X.json → X_attn.pkl, with the conventions of Clark et al.'s script."""

import dataclasses
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from bert_attn_jax.compat.examples import FORMS, Example, as_sentence, read_examples
from bert_attn_jax.compat.output import OutputFile
from bert_attn_jax.compat.pickles import StreamedList, write_pickle
from bert_attn_jax.corpora.finding import find
from bert_attn_jax.corpora.sentence import Skipped
from bert_attn_jax.corpora.source import STANDARD_INPUT, Source
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.extraction import Extraction, chosen_layout, rows_of, stored_bytes
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import Model, load_model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.model.tokenization.unknown import count_unknown, unknown_caution
from bert_attn_jax.progress import Progress
from bert_attn_jax.runs.chunks import in_runs
from bert_attn_jax.settings.attention import ArraySettings
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.common import ModelSettings
from bert_attn_jax.settings.compat import ExtractAttentionSettings
from bert_attn_jax.store.layout import Layout

logger = logging.getLogger(__name__)

# The maps that are held at once, to be batched by length and written in order.
_CHUNK_BYTES = 500_000_000
# Stands for what else an input holds on to.
_OTHER_BYTES = 100_000
_MOST_LISTED = 20

_Input = tuple[Example, Encoded]


@takes(ExtractAttentionSettings)
def extract_attention(settings: ExtractAttentionSettings) -> str:
    """Stands in for Clark et al.'s extract_attention.py. Returns the path of X_attn.pkl."""
    sources, searched = find(os.fspath(settings.preprocessed_data_file))
    if searched or sources[0].name == STANDARD_INPUT:
        raise BertAttnError("--preprocessed_data_file takes one file, since it names the output")
    source = sources[0]
    path = re.sub(r"(\.\w+)?(\.(gz|bz2|xz))?$", "_attn.pkl", source.name, count=1)
    output = OutputFile(path, owner="extract_attention")
    model = _with_casing(load_model(settings.bert_dir), cased=settings.cased)
    longest = settings.max_sequence_length
    if longest > model.config.max_length:
        raise BertAttnError(
            f"--max_sequence_length is {longest}, but {model.name} takes at most"
            f" {model.config.max_length} pieces"
        )
    conventions = ModelSettings(
        max_length=longest,
        segment_ids="zeros",
        pooling="first",
        batch_tokens=settings.batch_size and settings.batch_size * longest,
    )
    level = ArraySettings(level="word" if settings.word_level else "token")
    layout = chosen_layout(level, model.config, "float16")
    aligner = Aligner(model, conventions)

    def inputs() -> Iterator[_Input | Skipped]:
        for line, example in read_examples(source):
            if isinstance(example, Skipped):
                yield example
                continue
            encoded = _encode(example, source, line, aligner, word_level=settings.word_level)
            yield encoded if isinstance(encoded, Skipped) else (example, encoded)

    pieces, size = _survey(inputs(), layout, source, model.tokenizer.unknown_id)
    output.require_space(size)
    engine = Engine(model, conventions)
    with (
        Progress("extract", pieces, unit="tokens", enabled=settings.progress) as progress,
        output.create() as file,
    ):
        usable = (one for one in inputs() if not isinstance(one, Skipped))
        chunks = in_runs(
            usable, lambda one: stored_bytes(one[1], layout) + _OTHER_BYTES, _CHUNK_BYTES
        )
        examples = (one for chunk, _ in chunks for one in _attend(chunk, engine, layout, progress))
        write_pickle(StreamedList(examples), file)
    return output.path


def _with_casing(model: Model, *, cased: bool) -> Model:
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


def _survey(
    inputs: Iterable[_Input | Skipped], layout: Layout, source: Source, unknown_id: int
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


def _attend(
    chunk: list[_Input], engine: Engine, layout: Layout, progress: Progress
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
