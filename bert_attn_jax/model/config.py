"""config.json → the encoder's shape. What the encoder can't compute exactly is refused here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bert_attn_jax.errors import BertAttnError

# Model types that differ only in name and tokenizer share a family.
FAMILIES = {
    "bert": "bert",
    "roberta": "roberta",
    "xlm-roberta": "roberta",
    "camembert": "roberta",
    "distilbert": "distilbert",
}

ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}

_UNSUPPORTED = {
    "is_decoder": "is a decoder",
    "add_cross_attention": "has cross-attention",
    "pruned_heads": "has pruned heads",
    "quantization_config": "is quantized",
    "auto_map": "is defined by its repository's own code, which is never run",
}

_DISTILBERT_KEYS = {
    "hidden_size": "dim",
    "intermediate_size": "hidden_dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "hidden_act": "activation",
}


@dataclass(frozen=True)
class EncoderConfig:
    family: str
    layers: int
    heads: int
    dim: int
    feed_forward_dim: int
    vocabulary_size: int
    positions: int
    # RoBERTa's positions start after its pad id.
    first_position: int
    # 0 for a model without segment embeddings.
    segments: int
    activation: str
    layer_norm_epsilon: float
    tied_output: bool

    @property
    def max_length(self) -> int:
        return self.positions - self.first_position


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

    family = FAMILIES[model_type]
    names = _DISTILBERT_KEYS if family == "distilbert" else {}

    def size(key: str, default: int | None = None, least: int = 1) -> int:
        key = names.get(key, key)
        value = raw.get(key, default)
        if not isinstance(value, int) or value < least:
            raise BertAttnError(f"{model}: {key} in config.json should be a size, not {value!r}")
        return value

    activation = raw.get(names.get("hidden_act", "hidden_act"), "gelu")
    if activation not in ACTIVATIONS:
        raise BertAttnError(
            f"{model} is not supported: its activation is {activation!r},"
            f" not one of {', '.join(ACTIVATIONS)}"
        )
    config = EncoderConfig(
        family=family,
        layers=size("num_hidden_layers"),
        heads=size("num_attention_heads"),
        dim=size("hidden_size"),
        feed_forward_dim=size("intermediate_size"),
        vocabulary_size=size("vocab_size"),
        positions=size("max_position_embeddings", 512),
        first_position=size("pad_token_id", 1, least=0) + 1 if family == "roberta" else 0,
        segments=0 if family == "distilbert" else size("type_vocab_size", 2),
        activation=ACTIVATIONS[activation],
        layer_norm_epsilon=1e-12 if family == "distilbert" else raw.get("layer_norm_eps", 1e-12),
        tied_output=bool(raw.get("tie_word_embeddings", True)),
    )
    if config.dim % config.heads:
        raise BertAttnError(f"{model}: {config.heads} heads don't divide {config.dim} dimensions")
    return config
