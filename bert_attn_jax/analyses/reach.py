"""How far each head looks: its mean attention distance."""

from dataclasses import dataclass

import jax.numpy as jnp

from bert_attn_jax.analyses.inputs import Setup
from bert_attn_jax.analyses.means import Described, MeanOverInputs
from bert_attn_jax.engine.reducer import Arrays, Bin, Maps, Reducer
from bert_attn_jax.results.attention import means_format


@dataclass(frozen=True)
class ReachReducer(Reducer):
    """(1/T) Σ_i Σ_j a[i,j]·|i − j|, for an input of T pieces, special ones included."""

    def reduce(self, bin_: Bin, maps: Maps, labels: Arrays) -> Arrays:
        gaps = jnp.abs(bin_.positions[:, None] - bin_.positions[None, :])
        by_piece = (maps.weighted * gaps[None]).sum(axis=-1)
        return {"distance": bin_.sum_by_slot(by_piece) / bin_.lengths[None, :]}


class Reach(MeanOverInputs):
    title = "How far heads look"
    format = means_format("reach")
    described = (
        Described(
            "distance",
            "Mean distance, in pieces",
            "How many pieces away a head's attention goes, on average. Attention to special tokens"
            " counts too, and the distance grows with the length of the inputs.",
        ),
    )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, ReachReducer(setup.needs))


ANALYSIS = Reach
