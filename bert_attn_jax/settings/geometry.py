"""The settings of `atlas` and `trees`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from bert_attn_jax.settings.base import Help, Numbers, PathLike
from bert_attn_jax.settings.common import CacheDir, Input, OutputDir, ResultSettings, RunSettings


@dataclass(frozen=True, kw_only=True)
class AtlasSettings(ResultSettings, RunSettings):
    words: Annotated[Sequence[str], Help("The words to map, in any case.")]
    input: Input
    output_dir: OutputDir
    match: Annotated[
        Literal["form", "lemma"],
        Help("Find the words as they are written, or by the lemmas of a corpus that has them."),
    ] = "form"
    occurrences: Annotated[
        int, Help("The most occurrences of a word; more are sampled at random.", 5, 10_000)
    ] = 1000
    layers: Annotated[Numbers, Help("The hidden layers to map; 0 is the embeddings.")] = "all"
    projection: Annotated[
        Literal["auto", "umap", "pca"],
        Help("How vectors become points. auto is UMAP if the umap extra is installed, else PCA."),
    ] = "auto"
    labels: Annotated[int, Help("The most region labels on one map.", minimum=0)] = 40
    cache_dir: CacheDir = None


@dataclass(frozen=True, kw_only=True)
class TreesSettings(ResultSettings, RunSettings):
    input: Input
    output_dir: OutputDir
    probe: Annotated[
        PathLike | None,
        Help(
            "A distance probe of --model, saved by probe_structure. Without it, only the exact and"
            " the random embeddings are made.",
            decides_result=False,
        ),
    ] = None
    sentences: Annotated[
        Numbers | None,
        Help(
            "The sentences to draw, counted from 1, or none. By default, three of 10 to 20 words,"
            " at random."
        ),
    ] = None
    powers: Annotated[
        Sequence[float],
        Help("The powers at which to test every tree, and to embed the drawn ones.", 0.01, 1000),
    ] = (1.0, 1.5, 1.75, 1.9, 2.0)
    dimensions: Annotated[
        int | None,
        Help("Those of the random controls. By default, the probe's rank, or 128.", minimum=1),
    ] = None
    cache_dir: CacheDir = None
