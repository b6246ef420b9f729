"""The Jensen-Shannon divergence between every two heads (Clark et al., section 6)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from jaxtyping import Array

from bert_attn_jax.analyses.analysis import AttentionReducer, Outputs, Result, Totals
from bert_attn_jax.analyses.divergence import summed_divergences, unfold, working_bytes
from bert_attn_jax.analyses.resampling import FEWEST_GROUPS, rounded
from bert_attn_jax.engine.reducer import Activations
from bert_attn_jax.model.encoded import Encoded


@dataclass(frozen=True)
class DistanceReducer(AttentionReducer):
    # Under vmap, every input would loop for as long as the longest.
    one_at_a_time: ClassVar[bool] = True

    def reduce(self, seen: Activations, labels: Mapping[str, Array]) -> Mapping[str, Array]:
        attention = self.weighted(seen).attention
        size = attention.shape[-1]
        maps = attention.reshape(-1, size, size)
        return {"divergence": summed_divergences(maps, seen.length)}

    def working_bytes(self, length: int) -> int:
        return working_bytes(len(self.needs.layers) * len(self.needs.heads), length)


@dataclass(frozen=True)
class Distances:
    """The mean over all the corpus's pieces: D = Σ x / Σ T, for inputs with sums x and T pieces.

    A bootstrap's groups would hold a hundred copies of the matrix. Its limit needs only two more:
    over n inputs, the variance of D is n / (n − 1) · Σ (x − D·T)² / (Σ T)².
    """

    reducer: DistanceReducer

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Totals:
        sums = outputs["divergence"].astype(np.float64)
        lengths = np.array([len(sequence.ids) for sequence in sequences], np.int64)
        return {
            "inputs": np.asarray(len(sequences), np.int64),
            "pieces": np.asarray(lengths.sum()),
            "squared_pieces": np.asarray(np.square(lengths).sum()),
            "sums": sums.sum(axis=0),
            "squares": np.square(sums).sum(axis=0),
            "products": np.einsum("s,s...->...", lengths, sums),
        }

    def finalize(self, totals: Totals) -> Result:
        heads = len(self.reducer.needs.layers) * len(self.reducer.needs.heads)
        inputs, pieces = int(totals["inputs"]), int(totals["pieces"])
        mean = totals["sums"] / pieces
        half_width = None
        if inputs >= FEWEST_GROUPS:
            residuals = totals["squares"] - 2 * mean * totals["products"]
            residuals = np.maximum(residuals + np.square(mean) * totals["squared_pieces"], 0)
            error = np.sqrt(residuals * inputs / (inputs - 1)) / pieces
            half_width = rounded(unfold(1.96 * error, heads))
        return {
            "inputs": inputs,
            "pieces": pieces,
            "divergence": rounded(unfold(np.maximum(mean, 0), heads)),
            "interval_half_width": half_width,
        }
