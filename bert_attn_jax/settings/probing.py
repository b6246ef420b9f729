"""The settings that the three commands for treebank probes share."""

from dataclasses import dataclass
from typing import Annotated

from bert_attn_jax.settings.base import Help, Paths
from bert_attn_jax.settings.common import CacheDir, OutputDir, RunSettings

LearningRate = Annotated[float, Help("Adam's rate at the start.", minimum=1e-12, maximum=1e6)]
RateDecay = Annotated[
    float,
    Help("What the rate is multiplied by after an epoch with no gain on dev.", 0.001, 1),
]
Patience = Annotated[
    int, Help("A probe stops after this many epochs in a row with no gain on dev.", minimum=1)
]


@dataclass(frozen=True, kw_only=True)
class ProbeSettings(RunSettings):
    train: Annotated[Paths, Help("Treebank files to train on.", decides_result=False)]
    dev: Annotated[
        Paths,
        Help("Treebank files that decide when to stop, and are scored.", decides_result=False),
    ]
    output_dir: OutputDir
    test: Annotated[
        Paths | None, Help("Treebank files that are only scored.", decides_result=False)
    ] = None
    cache_dir: CacheDir = None
    batch_size: Annotated[
        int, Help("Sentences in a training step, over all devices together.", minimum=1)
    ] = 20
    epochs: Annotated[int, Help("The most passes over the training data.", minimum=1)] = 40
    learning_rate: LearningRate = 0.001
    rate_decay: RateDecay = 0.1
    patience: Patience = 5
    checkpoint_seconds: Annotated[
        float,
        Help("Seconds of training between checkpoints.", minimum=0, decides_result=False),
    ] = 60
    report: Annotated[bool, Help("Draw the figures and report.html.", decides_result=False)] = True
