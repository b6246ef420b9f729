"""The device's work on a model whose heads are edited, as pure functions like those of `step`.

An edit reaches them as arrays, so one compiled program serves every head and every set of heads.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from bert_attn_jax.engine import step
from bert_attn_jax.engine.batching import BatchArrays, Packing
from bert_attn_jax.engine.step import Work
from bert_attn_jax.model.block import Block, ByHead, Hidden
from bert_attn_jax.model.heads import Classifier


class Gate(NamedTuple):
    """One layer's edit: a head's context c becomes ξ·c + (1 − ξ)·fill."""

    xi: Float[Any, "*piece head"]
    fill: Float[Any, "head head_dim"]

    def __call__(self, context: ByHead) -> ByHead:
        xi = self.xi.reshape(-1, len(self.fill), 1)
        return xi * context + (1 - xi) * self.fill[None]


class Scored(NamedTuple):
    """The pieces at which the loss is taken, in the buffer's order. Zeros fill each up."""

    places: Int[Any, " scored"]
    targets: Int[Any, " scored"]
    # They add up to 1 for each input.
    weights: Float[Any, " scored"]
    # For a classifier that pools by the mean: the number of each piece's input, or −1 for padding.
    inputs: Int[Any, " buffer"] | None


def finish(
    block: Block,
    x: Hidden,
    context: ByHead,
    positions: Int[Array, " piece"],
    gate: Gate,
    places: Int[Array, " scored"] | None,
    *,
    work: Work,
) -> Float[Array, "row dim"]:
    """A block's second half, for all pieces or for those at `places`."""
    if places is not None:
        x, context, positions = x[places], context[places], positions[places]
    return block.finish(x, gate(context), positions, work.precision)


def losses(
    top: Sequence[Any], x: Float[Array, "row dim"], scored: Scored, *, work: Work
) -> tuple[Float[Array, " scored"], Int[Array, " scored"]]:
    """The cross-entropy and the prediction at each scored piece.

    `top` is the final norm, if any, and the head. `x` has the scored rows alone, unless the head
    pools.
    """
    *norms, head = top
    for norm in norms:
        x = norm(x, work.precision)
    if scored.inputs is not None:
        members = jnp.arange(len(scored.places))[:, None] == scored.inputs[None, :]
        x = jnp.matmul(members.astype(x.dtype), x, precision="highest")
        x = x / jnp.maximum(members.sum(axis=1, keepdims=True), 1)
    scores = (head.scores if isinstance(head, Classifier) else head)(x, work.precision)
    highest = scores.max(axis=1, keepdims=True)
    # A minimum, since XLA doesn't vectorise an argmax on a CPU.
    numbers = jnp.arange(scores.shape[1], dtype=jnp.float32)[None, :]
    predicted = jnp.where(scores == highest, numbers, scores.shape[1]).min(axis=1)
    chosen = jnp.take_along_axis(scores, scored.targets[:, None], axis=1)[:, 0]
    return jax.nn.logsumexp(scores, axis=1) - chosen, predicted.astype(jnp.int32)


def at_places(x: Hidden, places: Int[Array, " scored"], *, work: Work) -> Array:
    return x[places]


def loss_gradient(top: Sequence[Any], x: Hidden, scored: Scored, *, work: Work) -> Hidden:
    """∂L/∂x, where L adds up the inputs' losses."""

    def total(x: Hidden) -> Float[Array, ""]:
        rows = x[scored.places] if scored.inputs is None else x
        return (losses(top, rows, scored, work=work)[0] * scored.weights).sum()

    return jax.grad(total)(x)


def backward(
    block: Block, arrays: BatchArrays, x: Hidden, gate: Gate, output_gradient: Hidden, *, work: Work
) -> tuple[Hidden, Float[Array, "bin head slot"]]:
    """The gradient at a block's input, and each input's ∂L/∂ξ."""

    def forward(x: Hidden, xi: Float[Array, "piece head"]) -> Hidden:
        context, positions = step.contexts(block, arrays, x, work=work), arrays.buffer.positions
        return finish(block, x, context, positions, gate._replace(xi=xi), None, work=work)

    _, back = jax.vjp(forward, x, jnp.broadcast_to(gate.xi, (len(x), len(gate.xi))))
    gradient, by_piece = back(output_gradient)
    return gradient, step.sum_by_slot(arrays.packing, by_piece)


def context_sums(packing: Packing, context: ByHead, *, work: Work) -> Float[Array, "head head_dim"]:
    """Over the real pieces."""
    by_slot = step.sum_by_slot(packing, context.reshape(len(context), -1))
    return by_slot.sum(axis=(0, 2)).reshape(context.shape[1:])
