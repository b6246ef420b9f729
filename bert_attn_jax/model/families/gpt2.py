"""GPT-2 (Radford et al. 2019): a pre-norm decoder with a table of positions."""

import functools
import math

from bert_attn_jax.model.config import ConfigFile, EncoderConfig, LayerKind
from bert_attn_jax.model.encoder import Embeddings
from bert_attn_jax.model.families.family import Family, Stored, fused_attention
from bert_attn_jax.model.heads import NextTokenHead, last_piece_classifier
from bert_attn_jax.model.shared_blocks import PreNormBlock
from bert_attn_jax.model.tokenization.vocabulary import MERGES


def _config(file: ConfigFile) -> EncoderConfig:
    def size(common: str, own: str, default: int | None = None) -> int:
        """As in transformers, the common name wins where a file has both."""
        return file.size(file.first_of(common, own), default)

    dim, heads = size("hidden_size", "n_embd"), size("num_attention_heads", "n_head")
    layers = size("num_hidden_layers", "n_layer")
    scale = 1.0 if file.flag("scale_attn_weights", True) else math.sqrt(dim // heads)
    falls = file.flag("scale_attn_by_inverse_layer_idx", False)
    return EncoderConfig(
        family="gpt2",
        layers=layers,
        heads=heads,
        dim=dim,
        feed_forward_dim=file.size("n_inner", 4 * dim),
        vocabulary_size=file.size("vocab_size"),
        positions=size("max_position_embeddings", "n_positions", 1024),
        activation=file.activation("activation_function", "gelu_new"),
        layer_norm_epsilon=file.number("layer_norm_epsilon", 1e-5),
        causal=True,
        kinds=tuple(LayerKind(scale=scale / (1 + falls * index)) for index in range(layers)),
    )


GPT2 = Family(
    read_config=_config,
    vocabulary=MERGES,
    names={
        "words": "wte",
        "positions": "wpe",
        "block": "h",
        "block.attention_norm": "ln_1",
        **fused_attention("attn.c_attn", transposed=True),
        "block.output": Stored("attn.c_proj", transposed=True),
        "block.mlp_norm": "ln_2",
        "block.mlp_in": Stored("mlp.c_fc", transposed=True),
        "block.mlp_out": Stored("mlp.c_proj", transposed=True),
        "final_norm": "ln_f",
        "head.decoder": "lm_head",
        "classifier.output": "score",
    },
    embeddings=functools.partial(Embeddings, normed=False),
    block=PreNormBlock,
    head=NextTokenHead,
    classifier=last_piece_classifier,
    # The causal mask, as older checkpoints saved it.
    idle=(".attn.bias", ".attn.masked_bias"),
    head_outlasts_tuning=True,
)
