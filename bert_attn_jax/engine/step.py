"""The device's work on one share of a batch, as pure functions.

Each is compiled once for a batch shape and then called for every layer. That compiles far faster
than twelve unrolled blocks, and unlike `lax.scan` it copies no weights and can start or stop
anywhere. The maps never leave `layer`, unless a reducer needs all layers at once.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from bert_attn_jax.engine.batching import BatchArrays, Buffer, Packing
from bert_attn_jax.engine.reducer import AllLayersReducer, Arrays, Bin, Maps, PairReducer, Reducer
from bert_attn_jax.model.block import Block, ByHead, Hidden, Pairs, block_forward, mix_values

# Entries of maps that a CPU works on at once. Larger arrays leave its cache, and are paged in anew.
_ENTRIES_IN_CACHE = 2**22
# The same for an accelerator, which only inputs of thousands of pieces reach.
_ENTRIES_ON_A_DEVICE = 2**27


@dataclass(frozen=True)
class Work:
    """What a compiled step depends on, beside its shapes."""

    precision: str
    platform: str
    # A batch's reducers, with None for those that this step doesn't serve.
    reducers: tuple[Reducer | None, ...] = ()
    # Whether a layer goes on past its maps, if that is compiled in rather than an argument.
    whole: bool | None = None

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
    """A block with its reducers inside, and whether its maps are finite."""
    packing = _with_mask(block, arrays.packing)
    norms = _value_norms(block, packing, x, work)

    def of_heads(numbers: Array, by_head: tuple[Any, ...]) -> tuple[Array, Found]:
        queries, keys, values, its_norms = by_head
        # Without the barrier, XLA computes the softmax anew for each of its readers.
        maps = jax.lax.optimization_barrier(_maps(block, packing, numbers, queries, keys, work))
        return _mix(maps, values, work), _reduce(packing, Maps(maps, its_norms), work)

    def attend(*by_head: Array) -> tuple[Array, tuple[Found, Array]]:
        context, found = _in_groups(of_heads, (*by_head, norms), work)
        # A NaN anywhere in a map shows in each dimension of the context.
        return context, (found, _is_finite(context[..., 0]))

    goes_on = whole if work.whole is None else work.whole
    x, (found, is_finite) = _forward(block, arrays, x, attend, work, goes_on)
    if norms is not None:
        is_finite &= _is_finite(norms)
    return x, _chosen_heads(found, work), is_finite


def contexts(block: Block, arrays: BatchArrays, x: Hidden, *, work: Work) -> ByHead:
    """A block's first half: each head's context, which `block.finish` takes."""
    packing = _with_mask(block, arrays.packing)

    def of_heads(numbers: Array, by_head: tuple[Array, ...]) -> Array:
        queries, keys, values = by_head
        return _mix(_maps(block, packing, numbers, queries, keys, work), values, work)

    def attend(*by_head: Array) -> tuple[Array, Array]:
        context = _in_groups(of_heads, by_head, work)
        return context, context

    # Nothing reads the block's output, so XLA leaves the second half out.
    _, context = _forward(block, arrays, x, attend, work, True)
    return _in_buffer(packing, jnp.moveaxis(context, 0, 2))


def sum_by_slot(
    packing: Packing, values: Float[Array, "buffer column"]
) -> Float[Array, "bin column slot"]:
    real = jnp.where(packing.bins.mask[:, :, None], _in_bins(packing, values), 0)
    return jax.vmap(Bin.sum_by_slot)(packing.bins, real.mT)


def final_norm(norm: Callable[..., Hidden], x: Hidden, *, work: Work) -> Hidden:
    return norm(x, work.precision)


def hidden(packing: Packing, x: Hidden, *, work: Work) -> tuple[dict[int, Arrays], Bool[Array, ""]]:
    in_bins = jnp.where(packing.bins.mask[:, :, None], _in_bins(packing, x), 0)
    with jax.default_matmul_precision("highest"):
        found = {at: jax.vmap(one.reduce_hidden)(packing.bins, in_bins) for at, one in work.served}
    return found, _is_finite(x)


def all_layers(
    packing: Packing, kept: dict[int, Maps], states: dict[int, list[Array]], *, work: Work
) -> dict[int, Arrays]:
    """`states` are the hidden states that each reducer needs, by its place."""
    bins = packing.bins

    def of(at: int, reducer: Reducer) -> Arrays:
        assert isinstance(reducer, AllLayersReducer)
        needs = reducer.needs
        layers = [_take(kept[number].only(needs), needs.heads) for number in needs.layers]
        hidden = jnp.stack(states[at]) if at in states else jnp.zeros((0, *bins.ids.shape, 0))
        return reducer.reduce_all(bins, layers, hidden, packing.labels[at])

    with jax.default_matmul_precision("highest"):
        return {at: of(at, reducer) for at, reducer in work.served}


def pair(bins: Bin, first: Maps, second: Maps, *, work: Work) -> dict[int, Arrays]:
    """Of two models' kept maps of one layer."""

    def of(reducer: Reducer) -> Arrays:
        assert isinstance(reducer, PairReducer)
        both = (maps.only(reducer.needs) for maps in (first, second))
        return jax.vmap(reducer.reduce_pair, (0, 1, 1), 1)(bins, *both)

    return {at: of(reducer) for at, reducer in work.served}


