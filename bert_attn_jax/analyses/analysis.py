"""The three steps of an analysis: reduce on the device, tally on the host, divide at the end."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from bert_attn_jax.engine.reducer import Outputs, Reducer
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.runs.totals import SomeRows

FORMAT_VERSION = 1

# int64 or float64 arrays that add up across batches, chunks and hosts. An absent key is zero.
Totals = Mapping[str, np.ndarray]
# What one batch adds to the totals.
Increments = Mapping[str, np.ndarray | SomeRows]
Result = dict[str, Any]
# Followed by a sampled input's position: its predictions, which only one batch ever adds to.
EXAMPLE = "example:"


class Analysis(Protocol):
    @property
    def reducer(self) -> Reducer: ...

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Increments:
        """One batch's totals. They may depend on each sequence, never on its neighbours."""

    def finalize(self, totals: Totals) -> Result: ...
