"""Surface statistics (Clark et al., section 3): offsets, special tokens, punctuation, entropy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bert_attn_jax.analyses.analysis import AttentionReducer, Outputs, Result, Totals
from bert_attn_jax.analyses.divergence import x_log_x
from bert_attn_jax.analyses.resampling import as_range, bootstrap, groups_of, rounded, sum_by
from bert_attn_jax.analyses.targets import target_classes
from bert_attn_jax.engine.reducer import Activations
from bert_attn_jax.model.encoded import Encoded

OFFSETS = range(-5, 6)
STATISTICS = (
    "previous",
    "self",
    "next",
    "cls",
    "sep",
    "punctuation",
    "sep_to_sep",
    "other_to_sep",
    "entropy",
    "cls_entropy",
)
_TARGETS = ("cls", "sep", "punctuation")


@dataclass(frozen=True)
class SurfaceReducer(AttentionReducer):
    """For an input of T pieces, special ones included and padding left out:

    offset k is (1/T) Σ_i a[i,i+k]; a class is (1/T) Σ_i Σ_{j in class} a[i,j]; `sep_to_sep` and
    `other_to_sep` are means over their own rows; a row's entropy is −Σ_j a[i,j] ln a[i,j].
    """

    punctuation_ids: tuple[int, ...]

    def reduce(self, seen: Activations, labels: Mapping[str, Array]) -> Mapping[str, Array]:
        size = len(seen.ids)
        classes = target_classes(seen, self.punctuation_ids)

        def mean_over(rows: Array, entries: Array) -> Array:
            return (rows[:, None] & entries) / jnp.maximum(rows.sum(), 1)

        # All but entropy are weighted sums of a map's entries, so one product gives them all.
        ahead = jnp.arange(size)[None, :] - jnp.arange(size)[:, None]
        to_sep = classes["sep"][None, :]
        weights = {
            **{str(k): mean_over(seen.mask, ahead == k) for k in OFFSETS},
            **{name: mean_over(seen.mask, classes[name][None, :]) for name in _TARGETS},
            "sep_to_sep": mean_over(classes["sep"], to_sep),
            "other_to_sep": mean_over(seen.mask & ~classes["sep"], to_sep),
        }
        stacked = jnp.stack(list(weights.values()))

        def measure(layers: Activations) -> tuple[Array, Array]:
            # A product, since XLA doesn't vectorise the logarithm inside a reduction.
            entropy = -(x_log_x(layers.attention) @ jnp.ones(size, jnp.float32))
            return jnp.einsum("lhij,sij->lhs", layers.attention, stacked), entropy

        sums, entropy = self.by_layer(measure, seen)
        sums = jnp.moveaxis(sums, -1, 0)
        values = dict(zip(weights, sums, strict=True))
        values |= {"previous": values["-1"], "self": values["0"], "next": values["1"]}
        values |= {"entropy": entropy.sum(axis=-1) / seen.length, "cls_entropy": entropy[..., 0]}
        return {
            "statistics": jnp.stack([values[name] for name in STATISTICS]),
            "offsets": sums[: len(OFFSETS)],
        }

    def working_bytes(self, length: int) -> int:
        return 4 * (len(OFFSETS) + len(_TARGETS) + 2) * length**2


@dataclass(frozen=True)
class Surface:
    """Means over inputs, which weigh equally."""

    reducer: SurfaceReducer
    seed: int

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Totals:
        groups = groups_of((sequence.index for sequence in sequences), self.seed)
        lengths = np.array([len(sequence.ids) for sequence in sequences], np.int64)
        return {
            "inputs": sum_by(groups, np.ones_like(groups)),
            "statistics": sum_by(groups, outputs["statistics"]),
            "offsets": outputs["offsets"].sum(axis=0, dtype=np.float64),
            "pieces": np.asarray(lengths.sum()),
            "log_lengths": np.asarray(np.log(lengths).sum()),
        }

    def finalize(self, totals: Totals) -> Result:
        inputs, pieces = int(totals["inputs"].sum()), int(totals["pieces"])
        sums = dict(zip(STATISTICS, totals["statistics"].swapaxes(0, 1), strict=True))
        return {
            "inputs": inputs,
            "pieces": pieces,
            "mean_length": rounded(pieces / inputs),
            **{name: rounded(values.sum(axis=0) / inputs) for name, values in sums.items()},
            "uniform_entropy": rounded(totals["log_lengths"] / inputs),
            "offsets": dict(
                zip(map(str, OFFSETS), rounded(totals["offsets"] / inputs), strict=True)
            ),
            "intervals": {
                name: as_range(bootstrap(values, totals["inputs"], self.seed))
                for name, values in sums.items()
            },
        }
