"""One sentence's attention between pieces, with its value norms, from a single forward pass."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Array, Float

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.extraction import Extraction, rows_of
from bert_attn_jax.engine.reducer import Activations, Needs, Reducer
from bert_attn_jax.model.loading import Model
from bert_attn_jax.pipelines.attend import encode_all
from bert_attn_jax.settings.common import ModelSettings
from bert_attn_jax.store.item import Item
from bert_attn_jax.store.layout import Layout


@dataclass(frozen=True)
class _ValueNorms(Reducer):
    summed = False

    def reduce(self, seen: Activations, labels: Mapping[str, Array]) -> Mapping[str, Array]:
        assert seen.value_norms is not None
        return {"norms": seen.value_norms}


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
    [row] = rows_of(batch, layout, model.tokenizer)
    return Item(row, layout), batch.outputs[1]["norms"][0, :, :, : row["positions"]]
