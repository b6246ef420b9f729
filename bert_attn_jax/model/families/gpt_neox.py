"""GPT-NeoX and Pythia (Black et al. 2022): attention beside the MLP, and heads turned in part."""

from dataclasses import replace

from bert_attn_jax.model.config import ConfigFile, Design, EncoderConfig, LayerKind
from bert_attn_jax.model.families.family import Stored, fused_attention
from bert_attn_jax.model.families.gpt2 import GPT2
from bert_attn_jax.model.positions import read_rotary, rope_settings


def _config(file: ConfigFile) -> EncoderConfig:
    file, bias = file.over(max_position_embeddings=2048), file.flag("attention_bias", True)
    parallel = file.flag("use_parallel_residual", True)
    config = file.shape(
        "gpt_neox",
        activation=file.activation("hidden_act"),
        layer_norm_epsilon=file.number("layer_norm_eps", 1e-5),
        tied_output=False,
        causal=True,
        position_table=False,
        design=Design(attention_bias=bias, output_bias=bias, parallel=parallel),
    )
    rope = rope_settings(file).over(rope_theta=file.number("rotary_emb_base", 10_000))
    share = rope.number("partial_rotary_factor", file.number("rotary_pct", 0.25))
    if share > 1:
        file.refuse(f"its rotary_pct or partial_rotary_factor is {share}, more than a whole head")
    rotary = read_rotary(rope, file, int(config.head_dim * share))
    # Other families' names for these, which transformers would follow only in part.
    file.require("rope_theta", rotary.base, f"its rotary_emb_base is {rotary.base}")
    file.require("partial_rotary_factor", share, f"its rotary_pct is {share}")
    file.require("head_dim", config.head_dim, f"its heads have {config.head_dim} dimensions")
    return replace(config, kinds=(LayerKind(rotary=rotary),) * config.layers)


GPT_NEOX = GPT2._replace(
    read_config=_config,
    names={
        "words": "embed_in",
        "block": "layers",
        "block.attention_norm": "input_layernorm",
        **fused_attention("attention.query_key_value", by_head=True),
        "block.output": "attention.dense",
        "block.mlp_norm": "post_attention_layernorm",
        "block.mlp_in": "mlp.dense_h_to_4h",
        "block.mlp_out": "mlp.dense_4h_to_h",
        "final_norm": "final_layer_norm",
        "head.decoder": Stored("embed_out", aliases=("lm_head",)),
        "classifier.output": "score",
    },
    idle=(".attention.bias", ".attention.masked_bias", ".inv_freq"),
)
