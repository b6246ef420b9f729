"""ModernBERT (Warner et al. 2024): pre-norm, rotary and gated, with a window in most layers."""

from dataclasses import replace
from typing import NamedTuple

from bert_attn_jax.model.config import FULL, SLIDING, ConfigFile, Design, EncoderConfig, LayerKind
from bert_attn_jax.model.families.family import Family, Stored, fused_attention
from bert_attn_jax.model.heads import Classifier, MaskedLMHead
from bert_attn_jax.model.layers import Source
from bert_attn_jax.model.positions import read_rotary
from bert_attn_jax.model.shared_blocks import PreNormBlock
from bert_attn_jax.model.tokenization.vocabulary import MERGES

_BASES = {FULL: ("global_rope_theta", 160_000), SLIDING: ("local_rope_theta", 10_000)}


class HeadOptions(NamedTuple):
    activation: str
    transform_bias: bool
    decoder_bias: bool
    pooling: str


def _config(file: ConfigFile) -> EncoderConfig:
    """Published configs say that positions are "absolute". They never were."""
    for key, _ in _BASES.values():
        if key in file.raw and file.raw[key] is None:
            file.refuse(f"its {key} is null, which names no base for its rotary positions")
    file, bias = file.over(max_position_embeddings=8192), file.flag("attention_bias", False)
    config = file.shape(
        "modernbert",
        activation=file.activation("hidden_activation"),
        layer_norm_epsilon=file.number("norm_eps", 1e-5),
        position_table=False,
        design=Design(
            norm_bias=file.flag("norm_bias", False),
            attention_bias=bias,
            output_bias=bias,
            mlp_bias=file.flag("mlp_bias", False),
            gated=True,
        ),
        options=HeadOptions(
            file.activation("classifier_activation"),
            file.flag("classifier_bias", False),
            file.flag("decoder_bias", True),
            file.choice("classifier_pooling", "cls", ("cls", "mean")).replace("cls", "first"),
        ),
    )
    window = file.size("sliding_window", file.size("local_attention", 128) // 2, least=0)
    file.require("head_dim", config.head_dim, f"its heads have {config.head_dim} dimensions")
    if stray := file.inner("rope_parameters").raw.keys() - _BASES.keys():
        file.refuse(f"its rope_parameters have {min(stray)}, outside {FULL} and {SLIDING}")
    # transformers would take no notice of the older name, "type".
    if (scaling := file.inner("rope_scaling").raw) and "rope_type" not in scaling:
        file.refuse("its rope_scaling has no rope_type")
    # transformers follows it there in other families, but not in this one.
    if "original_max_position_embeddings" in file.raw:
        file.refuse("its original_max_position_embeddings is outside its rotary settings")

    def kind(name: str) -> LayerKind:
        own = file.inner("rope_parameters").inner(name).over(rope_theta=file.number(*_BASES[name]))
        rope = file.inner("rope_scaling").over(**own.raw)
        if rope.number("partial_rotary_factor", file.number("partial_rotary_factor", 1)) != 1:
            file.refuse("it has a partial_rotary_factor, which ModernBERT's layers can't follow")
        return LayerKind(None if name == FULL else window, read_rotary(rope, file, config.head_dim))

    every = file.size("global_attn_every_n_layers", 3)
    types = file.layer_types([SLIDING if at % every else FULL for at in range(config.layers)])
    return replace(config, kinds=tuple(map(kind, types)))


def _head(source: Source, config: EncoderConfig) -> MaskedLMHead:
    activation, transform_bias, decoder_bias, _ = config.options
    biases = {"transform_bias": transform_bias, "decoder_bias": decoder_bias}
    return MaskedLMHead(source, config, activation, **biases)


def _classifier(source: Source, config: EncoderConfig) -> Classifier:
    activation, bias, _, pooling = config.options
    return Classifier(
        source, config, pooling=pooling, activation=activation, transform_bias=bias, normed=True
    )


MODERNBERT = Family(
    read_config=_config,
    vocabulary=MERGES,
    names={
        "words": "embeddings.tok_embeddings",
        "embedding_norm": "embeddings.norm",
        "block": "layers",
        "block.attention_norm": "attn_norm",
        **fused_attention("attn.Wqkv"),
        "block.output": "attn.Wo",
        "block.mlp_norm": "mlp_norm",
        "block.mlp_in": Stored("mlp.Wi", 0, 2),
        "block.mlp_gated": Stored("mlp.Wi", 1, 2),
        "block.mlp_out": "mlp.Wo",
        "final_norm": "final_norm",
        "head.transform": "head.dense",
        "head.norm": "head.norm",
        "head.decoder": "decoder",
        "classifier.transform": "head.dense",
        "classifier.norm": "head.norm",
        "classifier.output": "classifier",
    },
    # The embeddings' norm serves the first layer.
    block=lambda source, name, config, at: PreNormBlock(source, name, config, at, normed=at > 0),
    head=_head,
    classifier=_classifier,
    head_outlasts_tuning=True,
)
