"""ALBERT (Lan et al. 2020): narrow embeddings, and BERT's blocks shared by groups of layers.

A group may be several blocks deep. Each of them then counts as a layer, as it has maps of its own.
"""

import functools
from dataclasses import replace

from bert_attn_jax.model.config import ConfigFile, EncoderConfig
from bert_attn_jax.model.encoder import Embeddings
from bert_attn_jax.model.families.bert import BERT, bert_config


def _config(file: ConfigFile) -> EncoderConfig:
    narrow = file.size("embedding_size", 128)
    config = bert_config(file.over(hidden_act="gelu_new"), "albert", stated_embedding_dim=narrow)
    groups, depth = file.size("num_hidden_groups", 1), file.size("inner_group_num", 1)
    steps = config.layers
    # For each layer, its group and its place in that.
    order = tuple(
        (int(step / (steps / groups)), at) for step in range(steps) for at in range(depth)
    )
    return replace(config, layers=len(order), options=order)


ALBERT = BERT._replace(
    read_config=_config,
    vocabulary=("spiece.model",),
    names={
        **BERT.names,
        "projection": "encoder.embedding_hidden_mapping_in",
        "block": "encoder.albert_layer_groups",
        "block.query": "attention.query",
        "block.key": "attention.key",
        "block.value": "attention.value",
        "block.output": "attention.dense",
        "block.attention_norm": "attention.LayerNorm",
        "block.mlp_in": "ffn",
        "block.mlp_out": "ffn_output",
        "block.output_norm": "full_layer_layer_norm",
        "head.transform": "predictions.dense",
        "head.norm": "predictions.LayerNorm",
        "head.decoder": "predictions.decoder",
        "classifier.transform": "pooler",
    },
    embeddings=functools.partial(Embeddings, projected=True),
    layer_name=lambda config, index: "{}.albert_layers.{}".format(*config.options[index]),
)
