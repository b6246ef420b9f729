"""The layers that the families share, and the encoder that holds a family's parts."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from bert_attn_jax.model.block import (
    Block,
    ByHead,
    Hidden,
    Pairs,
    block_forward,
    mix_values,
    product,
    softmax_maps,
)
from bert_attn_jax.model.config import EncoderConfig

# Gives the array for a parameter's dotted name and shape.
Source = Callable[[str, tuple[int, ...]], Array]

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * math.sqrt(0.5))),
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


class Dense(nnx.Module):
    """Keeps the checkpoints' [out, in] layout, so that loading transposes nothing."""

    def __init__(self, source: Source, name: str, inputs: int, outputs: int) -> None:
        self.weight = nnx.Param(source(f"{name}.weight", (outputs, inputs)))
        self.bias = nnx.Param(source(f"{name}.bias", (outputs,)))

    def __call__(self, x: Float[Array, "piece i"], precision: str) -> Float[Array, "piece o"]:
        return product("pi,oi->po", x, self.weight[...], precision) + self.bias[...][None, :]


class LayerNorm(nnx.Module):
    def __init__(self, source: Source, name: str, config: EncoderConfig) -> None:
        self.weight = nnx.Param(source(f"{name}.weight", (config.dim,)))
        self.bias = nnx.Param(source(f"{name}.bias", (config.dim,)))
        self.epsilon = config.layer_norm_epsilon

    def __call__(self, x: Hidden, precision: str = "float32") -> Hidden:
        mean = x.mean(axis=-1, keepdims=True)
        centred = x - mean
        if precision == "bfloat16":
            # One pass fewer. With a large mean it loses digits, but fewer than the products do.
            variance = jnp.maximum(jnp.square(x).mean(axis=-1, keepdims=True) - jnp.square(mean), 0)
        else:
            variance = jnp.square(centred).mean(axis=-1, keepdims=True)
        scale = jax.lax.rsqrt(variance + self.epsilon)
        return centred * scale * self.weight[...][None, :] + self.bias[...][None, :]


class Embeddings(nnx.Module):
    def __init__(self, source: Source, config: EncoderConfig) -> None:
        self.words = nnx.Param(source("words.weight", (config.vocabulary_size, config.dim)))
        self.positions = nnx.Param(source("positions.weight", (config.positions, config.dim)))
        self.segments = (
            nnx.Param(source("segments.weight", (config.segments, config.dim)))
            if config.segments
            else None
        )
        self.norm = LayerNorm(source, "embedding_norm", config)
        self.first_position = config.first_position

    def __call__(
        self,
        ids: Int[Array, " piece"],
        positions: Int[Array, " piece"],
        segments: Int[Array, " piece"],
    ) -> Float[Array, "piece dim"]:
        x = self.words[...][ids]
        if self.segments is not None:
            x = x + self.segments[...][segments]
        return self.norm(x + self.positions[...][positions + self.first_position])


class BertBlock(nnx.Module):
    """A `Block` with its norms after the sums, in which all of an input's pieces attend."""

    def __init__(self, source: Source, name: str, config: EncoderConfig) -> None:
        dim, wide = config.dim, config.feed_forward_dim
        self.query = Dense(source, f"{name}.query", dim, dim)
        self.key = Dense(source, f"{name}.key", dim, dim)
        self.value = Dense(source, f"{name}.value", dim, dim)
        self.output = Dense(source, f"{name}.output", dim, dim)
        self.attention_norm = LayerNorm(source, f"{name}.attention_norm", config)
        # These two keep their names, which users address and which order the weights' hash.
        self.expand = Dense(source, f"{name}.mlp_in", dim, wide)
        self.contract = Dense(source, f"{name}.mlp_out", wide, dim)
        self.output_norm = LayerNorm(source, f"{name}.output_norm", config)
        self.heads = config.heads
        self.activation = config.activation

    def queries_and_keys(
        self, x: Hidden, positions: Int[Array, " piece"], precision: str
    ) -> tuple[ByHead, ByHead]:
        return self._by_head(self.query(x, precision)), self._by_head(self.key(x, precision))

    def values(self, x: Hidden, precision: str) -> ByHead:
        return self._by_head(self.value(x, precision))

    maps = staticmethod(softmax_maps)

    def finish(self, x: Hidden, context: ByHead, precision: str) -> Hidden:
        x = self.attention_norm(x + self.output(context.reshape(x.shape), precision), precision)
        wide = _ACTIVATIONS[self.activation](self.expand(x, precision))
        return self.output_norm(x + self.contract(wide, precision), precision)

    def value_norms(self, x: Hidden, precision: str) -> Float[Array, "piece head"]:
        """‖W_O^h v‖, as √(vᵀ G v) with G = W_O^hᵀ W_O^h, which never forms the long vectors."""
        values = self.values(x, precision)
        weight = self.output.weight[...].reshape(-1, *values.shape[1:])
        gram = product("ohd,ohe->hde", weight, weight, "float32")
        squares = (product("phd,hde->phe", values, gram, "float32") * values).sum(axis=-1)
        return jnp.sqrt(jnp.maximum(squares, 0))

    def _by_head(self, x: Hidden) -> ByHead:
        return x.reshape(x.shape[0], self.heads, -1)


class MaskedLMHead(nnx.Module):
    def __init__(self, source: Source, config: EncoderConfig, activation: str = "") -> None:
        self.transform = Dense(source, "head.transform", config.dim, config.dim)
        self.norm = LayerNorm(source, "head.norm", config)
        self.decoder = Dense(source, "head.decoder", config.dim, config.vocabulary_size)
        self.activation = activation or config.activation

    def __call__(
        self, x: Float[Array | np.ndarray, "piece dim"], precision: str = "float32"
    ) -> Float[Array, "piece vocabulary"]:
        x = self.norm(_ACTIVATIONS[self.activation](self.transform(jnp.asarray(x), precision)))
        return self.decoder(x, precision)


class Encoder(nnx.Module):
    """Made by `Family.build`. Calling it runs it plainly, and engine/step.py runs it fast."""

    def __init__(
        self, embeddings: Embeddings, blocks: Sequence[Block], head: MaskedLMHead | None
    ) -> None:
        self.embeddings, self.blocks, self.head = embeddings, nnx.List(blocks), head

    def __call__(
        self,
        ids: Int[Array | np.ndarray, " piece"],
        segments: Int[Array | np.ndarray, " piece"],
        mask: Bool[Array | np.ndarray, " piece"],
        attention_offsets: Float[Array | np.ndarray, "layer head piece piece"] | None = None,
        precision: str = "float32",
    ) -> tuple[Float[Array, "layer head piece piece"], Float[Array, "hidden_layer piece dim"]]:
        """Attention and hidden states of one padded sequence. Offsets add after the softmax."""
        positions = jnp.arange(ids.shape[0])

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
        return jnp.stack(maps), jnp.stack(hidden)
