"""One sentence's attention between pieces, with its value norms, from a single forward pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.extraction import Extraction, items_of
from bert_attn_jax.engine.places import Places
from bert_attn_jax.engine.reducer import Arrays, Bin, Maps, Needs, Outputs, Reducer
from bert_attn_jax.model.loading import Model
from bert_attn_jax.pipelines.attend import encode_all
from bert_attn_jax.settings.common import ModelSettings
from bert_attn_jax.store.item import Item
from bert_attn_jax.store.layout import Layout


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
