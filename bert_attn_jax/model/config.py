"""config.json → the encoder's shape. What the encoder can't compute exactly is refused here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from bert_attn_jax.errors import BertAttnError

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


@dataclass(frozen=True)
class EncoderConfig:
    family: str
    layers: int
    heads: int
    dim: int
    feed_forward_dim: int
    vocabulary_size: int
    positions: int
    activation: str
    # RoBERTa's positions start after its pad id.
    first_position: int = 0
    # 0 for a model without segment embeddings.
    segments: int = 0
    layer_norm_epsilon: float = 1e-12
    tied_output: bool = True

    @property
    def max_length(self) -> int:
        return self.positions - self.first_position


class ConfigFile(NamedTuple):
    """A model's config.json, for its family to read."""

    raw: Mapping[str, Any]
    model: str

    def size(self, key: str, default: int | None = None, least: int = 1) -> int:
        value = self.raw.get(key, default)
        if not isinstance(value, int) or value < least:
            raise BertAttnError(
                f"{self.model}: {key} in config.json should be a size, not {value!r}"
            )
        return value

    def activation(self, key: str) -> str:
        if (name := self.raw.get(key, "gelu")) not in ACTIVATIONS:
            raise BertAttnError(
                f"{self.model} is not supported: its activation is {name!r},"
                f" not one of {', '.join(ACTIVATIONS)}"
            )
        return ACTIVATIONS[name]


def parse_config(raw: Mapping[str, Any], model: str) -> EncoderConfig:
    # The families import this module.
    from bert_attn_jax.model.families import FAMILIES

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
