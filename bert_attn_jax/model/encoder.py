"""The BERT-family encoder.

The dense layers treat every piece alike, so they take any list of pieces: one sequence, or many
laid end to end with no padding. Only `attention_map` and `mix_values` see a sequence, and they are
written for one. `Encoder.__call__` puts the parts together plainly; engine/step.py does it fast.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from bert_attn_jax.model.config import EncoderConfig

# Gives the array for a parameter's dotted name and shape.
Source = Callable[[str, tuple[int, ...]], Array]

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * math.sqrt(0.5))),
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


def product(formula: str, left: Array, right: Array, precision: str) -> Array:
    """An einsum in the given arithmetic, whatever the device's default; sums are float32."""
    if precision == "bfloat16":
        left, right = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    mode = {"float32": "highest", "tensorfloat32": "tensorfloat32", "bfloat16": "bfloat16"}
    return jnp.einsum(
        formula, left, right, precision=mode[precision], preferred_element_type=jnp.float32
    )


def attention_map(
    queries: Float[Array, "piece head head_dim"],
    keys: Float[Array, "piece head head_dim"],
    mask: Bool[Array, " piece"],
    precision: str,
) -> Float[Array, "head piece piece"]:
    """softmax(q·k / √head_dim) over the real pieces. Padded rows and columns are exactly zero."""
    scores = product("ihd,jhd->hij", queries, keys, precision) / math.sqrt(queries.shape[-1])
    scores = jnp.where(mask[None, None, :], scores, jnp.finfo(jnp.float32).min)
    # Not jax.nn.softmax: one factor for each row both normalises and masks, and saves a pass.
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    return weights * jnp.where(mask[None, :, None], 1 / weights.sum(axis=-1, keepdims=True), 0)


def mix_values(
    attention: Float[Array, "head piece piece"],
    values: Float[Array, "piece head head_dim"],
    precision: str,
) -> Float[Array, "piece head head_dim"]:
    return product("hij,jhd->ihd", attention, values, precision)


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

    def __call__(self, x: Float[Array, "piece dim"]) -> Float[Array, "piece dim"]:
        # Two passes: E[x²] − E[x]² loses digits on BERT's few very large dimensions.
        centred = x - x.mean(axis=-1, keepdims=True)
        scale = jax.lax.rsqrt(jnp.square(centred).mean(axis=-1, keepdims=True) + self.epsilon)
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


class Block(nnx.Module):
    def __init__(self, source: Source, name: str, config: EncoderConfig) -> None:
        dim, wide = config.dim, config.feed_forward_dim
        self.query = Dense(source, f"{name}.query", dim, dim)
        self.key = Dense(source, f"{name}.key", dim, dim)
        self.value = Dense(source, f"{name}.value", dim, dim)
        self.output = Dense(source, f"{name}.output", dim, dim)
        self.attention_norm = LayerNorm(source, f"{name}.attention_norm", config)
        self.expand = Dense(source, f"{name}.expand", dim, wide)
        self.contract = Dense(source, f"{name}.contract", wide, dim)
        self.output_norm = LayerNorm(source, f"{name}.output_norm", config)
        self.heads = config.heads
        self.activation = config.activation

    def by_head(
        self, projection: Dense, x: Float[Array, "piece dim"], precision: str
    ) -> Float[Array, "piece head head_dim"]:
        return projection(x, precision).reshape(x.shape[0], self.heads, -1)

    def finish(
        self,
        x: Float[Array, "piece dim"],
        mixed: Float[Array, "piece head head_dim"],
        precision: str,
    ) -> Float[Array, "piece dim"]:
        """All that follows attention: the output projection and the feed-forward layers."""
        x = self.attention_norm(x + self.output(mixed.reshape(x.shape), precision))
        wide = _ACTIVATIONS[self.activation](self.expand(x, precision))
        return self.output_norm(x + self.contract(wide, precision))

    def value_norms(
        self, values: Float[Array, "piece head head_dim"]
    ) -> Float[Array, "piece head"]:
        """‖W_O^h v‖, as √(vᵀ G v) with G = W_O^hᵀ W_O^h, which never forms the long vectors."""
        weight = self.output.weight[...].reshape(-1, *values.shape[1:])
        gram = product("ohd,ohe->hde", weight, weight, "float32")
        squares = (product("phd,hde->phe", values, gram, "float32") * values).sum(axis=-1)
        return jnp.sqrt(jnp.maximum(squares, 0))


class MaskedLMHead(nnx.Module):
    def __init__(self, source: Source, config: EncoderConfig) -> None:
        self.transform = Dense(source, "head.transform", config.dim, config.dim)
        self.norm = LayerNorm(source, "head.norm", config)
        self.decoder = Dense(source, "head.decoder", config.dim, config.vocabulary_size)
        # RoBERTa's head has GELU whatever its blocks have.
        self.activation = "gelu" if config.family == "roberta" else config.activation

    def __call__(
        self, x: Float[Array, "piece dim"], precision: str = "float32"
    ) -> Float[Array, "piece vocabulary"]:
        x = self.norm(_ACTIVATIONS[self.activation](self.transform(x, precision)))
        return self.decoder(x, precision)


class Encoder(nnx.Module):
    def __init__(self, source: Source, config: EncoderConfig, *, with_head: bool) -> None:
        self.embeddings = Embeddings(source, config)
        self.blocks = nnx.List(
            Block(source, f"block.{index}", config) for index in range(config.layers)
        )
        self.head = MaskedLMHead(source, config) if with_head else None

    def __call__(
        self,
        ids: Int[Array, " piece"],
        segments: Int[Array, " piece"],
        mask: Bool[Array, " piece"],
        attention_offsets: Float[Array, "layer head piece piece"] | None = None,
        precision: str = "float32",
    ) -> tuple[Float[Array, "layer head piece piece"], Float[Array, "hidden_layer piece dim"]]:
        """Attention and hidden states of one padded sequence. Offsets add after the softmax."""
        hidden = [self.embeddings(ids, jnp.arange(ids.shape[0]), segments)]
        maps = []
        for index, block in enumerate(self.blocks):
            queries, keys, values = (
                block.by_head(projection, hidden[-1], precision)
                for projection in (block.query, block.key, block.value)
            )
            attention = attention_map(queries, keys, mask, precision)
            if attention_offsets is not None:
                attention = attention + attention_offsets[index]
            maps.append(attention)
            mixed = mix_values(attention, values, precision)
            hidden.append(block.finish(hidden[-1], mixed, precision))
        return jnp.stack(maps), jnp.stack(hidden)