def gather(
    layers: dict[int, list[Arrays]], wanted: dict[int, Int[Array, " cell"]], *, work: Work
) -> dict[int, Arrays]:
    """Of each reducer's results, the wanted cells of all layers in one array."""

    def of(reducer: Reducer, numbers: Array, *each: Array) -> Array:
        # [head, bin, *any, *cell] to [head, *any, all bins' cells].
        first = each[0].ndim - reducer.cell_axes - 1
        flat = (jax.lax.collapse(jnp.moveaxis(one, 1, first), first) for one in each)
        return reducer.arrange(jnp.stack([_gather(one, (..., numbers)) for one in flat]))

    return {
        at: jax.tree.map(functools.partial(of, reducer, wanted[at]), *layers[at])
        for at, reducer in work.served
    }


def loss_gradient(
    top: Sequence[Callable[..., Array]], buffer: Buffer, x: Hidden, *, work: Work
) -> Hidden:
    """∂L/∂x, where L adds up each input's mean cross-entropy over its targets.

    `top` leads from the last block's output to scores: the final norm, if any, and the head.
    """

    def loss(x: Hidden) -> Float[Array, ""]:
        for part in top:
            x = part(x, work.precision)
        chosen = jnp.take_along_axis(jax.nn.log_softmax(x), buffer.targets[:, None], axis=1)
        return -(chosen[:, 0] * buffer.target_weights).sum()

    return jax.grad(loss)(x)


def layer_backward(
    block: Block, arrays: BatchArrays, x: Hidden, output_gradient: Hidden, *, work: Work
) -> tuple[Hidden, Found, Bool[Array, ""]]:
    """The gradient at a block's input, with the reducers of the gradient at its maps inside."""
    packing = _with_mask(block, arrays.packing)

    def forward(x: Hidden, offsets: Array) -> tuple[Hidden, Array]:
        def attend(queries: Array, keys: Array, values: Array) -> tuple[Array, Array]:
            maps = _maps(block, packing, jnp.arange(heads), queries, keys, work)
            return _heads_first(_mix(maps + offsets, values, work)), maps

        return _forward(block, arrays, x, attend, work, True)

    heads = jax.eval_shape(lambda: block.values(x, work.precision)).shape[1]
    slots = packing.bins.slot_of_piece
    offsets = jnp.zeros((len(slots), heads, slots.shape[1], slots.shape[1]))
    _, back, maps = jax.vjp(forward, x, offsets, has_aux=True)
    gradient, at_maps = back(output_gradient)
    real = (slots[:, :, None] == slots[:, None, :]) & packing.bins.mask[:, :, None]
    reduced = Maps(
        maps, _value_norms(block, packing, x, work), jnp.where(real[:, None], at_maps, 0)
    )
    return (
        gradient,
        _chosen_heads(_heads_first(_reduce(packing, reduced, work)), work),
        _is_finite(gradient),
    )


def _forward(
    block: Block, arrays: BatchArrays, x: Hidden, attend: Callable[..., Any], work: Work, whole: Any
) -> tuple[Hidden, Any]:
    """`block_forward`, for an `attend` that takes [bin, head, ...] and gives [head, bin, ...]."""
    buffer, packing = arrays.buffer, arrays.packing

    def attend_in_bins(*by_piece: Array) -> tuple[Array, Any]:
        in_bins = by_piece if packing.places is None else (_in_bins(packing, y) for y in by_piece)
        context, found = attend(*(array.swapaxes(1, 2) for array in in_bins))
        context = jnp.moveaxis(context, 0, 2)
        return context if packing.places is None else _in_buffer(packing, context), found

    if packing.places is not None:
        return block_forward(
            block, x, buffer.positions, attend_in_bins, work.precision, whole=whole
        )
    by_bin: Any = _ByBin(block)
    output, found = block_forward(
        by_bin,
        _in_bins(packing, x),
        packing.bins.positions,
        attend_in_bins,
        work.precision,
        whole=whole,
    )
    return output.reshape(x.shape), found


