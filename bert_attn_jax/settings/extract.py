"""Settings of `extract`, and of `attend`, its twin for one sentence."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from bert_attn_jax.settings.base import Help, Numbers, Settings
from bert_attn_jax.settings.common import Input, Level, ModelSettings, OutputDir, RunSettings

TextOrWords = str | Sequence[str]


@dataclass(frozen=True, kw_only=True)
class ArraySettings(Settings):
    level: Annotated[Level, Help("A row for each piece, or for each word.")] = "token"
    layers: Annotated[
        Numbers, Help("Layers whose attention to keep, counted from 1: 1-4,7, all or none.")
    ] = "all"
    heads: Annotated[
        Numbers | Sequence[str],
        Help(
            "Heads to keep in each layer, counted from 1: 1,2,3 or all. Names such as 8-10,9-6"
            " keep the smallest grid of layers and heads that holds them."
        ),
    ] = "all"
    hidden_layers: Annotated[
        Numbers,
        Help("Layers whose hidden states to keep; 0 is the embeddings: 0,6-8, all or none."),
    ] = "none"


@dataclass(frozen=True)
class ExtractSettings(ArraySettings, RunSettings):
    input: Input
    output_dir: OutputDir
    _: KW_ONLY
    dtype: Annotated[Literal["float16", "float32"], Help("How arrays are stored.")] = "float16"


@dataclass(frozen=True)
class AttendSettings(ArraySettings, ModelSettings):
    text: Annotated[TextOrWords, Help("Text, or a list of words.")]
    pair: Annotated[TextOrWords | None, Help("A second segment, in the same form.")] = None
