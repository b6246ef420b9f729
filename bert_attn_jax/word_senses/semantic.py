"""The semantic probe: a projection that parts a word's senses (Coenen et al., section 4.2.1).

    loss = mean over different-sense pairs of clamp(cos) − mean over same-sense pairs of clamp(cos)

Both occurrences of a pair are of one word. An example is a pack of occurrences of a few words.
"""

from collections.abc import Mapping
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

Clamp = Literal["two_sided", "one_sided"]

# Arrays by `kind` hold the same-sense pairs' entry, then the different-sense pairs'.
ByKind = Float[np.ndarray, " kind"]


def random_projection(
    dim: int, rank: int, seed: int, draw: int = 0
) -> Float[np.ndarray, "dim rank"]:
    """Gaussian, with columns of about unit length. Training starts from draw 0."""
    # A stream of its own, or a structural probe with this seed would start out parallel to it.
    random = np.random.default_rng([seed, 0x5E45E, rank, draw])
    return (random.standard_normal((dim, rank)) / np.sqrt(dim)).astype(np.float32)


def pair_kinds(
    words: Int[Any, " occurrence"], senses: Int[Any, " occurrence"]
) -> tuple[Bool[Any, "occurrence occurrence"], Bool[Any, "occurrence occurrence"]]:
    """Which pairs have the same sense, and which the same word in different senses; each once."""
    order = np.arange(len(words))
    same_word = (words[:, None] == words[None, :]) & (order[:, None] < order[None, :])
    same_sense = senses[:, None] == senses[None, :]
    return same_word & same_sense, same_word & ~same_sense


def clamp_bounds(means: ByKind, margin: float, clamp: Clamp) -> Float[np.ndarray, "kind 2"]:
    """The lowest and highest cosine that count, around each kind's mean before training.

    A one-sided clamp stops rewarding a pair that is good enough, but never gives up on a bad one.
    """
    bounds = means[:, None] + np.array([-margin, margin])
    if clamp == "one_sided":
        bounds[0, 0], bounds[1, 1] = -np.inf, np.inf
    return bounds.astype(np.float32)


def semantic_loss(
    parameters: Mapping[str, Array], example: Mapping[str, Array]
) -> Float[Array, ""]:
    """One pack's share of the loss. Padding, where `mask` is false, is in no pair.

    `pairs` is the mean number of pairs of each kind in a pack. Dividing by it, rather than by
    this pack's own numbers, makes the mean over packs a mean over pairs.
    """
    points = example["hidden"].astype(jnp.float32) @ parameters["projection"]
    gram = points @ points.T
    # The floor keeps the gradient finite on padding, whose points are zero.
    lengths = jnp.sqrt(jnp.maximum(jnp.sum(points**2, axis=-1), 1e-12))
    cosines = gram / (lengths[:, None] * lengths[None, :])
    real = example["mask"][:, None] & example["mask"][None, :]
    same, different = (
        jnp.sum(jnp.where(pairs & real, jnp.clip(cosines, *example["bounds"][kind]), 0))
        / example["pairs"][kind]
        for kind, pairs in enumerate(pair_kinds(example["words"], example["senses"]))
    )
    return different - same