@dataclass(frozen=True)
class _ByBin:
    """A block vmapped over the bins. From a flat buffer, a TPU would copy every projection."""

    block: Block

    maps = property(lambda self: self.block.maps)
    permitted = property(lambda self: self.block.permitted)
    value_norms = property(lambda self: self.block.value_norms)

    def queries_and_keys(self, x: Array, positions: Array, precision: str) -> tuple[Array, Array]:
        return jax.vmap(lambda x, at: self.block.queries_and_keys(x, at, precision))(x, positions)

    def values(self, x: Array, precision: str) -> Array:
        return jax.vmap(lambda x: self.block.values(x, precision))(x)

    def finish(self, x: Array, context: Array, positions: Array, precision: str) -> Array:
        finish = functools.partial(self.block.finish, precision=precision)
        return jax.vmap(finish)(x, context, positions)


def _with_mask(block: Block, packing: Packing) -> Packing:
    permitted = jax.vmap(block.permitted)(packing.bins.positions)
    return packing._replace(bins=replace(packing.bins, permitted=permitted))


def _in_bins(packing: Packing, flat: Float[Array, "buffer *any"]) -> Array:
    if packing.spread is None:
        return flat.reshape(*packing.bins.ids.shape, *flat.shape[1:])
    return _gather(flat, packing.spread)


def _in_buffer(packing: Packing, in_bins: Float[Array, "bin length *any"]) -> Array:
    flat = jax.lax.collapse(in_bins, 0, 2)
    return flat if packing.places is None else _gather(flat, packing.places)


def _gather(array: Array, places: Any) -> Array:
    return array.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _value_norms(block: Block, packing: Packing, x: Hidden, work: Work) -> Array | None:
    if not any(reducer.needs.value_norms for _, reducer in work.served):
        return None
    norms = _in_bins(packing, block.value_norms(x, work.precision)).mT
    return jnp.where(packing.bins.mask[:, None], norms, 0)


def _maps(
    block: Block, packing: Packing, heads: Array, queries: Array, keys: Array, work: Work
) -> Float[Array, "bin head length length"]:
    def of_bin(bin_: Bin, queries: Array, keys: Array) -> Array:
        pairs = Pairs(bin_.slot_of_piece, bin_.positions, heads)
        return block.maps(queries, keys, pairs, work.precision)

    return jax.vmap(of_bin)(packing.bins, queries, keys)


def _mix(maps: Array, values: Array, work: Work) -> Float[Array, "bin head length head_dim"]:
    return jax.vmap(functools.partial(mix_values, precision=work.precision))(maps, values)


def _reduce(packing: Packing, maps: Maps, work: Work) -> Found:
    results, kept = {}, None
    with jax.default_matmul_precision("highest"):
        for at, reducer in work.served:
            if isinstance(reducer, AllLayersReducer | PairReducer):
                kept = maps
            else:
                reduce = jax.vmap(reducer.reduce)
                results[at] = reduce(packing.bins, maps.only(reducer.needs), packing.labels[at])
    return Found(results, kept)


def heads_at_once(entries_of_a_head: int, platform: str) -> int:
    most = _ENTRIES_IN_CACHE if platform == "cpu" else _ENTRIES_ON_A_DEVICE
    return max(1, most // entries_of_a_head)


def _in_groups(function: Callable[[Array, Any], Any], by_head: tuple[Any, ...], work: Work) -> Any:
    """`function` of some heads' numbers and arrays. Its results come back as [head, bin, ...]."""
    bins, heads, length, _ = by_head[0].shape
    most = heads_at_once(bins * length**2, work.platform)
    if heads <= most:
        return _heads_first(function(jnp.arange(heads), by_head))
    size = max(size for size in range(1, most + 1) if heads % size == 0)

    def grouped(array: Array) -> Array:
        return array.reshape(bins, -1, size, *array.shape[2:]).swapaxes(0, 1)

    groups = jnp.arange(heads).reshape(-1, size), jax.tree.map(grouped, by_head)
    results = jax.lax.map(lambda group: _heads_first(function(*group)), groups)
    return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), results)


def _heads_first(arrays: Any) -> Any:
    return jax.tree.map(lambda array: array.swapaxes(0, 1), arrays)


def _chosen_heads(found: Found, work: Work) -> Found:
    reducers = dict(work.served)
    results = {at: _take(one, reducers[at].needs.heads) for at, one in found.results.items()}
    return found._replace(results=results)


def _take(arrays: Any, heads: Sequence[int]) -> Any:
    def take(array: Array) -> Array:
        return array if len(heads) == len(array) else array[jnp.array(heads) - 1]

    return jax.tree.map(take, arrays)


def _is_finite(x: Float[Array, "..."]) -> Bool[Array, ""]:
    return jnp.isfinite(x.sum())
