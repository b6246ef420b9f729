"""The contract of a reducer: what runs on the device beside the encoder, inside its step.

Attention and the reducers see a batch as *bins* of one length. A bin holds one input, or several
end to end, each in a *slot*, and is padded at its end. Its maps are zero between two inputs.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from bert_attn_jax.engine.places import Places
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.tokenization.encoded import Encoded

Arrays = Mapping[str, Array]
# Under each name, one entry for each input of a batch: an array's first axis, or a list.
Outputs = Mapping[str, Any]


@dataclass(frozen=True)
class Needs:
    """What a reducer looks at. The encoder stops after the last thing that any reducer needs.

    Layers and heads count from 1; hidden layer 0 is the embedding output.
    """

    layers: tuple[int, ...] = ()
    heads: tuple[int, ...] = ()
    hidden_layers: tuple[int, ...] = ()
    value_norms: bool = False
    gradients: bool = False

    def __post_init__(self) -> None:
        for numbers in (self.layers, self.heads, self.hidden_layers):
            if list(numbers) != sorted(set(numbers)):
                raise ValueError(
                    f"expected rising numbers, as results have them, but got {numbers}"
                )

    @classmethod
    def all_heads(cls, config: EncoderConfig, **more: bool) -> "Needs":
        layers, heads = range(1, config.layers + 1), range(1, config.heads + 1)
        return cls(tuple(layers), tuple(heads), (), **more)

    @classmethod
    def of_all(cls, reducers: Sequence["Reducer"]) -> "Needs":
        each = [reducer.needs for reducer in reducers]
        return cls(
            tuple(sorted({layer for needs in each for layer in needs.layers})),
            tuple(sorted({head for needs in each for head in needs.heads})),
            tuple(sorted({layer for needs in each for layer in needs.hidden_layers})),
            value_norms=any(needs.value_norms for needs in each),
            gradients=any(needs.gradients for needs in each),
        )

    def depth(self, all_layers: int) -> int:
        """The last block that runs."""
        return all_layers if self.gradients else max((0, *self.layers, *self.hidden_layers))

    @property
    def maps(self) -> int:
        return len(self.layers) * len(self.heads)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bin:
    """What lies at each place of one bin.

    At word level an input has one *row* for each word and one for each special token. Its rows are
    numbered from the place of its first piece, so they too stay within its own part of the bin.
    A whole batch's arrays have further axes in front, and on the host they are NumPy's.
    """

    ids: Int[Any, "*bin piece"]
    # Counted from the start of the piece's own input.
    positions: Int[Any, "*bin piece"]
    # Both are -1 for padding.
    slot_of_piece: Int[Any, "*bin piece"]
    row_of_piece: Int[Any, "*bin piece"]
    is_special: Bool[Any, "*bin piece"]
    # By row. False for special tokens, and for rows that stand for nothing.
    is_word: Bool[Any, "*bin piece"]
    # Of the input in each slot; 0 for an empty one.
    lengths: Int[Any, "*bin slot"]
    # How many special tokens open each input.
    opening: int = dataclasses.field(metadata={"static": True})
    # "cpu", "gpu" or "tpu": whose forms of the arithmetic to use. A CPU can run any of them.
    platform: str = dataclasses.field(metadata={"static": True})
    # Within a layer's `reduce`: the pairs that its mask lets attend, if it has a mask.
    permitted: Bool[Any, "*bin piece piece"] | None = None

    @property
    def mask(self) -> Bool[Any, "*bin piece"]:
        """True for real pieces, special ones included."""
        return self.slot_of_piece >= 0

    @property
    def word_pairs(self) -> Bool[Array, "row row"]:
        """True for two words of one input."""
        together = self.slot_of_piece[:, None] == self.slot_of_piece[None, :]
        return together & self.is_word[:, None] & self.is_word[None, :]

    def permitted_rows(self, pooling: str) -> Bool[Array, "row row"] | None:
        """`permitted` at word level: where `word_attention` can be other than zero."""
        if self.permitted is None:
            return None
        return self.word_attention(self.permitted[None].astype(jnp.float32), pooling)[0] > 0

    def sum_by_slot(self, values: Float[Array, "*any piece"]) -> Float[Array, "*any slot"]:
        in_slot = self.slot_of_piece[:, None] == jnp.arange(len(self.lengths))[None, :]
        return _masked_sum("...j,js->...s", values, in_slot)

    def word_attention(
        self, attention: Float[Array, "head piece piece"], pooling: str
    ) -> Float[Array, "head row row"]:
        """Sums over the attended word's pieces; the attending word is their mean or the first."""
        source = member = self._membership
        if pooling == "first":
            source = member & (self.row_of_piece != jnp.roll(self.row_of_piece, 1))[None, :]
        if self.platform == "gpu":
            # Both products sum over a last axis, so nothing is transposed between them.
            to_words = _masked_sum("hij,cj->chi", attention, member)
            sums = _masked_sum("chi,ri->chr", to_words, source).transpose(1, 2, 0)
        else:
            sums = self.sum_rows(_masked_sum("hij,cj->hic", attention, member), source)
        return sums * _shares(source)[None, :, None]

    def word_hidden(self, hidden: Float[Array, "piece dim"]) -> Float[Array, "row dim"]:
        """The mean of each word's pieces."""
        member = self._membership
        return _masked_sum("id,ri->rd", hidden, member) * _shares(member)[:, None]

    def sum_rows(
        self, maps: Float[Array, "head row column"], chosen: Bool[Array, "sum row"]
    ) -> Float[Array, "head sum column"]:
        """For each line of `chosen`, the sum of those rows."""
        if self.platform != "cpu":
            return _masked_sum("hij,ri->hrj", maps, chosen)
        # With one product for all heads, a CPU would first transpose the maps.
        by_head = jnp.broadcast_to(chosen, (len(maps), *chosen.shape))
        return _masked_sum("hij,hri->hrj", maps, by_head)

    @property
    def _membership(self) -> Bool[Array, "row piece"]:
        return jnp.arange(len(self.ids))[:, None] == self.row_of_piece[None, :]


