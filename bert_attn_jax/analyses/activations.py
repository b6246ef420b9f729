"""A user's function: the padded input that it is given, and the reducer that runs it.

A run that is resumed knows the function by a hash of its program, which includes the methods of
`Activations`. A change to their arithmetic makes such runs start anew.
"""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jaxtyping import Array, Bool, Float, Int

from bert_attn_jax.analyses.annotations import Request
from bert_attn_jax.engine.places import Places
from bert_attn_jax.engine.planning import bin_lengths
from bert_attn_jax.engine.reducer import (
    AllLayersReducer,
    Arrays,
    Bin,
    Maps,
    Needs,
    Outputs,
    for_each_bin,
)
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.tokenization.encoded import Encoded


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Activations:
    """What a function given as `custom` gets: one input, padded, as JAX arrays.

    At word level a sequence has one *row* for each word and one for each special token. Arrays
    by row are padded to the same length as arrays by piece. `attention` is zero for padding.

    Asking for a tree, a tag or a field that no input has is an error. An input that lacks one that
    others have is left out, and counted.

    Example:
        def to_nouns(activations: Activations):
            return (activations.word_attention() @ activations.tagged("upos", "NOUN")).sum(axis=-1)
    """

    ids: Int[Array, " piece"]
    length: Int[Array, ""]
    # The row that each piece belongs to; -1 for padding.
    row_of_piece: Int[Array, " piece"]
    is_special: Bool[Array, " piece"]
    attention: Float[Array, "layer head piece piece"]
    # From the embedding output, 0, to the last layer's. Zero for padding.
    hidden: Float[Array, "hidden_layer piece dim"]
    # ‖W_O^h v_j^h‖ of each attended piece j, if asked for.
    value_norms: Float[Array, "layer head piece"] | None = None
    # Never set. Functions written for earlier releases may name it.
    gradients: Float[Array, "layer head piece piece"] | None = None
    _answers: Mapping[Request, Float[Array, " piece"]] = dataclasses.field(default_factory=dict)

    @property
    def mask(self) -> Bool[Array, " piece"]:
        """True for real pieces, special ones included."""
        return jnp.arange(self.ids.shape[0]) < self.length

    @property
    def membership(self) -> Bool[Array, "row piece"]:
        return jnp.arange(self.ids.shape[0])[:, None] == self.row_of_piece[None, :]

    @property
    def is_word(self) -> Bool[Array, " row"]:
        """True for the rows of words; false for special tokens and padding."""
        return (self.membership & ~self.is_special[None, :]).any(axis=1)

    def word_attention(self, pooling: str = "mean") -> Float[Array, "layer head row row"]:
        """Sums over the attended word's pieces; the attending word is their mean or the first."""
        member = self.membership
        source = member & (jnp.cumsum(member, axis=1) == 1) if pooling == "first" else member
        to_words = jnp.einsum("lhij,cj->lhic", self.attention, member.astype(jnp.float32))
        return jnp.einsum("ri,lhic->lhrc", _row_means(source), to_words)

    def word_hidden(self) -> Float[Array, "hidden_layer row dim"]:
        """The mean of each word's pieces."""
        return jnp.einsum("ri,lid->lrd", _row_means(self.membership), self.hidden)

    @property
    def parents(self) -> Int[Array, " row"]:
        """The row of each word's parent in the tree; -1 for the root, and for what is no word."""
        return self._answer(Request("tree")).astype(jnp.int32) - 1

    @property
    def arcs(self) -> Bool[Array, "row row"]:
        """True from each word to its parent."""
        return self.parents[:, None] == jnp.arange(self.ids.shape[0])[None, :]

    def tagged(self, name: str, value: str | int, *others: str | int) -> Bool[Array, " row"]:
        """True for the words whose label is one of these. `name` is as in `probe_labels`."""
        return self._answer(Request.for_values("words", name, (value, *others))) > 0

    def word_field(self, name: str) -> Float[Array, " row"]:
        """A field's number for each word, or NaN where that is missing. Other rows are 0."""
        return self._answer(Request("words", name))

    def field(self, name: str) -> Float[Array, ""]:
        """A field of the input's record that is a number."""
        return self._answer(Request("input", name))[0]

    def field_is(self, name: str, value: str | float, *others: str | float) -> Bool[Array, ""]:
        """Whether a field of the input's record is one of these."""
        return self._answer(Request.for_values("input", name, (value, *others)))[0] > 0

    def _answer(self, request: Request) -> Float[Array, " piece"]:
        if request not in self._answers:
            raise _Asked(request)
        return self._answers[request]

    def norm_weighted(self) -> "Activations":
        """With a[i,j]·‖W_O v_j‖, each row renormalised, as its attention (Kobayashi et al.)."""
        if self.value_norms is None:
            raise ValueError("norm weighting needs Needs(value_norms=True)")
        weighted = self.attention * self.value_norms[:, :, None, :]
        total = weighted.sum(axis=-1, keepdims=True)
        return dataclasses.replace(self, attention=weighted / jnp.where(total > 0, total, 1))


