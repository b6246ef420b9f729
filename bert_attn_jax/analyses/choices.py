"""Which word a head attends to most."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bert_attn_jax.engine.places import Places
from bert_attn_jax.engine.reducer import Arrays, Bin, Maps, Outputs, Reducer


@dataclass(frozen=True)
class ChoiceReducer(Reducer):
    """For each word, the row that each *system* chooses: a kind of choice, by one head.

    Its output `rows` is [row, system] for each input, by kind and then by layer and head. Rows are
    numbered within the input, and -1 is no choice.
    """

    pooling: str

    def candidates(self, bin_: Bin, labels: Arrays) -> list[tuple[Bool[Array, "row row"], int]]:
        """For each kind of choice, the entries that may be chosen and the axis that they lie on."""
        raise NotImplementedError

    def reduce(self, bin_: Bin, maps: Maps, labels: Arrays) -> Arrays:
        by_word = bin_.word_attention(maps.weighted, self.pooling)
        kinds = self.candidates(bin_, labels)
        rows = jnp.stack([most_attended(by_word, *kind, bin_.platform) for kind in kinds], 1)
        starts = jnp.arange(len(bin_.ids)) - bin_.positions
        return {"rows": jnp.where(rows < 0, -1, rows - starts[None, None, :]).astype(jnp.int16)}

    def wanted(self, bins: Bin) -> Bool[np.ndarray, "device bin piece"]:
        return np.asarray(bins.mask)

    def arrange(self, cells: Int[Array, "layer head kind row"]) -> Int[Array, "row system"]:
        return jax.lax.collapse(cells.transpose(3, 2, 0, 1), 1)

    def collect(self, found: Mapping[str, Sequence[np.ndarray]], places: Places) -> Outputs:
        (rows,) = found["rows"]
        return {"rows": [rows[device, run] for device, run in places.runs(places.lengths)]}


def most_attended(
    maps: Float[Array, "head row row"], allowed: Bool[Array, "row row"], axis: int, platform: str
) -> Int[Array, "head row"]:
    """The argmax along `axis` among the allowed entries. Ties go left; -1 if there is none."""
    masked, size = jnp.where(allowed[None], maps, -1), maps.shape[-1]
    if platform == "gpu":
        return jnp.where(allowed.any(axis=axis)[None], masked.argmax(axis=axis), -1)
    # XLA vectorises a maximum and a minimum on a CPU, but not its argmax.
    places = jnp.arange(size, dtype=jnp.float32)
    places = places[None, None, :] if axis == -1 else places[None, :, None]
    is_highest = (masked == masked.max(axis=axis, keepdims=True)) & allowed[None]
    first = jnp.where(is_highest, places, size).min(axis=axis)
    return jnp.where(first < size, first, -1).astype(jnp.int32)
