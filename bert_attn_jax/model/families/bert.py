"""BERT, and the families that have its layers under other names: RoBERTa and DistilBERT."""

import functools
from typing import Any

from bert_attn_jax.model.config import ConfigFile, EncoderConfig
from bert_attn_jax.model.families.family import Family
from bert_attn_jax.model.heads import Classifier, MaskedLMHead
from bert_attn_jax.model.shared_blocks import BertBlock
from bert_attn_jax.model.tokenization.vocabulary import MERGES, SENTENCEPIECE, WORDPIECE


def bert_config(file: ConfigFile, family: str = "bert", **more: Any) -> EncoderConfig:
    file.choice("position_embedding_type", "absolute", ["absolute"])
    usual = {
        "activation": file.activation("hidden_act"),
        "segments": file.size("type_vocab_size", 2, least=0),
        "layer_norm_epsilon": file.number("layer_norm_eps", 1e-12),
    }
    return file.shape(family, **usual | more)


def _roberta_config(file: ConfigFile) -> EncoderConfig:
    return bert_config(file, "roberta", first_position=file.size("pad_token_id", 1, least=0) + 1)


def _distilbert_config(file: ConfigFile) -> EncoderConfig:
    return EncoderConfig(
        family="distilbert",
        activation=file.activation("activation"),
        layers=file.size(file.first_of("num_hidden_layers", "n_layers")),
        heads=file.size(file.first_of("num_attention_heads", "n_heads")),
        dim=file.size(file.first_of("hidden_size", "dim")),
        feed_forward_dim=file.size("hidden_dim"),
        vocabulary_size=file.size("vocab_size"),
        positions=file.size("max_position_embeddings", 512),
    )


BERT = Family(
    read_config=bert_config,
    vocabulary=WORDPIECE,
    names={
        "words": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "segments": "embeddings.token_type_embeddings",
        "embedding_norm": "embeddings.LayerNorm",
        "block": "encoder.layer",
        "block.query": "attention.self.query",
        "block.key": "attention.self.key",
        "block.value": "attention.self.value",
        "block.output": "attention.output.dense",
        "block.attention_norm": "attention.output.LayerNorm",
        "block.mlp_in": "intermediate.dense",
        "block.mlp_out": "output.dense",
        "block.output_norm": "output.LayerNorm",
        "head.transform": "cls.predictions.transform.dense",
        "head.norm": "cls.predictions.transform.LayerNorm",
        "head.decoder": "cls.predictions.decoder",
        "classifier.transform": "pooler.dense",
        "classifier.output": "classifier",
    },
    block=BertBlock,
    head=MaskedLMHead,
    classifier=Classifier,
)
ROBERTA = BERT._replace(
    read_config=_roberta_config,
    vocabulary=MERGES,
    names={
        **BERT.names,
        "head.transform": "lm_head.dense",
        "head.norm": "lm_head.layer_norm",
        "head.decoder": "lm_head.decoder",
        "classifier.transform": "classifier.dense",
        "classifier.output": "classifier.out_proj",
    },
    # Whatever its blocks have.
    head=functools.partial(MaskedLMHead, activation="gelu"),
)
XLM_ROBERTA = ROBERTA._replace(vocabulary=SENTENCEPIECE)
DISTILBERT = BERT._replace(
    read_config=_distilbert_config,
    names={
        **BERT.names,
        "block": "transformer.layer",
        "block.query": "attention.q_lin",
        "block.key": "attention.k_lin",
        "block.value": "attention.v_lin",
        "block.output": "attention.out_lin",
        "block.attention_norm": "sa_layer_norm",
        "block.mlp_in": "ffn.lin1",
        "block.mlp_out": "ffn.lin2",
        "block.output_norm": "output_layer_norm",
        "head.transform": "vocab_transform",
        "head.norm": "vocab_layer_norm",
        "head.decoder": "vocab_projector",
        "classifier.transform": "pre_classifier",
    },
    classifier=functools.partial(Classifier, activation="relu"),
)
