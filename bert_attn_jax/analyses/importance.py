"""How much the model's own loss depends on attention to each class (Clark et al., figure 3)."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from bert_attn_jax.analyses.analysis import Analysis
from bert_attn_jax.analyses.inputs import Inputs, Setup
from bert_attn_jax.analyses.targets import ordinary_ids, punctuation_ids, target_classes
from bert_attn_jax.corpora.sentence import Skipped
from bert_attn_jax.engine.reducer import Arrays, Bin, Maps, Needs, Outputs, Reducer
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.results import wording
from bert_attn_jax.results.attention import IMPORTANCE, HeadResult, ImportanceResult
from bert_attn_jax.results.common import as_band, entry, rounded
from bert_attn_jax.results.resampling import bootstrap, groups_of, sum_by
from bert_attn_jax.results.rows import Printed, Row, each_head, interval_columns
from bert_attn_jax.results.significance import Grouped
from bert_attn_jax.results.statistics import Key, Statistic, fitting_format, grid
from bert_attn_jax.results.wording import counted
from bert_attn_jax.runs.chunk_work import Prepare
from bert_attn_jax.runs.ledger import Increments, Totals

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


def with_next_targets(sequence: Encoded) -> Encoded | Skipped:
    """Each piece is to predict the one after it."""
    if len(sequence.ids) < 2:
        return sequence.sentence.skipped("one piece, so there is no next one to predict")
    return dataclasses.replace(sequence, targets=[*sequence.ids[1:], -1])


def lacking_for_pieces(model: Model) -> str | None:
    """What keeps it from predicting pieces, if anything does."""
    if model.encoder.head is None:
        return "next-token head" if model.config.causal else "masked-LM head"
    return "mask token" if model.tokenizer.mask_id is None and not model.config.causal else None


def piece_targets(model: Model, seed: int) -> Prepare:
    if model.config.causal:
        return with_next_targets
    assert model.tokenizer.mask_id is not None
    return Masking(model.tokenizer.mask_id, ordinary_ids(model.tokenizer), seed)


@dataclass(frozen=True)
class ImportanceReducer(Reducer):
    """The mean of |∂L/∂a[i,j]| over the pairs that may attend, with j in a class.

    Classes go by what the model sees, so a masked period is `other`.
    """

    punctuation_ids: tuple[int, ...]
    causal: bool = False

    def reduce(self, bin_: Bin, maps: Maps, labels: Arrays) -> Arrays:
        assert maps.gradients is not None
        classes = target_classes(bin_, self.punctuation_ids, self.causal)
        members = jnp.stack([classes[name] for name in CLASSES]).astype(jnp.float32)
        sizes = jnp.abs(maps.gradients)
        if bin_.permitted is None:
            pairs = bin_.sum_by_slot(members) * bin_.lengths[None, :]
        else:
            counts = bin_.permitted & (bin_.slot_of_piece[:, None] == bin_.slot_of_piece[None, :])
            if self.causal:
                # The first row's one weight is always 1. The last row predicts nothing, so its
                # zeros would be all that a final period has.
                last = bin_.lengths[bin_.slot_of_piece] - 1
                counts &= ((bin_.positions > 0) & (bin_.positions < last))[:, None]
            sizes = jnp.where(counts[None], sizes, 0)
            pairs = bin_.sum_by_slot(members * counts.sum(axis=0)[None, :])
        sums = bin_.sum_by_slot(sizes.sum(axis=1)[:, None, :] * members[None])
        return {
            "means": sums / jnp.maximum(pairs, 1)[None],
            "present": jnp.broadcast_to(pairs > 0, sums.shape),
        }


class Importance(Analysis[ImportanceResult]):
    """Means over the inputs that have the class.

    Inputs weigh equally. Pooling pairs instead would weigh them by T for separators but by T² for
    other pieces, and short inputs have far larger gradients.
    """

    title = "Which attention matters"
    format = IMPORTANCE

    def __init__(self, setup: Setup) -> None:
        tokenizer, self._seed = setup.model.tokenizer, setup.settings.seed
        needs = Needs.all_heads(setup.model.config, gradients=True)
        self.reducer = ImportanceReducer(needs, punctuation_ids(tokenizer), setup.masks.causal)

    @classmethod
    def why_unfit(cls, model: Model) -> str | None:
        if lacking := lacking_for_pieces(model):
            return f"{model.name} has no {lacking}, so importance has no loss to differentiate"
        return None

    def inputs(self, setup: Setup) -> Inputs:
        name = "predicted" if setup.masks.causal else "masked"
        return Inputs(name, setup.sentences_or_packs.items, piece_targets(setup.model, self._seed))

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Increments:
        groups = groups_of((sequence.index for sequence in sequences), self._seed)
        masked = sum(target >= 0 for sequence in sequences for target in sequence.targets or ())
        return {
            "inputs": np.asarray(len(sequences), np.int64),
            "masked_pieces": np.asarray(masked, np.int64),
            "sums": sum_by(groups, np.moveaxis(outputs["means"], -1, 1)),
            "counts": sum_by(groups, outputs["present"][:, 0, 0]),
        }

    def finalize(
        self, totals: Totals, header: HeadResult, earlier: Mapping[str, Any]
    ) -> ImportanceResult:
        by_layer, by_head, intervals = {}, {}, {}
        for place, name in enumerate(CLASSES):
            sums, counts = totals["sums"][:, place], totals["counts"][:, place]
            means = sums.sum(axis=0) / counts.sum() if counts.any() else None
            by_head[name] = None if means is None else rounded(means)
            by_layer[name] = None if means is None else rounded(means.mean(axis=1))
            intervals[name] = as_band(bootstrap(sums.mean(axis=2), counts, self._seed))
        result: ImportanceResult = {
            **header,
            "inputs": int(totals["inputs"]),
            "classes": list(CLASSES),
            "by_layer": by_layer,
            "intervals": intervals,
            "by_head": by_head,
        }
        if header.get("causal"):
            result["predicted_pieces"] = int(totals["masked_pieces"])
        else:
            result["masked_pieces"] = int(totals["masked_pieces"])
        return result

    @classmethod
    def statistics(cls, result: ImportanceResult) -> Iterator[Statistic]:
        names = {**wording.targets(result), "other": "other tokens"}
        grids = {name: grid(values) for name, values in result["by_head"].items() if values}
        format_ = fitting_format(grid(list(grids.values())) / 10)
        for name, values in grids.items():
            meaning = (
                f"How much the {wording.loss_name(result)} depends on a head's attention to"
                f" {names[name]}: the mean size of its gradient."
            )
            label = f"Gradient for {names[name]}"
            yield Statistic("importance", cls.title, name, label, meaning, values, format=format_)

    @classmethod
    def grouped(cls, totals: Totals, result: ImportanceResult) -> Iterator[tuple[Key, Grouped]]:
        for place, name in enumerate(CLASSES):
            sums, counts = totals["sums"][:, place], totals["counts"][:, place]
            yield ("importance", name, ""), Grouped(sums, counts)

    @classmethod
    def tables(cls, name: str, result: ImportanceResult) -> dict[str, list[Row]]:
        by_layer = [
            {
                "layer": layer + 1,
                "class": kind,
                "importance": entry(result["by_layer"][kind], layer),
            }
            | interval_columns(result["intervals"][kind], layer)
            for layer in range(result["layers"])
            for kind in result["classes"]
        ]
        by_head = [
            row | {kind: entry(result["by_head"][kind], *place) for kind in result["classes"]}
            for place, row in each_head(result)
        ]
        return {name: by_layer, f"{name}_heads": by_head}

    @classmethod
    def printed(cls, result: ImportanceResult) -> Printed:
        if result.get("causal"):
            loss, resting, label = "next-token", "cls", "first position"
        else:
            loss, resting, label = "masked-LM", "sep", result["special_tokens"]["sep"]
        columns = [result["by_layer"][name] for name in (resting, "punctuation", "other")]
        return Printed(
            f"Importance: mean |gradient| of the {loss} loss, {counted(result['inputs'], 'input')}",
            ["layer", label, ". or ,", "other"],
            [
                [layer + 1, *(column and f"{column[layer]:.2e}" for column in columns)]
                for layer in range(result["layers"])
            ],
        )


ANALYSIS = Importance
