"""What the commands that train probes share: the loop's settings, and saving."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from bert_attn_jax.probes.examples import Examples
from bert_attn_jax.probes.saved import SUFFIX, caution_if_gaining, write_learned
from bert_attn_jax.probes.schedule import Schedule
from bert_attn_jax.probes.scoring import Scoring
from bert_attn_jax.probes.training import Loop, Trained, Trainee, train
from bert_attn_jax.results.common import Format
from bert_attn_jax.settings.probes import ProbeSettings


class Probing(Scoring):
    @property
    def settings(self) -> ProbeSettings:
        return cast(ProbeSettings, self.run.settings)

    def schedule(self, least_gain: float = 1e-4) -> Schedule:
        settings = self.settings
        rate, decay = settings.learning_rate, settings.rate_decay
        return Schedule(rate, decay, settings.patience, settings.epochs, least_gain)

    def loop(self, *marks: str) -> Loop:
        """`marks` tell these examples from others that the same inputs once gave."""
        identity = self.run.output.identity
        return Loop(
            batch_size=self.settings.batch_size,
            seed=self.settings.seed,
            checkpoints=self.run.output.work_folder("checkpoints"),
            checkpoint_seconds=self.settings.checkpoint_seconds,
            # The run has already compared its settings, by rules that allow for later releases.
            identity=[identity["model"], identity["inputs"], *marks],
            progress=self.settings.progress,
        )

    def train(
        self,
        trainees: Sequence[Trainee],
        examples: Mapping[str, Examples],
        compile_cost: float,
        *marks: str,
    ) -> dict[str, Trained]:
        loop = dataclasses.replace(self.loop(*marks), compile_cost=compile_cost)
        trained = train(trainees, examples["train"], examples["dev"], loop)
        caution_if_gaining(self.run, trained, self.settings.epochs)
        return trained

    def save(
        self,
        name: str,
        kind: str,
        arrays: Mapping[str, np.ndarray],
        details: Mapping[str, Any],
        layer: int | None = None,
    ) -> str:
        """Writes a probe, and returns its path within the output folder."""
        file = f"probes/{name}{SUFFIX}"
        write_learned(self.run, file, kind, arrays, layer, details)
        return file

    def scores_of(self, entry: Any) -> dict[str, Any]:
        return {split: entry[split] for split in self.scored}

    def write_curves(self, format_: Format[Any], trained: Mapping[str, Trained]) -> None:
        header = ("probe", "epoch", "learning_rate", "train_loss", "dev_loss")
        curves = (
            (probe, i + 1, history.learning_rate[i], history.train_loss[i], history.dev_loss[i])
            for probe, (_, history) in trained.items()
            for i in range(history.epochs)
        )
        self.run.folder.write_csv(f"{format_.name}_curves.csv", header, curves)
