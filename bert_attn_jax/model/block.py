"""The contract of a transformer block, and the one definition of its forward pass.

Whatever treats every piece alike takes any list of pieces: one input, or many laid end to end with
no padding. Only the maps see which pieces belong together.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

Hidden = Float[Array, "piece dim"]
ByHead = Float[Array, "piece head head_dim"]
Found = TypeVar("Found")
Factor = TypeVar("Factor", Array, np.ndarray)


class Pairs(NamedTuple):
    """What a block is told of the pieces whose maps it makes, which may be of several inputs."""

    # The input that each piece belongs to; -1 for padding.
    inputs: Int[Array, " piece"]
    # Counted from the start of the piece's own input.
    positions: Int[Array, " piece"]
    # Which of the block's heads these are, from 0.
    heads: Int[Array, " head"]


@runtime_checkable
class Block(Protocol):
    """All that the engine knows of a block.

    A layer is `finish(x, maps(queries, keys) · values)`, as `block_forward` spells out. Where the
    norms stand, how positions enter and which pairs may attend is the block's own affair. Blocks of
    one structure share their compiled code.
    """

    def queries_and_keys(
        self, x: Hidden, positions: Int[Array, " piece"], precision: str
    ) -> tuple[ByHead, ByHead]:
        """Of the block's input, ready to be multiplied."""

    def values(self, x: Hidden, precision: str) -> ByHead:
        """What each head carries from each piece."""

    def permitted(self, positions: Int[Array, " piece"]) -> Bool[Array, "piece piece"] | None:
        """Which pieces of one input may attend to which, by row and column. None if all may."""

    def maps(
        self,
        queries: Float[Array, "head piece head_dim"],
        keys: Float[Array, "head piece head_dim"],
        pairs: Pairs,
        precision: str,
    ) -> Float[Array, "head piece piece"]:
        """Exactly zero between two inputs, and in the rows and columns of padding."""

    def finish(
        self, x: Hidden, context: ByHead, positions: Int[Array, " piece"], precision: str
    ) -> Hidden:
        """All that follows attention, given the block's input and each head's context."""

    def value_norms(self, x: Hidden, precision: str) -> Float[Array, "piece head"]:
        """The length of what each head adds to the output, for each piece that it attends to."""


def block_forward(
    block: Block,
    x: Float[Array, "*bin piece dim"],
    positions: Int[Array, "*bin piece"],
    attend: Callable[[ByHead, ByHead, ByHead], tuple[ByHead, Found]],
    precision: str,
    *,
    whole: bool | Bool[Array, ""] = True,
) -> tuple[Float[Array, "*bin piece dim"], Found]:
    """One layer: its output, and what `attend` found in its maps.

    Args:
        x: it has an axis of bins only if the block is vmapped over one.
        attend: from queries, keys and values to each head's context. It lays the pieces out as it
            likes, and calls `block.maps` and `mix_values`.
        whole: if false, the work stops at the maps: `attend` gets stand-ins for the values, and the
            output is the input. It may be traced, so that a model's last layer needs no compiled
            code of its own.
    """
    queries, keys = block.queries_and_keys(x, positions, precision)
    queries, keys = as_factor(queries, precision), as_factor(keys, precision)
    values = _either(whole, lambda: as_factor(block.values(x, precision), precision), keys)
    context, found = attend(queries, keys, values)
    context = as_factor(context, precision)
    return _either(whole, lambda: block.finish(x, context, positions, precision), x), found


def _either(choice: bool | Bool[Array, ""], compute: Callable[[], Array], other: Array) -> Array:
    if isinstance(choice, bool):
        return compute() if choice else other
    return jax.lax.cond(choice, compute, lambda: other)


def as_factor(x: Factor, precision: str) -> Factor:
    """Rounded as `product` would round it. Doing so early halves what has to be moved."""
    return x.astype(jnp.bfloat16 if precision == "bfloat16" else jnp.float32)


def product(formula: str, left: Array, right: Array, precision: str) -> Array:
    """An einsum in the given arithmetic, whatever the device's default; sums are float32."""
    mode = {"float32": "highest", "tensorfloat32": "tensorfloat32", "bfloat16": "bfloat16"}
    return jnp.einsum(
        formula,
        as_factor(left, precision),
        as_factor(right, precision),
        precision=mode[precision],
        preferred_element_type=jnp.float32,
    )


def scaled_scores(
    queries: Float[Array, "head piece head_dim"],
    keys: Float[Array, "head piece head_dim"],
    precision: str,
) -> Float[Array, "head piece piece"]:
    """q·k / √head_dim."""
    return product("hid,hjd->hij", queries, keys, precision) / math.sqrt(queries.shape[-1])


def softmax_maps(
    scores: Float[Array, "head piece piece"],
    pairs: Pairs,
    permitted: Bool[Array, "piece piece"] | None,
) -> Float[Array, "head piece piece"]:
    """The softmax over the permitted pieces of the same input."""
    together = pairs.inputs[:, None] == pairs.inputs[None, :]
    together = together if permitted is None else together & permitted
    scores = jnp.where(together[None], scores, jnp.finfo(jnp.float32).min)
    return jax.nn.softmax(scores) * (pairs.inputs >= 0)[None, :, None]


def mix_values(
    maps: Float[Array, "head piece piece"],
    values: Float[Array, "head piece head_dim"],
    precision: str,
) -> Float[Array, "head piece head_dim"]:
    """Each head's context."""
    return product("hij,hjd->hid", maps, values, precision)
