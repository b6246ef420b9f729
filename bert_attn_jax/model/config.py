"""config.json → the encoder's shape. What the encoder can't compute exactly is refused here."""

from collections.abc import Mapping
from dataclasses import dataclass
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
