"""The two kinds of `Block` that the families are made of: norms after the sums, or before."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from bert_attn_jax.model.block import ByHead, Hidden, Pairs, product, scaled_scores, softmax_maps
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.layers import ACTIVATE, Constant, Dense, Norm, Source
from bert_attn_jax.model.positions import Rotation

_NO_LIMIT = 2**30


class MultiHead(nnx.Module):
    """Attention's four projections, and its maps. Neighbouring heads may share keys and values."""

    def __init__(self, source: Source, name: str, config: EncoderConfig, index: int) -> None:
        dim, inner = config.dim, config.heads * config.head_dim
        shared, bias = config.key_value_heads * config.head_dim, config.design.attention_bias
        self.query = Dense(source, f"{name}.query", dim, inner, bias=bias)
        self.key = Dense(source, f"{name}.key", dim, shared, bias=bias)
        self.value = Dense(source, f"{name}.value", dim, shared, bias=bias)
        self.output = Dense(source, f"{name}.output", inner, dim, bias=config.design.output_bias)
        self.heads, self.head_dim = config.heads, config.head_dim
        window = _NO_LIMIT if config.kind(index).window is None else config.kind(index).window
        is_masked = config.causal or any(kind.window is not None for kind in config.kinds)
        # How far back and how far ahead a piece may look.
        reach = (window, 0 if config.causal else window)
        self.reach = Constant(jnp.array(reach, jnp.int32)) if is_masked else None

    def queries_and_keys(
        self, x: Hidden, positions: Int[Array, " piece"], precision: str
    ) -> tuple[ByHead, ByHead]:
        return self._split(self.query(x, precision)), self._split(self.key(x, precision))

    def values(self, x: Hidden, precision: str) -> ByHead:
        return self._for_each_head(self._split(self.value(x, precision)))

    def permitted(self, positions: Int[Array, " piece"]) -> Bool[Array, "piece piece"] | None:
        if self.reach is None:
            return None
        back, ahead = self.reach[...]
        offsets = positions[None, :] - positions[:, None]
        return (offsets >= -back) & (offsets <= ahead)

    def scores(
        self,
        queries: Float[Array, "head piece head_dim"],
        keys: Float[Array, "head piece head_dim"],
        pairs: Pairs,
        precision: str,
    ) -> Float[Array, "head piece piece"]:
        """What the softmax takes."""
        return scaled_scores(queries, keys, precision)

    def maps(
        self,
        queries: Float[Array, "head piece head_dim"],
        keys: Float[Array, "head piece head_dim"],
        pairs: Pairs,
        precision: str,
    ) -> Float[Array, "head piece piece"]:
        scores = self.scores(queries, keys, pairs, precision)
        return softmax_maps(scores, pairs, self.permitted(pairs.positions))

    def value_norms(self, x: Hidden, precision: str) -> Float[Array, "piece head"]:
        """‖W_O^h v‖, as √(vᵀ G v) with G = W_O^hᵀ W_O^h, which never forms the long vectors."""
        values = self.values(x, precision)
        weight = self.output.weight[...].reshape(-1, *values.shape[1:])
        gram = product("ohd,ohe->hde", weight, weight, "float32")
        squares = (product("phd,hde->phe", values, gram, "float32") * values).sum(axis=-1)
        return jnp.sqrt(jnp.maximum(squares, 0))

    def _split(self, x: Float[Array, "piece inner"]) -> ByHead:
        return x.reshape(len(x), -1, self.head_dim)

    def _for_each_head(self, x: Float[Array, "piece shared head_dim"]) -> ByHead:
        return x if x.shape[1] == self.heads else x.repeat(self.heads // x.shape[1], axis=1)

    def _joined(self, context: ByHead, precision: str) -> Hidden:
        return self.output(context.reshape(len(context), -1), precision)


class BertBlock(MultiHead):
    """Its norms stand after the sums."""

    def __init__(self, source: Source, name: str, config: EncoderConfig, index: int) -> None:
        super().__init__(source, name, config, index)
        dim, wide = config.dim, config.feed_forward_dim
        self.attention_norm = Norm(source, f"{name}.attention_norm", config)
        # These two keep their names, which users address and which order the weights' hash.
        self.expand = Dense(source, f"{name}.mlp_in", dim, wide)
        self.contract = Dense(source, f"{name}.mlp_out", wide, dim)
        self.output_norm = Norm(source, f"{name}.output_norm", config)
        self.activation = config.activation

    def finish(
        self, x: Hidden, context: ByHead, positions: Int[Array, " piece"], precision: str
    ) -> Hidden:
        x = self.attention_norm(x + self._joined(context, precision), precision)
        wide = ACTIVATE[self.activation](self.expand(x, precision))
        return self.output_norm(x + self.contract(wide, precision), precision)


class PreNormBlock(MultiHead):
    """Its norms stand before attention and before the MLP, and the sums are left as they are."""

    def __init__(
        self, source: Source, name: str, config: EncoderConfig, index: int, *, normed: bool = True
    ) -> None:
        super().__init__(source, name, config, index)
        design, kind = config.design, config.kind(index)
        dim, wide, bias = config.dim, config.feed_forward_dim, design.mlp_bias
        self.attention_norm = Norm(source, f"{name}.attention_norm", config) if normed else None
        self.query_norm, self.key_norm = (
            Norm(source, f"{name}.{part}", config, config.head_dim) if design.head_norms else None
            for part in ("query_norm", "key_norm")
        )
        self.rotation = Rotation(kind.rotary) if kind.rotary else None
        is_scaled = any(other.scale != 1 for other in config.kinds)
        self.scale = Constant(jnp.float32(kind.scale)) if is_scaled else None
        self.mlp_norm = Norm(source, f"{name}.mlp_norm", config)
        self.expand = Dense(source, f"{name}.mlp_in", dim, wide, bias=bias)
        self.gated = (
            Dense(source, f"{name}.mlp_gated", dim, wide, bias=bias) if design.gated else None
        )
        self.contract = Dense(source, f"{name}.mlp_out", wide, dim, bias=bias)
        self.activation, self.parallel = config.activation, design.parallel

    def queries_and_keys(
        self, x: Hidden, positions: Int[Array, " piece"], precision: str
    ) -> tuple[ByHead, ByHead]:
        def placed(projection: Dense, norm: Norm | None) -> Array:
            y = self._split(projection(normed, precision))
            if norm is not None:
                y = norm(y.reshape(-1, self.head_dim), precision).reshape(y.shape)
            return y if self.rotation is None else self.rotation(y, positions)

        normed = self._normed(x, precision)
        queries, keys = placed(self.query, self.query_norm), placed(self.key, self.key_norm)
        if self.scale is not None:
            queries = queries * self.scale[...]
        return queries, self._for_each_head(keys)

    def values(self, x: Hidden, precision: str) -> ByHead:
        return super().values(self._normed(x, precision), precision)

    def finish(
        self, x: Hidden, context: ByHead, positions: Int[Array, " piece"], precision: str
    ) -> Hidden:
        attended = x + self._joined(context, precision)
        normed = self.mlp_norm(x if self.parallel else attended, precision)
        wide = ACTIVATE[self.activation](self.expand(normed, precision))
        if self.gated is not None:
            wide = wide * self.gated(normed, precision)
        return attended + self.contract(wide, precision)

    def _normed(self, x: Hidden, precision: str) -> Hidden:
        return x if self.attention_norm is None else self.attention_norm(x, precision)
