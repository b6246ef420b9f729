"""Distances between heads, from maps that are already stored."""

from collections.abc import Iterable

import jax
import numpy as np
from jaxtyping import Float64

from bert_attn_jax.analyses.divergence import summed_divergences, unfold
from bert_attn_jax.engine.compilation_cache import use_compilation_cache
from bert_attn_jax.store.item import Item

_UNIFORM_SHARE = 0.001

_summed_divergences = jax.jit(summed_divergences)


def head_distances(items: Iterable[Item], *, smoothed_sum: bool) -> Float64[np.ndarray, "a b"]:
    """The Jensen-Shannon divergence of two heads' rows, as a mean over all rows.

    With `smoothed_sum` it is Clark et al.'s: a sum, after mixing in 0.1% of uniform attention.
    """
    use_compilation_cache()
    total, rows, heads = np.zeros(()), 0, 0
    for item in items:
        attention = item.attention
        length = attention.shape[-1]
        maps = attention.reshape(-1, length, length).astype(np.float32)
        if smoothed_sum:
            maps = (1 - _UNIFORM_SHARE) * maps + _UNIFORM_SHARE / length
        # Padding costs no arithmetic there, whereas each new size is compiled anew.
        padding = (0, max(32, 1 << (length - 1).bit_length()) - length)
        sums = _summed_divergences(np.pad(maps, ((0, 0), padding, padding)), length)
        total, rows, heads = total + np.asarray(sums, np.float64), rows + length, len(maps)
    return unfold(np.maximum(total, 0) / (1 if smoothed_sum else rows), heads)
