"""The reducer that keeps the arrays themselves, as a store's rows or as items in memory."""

import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.corpora.stream import shown
from bert_attn_jax.engine.batching import BatchResult
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.places import Places
from bert_attn_jax.engine.reducer import Arrays, Bin, Maps, Needs, Outputs, Reducer
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.model.tokenization.notes import count_unknown, unknown_caution
from bert_attn_jax.model.tokenization.tokenizer import Tokenizer
from bert_attn_jax.numbering import choose, choose_heads
from bert_attn_jax.settings.attention import ArraySettings, TextOrWords
from bert_attn_jax.settings.common import ModelSettings
from bert_attn_jax.store.item import Item
from bert_attn_jax.store.layout import ARRAYS, Layout, annotations_as_json


@dataclass(frozen=True)
class Extraction(Reducer):
    level: str
    pooling: str
    dtype: str

    cell_axes: ClassVar[int] = 2

    @classmethod
    def of(cls, layout: Layout, pooling: str, *, by_norm: bool = False) -> "Extraction":
        needs = Needs(layout.layers, layout.heads, layout.hidden_layers, value_norms=by_norm)
        return cls(needs, layout.level, pooling, layout.dtype)

    def reduce(self, bin_: Bin, maps: Maps, labels: Arrays) -> Arrays:
        attention = maps.weighted
        if self.level == "word":
            attention = bin_.word_attention(attention, self.pooling)
        return {"attention": attention.astype(self.dtype)}

    def reduce_hidden(self, bin_: Bin, hidden: Float[Array, "piece dim"]) -> Arrays:
        if self.level == "word":
            hidden = bin_.word_hidden(hidden)
        too_large = (jnp.abs(hidden) > jnp.finfo(self.dtype).max).any(axis=1)
        overflows = bin_.sum_by_slot(too_large.astype(jnp.float32)) > 0
        return {"hidden": hidden.astype(self.dtype), "overflows": overflows}

    def wanted(self, bins: Bin) -> Bool[np.ndarray, "device bin row row"] | None:
        """Short inputs leave most of a bin's maps empty."""
        if bins.platform == "cpu" or not self.needs.layers:
            return None
        is_used = np.asarray(bins.mask)
        if self.level == "word":
            devices, numbers, _ = np.nonzero(is_used)
            is_used, rows = np.zeros_like(is_used), np.asarray(bins.row_of_piece)[is_used]
            is_used[devices, numbers, rows] = True
        inputs = np.where(is_used, bins.slot_of_piece, -1).astype(np.int8)
        pairs = (inputs[..., :, None] == inputs[..., None, :]) & is_used[..., None]
        return pairs if 2 * np.count_nonzero(pairs) <= pairs.size else None

    def arrange(self, cells: Shaped[Array, "layer head cell"]) -> Array:
        return cells

    def collect(self, found: Mapping[str, Sequence[np.ndarray]], places: Places) -> Outputs:
        """For each input, views of its layers."""
        sizes = places.rows if self.level == "word" else places.lengths
        spans = list(places.spans(sizes))
        maps, hidden = found.get("attention", ()), found.get("hidden", ())
        attention: list[Any]
        # The wanted cells are [device, layer, head, cell].
        if maps and maps[0].ndim == 4:
            runs = zip(places.runs(sizes**2), sizes.tolist(), strict=True)
            grid = maps[0].shape[1:3]
            attention = [maps[0][d, :, :, run].reshape(*grid, n, n) for (d, run), n in runs]
        else:
            attention = [[one[d, b, :, span, span] for one in maps] for d, b, span in spans]
        slots = places.devices, places.bins, places.slots
        return {
            "attention": attention,
            "hidden": [[one[d, b, span] for one in hidden] for d, b, span in spans],
            "overflows": np.any([one[slots] for one in found["overflows"]], 0) if hidden else None,
        }

    def bin_bytes(self, length: int, slots: int, dim: int) -> int:
        values = length * (self.needs.maps * length + len(self.needs.hidden_layers) * dim)
        return values * np.dtype(self.dtype).itemsize


def _positions(sequence: Encoded, layout: Layout) -> int:
    return len(sequence.row_sizes if layout.level == "word" else sequence.ids)


def stored_bytes(sequence: Encoded, layout: Layout) -> int:
    size = _positions(sequence, layout)
    vectors = len(sequence.sentence.senses) if layout.tagged_only else size
    values = len(layout.layers) * len(layout.heads) * size**2
    values += len(layout.hidden_layers) * vectors * layout.dim
    text_and_labels = 80 + 30 * len(sequence.ids)
    return values * np.dtype(layout.dtype).itemsize + text_and_labels


