"""Fills the encoder from a checkpoint's tensors, by table. No parameter is left unfilled."""

import logging
import re
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.encoder import Encoder

logger = logging.getLogger(__name__)

_EMBEDDINGS = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "segments": "embeddings.token_type_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
}
# Our name: (BERT's and RoBERTa's, DistilBERT's).
_BLOCK = {
    "query": ("attention.self.query", "attention.q_lin"),
    "key": ("attention.self.key", "attention.k_lin"),
    "value": ("attention.self.value", "attention.v_lin"),
    "output": ("attention.output.dense", "attention.out_lin"),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm"),
    "expand": ("intermediate.dense", "ffn.lin1"),
    "contract": ("output.dense", "ffn.lin2"),
    "output_norm": ("output.LayerNorm", "output_layer_norm"),
}
_HEAD = {
    "bert": {
        "transform": "cls.predictions.transform.dense",
        "norm": "cls.predictions.transform.LayerNorm",
        "decoder": "cls.predictions.decoder",
    },
    "roberta": {
        "transform": "lm_head.dense",
        "norm": "lm_head.layer_norm",
        "decoder": "lm_head.decoder",
    },
    "distilbert": {
        "transform": "vocab_transform",
        "norm": "vocab_layer_norm",
        "decoder": "vocab_projector",
    },
}
_WORDS = "embeddings.word_embeddings.weight"
_INDEX_BUFFERS = ("position_ids", "token_type_ids")


def build_encoder(tensors: Mapping[str, np.ndarray], config: EncoderConfig, model: str) -> Encoder:
    prefix = _encoder_prefix(tensors, model)
    placed: dict[str, Array] = {}

    def source(name: str, shape: tuple[int, ...]) -> Array:
        candidates = _checkpoint_names(name, prefix, config)
        key = next((candidate for candidate in candidates if candidate in tensors), None)
        if key is None:
            raise BertAttnError(f"{model} lacks the tensor {candidates[0]}")
        if tensors[key].shape != shape:
            raise BertAttnError(
                f"{model}: {key} has shape {tensors[key].shape}, but config.json implies {shape}"
            )
        if not jnp.issubdtype(tensors[key].dtype, jnp.floating):
            raise BertAttnError(f"{model}: {key} is {tensors[key].dtype}, not floating point")
        if key not in placed:
            placed[key] = jax.device_put(np.asarray(tensors[key], np.float32))
        return placed[key]

    head = _HEAD[config.family]["transform"]
    encoder = Encoder(source, config, with_head=any(key.startswith(head) for key in tensors))
    _refuse_unused(sorted(tensors.keys() - placed.keys()), prefix, config, model)
    return encoder


def random_encoder(config: EncoderConfig, seed: int, kept: Mapping[str, Array]) -> Encoder:
    """An encoder as before training, but for the `kept` parameters: weights are N(0, 0.02²)."""
    generator = np.random.default_rng(seed)

    def source(name: str, shape: tuple[int, ...]) -> Array:
        if name in kept:
            return kept[name]
        if len(shape) == 2:
            return jax.device_put(generator.standard_normal(shape, np.float32) * np.float32(0.02))
        return jax.device_put(np.full(shape, name.endswith("norm.weight"), np.float32))

    return Encoder(source, config, with_head=False)


def _encoder_prefix(tensors: Mapping[str, np.ndarray], model: str) -> str:
    """Such as "bert.", in a checkpoint that has a task's head beside the encoder."""
    found = sorted(key for key in tensors if key.endswith(_WORDS))
    if not found:
        raise BertAttnError(f"{model} lacks the tensor {_WORDS}")
    if len(found) > 1:
        raise BertAttnError(f"{model} holds several encoders: {', '.join(found)}")
    return found[0].removesuffix(_WORDS)


def _checkpoint_names(name: str, prefix: str, config: EncoderConfig) -> list[str]:
    """What checkpoints may call one of our parameters, the likeliest first."""
    *module, leaf = name.split(".")
    if module[0] == "block":
        distilled = config.family == "distilbert"
        stack = "transformer" if distilled else "encoder"
        return [f"{prefix}{stack}.layer.{module[1]}.{_BLOCK[module[2]][distilled]}.{leaf}"]
    if module[0] != "head":
        return [f"{prefix}{_EMBEDDINGS[module[0]]}.{leaf}"]
    own = f"{_HEAD[config.family][module[1]]}.{leaf}"
    if module[1] != "decoder":
        return [own]
    if leaf == "bias":
        return [own, own.replace(".decoder", "")]
    return [own, prefix + _WORDS] if config.tied_output else [own]


def _refuse_unused(unused: list[str], prefix: str, config: EncoderConfig, model: str) -> None:
    """A tensor inside the encoder that we have no place for means arithmetic that we don't do."""
    inside = tuple(f"{prefix}{part}." for part in ("embeddings", "encoder", "transformer"))
    has_more_layers = False
    for key in unused:
        layer = re.search(r"\.layer\.(\d+)\.", key)
        if layer and int(layer[1]) >= config.layers:
            has_more_layers = True
        elif key.startswith(inside) and not key.endswith(_INDEX_BUFFERS):
            raise BertAttnError(
                f"{model} is not supported: a plain {config.family} has no tensor {key}"
            )
    if has_more_layers:
        logger.warning("%s: using only the %d layers that config.json names", model, config.layers)
