"""Which word a head attends to most."""

from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def most_attended(
    maps: Float[Array, "layer head row row"], allowed: Bool[Array, "row row"], axis: int = -1
) -> Int[Array, "layer head row"]:
    """The argmax along `axis` among the allowed entries. Ties go left; -1 if there is none.

    A maximum and then a minimum, because XLA vectorises those on a CPU, but not its argmax.
    """
    size = maps.shape[-1]
    masked = jnp.where(allowed[None, None], maps, -1)
    places = jnp.arange(size, dtype=jnp.float32)
    places = places[None, None, None, :] if axis == -1 else places[None, None, :, None]
    highest = masked.max(axis=axis, keepdims=True)
    first = jnp.where(masked == highest, places, size).min(axis=axis)
    chosen = jnp.where((highest.squeeze(axis) >= 0) & (first < size), first, -1)
    return chosen.astype(jnp.int16)


def by_system(choices: Sequence[Int[Array, "layer head row"]]) -> Int[Array, "row system"]:
    """A column for each kind of choice and each head, in that order."""
    return jnp.stack(choices).reshape(-1, choices[0].shape[-1]).T
