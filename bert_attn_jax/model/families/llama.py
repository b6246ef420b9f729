"""Llama (Touvron et al. 2023) with SmolLM2, and Qwen2 and Qwen3, which have its layers.

They are decoders with RMSNorm, rotary positions, SwiGLU, and heads that share keys and values.
"""

from dataclasses import replace

from bert_attn_jax.model.config import FULL, SLIDING, ConfigFile, Design, EncoderConfig, LayerKind
from bert_attn_jax.model.families.gpt2 import GPT2
from bert_attn_jax.model.positions import read_rotary, rope_settings
from bert_attn_jax.model.tokenization.vocabulary import LLAMA_PIECES

_DESIGN = Design(norm="rms", norm_bias=False, mlp_bias=False, gated=True)


def _config(file: ConfigFile, family: str, design: Design) -> EncoderConfig:
    config = file.shape(
        family,
        activation=file.activation("hidden_act", "silu"),
        layer_norm_epsilon=file.number("rms_norm_eps", 1e-6),
        tied_output=False,
        causal=True,
        position_table=False,
        stated_head_dim=file.size("head_dim", 0, least=0),
        stated_key_value_heads=file.size("num_key_value_heads", 0, least=0),
        design=design,
    )
    rope = rope_settings(file).over(rope_theta=file.number("rope_theta", 10_000))
    if rope.number("partial_rotary_factor", file.number("partial_rotary_factor", 1)) != 1:
        file.refuse(f"it has a partial_rotary_factor, which the layers of {family} can't follow")
    kind = LayerKind(rotary=read_rotary(rope, file, config.head_dim))
    return replace(config, kinds=(kind,) * config.layers)


def _with_biases(file: ConfigFile) -> Design:
    bias = file.flag("attention_bias", False)
    return _DESIGN._replace(attention_bias=bias, output_bias=bias)


def _llama_config(file: ConfigFile) -> EncoderConfig:
    design = _with_biases(file)._replace(mlp_bias=file.flag("mlp_bias", False))
    return _config(file.over(max_position_embeddings=2048), "llama", design)


def _qwen_config(file: ConfigFile, family: str, design: Design) -> EncoderConfig:
    """Its later layers may have a window, which counts the attending piece itself."""
    config = _config(file.over(max_position_embeddings=32768), family, design)
    slides = file.flag("use_sliding_window", False) and file.raw.get("sliding_window", 1)
    first = file.size("max_window_layers", 28, least=0) if slides else config.layers
    types = file.layer_types([SLIDING if at >= first else FULL for at in range(config.layers)])
    if SLIDING not in types:
        return config
    if not slides:
        file.refuse(f"its layer_types has {SLIDING}, but it has no use_sliding_window")
    windowed = config.kind(0)._replace(window=file.size("sliding_window", 4096) - 1)
    kinds = tuple(windowed if name == SLIDING else config.kind(0) for name in types)
    return replace(config, kinds=kinds)


LLAMA = GPT2._replace(
    read_config=_llama_config,
    vocabulary=LLAMA_PIECES,
    names={
        "words": "embed_tokens",
        "block": "layers",
        "block.attention_norm": "input_layernorm",
        "block.query": "self_attn.q_proj",
        "block.key": "self_attn.k_proj",
        "block.value": "self_attn.v_proj",
        "block.query_norm": "self_attn.q_norm",
        "block.key_norm": "self_attn.k_norm",
        "block.output": "self_attn.o_proj",
        "block.mlp_norm": "post_attention_layernorm",
        "block.mlp_in": "mlp.gate_proj",
        "block.mlp_gated": "mlp.up_proj",
        "block.mlp_out": "mlp.down_proj",
        "final_norm": "norm",
        "head.decoder": "lm_head",
        "classifier.output": "score",
    },
    idle=(".inv_freq",),
)
QWEN2 = LLAMA._replace(
    read_config=lambda file: _qwen_config(file, "qwen2", _DESIGN._replace(output_bias=False)),
    vocabulary=GPT2.vocabulary,
)
QWEN3 = QWEN2._replace(
    read_config=lambda file: _qwen_config(
        file.over(head_dim=128), "qwen3", _with_biases(file)._replace(head_norms=True)
    )
)
