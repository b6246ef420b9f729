"""Surface statistics (Clark et al., section 3): offsets, special tokens, punctuation, entropy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bert_attn_jax.analyses.analysis import AttentionReducer, Outputs, Result, Totals
from bert_attn_jax.analyses.resampling import as_range, bootstrap, groups_of, rounded, sum_by
from bert_attn_jax.analyses.targets import target_classes
from bert_attn_jax.engine.reducer import Activations
from bert_attn_jax.model.encoded import Encoded

REACH = 5
OFFSETS = range(-REACH, REACH + 1)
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


@dataclass(frozen=True)
class SurfaceReducer(AttentionReducer):
    """For an input of T pieces, special ones included and padding left out:

    offset k is (1/T) Σ_i a[i,i+k]; a class is (1/T) Σ_i Σ_{j in class} a[i,j]; `sep_to_sep` and
    `other_to_sep` are means over their own rows; a row's entropy is −Σ_j a[i,j] ln a[i,j].
    """

    punctuation_ids: tuple[int, ...]

    def reduce(self, seen: Activations, labels: Mapping[str, Array]) -> Mapping[str, Array]:
        attention = self.weighted(seen).attention
        size = attention.shape[-1]
        classes = target_classes(seen, self.punctuation_ids)

        rows = np.arange(size)[None, :]
        columns = rows + np.array(OFFSETS)[:, None]
        diagonals = attention[:, :, rows, columns.clip(0, size - 1)]
        inside = (columns >= 0) & (columns < size)
        offsets = jnp.where(inside[None, None], diagonals, 0).sum(axis=-1) / seen.length

        names = ("cls", "sep", "punctuation")
        targets = jnp.stack([classes[name] for name in names], axis=1).astype(jnp.float32)
        sources = jnp.stack([seen.mask, classes["sep"], seen.mask & ~classes["sep"]])
        sources = sources / jnp.maximum(sources.sum(axis=1, keepdims=True), 1)
        by_row = jnp.einsum("lhij,jc->lhic", attention, targets)
        flow = jnp.einsum("si,lhic->lhsc", sources, by_row)

        # The smallest normal number changes no sum, and makes 0 ln 0 come out as 0.
        logs = jnp.log(attention + jnp.finfo(jnp.float32).tiny)
        entropy = -(attention * logs).sum(axis=-1)

        values = {
            "previous": offsets[..., REACH - 1],
            "self": offsets[..., REACH],
            "next": offsets[..., REACH + 1],
            **{name: flow[..., 0, place] for place, name in enumerate(names)},
            "sep_to_sep": flow[..., 1, 1],
            "other_to_sep": flow[..., 2, 1],
            "entropy": entropy.sum(axis=-1) / seen.length,
            "cls_entropy": entropy[..., 0],
        }
        return {
            "statistics": jnp.stack([values[name] for name in STATISTICS]),
            "offsets": jnp.moveaxis(offsets, -1, 0),
        }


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
