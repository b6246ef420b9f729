"""The device's work on one share of a batch, as pure functions.

Each is compiled once for a batch shape and then called for every layer. That compiles far faster
than twelve unrolled blocks, and unlike `lax.scan` it copies no weights and can start or stop
anywhere. The maps never leave `layer`, unless a reducer needs all layers at once.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from bert_attn_jax.engine.batching import BatchArrays, Buffer, Packing
from bert_attn_jax.engine.reducer import AllLayersReducer, Arrays, Bin, Maps, Reducer
from bert_attn_jax.model.block import Block, ByHead, Hidden, Pairs, block_forward, mix_values

# Entries of maps that a CPU works on at once, so that they stay in a core's cache.
_ENTRIES_IN_CACHE = 2**19


@dataclass(frozen=True)
class Work:
    """What a compiled step depends on, beside its shapes."""

    precision: str
    platform: str
    # A batch's reducers, with None for those that this step doesn't serve.
    reducers: tuple[Reducer | None, ...] = ()

    @property
    def served(self) -> list[tuple[int, Reducer]]:
        return [(at, reducer) for at, reducer in enumerate(self.reducers) if reducer is not None]


class Found(NamedTuple):
    """Of one layer. Arrays are [head, bin, ...]: that way a loop over the heads copies nothing."""

    # By the reducer's place.
    results: dict[int, Arrays]
    kept: Maps | None


def embed(embeddings: Callable[..., Hidden], buffer: Buffer, *, work: Work) -> Hidden:
    return embeddings(buffer.ids, buffer.positions, buffer.segments)


def layer(
    block: Block, arrays: BatchArrays, x: Hidden, whole: Bool[Array, ""], *, work: Work
) -> tuple[Hidden, Found, Bool[Array, ""]]:
    """A block with its reducers inside, and whether its output and its maps are finite."""
    buffer, packing = arrays
    norms = _value_norms(block, packing, x, work)

    def attend(*by_piece: ByHead) -> tuple[ByHead, Found]:
        def of_heads(heads: tuple[Any, ...]) -> tuple[Array, Found]:
            numbers, queries, keys, values, its_norms = heads
            maps = _maps(block, packing, numbers, queries, keys, work)
            return _mix(maps, values, work), _reduce(packing, Maps(maps, its_norms), work)

        numbers = jnp.arange(by_piece[0].shape[1])
        heads = (numbers, *(_by_head(packing, array) for array in by_piece), norms)
        context, found = _in_groups(of_heads, heads, _heads_at_once(packing, len(numbers), work))
        return _by_piece(packing, context), found

    x, found = block_forward(block, x, buffer.positions, attend, work.precision, whole=whole)
    return x, _chosen_heads(found, work), _is_finite(x)


def hidden(packing: Packing, x: Hidden, *, work: Work) -> tuple[dict[int, Arrays], Bool[Array, ""]]:
    in_bins = jnp.where(packing.bins.mask[:, :, None], _in_bins(packing, x), 0)
    with jax.default_matmul_precision("highest"):
        found = {at: jax.vmap(one.reduce_hidden)(packing.bins, in_bins) for at, one in work.served}
    return found, _is_finite(x)


def all_layers(bins: Bin, kept: dict[int, Maps], *, work: Work) -> dict[int, Arrays]:
    def of(reducer: Reducer) -> Arrays:
        assert isinstance(reducer, AllLayersReducer)
        needs = reducer.needs
        layers = [_take(kept[number].only(needs), needs.heads) for number in needs.layers]
        return reducer.reduce_all(bins, layers, work.platform)

    with jax.default_matmul_precision("highest"):
        return {at: of(reducer) for at, reducer in work.served}


def loss_gradient(head: Callable[..., Array], buffer: Buffer, x: Hidden, *, work: Work) -> Hidden:
    """∂L/∂x, where L adds up each input's mean cross-entropy over its targets."""

    def loss(x: Hidden) -> Float[Array, ""]:
        scores = jax.nn.log_softmax(head(x, work.precision))
        chosen = jnp.take_along_axis(scores, buffer.targets[:, None], axis=1)
        return -(chosen[:, 0] * buffer.target_weights).sum()

    return jax.grad(loss)(x)


