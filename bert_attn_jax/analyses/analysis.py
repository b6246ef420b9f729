"""The three steps of an analysis: reduce on the device, tally on the host, divide at the end."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import jax
import numpy as np

from bert_attn_jax.engine.reducer import Activations, Reducer
from bert_attn_jax.model.encoded import Encoded

FORMAT_VERSION = 1
_ENTRIES_AT_ONCE = 2**22

# int64 or float64 arrays that add up across batches, chunks and hosts. An absent key is zero.
Totals = Mapping[str, np.ndarray]
# What a reducer gave for each sequence of a batch, stacked along the first axis.
Outputs = Mapping[str, np.ndarray]
Result = dict[str, Any]
# Followed by a sampled input's position: its predictions, which only one batch ever adds to.
EXAMPLE = "example:"


class Analysis(Protocol):
    @property
    def reducer(self) -> Reducer: ...

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Totals:
        """One batch's totals. They may depend on each sequence, never on its neighbours."""

    def finalize(self, totals: Totals) -> Result: ...


@dataclass(frozen=True)
class AttentionReducer(Reducer):
    """Hands each input's result to the host, which knows its group and its labels."""

    summed: ClassVar[bool] = False

    def weighted(self, seen: Activations) -> Activations:
        return seen.norm_weighted() if self.needs.value_norms else seen

    def by_layer(self, function: Callable[[Activations], Any], seen: Activations) -> Any:
        """`function` of the weighted maps. It gives arrays whose first axis is the layer.

        A long input goes a layer at a time, so that what is derived from its maps stays small.
        """
        if seen.attention.size <= _ENTRIES_AT_ONCE:
            return function(self.weighted(seen))

        def of_one(layer: Any) -> Any:
            attention, norms = jax.tree.map(lambda array: array[None], layer)
            found = function(self.weighted(replace(seen, attention=attention, value_norms=norms)))
            return jax.tree.map(lambda array: array[0], found)

        return jax.lax.map(of_one, (seen.attention, seen.value_norms))
