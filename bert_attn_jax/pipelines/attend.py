"""A few sentences → their arrays, in memory and in float32."""

import logging
from collections.abc import Sequence

from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.extraction import Extraction, items_of
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.alignment import Aligner
from bert_attn_jax.model.encoded import Encoded
from bert_attn_jax.model.loading import Model, load_model
from bert_attn_jax.model.unknown import count_unknown, unknown_caution
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.common import ModelSettings
from bert_attn_jax.settings.extract import AttendSettings, TextOrWords
from bert_attn_jax.store.item import Item
from bert_attn_jax.store.layout import Layout

logger = logging.getLogger(__name__)


@takes(AttendSettings)
def attend(settings: AttendSettings) -> Item:
    """One sentence's attention and hidden states, as a store's item would have them."""
    # Imported here, so that `view` need not wait for the readers and Arrow.
    from bert_attn_jax.pipelines.stores import chosen_layout

    model = load_model(settings.model)
    layout = chosen_layout(settings, model.config, "float32")
    items = items_in_memory(model, settings, [as_sentence(settings.text, settings.pair)], layout)
    if len(items) > 1:
        raise BertAttnError(f"the input splits into {len(items)} parts; extract keeps them all")
    return items[0]


def as_sentence(first: TextOrWords, second: TextOrWords | None = None) -> Sentence:
    if isinstance(first, str) and isinstance(second, str | None):
        return Sentence(text=first, text_pair=second)
    if isinstance(first, str) or isinstance(second, str):
        raise BertAttnError("give both segments as text, or both as lists of words")
    if not all(isinstance(word, str) for word in (*first, *(second or ()))):
        raise BertAttnError("a sentence is a string, or a list of words that are strings")
    return Sentence(words=tuple(first), words_pair=tuple(second) if second else None)


def encode_all(
    model: Model, settings: ModelSettings, sentences: Sequence[Sentence]
) -> list[Encoded]:
    """With no run to list it in, a skipped input is an error, and a note is a warning."""
    sequences = []
    for one in Aligner(model, settings).encode(sentences):
        if isinstance(one, Skipped):
            where = f"{one.source}:{one.line}" if one.source else "the input"
            detail = f": {one.detail}" if one.detail else ""
            raise BertAttnError(f"{where} can't be used: {one.reason}{detail}")
        for note in dict.fromkeys(one.sentence.notes):
            logger.warning("%s: %s", one.sentence.where, note)
        sequences.append(one)
    if caution := unknown_caution(*count_unknown(sequences, model.tokenizer.unknown_id)):
        logger.warning("%s", caution)
    return sequences


def items_in_memory(
    model: Model,
    settings: ModelSettings,
    sentences: Sequence[Sentence],
    layout: Layout,
    *,
    by_norm: bool = False,
) -> list[Item]:
    """In input order. With `by_norm`, the attention is norm-weighted."""
    reducer = Extraction.of(layout, settings.pooling, by_norm=by_norm)
    items = []
    for batch in Engine(model, settings).run(encode_all(model, settings, sentences), [reducer]):
        items += items_of(batch, layout, model.tokenizer)
    return sorted(items, key=lambda item: (item.index, item.first_word))
