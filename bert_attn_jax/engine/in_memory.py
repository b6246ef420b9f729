"""A few sentences through the engine, with no run around them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.extraction import Extraction, items_of
from bert_attn_jax.engine.places import Places
from bert_attn_jax.engine.reducer import Arrays, Bin, Maps, Needs, Outputs, Reducer
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.model.tokenization.unknown import count_unknown, unknown_caution
from bert_attn_jax.settings.attention import TextOrWords
from bert_attn_jax.settings.common import ModelSettings
from bert_attn_jax.store.item import Item
from bert_attn_jax.store.layout import Layout

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _ValueNorms(Reducer):
    def reduce(self, bin_: Bin, maps: Maps, labels: Arrays) -> Arrays:
        assert maps.value_norms is not None
        return {"norms": maps.value_norms}

    def wanted(self, bins: Bin) -> Bool[np.ndarray, "device bin piece"]:
        return np.asarray(bins.mask)

    def collect(self, found: Mapping[str, Sequence[np.ndarray]], places: Places) -> Outputs:
        (norms,) = found["norms"]
        return {"norms": [norms[device, run] for device, run in places.runs(places.lengths)]}


def maps_and_norms(
    model: Model,
    settings: ModelSettings,
    sentence: Sentence,
    layers: tuple[int, ...],
    heads: tuple[int, ...],
) -> tuple[Item, Float[np.ndarray, "layer head piece"]]:
    layout = Layout("token", layers, heads, (), model.config.dim, "float32")
    reducers = [
        Extraction.of(layout, settings.pooling),
        _ValueNorms(Needs(layers, heads, value_norms=True)),
    ]
    [batch] = Engine(model, settings).run(encode_all(model, settings, [sentence]), reducers)
    [item] = items_of(batch, layout, model.tokenizer)
    return item, np.moveaxis(batch.outputs[1]["norms"][0], 0, -1)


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
