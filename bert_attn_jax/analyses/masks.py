"""What a model's masks leave possible, worked out on the host for baselines and ceilings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int

from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.store.masks import permitted_rows


@dataclass(frozen=True)
class Masks:
    causal: bool
    # For each layer, the greatest distance between two pieces that may attend; None for any.
    windows: Sequence[int | None]

    @property
    def has_windows(self) -> bool:
        return any(window is not None for window in self.windows)

    @property
    def forbid_pairs(self) -> bool:
        return self.causal or self.has_windows

    def extents(self, length: int) -> Int[np.ndarray, "2 layer piece"]:
        """The first and the last piece that each piece of an input may attend to."""
        back = np.array([length if window is None else window for window in self.windows])[:, None]
        places, ahead = np.arange(length)[None, :], back * (not self.causal)
        return np.stack([places - back, places + ahead]).clip(0, length - 1)

    def reach(
        self, sequence: Encoded, pairs: Int[np.ndarray, "2 *pair"], pooling: str
    ) -> Bool[np.ndarray, "*pair layer"]:
        """Whether the first word of each pair may attend to the second."""
        sizes, cells = np.array(sequence.row_sizes), tuple(np.array(sequence.word_rows)[pairs])
        found = {
            window: permitted_rows(sizes, causal=self.causal, window=window, pooling=pooling)[cells]
            for window in set(self.windows)
        }
        return np.stack([found[window] for window in self.windows], axis=-1)