def rows_of(batch: BatchResult, layout: Layout, tokenizer: Tokenizer) -> list[dict[str, Any]]:
    """The batch's first reducer must be an `Extraction`. A row's arrays are lists of layers."""
    arrays = batch.outputs[0]
    rows = []
    for slot, sequence in enumerate(batch.sequences):
        sentence, word_rows = sequence.sentence, sequence.word_rows
        if layout.hidden_layers and arrays["overflows"][slot]:
            raise BertAttnError(
                f"{sentence.where}: a hidden state is too large for {layout.dtype}."
                " Store them with --dtype=float32"
            )
        size = _positions(sequence, layout)
        kept = (
            [word_rows[tag.word] for tag in sentence.senses] if layout.tagged_only else slice(size)
        )
        rows.append(
            {
                "index": sequence.index,
                "first_word": sequence.first_word,
                "source": sentence.source,
                "line": sentence.line,
                "document": sentence.document,
                "tokens": tokenizer.pieces(sequence.ids),
                "words": list(sequence.words),
                "first_segment_words": sequence.first_segment_words,
                "row_sizes": sequence.row_sizes,
                "word_rows": word_rows,
                "annotations": annotations_as_json(sentence),
                "fields": json.dumps(dict(sentence.fields), ensure_ascii=False),
                "positions": size,
                "attention": arrays["attention"][slot],
                "hidden": [layer[kept] for layer in arrays["hidden"][slot]],
            }
        )
    return rows


def items_of(batch: BatchResult, layout: Layout, tokenizer: Tokenizer) -> list[Item]:
    """Like a store's, with arrays of their own."""
    return [
        Item(row | {name: np.array(row[name], layout.dtype) for name in ARRAYS}, layout)
        for row in rows_of(batch, layout, tokenizer)
    ]


def chosen_layout(settings: ArraySettings, config: EncoderConfig, dtype: str) -> Layout:
    layers, heads = choose_heads(settings.layers, settings.heads, config.layers, config.heads)
    hidden_layers = choose("hidden_layers", settings.hidden_layers, 0, config.layers)
    if not layers and not hidden_layers:
        raise BertAttnError("there is nothing to extract: give --layers or --hidden_layers")
    return Layout(settings.level, layers, heads if layers else (), hidden_layers, config.dim, dtype)


def feature_layout(
    model: Model,
    *,
    attention: bool = False,
    hidden_layers: Sequence[int] = (),
    tagged_only: bool = False,
) -> Layout:
    """Of the word-level arrays that probes and centroids learn from, and are later given."""
    config = model.config
    return Layout(
        level="word",
        layers=tuple(range(1, config.layers + 1)) if attention else (),
        heads=tuple(range(1, config.heads + 1)) if attention else (),
        hidden_layers=tuple(sorted(set(hidden_layers))),
        dim=config.dim,
        dtype="float32" if hidden_layers and has_unbounded_states(model) else "float16",
        tagged_only=tagged_only,
    )


def has_unbounded_states(model: Model) -> bool:
    """Whether its layers are plain sums, with no norm after them. Those reach tens of thousands."""
    return model.encoder.final_norm is not None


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


# Three words, or two and a full stop. "New York" may well be one word.
_SENTENCE = re.compile(r"\S\s++\S++\s++[^\W\d]|[^\W\d],?\s++\w++[.!?]\s*+$")
_MANY = "To give attend several sentences, pass corpus([...])"


def as_sentence(first: TextOrWords, second: TextOrWords | None = None) -> Sentence:
    if isinstance(first, str) and isinstance(second, str | None):
        return Sentence(text=first, text_pair=second)
    if isinstance(first, str) or isinstance(second, str):
        raise BertAttnError("give both segments as text, or both as lists of words")
    words = (*first, *(second or ())) if isinstance(first, Iterable) else (first,)
    if not all(isinstance(word, str) for word in words):
        raise BertAttnError(f"a sentence is a string, or a list of words that are strings. {_MANY}")
    if odd := next((word for word in words if _SENTENCE.search(word)), None):
        logger.warning("%s is read as one word, but looks like a sentence. %s", shown(odd), _MANY)
    return Sentence(words=tuple(first), words_pair=tuple(second) if second else None)


def encode_all(
    model: Model, settings: ModelSettings, sentences: Sequence[Sentence | Skipped]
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
    sentences: Sequence[Sentence | Skipped],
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
