"""DeBERTa-v2 and v3 (He et al. 2021, 2023): BERT's layers, with disentangled attention.

A score adds up to three products: content with content, content with the pair's offset ("c2p"),
and the offset with content ("p2c"). It is divided by √(terms · head_dim).
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from bert_attn_jax.model.block import ByHead, Hidden, Pairs, product
from bert_attn_jax.model.config import ConfigFile, EncoderConfig
from bert_attn_jax.model.encoder import Embeddings
from bert_attn_jax.model.families.bert import BERT
from bert_attn_jax.model.heads import Classifier, MaskedLMHead
from bert_attn_jax.model.layers import ACTIVATE, Dense, Norm, Source
from bert_attn_jax.model.positions import by_pair, offsets_of
from bert_attn_jax.model.shared_blocks import BertBlock

_TERMS = ("c2p", "p2c")


class Options(NamedTuple):
    terms: tuple[str, ...]
    # Without it the terms are left out, though they still count in the divisor.
    relative: bool
    # 0 if each offset has a row of its own.
    buckets: int
    farthest: int
    normed_offsets: bool
    # Whether offsets go through the projections of the content.
    shared: bool
    # The width, groups and activation of a convolution beside the first layer.
    convolution: tuple[int, int, str] | None
    # Whether the masked-LM head has BERT's names.
    legacy: bool
    pooler_activation: str


def _config(file: ConfigFile) -> EncoderConfig:
    terms, norms = (_listed(file, key) for key in ("pos_att_type", "norm_rel_ebd"))
    if unknown := set(terms) - {*_TERMS, "none"}:
        file.refuse(f"its pos_att_type has {min(unknown)!r}, not only {' and '.join(_TERMS)}")
    convolution, longest = None, file.size("max_position_embeddings", 512)
    if width := file.size("conv_kernel_size", 0, least=0):
        convolution = width, file.size("conv_groups", 1), file.activation("conv_act", "tanh")
        if width % 2 == 0:
            file.refuse(f"its conv_kernel_size is {width}, which has no middle")
    options = Options(
        terms=tuple(term for term in _TERMS if term in terms),
        relative=file.flag("relative_attention", False),
        buckets=max(file.size("position_buckets", 0, least=-1), 0),
        farthest=max(file.size("max_relative_positions", 0, least=-1), 0) or longest,
        normed_offsets="layer_norm" in norms,
        shared=file.flag("share_att_key", False),
        convolution=convolution,
        legacy=file.flag("legacy", True),
        pooler_activation=file.activation("pooler_hidden_act"),
    )
    config = file.shape(
        "deberta-v2",
        activation=file.activation("hidden_act"),
        segments=file.size("type_vocab_size", 0, least=0),
        layer_norm_epsilon=file.number("layer_norm_eps", 1e-7),
        position_table=file.flag("position_biased_input", True),
        stated_embedding_dim=file.size("embedding_size", 0, least=0),
        options=options,
    )
    file.require("attention_head_size", config.head_dim, f"its heads have {config.head_dim}")
    if options.buckets and options.buckets // 2 in (0, options.farthest - 1):
        file.refuse(f"its {options.buckets} position_buckets can't span {options.farthest} pieces")
    return config


def _listed(file: ConfigFile, key: str) -> list[str]:
    given = file.raw.get(key) or []
    names = given if isinstance(given, list) else str(given).lower().split("|")
    return [str(name).strip() for name in names]


def rows_of(offsets: Int[np.ndarray, " offset"], options: Options) -> Int[np.ndarray, " offset"]:
    """The table's row for each value of the query's position less the key's."""
    span, middle = options.buckets or options.farthest, options.buckets // 2
    if options.buckets:
        distances = np.maximum(np.abs(offsets), middle).astype(np.float32)
        # In float32, as in training: some distances fall right on a bucket's edge.
        whole = np.array([(options.farthest - 1) / middle], np.float32)
        growth = _log(distances / middle) / _log(whole)
        far = np.sign(offsets) * (middle + np.ceil(growth * (middle - 1)).astype(int))
        offsets = np.where(distances > middle, far, offsets)
    return (span + offsets).clip(0, 2 * span - 1)


