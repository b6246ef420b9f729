"""Which word a head attends to most."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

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
        rows = jnp.stack([most_attended(by_word, *one) for one in self.candidates(bin_, labels)], 1)
        starts = jnp.arange(len(bin_.ids)) - bin_.positions
        return {"rows": jnp.where(rows < 0, -1, rows - starts[None, None, :]).astype(jnp.int16)}

    def collect(self, found: Mapping[str, Sequence[np.ndarray]], places: Places) -> Outputs:
        layers = found["rows"]
        by_kind = [layer[..., kind, :] for kind in range(layers[0].shape[-2]) for layer in layers]
        return {"rows": [rows.reshape(len(rows), -1) for rows in places.by_piece(by_kind)]}


def most_attended(
    maps: Float[Array, "head row row"], allowed: Bool[Array, "row row"], axis: int
) -> Int[Array, "head row"]:
    """The argmax along `axis` among the allowed entries. Ties go left; -1 if there is none.

    A maximum and then a minimum, because XLA vectorises those on a CPU, but not its argmax.
    """
    size = maps.shape[-1]
    masked = jnp.where(allowed[None], maps, -1)
    places = jnp.arange(size, dtype=jnp.float32)
    places = places[None, None, :] if axis == -1 else places[None, :, None]
    is_highest = (masked == masked.max(axis=axis, keepdims=True)) & allowed[None]
    first = jnp.where(is_highest, places, size).min(axis=axis)
    return jnp.where(first < size, first, -1).astype(jnp.int32)
