"""BERT, and the families that have its layers under other names: RoBERTa and DistilBERT."""

import dataclasses
import functools

from bert_attn_jax.model.config import ConfigFile, EncoderConfig
from bert_attn_jax.model.encoder import BertBlock, Embeddings, MaskedLMHead
from bert_attn_jax.model.families.family import Family
from bert_attn_jax.model.tokenization.vocabulary import MERGES, SENTENCEPIECE, WORDPIECE


def _bert_config(file: ConfigFile) -> EncoderConfig:
    return EncoderConfig(
        family="bert",
        activation=file.activation("hidden_act"),
        layers=file.size("num_hidden_layers"),
        heads=file.size("num_attention_heads"),
        dim=file.size("hidden_size"),
        feed_forward_dim=file.size("intermediate_size"),
        vocabulary_size=file.size("vocab_size"),
        positions=file.size("max_position_embeddings", 512),
        segments=file.size("type_vocab_size", 2),
        layer_norm_epsilon=file.raw.get("layer_norm_eps", 1e-12),
    )


def _roberta_config(file: ConfigFile) -> EncoderConfig:
    after_pad = file.size("pad_token_id", 1, least=0) + 1
    return dataclasses.replace(_bert_config(file), family="roberta", first_position=after_pad)


def _distilbert_config(file: ConfigFile) -> EncoderConfig:
    return EncoderConfig(
        family="distilbert",
        activation=file.activation("activation"),
        layers=file.size("n_layers"),
        heads=file.size("n_heads"),
        dim=file.size("dim"),
        feed_forward_dim=file.size("hidden_dim"),
        vocabulary_size=file.size("vocab_size"),
        positions=file.size("max_position_embeddings", 512),
    )


BERT = Family(
    read_config=_bert_config,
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
    },
    embeddings=Embeddings,
    block=BertBlock,
    head=MaskedLMHead,
)
ROBERTA = BERT._replace(
    read_config=_roberta_config,
    vocabulary=MERGES,
    names={
        **BERT.names,
        "head.transform": "lm_head.dense",
        "head.norm": "lm_head.layer_norm",
        "head.decoder": "lm_head.decoder",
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
    },
)