def _log(x: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Correctly rounded, so that every machine finds the same buckets."""
    return np.log(x, dtype=np.float64).astype(np.float32)


class DebertaEmbeddings(Embeddings):
    """Its projection has no bias, and comes before the norm."""

    def __init__(self, source: Source, config: EncoderConfig) -> None:
        self.add_tables(source, config)
        narrow, dim = config.embedding_dim, config.dim
        self.projection = (
            Dense(source, "projection", narrow, dim, bias=False) if narrow != dim else None
        )
        self.norm = Norm(source, "embedding_norm", config)

    def from_sum(self, x: Float[Array, "piece narrow"]) -> Hidden:
        assert self.norm is not None
        return self.norm(x if self.projection is None else self.projection(x, "float32"))


class Convolution(nnx.Module):
    """Of the first layer's input, added to that layer's output."""

    def __init__(self, source: Source, config: EncoderConfig) -> None:
        width, self.groups, self.activation = config.options.convolution
        shape = (config.dim, config.dim // self.groups, width)
        self.weight = nnx.Param(source("convolution.weight", shape))
        self.bias = nnx.Param(source("convolution.bias", shape[:1]))
        self.norm = Norm(source, "convolution_norm", config)

    def __call__(
        self, x: Hidden, output: Hidden, positions: Int[Array, " piece"], precision: str
    ) -> Hidden:
        def neighbours(offset: int) -> Hidden:
            is_same_input = jnp.roll(positions, -offset) == positions + offset
            return jnp.where(is_same_input[:, None], jnp.roll(x, -offset, axis=0), 0)

        _, inputs, width = self.weight.shape
        windows = jnp.stack([neighbours(at - width // 2) for at in range(width)], axis=-1)
        grouped = windows.reshape(len(x), self.groups, inputs * width)
        weight = self.weight[...].reshape(self.groups, -1, inputs * width)
        y = product("pgi,goi->pgo", grouped, weight, precision).reshape(x.shape)
        return self.norm(output + ACTIVATE[self.activation](y + self.bias[...][None, :]), precision)


class DebertaBlock(BertBlock):
    def __init__(self, source: Source, name: str, config: EncoderConfig, index: int) -> None:
        super().__init__(source, name, config, index)
        options, dim = config.options, config.dim
        self.options: Options = options
        # One table serves all layers.
        shape = (2 * (options.buckets or options.farthest), dim)
        self.offsets = nnx.Param(source("offsets.weight", shape)) if options.relative else None
        self.offset_norm = Norm(source, "offset_norm", config) if options.normed_offsets else None
        own = options.terms if options.relative and not options.shared else ()
        self.offset_key, self.offset_query = (
            Dense(source, f"{name}.offset_{part}", dim, dim) if term in own else None
            for term, part in zip(_TERMS, ("key", "query"), strict=True)
        )
        has_convolution = index == 0 and options.convolution
        self.convolution = Convolution(source, config) if has_convolution else None

    def scores(
        self,
        queries: Float[Array, "head piece head_dim"],
        keys: Float[Array, "head piece head_dim"],
        pairs: Pairs,
        precision: str,
    ) -> Float[Array, "head piece piece"]:
        def with_offsets(content: Array, projection: Dense, sign: int) -> Array:
            rows = rows_of(sign * offsets_of(content.shape[1]), self.options)
            by_offset = self._projected(rows, projection, pairs.heads, precision)
            return by_pair(product("hid,hod->hio", content, by_offset, precision))

        scores = product("hid,hjd->hij", queries, keys, precision)
        terms = self.options.terms
        if self.options.relative and "c2p" in terms:
            scores += with_offsets(queries, self.offset_key or self.key, -1)
        if self.options.relative and "p2c" in terms:
            scores += with_offsets(keys, self.offset_query or self.query, 1).mT
        return scores / math.sqrt((1 + len(terms)) * self.head_dim)

    def finish(
        self, x: Hidden, context: ByHead, positions: Int[Array, " piece"], precision: str
    ) -> Hidden:
        y = super().finish(x, context, positions, precision)
        return y if self.convolution is None else self.convolution(x, y, positions, precision)

    def _projected(
        self,
        rows: Int[np.ndarray, " offset"],
        projection: Dense,
        heads: Int[Array, " head"],
        precision: str,
    ) -> Float[Array, "head offset head_dim"]:
        """Only the table's rows that this length reaches, and only for these heads."""
        assert self.offsets is not None and projection.bias is not None
        table = self.offsets[...][rows.min() : rows.max() + 1].astype(jnp.float32)
        table = table if self.offset_norm is None else self.offset_norm(table)
        weight = projection.weight[...].reshape(self.heads, self.head_dim, -1)[heads]
        bias = projection.bias[...].reshape(self.heads, 1, self.head_dim)[heads]
        return (product("ri,hdi->hrd", table, weight, precision) + bias)[:, rows - rows.min()]


DEBERTA = BERT._replace(
    read_config=_config,
    vocabulary=("spm.model",),
    names={
        **BERT.names,
        "projection": "embeddings.embed_proj",
        "offsets": "encoder.rel_embeddings",
        "offset_norm": "encoder.LayerNorm",
        "convolution": "encoder.conv.conv",
        "convolution_norm": "encoder.conv.LayerNorm",
        "block.query": "attention.self.query_proj",
        "block.key": "attention.self.key_proj",
        "block.value": "attention.self.value_proj",
        "block.offset_key": "attention.self.pos_key_proj",
        "block.offset_query": "attention.self.pos_query_proj",
        "own_head.transform": "lm_predictions.lm_head.dense",
        "own_head.norm": "lm_predictions.lm_head.LayerNorm",
        "own_head.decoder": "lm_predictions.lm_head",
    },
    embeddings=DebertaEmbeddings,
    block=DebertaBlock,
    # Microsoft's checkpoints have a head of the second kind that takes a decoder of its own.
    head=lambda source, config: MaskedLMHead(
        source, config, name="head" if config.options.legacy else "own_head"
    ),
    classifier=lambda source, config: Classifier(
        source, config, activation=config.options.pooler_activation
    ),
    idle=("position_embeddings.weight", "_embeddings._weight"),
)
