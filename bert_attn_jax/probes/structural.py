"""Hewitt and Manning's distance and depth probes, for one padded sentence.

`example["hidden"]` has a vector for each word, and `example["mask"]` is true on real words.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from bert_attn_jax.probes.devices import Example, Parameters
from bert_attn_jax.probes.examples import Field
from bert_attn_jax.probes.trees import Tree
from bert_attn_jax.settings.probes import Task

TASKS: tuple[Task, ...] = ("distance", "depth")
INITIAL_RANGE = 0.05
# See `training.Loop`. These steps compile fast, and there are many epochs to repay that.
COMPILE_COST = 0.01


def initial_parameters(dim: int, rank: int, seed: int) -> Parameters:
    """B, as [rank, dim]: on a CPU its gradient is a third faster that way round."""
    values = np.random.default_rng(seed).uniform(-INITIAL_RANGE, INITIAL_RANGE, (rank, dim))
    return {"matrix": values.astype(np.float32)}


def gold_fields(trees: Sequence[Tree]) -> dict[str, Field]:
    """What each task predicts, under the task's name."""
    return {
        "distance": Field(lambda index: trees[index].distances, (0, 1)),
        "depth": Field(lambda index: trees[index].depths),
    }


@jax.custom_vjp
def squared_distances(points: Float[Array, "word rank"]) -> Float[Array, "word word"]:
    """‖p_i − p_j‖² = G_ii + G_jj − 2 G_ij with G = P Pᵀ, which forms no vector for a pair."""
    gram = points @ points.T
    norms = jnp.where(jnp.eye(len(gram), dtype=bool), gram, 0).sum(axis=1)
    return norms[:, None] + norms[None, :] - 2 * gram


def _distances_gradient(
    points: Float[Array, "word rank"], cotangent: Float[Array, "word word"]
) -> tuple[Float[Array, "word rank"]]:
    """2 Σ_j (c_ij + c_ji)(p_i − p_j): one product, where automatic differentiation takes two."""
    both = cotangent + cotangent.T
    return (2 * (both.sum(axis=1, keepdims=True) * points - both @ points),)


squared_distances.defvjp(lambda points: (squared_distances(points), points), _distances_gradient)


def decayed(
    vectors: Float[Array, "word dim"], mask: Bool[Array, " word"]
) -> Float[Array, "word dim"]:
    """Each word's mean over the sentence, with weights that halve with each word of distance."""
    position = jnp.arange(len(mask))
    weights = jnp.exp2(-jnp.abs(position[:, None] - position[None, :]).astype(jnp.float32))
    weights = jnp.where(mask[None, :] | ~mask[:, None], weights, 0)
    return weights / weights.sum(axis=1, keepdims=True) @ vectors


@dataclass(frozen=True)
class Structural:
    """Predicts ‖B(h_i − h_j)‖² for each pair of words, or ‖B h_i‖² for each word."""

    task: str
    decay: bool = False

    def __call__(self, parameters: Parameters, example: Example) -> Array:
        hidden = example["hidden"].astype(jnp.float32)
        points = jnp.einsum("wd,rd->wr", hidden, parameters["matrix"])
        if self.decay:
            # Both maps are linear, and averaging after the projection is the cheaper order.
            points = decayed(points, example["mask"])
        if self.task == "depth":
            return jnp.square(points).sum(axis=-1)
        return squared_distances(points)


@dataclass(frozen=True)
class StructuralLoss:
    """The mean of |predicted − gold| over the n real words, or over their n² pairs."""

    probe: Structural

    def __call__(self, parameters: Parameters, example: Example) -> Float[Array, ""]:
        mask, count = example["mask"], example["mask"].sum()
        if self.probe.task == "distance":
            mask, count = mask[:, None] & mask[None, :], count**2
        error = jnp.abs(self.probe(parameters, example) - example["gold"].astype(jnp.float32))
        return jnp.where(mask, error, 0).sum() / count
