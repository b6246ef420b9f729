"""Settings of the atlas command."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from bert_attn_jax.settings.base import Help, Numbers
from bert_attn_jax.settings.common import CacheDir, Input, OutputDir, RunSettings


@dataclass(frozen=True, kw_only=True)
class AtlasSettings(RunSettings):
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