def _masked_sum(formula: str, values: Array, chosen: Bool[Array, "..."]) -> Array:
    return jnp.einsum(formula, values, chosen.astype(jnp.float32), precision="highest")


def _shares(member: Bool[Array, "row piece"]) -> Float[Array, " row"]:
    return 1 / jnp.maximum(member.sum(axis=1, dtype=jnp.float32), 1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Maps:
    """Some heads of one bin. They are zero in the rows and columns of padding."""

    attention: Float[Array, "*head piece piece"]
    # ‖W_O^h v_j^h‖ of each attended piece j, if asked for.
    value_norms: Float[Array, "*head piece"] | None = None
    # ∂L/∂attention, if asked for. L is each input's mean loss over its targets.
    gradients: Float[Array, "*head piece piece"] | None = None

    @property
    def weighted(self) -> Float[Array, "*head piece piece"]:
        """With value norms, a[i,j]·‖W_O v_j‖, each row renormalised (Kobayashi et al.)."""
        if self.value_norms is None:
            return self.attention
        weighted = self.attention * self.value_norms[..., None, :]
        total = weighted.sum(axis=-1, keepdims=True)
        return weighted / jnp.where(total > 0, total, 1)

    def only(self, needs: Needs) -> "Maps":
        """Without what other reducers asked for."""
        return dataclasses.replace(
            self,
            value_norms=self.value_norms if needs.value_norms else None,
            gradients=self.gradients if needs.gradients else None,
        )


@dataclass(frozen=True)
class Reducer:
    """Pure functions of one bin, which are vmapped over a batch and compiled into each layer.

    So a map is reduced while it is in cache, and then dropped. Subclasses are frozen dataclasses
    too: equal reducers share their compiled code. Products run at the highest precision. Results
    for padding and for empty slots are thrown away, NaN or not.
    """

    needs: Needs

    # Whether each input must have a bin to itself.
    alone: ClassVar[bool] = False
    # How many of the last axes of `reduce`'s results run over a bin's slots or pieces.
    cell_axes: ClassVar[int] = 1

    def labels(self, sequence: Encoded) -> Mapping[str, np.ndarray]:
        """Further inputs, made on the host, with an entry for each piece. Padding gets zeros."""
        return {}

    def reduce(self, bin_: Bin, maps: Maps, labels: Arrays) -> Arrays:
        """Of each of `needs.layers`. It treats heads alike, and its results are [head, ...]."""
        return {}

    def reduce_hidden(self, bin_: Bin, hidden: Float[Array, "piece dim"]) -> Arrays:
        """Of each of `needs.hidden_layers`."""
        return {}

    def wanted(self, bins: Bin) -> Bool[np.ndarray, "device bin *cell"] | None:
        """On the host: the cells on the last axes of `reduce`'s results that stand for something.

        Only those leave the device, all layers in one array. By default, the slots in use. With
        None, every layer comes whole, as [device, bin, head, ...], which costs a CPU no copy.
        """
        return np.asarray(bins.lengths > 0)

    def arrange(self, cells: Shaped[Array, "layer head *any cell"]) -> Array:
        """On the device: the wanted cells, with their axes in the order that the host reads."""
        return jnp.moveaxis(cells, -1, 0)

    def collect(self, found: Mapping[str, Sequence[np.ndarray]], places: Places) -> Outputs:
        """On the host, from arrays along the devices to each input's: [input, layer, head, ...]."""
        return {name: places.by_input(cells) for name, (cells,) in found.items()}

    def bin_bytes(self, length: int, slots: int, dim: int) -> int:
        """Of a bin's results, which the device holds until the batch ends, and then the host."""
        return 4 * self.needs.maps * length

    def scratch_bytes(self, platform: str) -> int:
        """Device memory that it works in, whatever the size of the batch."""
        return 0


@dataclass(frozen=True)
class AllLayersReducer(Reducer):
    """One of the few that need all layers at once, for which the engine keeps every map."""

    def reduce_hidden(self, bin_: Bin, hidden: Float[Array, "piece dim"]) -> Arrays:
        return {"hidden": hidden}

    def wanted(self, bins: Bin) -> None:
        return None

    def reduce_all(
        self, bins: Bin, layers: Sequence[Maps], hidden: Array, labels: Arrays
    ) -> Arrays:
        """Of a whole batch: `bins` and results are [bin, ...], and maps are [head, bin, ...].

        `hidden` is [hidden_layer, bin, piece, dim], along `needs.hidden_layers`.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class PairReducer(Reducer):
    """One that sets two models' maps of one input side by side, in a `PairedEngine`."""

    def reduce_pair(self, bin_: Bin, first: Maps, second: Maps) -> Arrays:
        """As `reduce`, of all the heads of the same layer in both."""
        raise NotImplementedError


def for_each_bin(
    function: Callable[[Bin, Maps, Any], Any],
    bins: Bin,
    layers: Sequence[Maps],
    hidden: Any,
) -> Any:
    """`function` of each bin, its maps and its hidden states, with a first axis along the layers.

    `hidden` may be any tree of arrays whose second axis runs over the bins.

    It never sees an empty bin, on which a user's loop might not end. Their results mean nothing.
    """
    is_used, kept = bins.lengths[:, 0] > 0, (layers, hidden)

    def of_bin(bin_: Bin, its: tuple[Sequence[Maps], Any]) -> Any:
        return function(bin_, jax.tree.map(lambda *arrays: jnp.stack(arrays), *its[0]), its[1])

    def of_number(number: Array) -> Any:
        bin_ = jax.tree.map(lambda array: array[number], bins)
        return of_bin(bin_, jax.tree.map(lambda array: array[:, number], kept))

    numbers = jnp.arange(len(is_used))
    if bins.platform == "cpu":
        # One bin's maps stay in the cache, where a whole batch's would not.
        return jax.lax.map(lambda at: _zeros_unless(is_used[at], lambda: of_number(at)), numbers)

    def or_first(used: Array, bin_: Bin, its: tuple[Sequence[Maps], Any]) -> Any:
        first = jax.tree.map(lambda a: a[0], bins), jax.tree.map(lambda a: a[:, 0], kept)
        return of_bin(*jax.tree.map(lambda a, b: jnp.where(used, a, b), (bin_, its), first))

    # Bins fill from the first, but a device may have no input at all.
    return _zeros_unless(is_used[0], lambda: jax.vmap(or_first, (0, 0, 1))(is_used, bins, kept))


def _zeros_unless(condition: Bool[Array, ""], compute: Callable[[], Any]) -> Any:
    shapes = jax.eval_shape(compute)
    return jax.lax.cond(condition, compute, lambda: jax.tree.map(jnp.zeros_like, shapes))