class _Asked(Exception):
    """A function is traced again with an answer to each thing that it asks, until it has all."""


def _row_means(member: Bool[Array, "row piece"]) -> Float[Array, "row piece"]:
    weights = member.astype(jnp.float32)
    return weights / jnp.maximum(weights.sum(axis=1, keepdims=True), 1)


# Gives one array, or arrays by name.
OwnFunction = Callable[[Activations], Any]
_UNLISTED = ("gradients", "membership", "norm_weighted", "row_of_piece", "value_norms")
_CALLBACK = re.compile(r"\b(pure|io)_callback\b")


@dataclass(frozen=True)
class CustomReducer(AllLayersReducer):
    function: OwnFunction
    # Of what the function computes at every length, with the constants that it closes over.
    digest: str = ""
    # The model's hidden layers and their width, which a function may ask for without their values.
    hidden_shape: tuple[int, int] = (0, 0)
    # Through a callback, whose code is in no digest.
    calls_python: bool = False
    requests: tuple[Request, ...] = ()
    # The names among those that are morphological features.
    features: frozenset[str] = frozenset()

    alone: ClassVar[bool] = True

    def labels(self, sequence: Encoded) -> Mapping[str, np.ndarray]:
        """What an input lacks is zero here. Its results are dropped later."""
        blank, answers = np.zeros(len(sequence.ids), np.float32), self.answers(sequence)
        return {str(at): blank if one is None else one for at, one in enumerate(answers)}

    def answers(self, sequence: Encoded) -> list[np.ndarray | None]:
        return [request.answer(sequence, self.features) for request in self.requests]

    def reduce_all(
        self, bins: Bin, layers: Sequence[Maps], hidden: Array, labels: Arrays
    ) -> Arrays:
        def of_bin(bin_: Bin, maps: Maps, given: tuple[Array, Arrays]) -> Arrays:
            states, answers = given
            if not self.needs.hidden_layers:
                states = jnp.zeros((self.hidden_shape[0], len(bin_.ids), self.hidden_shape[1]))
            return self.of_input(
                Activations(
                    ids=bin_.ids,
                    length=bin_.lengths[0],
                    row_of_piece=bin_.row_of_piece,
                    is_special=bin_.is_special,
                    attention=maps.attention,
                    hidden=states,
                    value_norms=maps.value_norms,
                    _answers={one: answers[str(at)][0] for at, one in enumerate(self.requests)},
                )
            )

        return for_each_bin(of_bin, bins, layers, (hidden, {k: v[None] for k, v in labels.items()}))

    def collect(self, found: Mapping[str, Sequence[np.ndarray]], places: Places) -> Outputs:
        return {name: values[places.devices, places.bins] for name, (values,) in found.items()}

    def of_input(self, activations: Activations) -> Arrays:
        values = self.function(
            activations.norm_weighted() if self.needs.value_norms else activations
        )
        named = values if isinstance(values, Mapping) else {"value": values}
        return {str(key): jnp.asarray(value, jnp.float32) for key, value in named.items()}


def checked_reducer(
    needs: Needs, config: EncoderConfig, longest: int, function: OwnFunction, name: str
) -> CustomReducer:
    """A reducer for inputs of up to `longest` pieces, with hidden states if they are used."""
    reducer = CustomReducer(needs, function, hidden_shape=(config.layers + 1, config.dim))
    reducer = _with_requests(reducer)
    _require_no_trace_of_padding(reducer, name)
    digest, reads_hidden, calls_python = hashlib.sha256(), False, False
    # The program is the same whichever tag it asks for.
    digest.update("".join(repr(tuple(one)) for one in reducer.requests).encode())
    # A slice such as [:20] leaves no trace in the program for a shorter input.
    for size in bin_lengths(longest):
        shapes = jax.eval_shape(functools.partial(_made_up, reducer, size))
        try:
            # A new function each time, since JAX would remember the trace of an earlier one.
            traced = jax.jit(lambda activations: reducer.of_input(activations)).trace(shapes)
            program = traced.lower().as_text()
        except Exception as error:
            # The corpus may have no input of this length.
            digest.update(type(error).__name__.encode())
            continue
        reads_hidden |= _reads_hidden(traced.jaxpr.jaxpr, shapes)
        calls_python |= bool(_CALLBACK.search(str(traced.jaxpr)))
        digest.update(program.encode())
        # Newer JAX leaves large constants out of the program's text, and passes them as arguments.
        for constant in _constants(traced.jaxpr):
            is_key = jnp.issubdtype(jnp.result_type(constant), jax.dtypes.prng_key)
            digest.update(
                np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes()
            )
    if reads_hidden:
        needs = replace(needs, hidden_layers=tuple(range(config.layers + 1)))
    return replace(reducer, needs=needs, digest=digest.hexdigest(), calls_python=calls_python)


