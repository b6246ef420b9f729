"""The reducer that keeps the arrays themselves, and the store's rows made from its results."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bert_attn_jax.engine.engine import BatchResult
from bert_attn_jax.engine.reducer import Activations, Needs, Reducer
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.encoded import Encoded
from bert_attn_jax.model.tokenizer import Tokenizer
from bert_attn_jax.store.layout import Layout, annotations_as_json


@dataclass(frozen=True)
class Extraction(Reducer):
    level: str
    pooling: str
    dtype: str

    summed: ClassVar[bool] = False

    @classmethod
    def of(cls, layout: Layout, pooling: str, *, by_norm: bool = False) -> "Extraction":
        needs = Needs(layout.layers, layout.heads, layout.hidden_layers, value_norms=by_norm)
        return cls(needs, layout.level, pooling, layout.dtype)

    def reduce(self, seen: Activations, labels: Mapping[str, Array]) -> Mapping[str, Array]:
        if self.needs.value_norms:
            seen = seen.norm_weighted()
        if self.level == "word":
            attention, hidden = seen.word_attention(self.pooling), seen.word_hidden()
        else:
            attention, hidden = seen.attention, seen.hidden
        return {
            "attention": attention.astype(self.dtype),
            "hidden": hidden.astype(self.dtype),
            "overflows": (jnp.abs(hidden) > jnp.finfo(self.dtype).max).any(),
        }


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
    """The batch's first reducer must be an `Extraction`. The rows' arrays are views, unpadded."""
    arrays = batch.outputs[0]
    rows = []
    for slot, sequence in enumerate(batch.sequences):
        sentence, word_rows = sequence.sentence, sequence.word_rows
        if arrays["overflows"][slot]:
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
                "attention": arrays["attention"][slot, :, :, :size, :size],
                "hidden": arrays["hidden"][slot][:, kept],
            }
        )
    return rows
