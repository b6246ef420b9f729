"""The device's work on one share of a batch, as pure functions.

Each is compiled once for a batch shape and then called for every layer. That compiles far faster
than twelve unrolled blocks, and unlike `lax.scan` it copies no weights and can stop anywhere.
"""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from bert_attn_jax.engine.batching import Batch
from bert_attn_jax.engine.reducer import Activations, Needs, Reducer
from bert_attn_jax.model.encoder import (
    Block,
    Embeddings,
    MaskedLMHead,
    attention_map,
    mix_values,
)

Flat = Float[Array, "buffer dim"]
Maps = Float[Array, "slot head length length"]
Arrays = Mapping[str, Array]


class Kept(NamedTuple):
    """What the reducers need of a pass through the encoder, by layer number."""

    attention: dict[int, Maps]
    hidden: dict[int, Flat]
    value_norms: dict[int, Float[Array, "buffer head"]]
    gradients: dict[int, Maps]


class _Slots(NamedTuple):
    """`Activations` with a leading axis for the slots, and with their layers still apart."""

    ids: Int[Array, "slot length"]
    length: Int[Array, " slot"]
    row_of_piece: Int[Array, "slot length"]
    is_special: Bool[Array, "slot length"]
    attention: list[Maps]
    hidden: list[Float[Array, "slot length dim"]]
    value_norms: list[Float[Array, "slot head length"]]
    gradients: list[Maps]


def embed(embeddings: Embeddings, batch: Batch, *, precision: str) -> Flat:
    return embeddings(batch.ids, batch.positions, batch.segments)


def attend(block: Block, batch: Batch, x: Flat, *, precision: str) -> Maps:
    queries = block.by_head(block.query, x, precision)[batch.spread]
    keys = block.by_head(block.key, x, precision)[batch.spread]
    return jax.vmap(functools.partial(attention_map, precision=precision))(
        queries, keys, batch.mask
    )


def advance(block: Block, batch: Batch, x: Flat, attention: Maps, *, precision: str) -> Flat:
    values = block.by_head(block.value, x, precision)[batch.spread]
    mixed = jax.vmap(functools.partial(mix_values, precision=precision))(attention, values)
    return block.finish(x, mixed[batch.slot_of_piece, batch.positions], precision)


def value_norms(
    block: Block, batch: Batch, x: Flat, *, precision: str
) -> Float[Array, "buffer head"]:
    return block.value_norms(block.by_head(block.value, x, precision))


def loss_gradient(head: MaskedLMHead, batch: Batch, x: Flat, *, precision: str) -> Flat:
    """∂L/∂x, where L adds up each sequence's mean cross-entropy over its targets."""
    is_target = (batch.targets >= 0).astype(jnp.float32)
    counts = jax.ops.segment_sum(is_target, batch.slot_of_piece, batch.mask.shape[0])
    weights = is_target / jnp.maximum(counts, 1)[batch.slot_of_piece]

    def loss(x: Flat) -> Float[Array, ""]:
        scores = jax.nn.log_softmax(head(x, precision))
        chosen = jnp.take_along_axis(scores, jnp.maximum(batch.targets, 0)[:, None], axis=1)
        return -(chosen[:, 0] * weights).sum()

    return jax.grad(loss)(x)


def retreat(
    block: Block, batch: Batch, x: Flat, output_gradient: Flat, *, precision: str
) -> tuple[Flat, Maps]:
    """One block backwards: the gradients at its input and at its attention."""
    attention, back_through_map = jax.vjp(lambda x: attend(block, batch, x, precision=precision), x)
    _, back = jax.vjp(functools.partial(advance, block, batch, precision=precision), x, attention)
    direct, at_attention = back(output_gradient)
    real = batch.mask[:, None, :, None] & batch.mask[:, None, None, :]
    return direct + back_through_map(at_attention)[0], jnp.where(real, at_attention, 0)


def reduce(
    batch: Batch, kept: Kept, labels: tuple[Arrays, ...], *, reducers: tuple[Reducer, ...], dim: int
) -> tuple[tuple[Arrays, ...], Bool[Array, " 1"]]:
    """Each reducer's results, and whether the activations were finite."""
    with jax.default_matmul_precision("highest"):
        results = tuple(
            _apply(reducer, _slots(batch, kept, reducer.needs), its_labels, dim)
            for reducer, its_labels in zip(reducers, labels, strict=True)
        )
    # A NaN spreads to all later layers, so the last of each kind tells.
    last = [by_layer[max(by_layer)].sum() for by_layer in kept if by_layer]
    return results, jnp.isfinite(jnp.array(last)).all()[None]


def _slots(batch: Batch, kept: Kept, needs: Needs) -> _Slots:
    def padded(flat: Array) -> Array:
        return jnp.where(batch.mask[:, :, None], flat[batch.spread], 0)

    return _Slots(
        ids=jnp.where(batch.mask, batch.ids[batch.spread], 0),
        length=batch.mask.sum(axis=1),
        row_of_piece=jnp.where(batch.mask, batch.row_of_piece[batch.spread], -1),
        is_special=batch.mask & batch.is_special[batch.spread],
        attention=[kept.attention[layer] for layer in needs.layers],
        hidden=[padded(kept.hidden[layer]) for layer in needs.hidden_layers],
        value_norms=[padded(kept.value_norms[n]).mT for n in needs.layers if needs.value_norms],
        gradients=[kept.gradients[layer] for layer in needs.layers if needs.gradients],
    )


def _activations(slot: _Slots, needs: Needs, dim: int) -> Activations:
    """Of one slot. Stacking only here spares a loop over the slots a copy of the whole batch."""
    length = len(slot.ids)

    def chosen_heads(by_layer: list[Array]) -> Array:
        if not by_layer:
            return jnp.zeros((0, 0, length, length))
        if needs.heads != tuple(range(1, len(by_layer[0]) + 1)):
            by_layer = [layer[jnp.array(needs.heads) - 1] for layer in by_layer]
        return jnp.stack(by_layer)

    return Activations(
        ids=slot.ids,
        length=slot.length,
        row_of_piece=slot.row_of_piece,
        is_special=slot.is_special,
        attention=chosen_heads(slot.attention),
        hidden=jnp.stack(slot.hidden) if slot.hidden else jnp.zeros((0, length, dim)),
        value_norms=chosen_heads(slot.value_norms) if needs.value_norms else None,
        gradients=chosen_heads(slot.gradients) if needs.gradients else None,
    )


def _apply(reducer: Reducer, slots: _Slots, labels: Arrays, dim: int) -> Arrays:
    def one(slot: _Slots, labels: Arrays) -> Arrays:
        results = reducer.reduce(_activations(slot, reducer.needs, dim), labels)
        return {name: jnp.asarray(value) for name, value in results.items()}

    results = (_in_turn(one) if reducer.one_at_a_time else jax.vmap(one))(slots, labels)
    if not reducer.summed:
        return results

    def total(values: Array) -> Array:
        is_real = jnp.expand_dims(slots.length > 0, range(1, values.ndim))
        return jnp.where(is_real, values, jnp.zeros((), values.dtype)).sum(axis=0, keepdims=True)

    return jax.tree.map(total, results)


def _in_turn(one: Callable[[_Slots, Arrays], Arrays]) -> Callable[[_Slots, Arrays], Arrays]:
    def nothing(slot: _Slots, labels: Arrays) -> Arrays:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(one, slot, labels))

    return lambda slots, labels: jax.lax.map(
        lambda each: jax.lax.cond(each[0].length > 0, one, nothing, *each), (slots, labels)
    )
