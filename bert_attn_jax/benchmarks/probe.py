"""An epoch of the distance probe, on the training loop and from a store, as the command runs it."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from bert_attn_jax.benchmarks.contender import Answer, random_projection
from bert_attn_jax.benchmarks.ours import JaxContender
from bert_attn_jax.benchmarks.workload import checked_positions
from bert_attn_jax.pipelines.extract import extract
from bert_attn_jax.probes.devices import view
from bert_attn_jax.probes.examples import Examples
from bert_attn_jax.probes.schedule import Schedule
from bert_attn_jax.probes.structural import COMPILE_COST, gold_fields
from bert_attn_jax.probes.sweep import Member, hidden_field
from bert_attn_jax.probes.training import Loop, Training
from bert_attn_jax.probes.treebank import Treebank

_NEVER = 10**6


class Epoch(JaxContender):
    """On the embedding output, which is quick to extract and as slow to train on as any layer.

    Like its peer, it takes one device.
    """

    def __init__(self, model: str, path: Path, features: Path, rank: int, batch_size: int) -> None:
        only_hidden: dict[str, Any] = {"level": "word", "layers": "none", "hidden_layers": 0}
        store = extract(path, features, model=model, progress=False, **only_hidden)
        treebank = Treebank(store, one_root=True)
        fields = {hidden_field(0): treebank.hidden()[0]} | gold_fields(treebank.trees)
        self._examples = Examples(treebank.sizes, fields)
        self._start = random_projection(rank, store[0].hidden.shape[-1])
        schedule = Schedule(patience=_NEVER, epochs=_NEVER)
        self._trainee = Member("distance", 0, rank, 0).trainee(self._start.shape[1], schedule)
        loop = Loop(batch_size=batch_size, compile_cost=COMPILE_COST, devices=1, progress=False)
        self._training = Training([self._trainee], self._examples, None, loop)

    def run(self) -> None:
        self._training.run_epoch()

    def answer(self) -> Answer:
        positions = np.array(checked_positions(len(self._examples)))
        width = int(self._examples.sizes[positions].max())
        arrays = self._examples.padded(self._trainee.inputs.values(), positions, width)
        example = view(jax.device_put(arrays), self._trainee.inputs)
        with jax.default_matmul_precision("highest"):
            losses = jax.vmap(self._trainee.loss, (None, 0))({"matrix": self._start}, example)
        return {"log_loss": np.log(np.mean(losses))}
