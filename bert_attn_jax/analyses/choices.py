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
    """For each word, the word that each *system* chooses: a kind of choice, by one head.

    Its output `words` is [word, system] for each input, by kind and then by layer and head. Words
    count from 1, as in CoNLL, and -1 is no choice. For a pair of segments, it means nothing.
    """

    pooling: str

    def candidates(self, bin_: Bin, labels: Arrays) -> list[tuple[Bool[Array, "row row"], int]]:
        """For each kind of choice, the entries that may be chosen and the axis that they lie on."""
        raise NotImplementedError

    def reduce(self, bin_: Bin, maps: Maps, labels: Arrays) -> Arrays:
        by_word = bin_.word_attention(maps.weighted, self.pooling)
        kinds = self.candidates(bin_, labels)
        if (permitted := bin_.permitted_rows(self.pooling)) is not None:
            kinds = [(allowed & permitted, axis) for allowed, axis in kinds]
        rows = jnp.stack([most_attended(by_word, *kind, bin_.platform) for kind in kinds], 1)
        before_first = jnp.arange(len(bin_.ids)) - bin_.positions + bin_.opening - 1
        words = jnp.where(rows < 0, -1, rows - before_first[None, None, :])
        return {"words": words.astype(jnp.int16)}

    def wanted(self, bins: Bin) -> Bool[np.ndarray, "device bin row"]:
        return np.asarray(bins.is_word)

    def arrange(self, cells: Int[Array, "layer head kind word"]) -> Int[Array, "word system"]:
        return jax.lax.collapse(cells.transpose(3, 2, 0, 1), 1)

    def collect(self, found: Mapping[str, Sequence[np.ndarray]], places: Places) -> Outputs:
        (words,) = found["words"]
        return {"words": [words[device, run] for device, run in places.runs(places.words)]}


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
