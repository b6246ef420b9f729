"""The kinds of model that load. A new one is a `Family`, and a line here."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.config import ConfigFile, EncoderConfig
from bert_attn_jax.model.families.bert import BERT, DISTILBERT, ROBERTA, XLM_ROBERTA

# By the model_type in config.json.
FAMILIES = {
    "bert": BERT,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
    "camembert": XLM_ROBERTA,
    "distilbert": DISTILBERT,
}
_UNSUPPORTED = {
    "is_decoder": "is a decoder",
    "add_cross_attention": "has cross-attention",
    "pruned_heads": "has pruned heads",
    "quantization_config": "is quantized",
    "auto_map": "is defined by its repository's own code, which is never run",
}


def parse_config(raw: Mapping[str, Any], model: str) -> EncoderConfig:
    model_type = raw.get("model_type")
    if not model_type:
        raise BertAttnError(
            f"{model} names no model_type in its config.json, as early checkpoints don't."
            ' If it is a BERT, add "model_type": "bert" there'
        )
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise BertAttnError(
            f"{model} has model_type {model_type!r} in its config.json; the supported ones are"
            f" {', '.join(FAMILIES)}"
        )
    for key, problem in _UNSUPPORTED.items():
        if raw.get(key):
            raise BertAttnError(f"{model} is not supported: it {problem} ({key} in config.json)")
    if (positions := raw.get("position_embedding_type") or "absolute") != "absolute":
        raise BertAttnError(
            f"{model} is not supported: its position_embedding_type is {positions!r},"
            " and only absolute positions are computed"
        )
    config = FAMILIES[model_type].read_config(ConfigFile(raw, model))
    if config.dim % config.heads:
        raise BertAttnError(f"{model}: {config.heads} heads don't divide {config.dim} dimensions")
    return replace(config, tied_output=bool(raw.get("tie_word_embeddings", True)))
