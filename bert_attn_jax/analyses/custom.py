"""A user's own analysis: a function of one input's activations, averaged over the corpus."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bert_attn_jax.analyses.activations import Activations
from bert_attn_jax.analyses.analysis import Result, Totals
from bert_attn_jax.analyses.resampling import as_range, bootstrap, groups_of, rounded, sum_by
from bert_attn_jax.engine.places import Places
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
from bert_attn_jax.model.encoded import Encoded

# Gives one array, or arrays by name.
Statistic = Callable[[Activations], Any]


@dataclass(frozen=True)
class CustomReducer(AllLayersReducer):
    function: Statistic
    # Of what the function computes, with the constants that it closes over.
    digest: str = ""

    alone: ClassVar[bool] = True

    def reduce_all(self, bins: Bin, layers: Sequence[Maps], platform: str) -> Arrays:
        def of_bin(bin_: Bin, maps: Maps) -> Arrays:
            return self.of_input(
                Activations(
                    ids=bin_.ids,
                    length=bin_.lengths[0],
                    row_of_piece=bin_.row_of_piece,
                    is_special=bin_.is_special,
                    attention=maps.attention,
                    hidden=jnp.zeros((0, len(bin_.ids), 0)),
                    value_norms=maps.value_norms,
                )
            )

        return for_each_bin(of_bin, bins, layers, platform)

    def collect(self, found: Mapping[str, Sequence[np.ndarray]], places: Places) -> Outputs:
        return {name: values[places.devices, places.bins] for name, (values,) in found.items()}

    def of_input(self, seen: Activations) -> Arrays:
        values = self.function(seen.norm_weighted() if self.needs.value_norms else seen)
        named = values if isinstance(values, Mapping) else {"value": values}
        return {str(key): jnp.asarray(value, jnp.float32) for key, value in named.items()}


def checked_reducer(needs: Needs, function: Statistic, name: str) -> CustomReducer:
    """Tries the function on one made-up input, padded in two ways, before any real work.

    A result that changes with the padding would change with the batching, and still look right.
    """
    reducer, digest = CustomReducer(needs, function), hashlib.sha256()
    length, grid = 6, (len(needs.layers), len(needs.heads))
    random = np.random.default_rng(0)
    maps = random.dirichlet(np.ones(length), (*grid, length))
    norms = random.uniform(0.5, 2, (*grid, length))

    def padded(values: Any, size: int, axes: int = 1, filler: int = 0) -> np.ndarray:
        values = np.asarray(values)
        widths = [(0, 0)] * (values.ndim - axes) + [(0, size - length)] * axes
        return np.pad(values, widths, constant_values=filler)

    def on(size: int) -> Mapping[str, Array]:
        seen = Activations(
            ids=jnp.asarray(padded(np.arange(1, length + 1), size)),
            length=jnp.asarray(length),
            row_of_piece=jnp.asarray(padded([0, 1, 2, 2, 3, 4], size, filler=-1)),
            is_special=jnp.asarray(padded([True, False, False, False, False, True], size)),
            attention=jnp.asarray(padded(maps, size, axes=2)),
            hidden=jnp.zeros((0, size, 0)),
            value_norms=jnp.asarray(padded(norms, size)) if needs.value_norms else None,
        )
        # A new function each time, since JAX would remember the trace of an earlier one.
        program = jax.jit(lambda seen: reducer.of_input(seen)).lower(seen)
        digest.update(program.as_text().encode())
        return program.compile()(seen)

    try:
        tight, loose = on(8), on(16)
    except Exception as error:
        cause = f"{type(error).__name__}: {(str(error).splitlines() or [''])[0]}"
        raise BertAttnError(
            f"the analysis {name} failed on a made-up input with {cause}\n"
            "It must be written in jax.numpy, and return an array or a dict of arrays"
        ) from error
    if not tight:
        raise BertAttnError(f"the analysis {name} returned nothing: expected at least one array")
    for key, values in tight.items():
        if values.shape != loose[key].shape or not np.allclose(
            values, loose[key], rtol=1e-4, atol=1e-6, equal_nan=True
        ):
            raise BertAttnError(
                f"the analysis {name} gives another {key!r} when the input has more padding."
                " Sum over the pieces, leave out those where seen.mask is false, and divide by"
                " seen.length"
            )
    return CustomReducer(needs, function, digest.hexdigest())


@dataclass(frozen=True)
class Custom:
    """Means over inputs. A value that is NaN throughout doesn't apply to that input."""

    reducer: CustomReducer
    name: str
    seed: int

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Totals:
        groups = groups_of((sequence.index for sequence in sequences), self.seed)
        totals = {"inputs": np.asarray(len(sequences), np.int64)}
        for key, values in outputs.items():
            flat = values.reshape(len(sequences), -1)
            applies = np.asarray(~np.isnan(flat).all(axis=1))
            if (faulty := applies & ~np.isfinite(flat).all(axis=1)).any():
                raise BertAttnError(
                    f"{sequences[int(faulty.argmax())].sentence.where}: the analysis {self.name}"
                    f" gave infinity, or NaN among numbers, in {key!r}. Return finite values, or"
                    " NaN throughout to leave an input out"
                )
            totals[f"sums:{key}"] = sum_by(groups[applies], values[applies])
            totals[f"counts:{key}"] = sum_by(groups, applies)
        return totals

    def finalize(self, totals: Totals) -> Result:
        counts, means, intervals = {}, {}, {}
        for key in sorted(name[5:] for name in totals if name.startswith("sums:")):
            sums, by_group = totals[f"sums:{key}"], totals[f"counts:{key}"]
            counts[key] = int(by_group.sum())
            means[key] = rounded(sums.sum(axis=0) / counts[key]) if counts[key] else None
            intervals[key] = as_range(bootstrap(sums, by_group, self.seed))
        return {
            "name": self.name,
            "inputs": int(totals["inputs"]),
            "counts": counts,
            "means": means,
            "intervals": intervals,
        }