def layer_backward(
    block: Block, arrays: BatchArrays, x: Hidden, output_gradient: Hidden, *, work: Work
) -> tuple[Hidden, Found, Bool[Array, ""]]:
    """The gradient at a block's input, with the reducers of the gradient at its maps inside."""
    buffer, packing = arrays

    def forward(x: Hidden, offsets: Array) -> tuple[Hidden, Array]:
        def attend(*by_piece: ByHead) -> tuple[ByHead, Array]:
            queries, keys, values = (_by_head(packing, array) for array in by_piece)
            maps = _maps(block, packing, jnp.arange(len(queries)), queries, keys, work)
            return _by_piece(packing, _mix(maps + offsets, values, work)), maps

        return block_forward(block, x, buffer.positions, attend, work.precision)

    heads = jax.eval_shape(lambda: block.values(x, work.precision)).shape[1]
    slots = packing.bins.slot_of_piece
    offsets = jnp.zeros((heads, *slots.shape, slots.shape[1]))
    _, back, maps = jax.vjp(forward, x, offsets, has_aux=True)
    gradient, at_maps = back(output_gradient)
    real = (slots[:, :, None] == slots[:, None, :]) & packing.bins.mask[:, :, None]
    seen = Maps(maps, _value_norms(block, packing, x, work), jnp.where(real[None], at_maps, 0))
    return gradient, _chosen_heads(_reduce(packing, seen, work), work), _is_finite(gradient)


def _in_bins(packing: Packing, flat: Float[Array, "buffer *any"]) -> Array:
    if packing.spread is None:
        return flat.reshape(*packing.bins.ids.shape, *flat.shape[1:])
    return flat.at[packing.spread].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _by_head(packing: Packing, flat: Float[Array, "buffer head *any"]) -> Array:
    return jnp.moveaxis(_in_bins(packing, flat), 2, 0)


def _by_piece(packing: Packing, context: Float[Array, "head bin length head_dim"]) -> ByHead:
    flat = context.reshape(len(context), -1, context.shape[-1]).swapaxes(0, 1)
    if packing.places is None:
        return flat
    return flat.at[packing.places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _value_norms(block: Block, packing: Packing, x: Hidden, work: Work) -> Array | None:
    if not any(reducer.needs.value_norms for _, reducer in work.served):
        return None
    norms = _by_head(packing, block.value_norms(x, work.precision))
    return jnp.where(packing.bins.mask[None], norms, 0)


def _maps(
    block: Block, packing: Packing, heads: Array, queries: Array, keys: Array, work: Work
) -> Float[Array, "head bin length length"]:
    def of_bin(bin_: Bin, queries: Array, keys: Array) -> Array:
        pairs = Pairs(bin_.slot_of_piece, bin_.positions, heads)
        return block.maps(queries, keys, pairs, work.precision)

    return jax.vmap(of_bin, (0, 1, 1), 1)(packing.bins, queries, keys)


def _mix(maps: Array, values: Array, work: Work) -> Float[Array, "head bin length head_dim"]:
    return jax.vmap(functools.partial(mix_values, precision=work.precision), 1, 1)(maps, values)


def _reduce(packing: Packing, maps: Maps, work: Work) -> Found:
    results, kept = {}, None
    with jax.default_matmul_precision("highest"):
        for at, reducer in work.served:
            if isinstance(reducer, AllLayersReducer):
                kept = maps
            else:
                reduce = jax.vmap(reducer.reduce, (0, 1, 0), 1)
                results[at] = reduce(packing.bins, maps.only(reducer.needs), packing.labels[at])
    return Found(results, kept)


def _heads_at_once(packing: Packing, heads: int, work: Work) -> int:
    if work.platform != "cpu":
        return heads
    bins, length = packing.bins.ids.shape
    most = max(1, _ENTRIES_IN_CACHE // (bins * length**2))
    return max(size for size in range(1, most + 1) if heads % size == 0) if most < heads else heads


def _in_groups(function: Callable[[Any], Any], heads: tuple[Any, ...], size: int) -> Any:
    """`function` of `size` heads at a time, which are along every array's first axis."""
    if size == len(heads[0]):
        return function(heads)
    groups = jax.tree.map(lambda array: array.reshape(-1, size, *array.shape[1:]), heads)
    return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), jax.lax.map(function, groups))


def _chosen_heads(found: Found, work: Work) -> Found:
    reducers = dict(work.served)
    results = {at: _take(one, reducers[at].needs.heads) for at, one in found.results.items()}
    return found._replace(results=results)


def _take(arrays: Any, heads: Sequence[int]) -> Any:
    def take(array: Array) -> Array:
        return array if len(heads) == len(array) else array[jnp.array(heads) - 1]

    return jax.tree.map(take, arrays)


def _is_finite(x: Hidden) -> Bool[Array, ""]:
    return jnp.isfinite(x.sum())
