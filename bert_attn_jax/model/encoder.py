"""The embeddings, and the encoder that holds a family's parts."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from bert_attn_jax.model.block import Block, ByHead, Pairs, block_forward, mix_values
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.heads import MaskedLMHead, NextTokenHead
from bert_attn_jax.model.layers import Dense, Norm, Source


class Embeddings(nnx.Module):
    """The sum of its tables, then its norm and a projection to the blocks' width, if it has any."""

    def __init__(
        self, source: Source, config: EncoderConfig, *, normed: bool = True, projected: bool = False
    ) -> None:
        self.add_tables(source, config)
        narrow = config.embedding_dim
        self.norm = Norm(source, "embedding_norm", config, narrow) if normed else None
        is_projected = projected or narrow != config.dim
        self.projection = Dense(source, "projection", narrow, config.dim) if is_projected else None

    def add_tables(self, source: Source, config: EncoderConfig) -> None:
        def table(name: str, rows: int) -> nnx.Param | None:
            return nnx.Param(source(f"{name}.weight", (rows, narrow))) if rows else None

        narrow = config.embedding_dim
        self.words = nnx.Param(source("words.weight", (config.vocabulary_size, narrow)))
        self.positions = table("positions", config.positions * config.position_table)
        self.segments = table("segments", config.segments)
        self.first_position = config.first_position

    def __call__(
        self,
        ids: Int[Array, " piece"],
        positions: Int[Array, " piece"],
        segments: Int[Array, " piece"],
    ) -> Float[Array, "piece dim"]:
        x = self.words[...][ids].astype(jnp.float32)
        if self.segments is not None:
            x = x + self.segments[...][segments]
        if self.positions is not None:
            x = x + self.positions[...][positions + self.first_position]
        return self.from_sum(x)

    def from_sum(self, x: Float[Array, "piece narrow"]) -> Float[Array, "piece dim"]:
        x = x if self.norm is None else self.norm(x)
        return x if self.projection is None else self.projection(x, "float32")


class Encoder(nnx.Module):
    """Made by `Family.build`. Calling it runs it plainly, and engine/step.py runs it fast.

    The last hidden layer is after `final_norm`, and `head` takes that layer.
    """

    def __init__(
        self,
        embeddings: Embeddings,
        blocks: Sequence[Block],
        head: MaskedLMHead | NextTokenHead | None,
        final_norm: Norm | None = None,
    ) -> None:
        self.embeddings, self.blocks, self.head = embeddings, nnx.List(blocks), head
        self.final_norm = final_norm

    def __call__(
        self,
        ids: Int[Array | np.ndarray, " piece"],
        segments: Int[Array | np.ndarray, " piece"],
        mask: Bool[Array | np.ndarray, " piece"],
        attention_offsets: Float[Array | np.ndarray, "layer head piece piece"] | None = None,
        precision: str = "float32",
    ) -> tuple[Float[Array, "layer head piece piece"], Float[Array, "hidden_layer piece dim"]]:
        """Attention and hidden states of one padded sequence. Offsets add after the softmax."""
        positions = jnp.where(mask, jnp.arange(ids.shape[0]), 0)

        def attend(index: int, *by_piece: ByHead) -> tuple[ByHead, Array]:
            queries, keys, values = (array.swapaxes(0, 1) for array in by_piece)
            pairs = Pairs(jnp.where(mask, 0, -1), positions, jnp.arange(len(queries)))
            attention = self.blocks[index].maps(queries, keys, pairs, precision)
            if attention_offsets is not None:
                attention = attention + attention_offsets[index]
            return mix_values(attention, values, precision).swapaxes(0, 1), attention

        hidden, maps = [self.embeddings(jnp.asarray(ids), positions, jnp.asarray(segments))], []
        for index, block in enumerate(self.blocks):
            x, attention = block_forward(
                block, hidden[-1], positions, functools.partial(attend, index), precision
            )
            hidden.append(x)
            maps.append(attention)
        if self.final_norm is not None:
            hidden[-1] = self.final_norm(hidden[-1], precision)
        return jnp.stack(maps), jnp.stack(hidden)
