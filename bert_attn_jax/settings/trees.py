"""Settings of the trees command."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from bert_attn_jax.settings.base import Help, Numbers, PathLike
from bert_attn_jax.settings.common import CacheDir, Input, OutputDir, RunSettings


@dataclass(frozen=True, kw_only=True)
class TreesSettings(RunSettings):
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
