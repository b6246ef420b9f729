"""How much the masked-LM loss depends on attention to each class (Clark et al., figure 3)."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from bert_attn_jax.analyses.analysis import Result, Totals
from bert_attn_jax.analyses.resampling import as_range, bootstrap, groups_of, rounded, sum_by
from bert_attn_jax.analyses.targets import target_classes
from bert_attn_jax.engine.reducer import Arrays, Bin, Maps, Outputs, Reducer
from bert_attn_jax.model.tokenization.encoded import Encoded

CLASSES = ("sep", "punctuation", "cls", "other")
MASKED_SHARE = 0.15


@dataclass(frozen=True, eq=False)
class Masking:
    """BERT's own: of 15% of the pieces, 80% become the mask token and 10% a random piece.

    At least one piece is chosen, and never a special one. The draw depends on the seed and the
    input's position alone.
    """

    mask_id: int
    # What a random replacement is drawn from: the vocabulary less its special tokens.
    ordinary_ids: Int[np.ndarray, " id"]
    seed: int

    def __call__(self, sequence: Encoded) -> Encoded:
        random = np.random.default_rng([self.seed, sequence.index, sequence.first_word])
        rows = np.repeat(np.arange(len(sequence.row_sizes)), sequence.row_sizes)
        candidates = np.flatnonzero(~np.isin(rows, sequence.special_rows))
        count = min(len(candidates), max(1, round(MASKED_SHARE * len(candidates))))
        ids, targets = list(sequence.ids), [-1] * len(sequence.ids)
        for piece in random.choice(candidates, count, replace=False):
            targets[piece] = ids[piece]
            draw = random.random()
            if draw < 0.8:
                ids[piece] = self.mask_id
            elif draw < 0.9:
                ids[piece] = int(random.choice(self.ordinary_ids))
        return dataclasses.replace(sequence, ids=ids, targets=targets)


@dataclass(frozen=True)
class ImportanceReducer(Reducer):
    """The mean of |∂L/∂a[i,j]| over the real rows i and the pieces j of a class.

    Classes go by what the model sees, so a masked period is `other`.
    """

    punctuation_ids: tuple[int, ...]

    def reduce(self, bin_: Bin, maps: Maps, labels: Arrays) -> Arrays:
        assert maps.gradients is not None
        classes = target_classes(bin_, self.punctuation_ids)
        members = jnp.stack([classes[name] for name in CLASSES]).astype(jnp.float32)
        sizes = bin_.sum_by_slot(members)
        sums = bin_.sum_by_slot(jnp.abs(maps.gradients).sum(axis=1)[:, None, :] * members[None])
        return {
            "means": sums / jnp.maximum(sizes * bin_.lengths[None, :], 1)[None],
            "present": jnp.broadcast_to(sizes > 0, sums.shape),
        }


@dataclass(frozen=True)
class Importance:
    """Means over the inputs that have the class.

    Inputs weigh equally. Pooling pairs instead would weigh them by T for separators but by T² for
    other pieces, and short inputs have far larger gradients.
    """

    reducer: ImportanceReducer
    seed: int

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Totals:
        groups = groups_of((sequence.index for sequence in sequences), self.seed)
        masked = sum(target >= 0 for sequence in sequences for target in sequence.targets or ())
        return {
            "inputs": np.asarray(len(sequences), np.int64),
            "masked_pieces": np.asarray(masked, np.int64),
            "sums": sum_by(groups, np.moveaxis(outputs["means"], -1, 1)),
            "counts": sum_by(groups, outputs["present"][:, 0, 0]),
        }

    def finalize(self, totals: Totals) -> Result:
        by_layer, by_head, intervals = {}, {}, {}
        for place, name in enumerate(CLASSES):
            sums, counts = totals["sums"][:, place], totals["counts"][:, place]
            means = sums.sum(axis=0) / counts.sum() if counts.any() else None
            by_head[name] = None if means is None else rounded(means)
            by_layer[name] = None if means is None else rounded(means.mean(axis=1))
            intervals[name] = as_range(bootstrap(sums.mean(axis=2), counts, self.seed))
        return {
            "inputs": int(totals["inputs"]),
            "masked_pieces": int(totals["masked_pieces"]),
            "classes": list(CLASSES),
            "by_layer": by_layer,
            "intervals": intervals,
            "by_head": by_head,
        }
