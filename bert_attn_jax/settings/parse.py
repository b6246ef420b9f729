"""The settings of `parse`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from bert_attn_jax.settings.base import Help, PathLike, Paths
from bert_attn_jax.settings.common import ModelSource, Pooling, RunSettings


@dataclass(frozen=True, kw_only=True)
class ParseSettings(RunSettings):
    probe: Annotated[
        PathLike, Help("A saved probe, from the probes/ folder of a run.", decides_result=False)
    ]
    text: Annotated[str | None, Help("One sentence to parse, in place of --input.")] = None
    input: Annotated[
        Paths | None,
        Help("Corpus files, folders or globs; - is standard input.", decides_result=False),
    ] = None
    output_dir: Annotated[
        PathLike | None,
        Help(
            "The folder to write parsed.conllu to. By default, it goes to standard output.",
            decides_result=False,
        ),
    ] = None
    word_vectors: Annotated[
        PathLike | None,
        Help("The probe's word vectors, if they have moved.", decides_result=False),
    ] = None
    layer: Annotated[
        int | None, Help("Refuse the probe unless it is for this layer.", minimum=0)
    ] = None
    model: Annotated[
        ModelSource | None,
        Help(
            "Where the probe's model is, if it has moved. Any other is refused.", None, None, False
        ),
    ] = None  # type: ignore[assignment]
    segment_ids: Annotated[
        Literal["pairs", "zeros", "ones"] | None, Help("As in training; any other is refused.")
    ] = None  # type: ignore[assignment]
    pooling: Annotated[Pooling | None, Help("As in training; any other is refused.")] = None  # type: ignore[assignment]
