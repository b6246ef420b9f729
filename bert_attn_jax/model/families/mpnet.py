"""MPNet (Song et al. 2020): RoBERTa's layers, with a bias for each head and bucket of offsets."""

import math

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from bert_attn_jax.model.block import Pairs
from bert_attn_jax.model.config import ConfigFile, EncoderConfig
from bert_attn_jax.model.families.bert import ROBERTA, bert_config
from bert_attn_jax.model.layers import Source
from bert_attn_jax.model.positions import by_pair, offsets_of
from bert_attn_jax.model.shared_blocks import BertBlock
from bert_attn_jax.model.tokenization.vocabulary import WORDPIECE

# transformers uses this many, however many rows the table has.
_BUCKETS = 32
_EXACT, _FARTHEST = 8, 128


def _config(file: ConfigFile) -> EncoderConfig:
    rows = file.size("relative_attention_num_buckets", _BUCKETS)
    if rows < _BUCKETS:
        file.refuse(f"its relative_attention_num_buckets is {rows}, but MPNet reads {_BUCKETS}")
    return bert_config(file, "mpnet", segments=0, first_position=2, options=rows)


def buckets(offsets: Int[np.ndarray, " offset"]) -> Int[np.ndarray, " offset"]:
    """Half are for each direction. Of those, half hold one distance, and the rest ever more."""
    distances = np.abs(offsets)
    growth = np.log2(np.maximum(distances, _EXACT) / _EXACT) / math.log2(_FARTHEST / _EXACT)
    far = np.minimum(_EXACT + (_EXACT * growth).astype(int), 2 * _EXACT - 1)
    return np.where(distances < _EXACT, distances, far) + 2 * _EXACT * (offsets > 0)


class MPNetBlock(BertBlock):
    def __init__(self, source: Source, name: str, config: EncoderConfig, index: int) -> None:
        super().__init__(source, name, config, index)
        # One table serves all layers.
        self.biases = nnx.Param(source("offset_biases.weight", (config.options, config.heads)))

    def scores(
        self,
        queries: Float[Array, "head piece head_dim"],
        keys: Float[Array, "head piece head_dim"],
        pairs: Pairs,
        precision: str,
    ) -> Float[Array, "head piece piece"]:
        heads, length, _ = queries.shape
        by_offset = self.biases[...][buckets(offsets_of(length))].T[pairs.heads]
        biases = by_pair(jnp.broadcast_to(by_offset[:, None], (heads, length, 2 * length)))
        return super().scores(queries, keys, pairs, precision) + biases


MPNET = ROBERTA._replace(
    read_config=_config,
    vocabulary=WORDPIECE,
    names={
        **ROBERTA.names,
        "offset_biases": "encoder.relative_attention_bias",
        "block.query": "attention.attn.q",
        "block.key": "attention.attn.k",
        "block.value": "attention.attn.v",
        "block.output": "attention.attn.o",
        "block.attention_norm": "attention.LayerNorm",
    },
    block=MPNetBlock,
)