def _with_requests(reducer: CustomReducer) -> CustomReducer:
    while True:
        try:
            jax.eval_shape(lambda its=reducer: its.of_input(_made_up(its, 8)))
        except _Asked as asked:
            reducer = replace(reducer, requests=(*reducer.requests, asked.args[0]))
            continue
        # The trial that follows explains any other fault.
        except Exception:
            pass
        return reducer


def _constants(jaxpr: Any) -> Iterator[Any]:
    """Those of a program and of all the programs in it, such as the branches of a `cond`."""
    yield from getattr(jaxpr, "consts", ())
    for equation in getattr(jaxpr, "eqns", ()):
        for one in equation.invars:
            if isinstance(one, Literal) and np.ndim(one.val):
                yield one.val
        for parameter in jax.tree.leaves(list(equation.params.values())):
            yield from _constants(parameter)


def _reads_hidden(jaxpr: Any, shapes: Activations) -> bool:
    hidden = jax.tree.unflatten(jax.tree.structure(shapes), jaxpr.invars).hidden
    read = chain(jaxpr.outvars, *(equation.invars for equation in jaxpr.eqns))
    return any(variable is hidden for variable in read)


_MADE_UP_ANSWERS = {
    "tree": np.array([0, 3, 0, 3, 0, 0], np.float32),
    "words": np.array([0, 1, 0, 1, 0, 0], np.float32),
    "input": np.array([1, 0, 0, 0, 0, 0], np.float32),
}


def _made_up(reducer: CustomReducer, size: int) -> Activations:
    """Always the same input of six pieces, padded to `size`."""
    needs, (layers, dim), random = reducer.needs, reducer.hidden_shape, np.random.default_rng(0)
    length, grid = 6, (len(needs.layers), len(needs.heads))

    def padded(values: Any, *axes: int, filler: int = 0) -> Array:
        values = np.asarray(values)
        widths = [(0, (size - length) * (axis in axes)) for axis in range(values.ndim)]
        return jnp.pad(values, widths, constant_values=filler)

    return Activations(
        ids=padded(np.arange(1, length + 1), 0),
        length=jnp.asarray(length, jnp.int32),
        row_of_piece=padded([0, 1, 2, 2, 3, 4], 0, filler=-1),
        is_special=padded([True, False, False, False, False, True], 0),
        attention=padded(random.dirichlet(np.ones(length), (*grid, length)), 2, 3),
        hidden=padded(random.uniform(-1, 2, (layers, length, dim)), 1),
        value_norms=padded(random.uniform(0.5, 2, (*grid, length)), 2)
        if needs.value_norms
        else None,
        _answers={one: padded(_MADE_UP_ANSWERS[one.of], 0) for one in reducer.requests},
    )


def _advice(error: Exception) -> str:
    if isinstance(error, AttributeError) and isinstance(error.obj, Activations):
        offered = sorted(
            name for name in dir(error.obj) if name[0] != "_" and name not in _UNLISTED
        )
        return (
            f'Its argument has {", ".join(offered)}. A tag is asked for as tagged("upos", "NOUN")'
        )
    if "None" in str(error):
        return "Its argument has no gradients, and has value_norms only with --weighting=norm"
    return "It must be written in jax.numpy, and return an array or a dict of arrays"


def _require_no_trace_of_padding(reducer: CustomReducer, name: str) -> None:
    """Tries the function on one made-up input, padded in two ways, before any real work.

    A result that changes with the padding would change with the batching, and still look right.
    """

    def on(size: int) -> Mapping[str, Array]:
        return jax.jit(lambda activations: reducer.of_input(activations))(_made_up(reducer, size))

    try:
        tight, loose = on(8), on(16)
    except Exception as error:
        cause = f"{type(error).__name__}: {(str(error).splitlines() or [''])[0]}"
        raise BertAttnError(
            f"the analysis {name} failed on a made-up input with {cause}\n" + _advice(error)
        ) from error
    if not tight:
        raise BertAttnError(f"the analysis {name} returned nothing: expected at least one array")
    for key, values in tight.items():
        if values.shape != loose[key].shape or not np.allclose(
            values, loose[key], rtol=1e-4, atol=1e-6, equal_nan=True
        ):
            raise BertAttnError(
                f"the analysis {name} gives another {key!r} when the input has more padding."
                " Sum over the pieces, leave out those where its argument's .mask is false, and"
                " divide by its .length"
            )
