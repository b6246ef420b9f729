"""Our side of the ablation's case. It also writes the masked inputs, for the peer to read."""

from pathlib import Path
from typing import Any

import numpy as np

from bert_attn_jax.analyses.importance import piece_targets
from bert_attn_jax.benchmarks.contender import Answer
from bert_attn_jax.benchmarks.ours import OnEngine
from bert_attn_jax.benchmarks.workload import Inputs
from bert_attn_jax.engine.edits import EditingEngine, Edits
from bert_attn_jax.engine.reducer import Needs
from bert_attn_jax.experiments.ablation import LossTally
from bert_attn_jax.experiments.head_sets import each_head_alone
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.runs.ledger import Totals


class Ablation(OnEngine):
    """`ablate`'s main pass, with the backward pass for the gradient's estimate."""

    def __init__(self, targets: Path, **arguments: Any) -> None:
        super().__init__(**arguments)
        config, prepared = self.model.config, map(piece_targets(self.model, 0), self.sequences)
        self.sequences = [one for one in prepared if isinstance(one, Encoded)]
        records = [
            {"ids": s.ids, "targets": s.targets, "pieces": len(s.ids)} for s in self.sequences
        ]
        Inputs.write(targets, records)
        self.engine = EditingEngine(self.model, self.settings)
        alone = each_head_alone(config.layers, config.heads)
        fill = np.zeros((config.layers, config.heads, config.head_dim))
        needs = Needs.all_heads(config, gradients=True)
        self._edits = Edits(needs, alone, fill, np.zeros_like(alone[0]))

    def run(self) -> None:
        self._totals: Totals = {}
        for batch in self.engine.run(self.sequences, [self._edits]):
            LossTally(0)(self._totals, batch)

    def answer(self) -> Answer:
        return {"losses": self._totals["losses"].sum(axis=0) / len(self.sequences)}
