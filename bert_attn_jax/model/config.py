"""config.json → the model's shape. What can't be computed exactly is refused here."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from bert_attn_jax.errors import BertAttnError

ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
    "tanh": "tanh",
}
FULL, SLIDING = "full_attention", "sliding_attention"


class Rotary(NamedTuple):
    """Rotary positions (Su et al. 2021), on the first `dim` dimensions of each head."""

    dim: int
    base: float
    # How the frequencies are changed for longer inputs, and the settings of that.
    scaling: str = "default"
    settings: tuple[tuple[str, float], ...] = ()


class LayerKind(NamedTuple):
    """How one layer attends."""

    # The greatest distance between two pieces that may attend; None for any.
    window: int | None = None
    rotary: Rotary | None = None
    # A factor on the scores, beside 1/√head_dim.
    scale: float = 1.0


class Design(NamedTuple):
    """The parts of a block. The defaults are BERT's."""

    norm: str = "layer"
    norm_bias: bool = True
    attention_bias: bool = True
    output_bias: bool = True
    mlp_bias: bool = True
    # Whether the MLP's activation gates a second projection, as in GeGLU and SwiGLU.
    gated: bool = False
    # Whether the MLP reads the block's input, rather than the sum after attention.
    parallel: bool = False
    # Whether each head's queries and keys have a norm.
    head_norms: bool = False


@dataclass(frozen=True)
class EncoderConfig:
    """A model's shape and arithmetic. A decoder is an encoder that is `causal`."""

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
    # Of a sequence classifier. Empty if config.json names another kind of model.
    labels: tuple[str, ...] = ()
    # False for a classifier that was tuned for regression, or for several labels at once.
    picks_one_label: bool = True

    # Those below are part of the identity wherever they differ from these defaults.
    # Whether a piece attends only to itself and to those before it.
    causal: bool = False
    position_table: bool = True
    stated_head_dim: int = 0
    stated_key_value_heads: int = 0
    stated_embedding_dim: int = 0
    design: Design = dataclasses.field(default=Design())
    # One for each layer, or none if all are plain.
    kinds: tuple[LayerKind, ...] = ()
    # Settings that only the family's own module reads.
    options: Any = None

    @property
    def max_length(self) -> int:
        return self.positions - self.first_position

    @property
    def head_dim(self) -> int:
        return self.stated_head_dim or self.dim // self.heads

    @property
    def key_value_heads(self) -> int:
        return self.stated_key_value_heads or self.heads

    @property
    def embedding_dim(self) -> int:
        return self.stated_embedding_dim or self.dim

    @property
    def query_and_key_weights(self) -> int:
        return self.dim * self.head_dim * (self.heads + self.key_value_heads)

    @property
    def block_weights(self) -> int:
        """In the matrices of one layer. The values and the output match the keys and queries."""
        mlp = (2 + self.design.gated) * self.dim * self.feed_forward_dim
        return 2 * self.query_and_key_weights + mlp

    def kind(self, index: int) -> LayerKind:
        return self.kinds[index] if self.kinds else LayerKind()

    @property
    def windows(self) -> list[int | None]:
        return [self.kind(index).window for index in range(self.layers)]

    def arithmetic(self) -> tuple[Any, ...]:
        """All that changes the results, and that the weights' values don't show."""
        fields = dataclasses.fields(self)
        later = fields[[one.name for one in fields].index("causal") :]
        changed = [(f.name, v) for f in later if (v := getattr(self, f.name)) != f.default]
        return self.heads, self.first_position, self.activation, self.layer_norm_epsilon, *changed


class ConfigFile(NamedTuple):
    """A model's config.json, or an object within it, for its family to read."""

    raw: Mapping[str, Any]
    model: str
    name: str = "config.json"

    def refuse(self, why: str) -> NoReturn:
        raise BertAttnError(f"{self.model} is not supported: {why}")

    def size(self, key: str, default: int | None = None, least: int = 1) -> int:
        value = self._given(key, default)
        if not isinstance(value, int) or value < least:
            self._misfit(key, "a size")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self._given(key, default)
        if not isinstance(value, int | float) or not value >= 0:
            self._misfit(key, "a number")
        return float(value)

    def flag(self, key: str, default: bool) -> bool:
        if (value := self.raw.get(key, default)) not in (True, False, None):
            self._misfit(key, "true or false")
        return bool(value)

    def choice(self, key: str, default: str, known: Sequence[str]) -> str:
        if (name := self._given(key, default)) not in known:
            self.refuse(f"its {key} is {name!r}, not one of {', '.join(known)}")
        return name

    def activation(self, key: str, default: str = "gelu") -> str:
        return ACTIVATIONS[self.choice(key, default, list(ACTIVATIONS))]

    def require(self, key: str, value: Any, why: str) -> None:
        """For a setting that may be absent, but can have only one value."""
        if self._given(key, value) != value:
            self.refuse(f"its {key} is {self.raw[key]!r}, but {why}")

    def first_of(self, *keys: str) -> str:
        """Of the names that one setting has, the first that is used, or else the last."""
        return next((key for key in keys if key in self.raw), keys[-1])

    def inner(self, key: str) -> "ConfigFile":
        if not isinstance(value := self.raw.get(key) or {}, Mapping):
            self._misfit(key, "an object")
        return self._replace(raw=value)

    def over(self, **defaults: Any) -> "ConfigFile":
        """With these values where it has none."""
        return self._replace(raw=defaults | {k: v for k, v in self.raw.items() if v is not None})

    def layer_types(self, usual: Sequence[str]) -> Sequence[str]:
        """`FULL` or `SLIDING` for each layer."""
        types = self._given("layer_types", usual)
        if not isinstance(types, Sequence) or len(types) < len(usual):
            self._misfit("layer_types", f"a list of {len(usual)}")
        for name in types:
            if name not in (FULL, SLIDING):
                self.refuse(f"its layer_types has {name!r}, not only {FULL} and {SLIDING}")
        return types[: len(usual)]

    def shape(self, family: str, **more: Any) -> EncoderConfig:
        """From the keys that most families share."""
        return EncoderConfig(
            family=family,
            layers=self.size("num_hidden_layers"),
            heads=self.size("num_attention_heads"),
            dim=self.size("hidden_size"),
            feed_forward_dim=self.size("intermediate_size"),
            vocabulary_size=self.size("vocab_size"),
            positions=self.size("max_position_embeddings", 512),
            **more,
        )

    def _given(self, key: str, default: Any) -> Any:
        return default if self.raw.get(key) is None else self.raw[key]

    def _misfit(self, key: str, expected: str) -> NoReturn:
        raise BertAttnError(
            f"{self.model}: {key} in {self.name} should be {expected}, not {self.raw.get(key)!r}"
        )
