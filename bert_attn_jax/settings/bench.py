"""The settings of `bench`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal, get_args

from bert_attn_jax.settings.base import Help, Paths
from bert_attn_jax.settings.common import (
    DEFAULT_MODEL,
    EngineSettings,
    ModelSource,
    OutputDir,
    OutputSettings,
    ReadSettings,
)

CaseName = Literal[
    "extraction",
    "segments",
    "long_segments",
    "process",
    "cold_start",
    "analyses",
    "ablation",
    "distances",
    "probe",
    "view",
    "demo",
    "host",
    "lengths",
    "batches",
    "precisions",
    "devices",
]
Peer = Literal["pytorch", "onnxruntime"]
_CASES, _PEERS = get_args(CaseName), get_args(Peer)


@dataclass(frozen=True)
class BenchSettings(EngineSettings, ReadSettings, OutputSettings):
    output_dir: OutputDir = "bert-attn-bench"
    _: KW_ONLY
    input: Annotated[
        Paths | None, Help("The corpus to time on, best a treebank. By default, the small sample.")
    ] = None
    train: Annotated[
        Paths | None, Help("The treebank for the probe's epoch. By default, --input.")
    ] = None
    model: Annotated[ModelSource, Help("A Hugging Face model's name, or a folder.")] = DEFAULT_MODEL
    cases: Annotated[Sequence[CaseName] | CaseName, Help("What to time.")] = _CASES
    peers: Annotated[
        Sequence[Peer] | Peer, Help("Whom to time it against, as far as they are installed.")
    ] = _PEERS
    repeats: Annotated[
        int, Help("Timed runs of each contender; in ablation, at most 3.", minimum=1)
    ] = 10
    tokens: Annotated[
        int | None,
        Help(
            "Tokens in the cases that take a part of the corpus, or make inputs from its words."
            " By default 4,096 on a CPU and 262,144 on an accelerator.",
            minimum=512,
        ),
    ] = None
