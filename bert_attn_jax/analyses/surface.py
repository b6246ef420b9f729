"""Surface statistics (Clark et al., section 3): offsets, special tokens, punctuation, entropy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
from jaxtyping import Float, Int

from bert_attn_jax.analyses.analysis import Analysis
from bert_attn_jax.analyses.examples import OF_SURFACE
from bert_attn_jax.analyses.inputs import Setup
from bert_attn_jax.analyses.masks import Masks
from bert_attn_jax.analyses.targets import MEASURES, OFFSETS, SurfaceReducer, punctuation_ids
from bert_attn_jax.engine.reducer import Outputs
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.results import wording
from bert_attn_jax.results.attention import (
    SURFACE,
    SURFACE_STATISTICS,
    HeadResult,
    SurfaceGrids,
    SurfaceResult,
)
from bert_attn_jax.results.common import as_band, entry, rounded
from bert_attn_jax.results.resampling import GROUPS, bootstrap, groups_of, sum_by
from bert_attn_jax.results.rows import Printed, Row, each_head, interval_columns
from bert_attn_jax.results.significance import Grouped
from bert_attn_jax.results.statistics import (
    Key,
    Statistic,
    bounds_of,
    grid,
    highest_of,
    uniform_by_layer,
)
from bert_attn_jax.results.wording import counted, number
from bert_attn_jax.runs.ledger import Increments, SomeRows, Totals

_NAMED_OFFSETS = {"previous": "-1", "self": "0", "next": "1"}
_OF_SEPARATORS = ("sep", "sep_to_sep", "other_to_sep")
# A sink gives the first position more than this share. Even attention never does, at any length.
SINK_THRESHOLD = 0.5
_PHRASES = {"sink": "later tokens' attention to the first position"}


class Surface(Analysis[SurfaceResult]):
    """Means over inputs, which weigh equally."""

    title = "Positions and special tokens"
    format, examples = SURFACE, OF_SURFACE
    is_default = True

    def __init__(self, setup: Setup, *, groups_offsets: bool = False) -> None:
        self._masks, self._seed = setup.masks, setup.settings.seed
        self._groups_offsets = groups_offsets
        marks = punctuation_ids(setup.model.tokenizer)
        self.reducer = SurfaceReducer(setup.needs, marks, self._masks.causal)

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Increments:
        groups = groups_of((sequence.index for sequence in sequences), self._seed)
        lengths = np.array([len(sequence.ids) for sequence in sequences], np.int64)
        met, among_met = np.unique(groups, return_inverse=True)
        sums = np.moveaxis(sum_by(among_met, outputs["means"], len(met)), -1, 1)
        statistics = [MEASURES.index(_NAMED_OFFSETS.get(name, name)) for name in SURFACE_STATISTICS]
        totals: dict[str, Any] = {
            "inputs": sum_by(groups, np.ones_like(groups)),
            "statistics": SomeRows(met, sums[:, statistics], GROUPS),
            "offsets": sums[:, : len(OFFSETS)].sum(axis=0),
            "pieces": np.asarray(lengths.sum()),
            "log_lengths": np.asarray(np.log(lengths).sum()),
        }
        if self._groups_offsets:
            totals["offsets_by_group"] = SomeRows(met, sums[:, : len(OFFSETS)], GROUPS)
        # Only under masks, since an unfinished run of the first release lacks these sums.
        if self._masks.forbid_pairs:
            each = zip(*np.unique(lengths, return_counts=True), strict=True)
            totals["uniform"] = sum(n * _uniform(self._masks, int(length)) for length, n in each)
        if self._masks.causal:
            shares = _sink_shares(outputs["means"][..., MEASURES.index("cls")], lengths)
            totals["sink"] = sum_by(groups[lengths > 1], shares[lengths > 1])
            totals["sink_inputs"] = sum_by(groups, lengths > 1)
        return totals

    def finalize(
        self, totals: Totals, header: HeadResult, earlier: Mapping[str, Any]
    ) -> SurfaceResult:
        inputs, pieces = int(totals["inputs"].sum()), int(totals["pieces"])
        sums = dict(zip(SURFACE_STATISTICS, totals["statistics"].swapaxes(0, 1), strict=True))
        means = {name: rounded(values.sum(axis=0) / inputs) for name, values in sums.items()}
        bands = {
            name: as_band(bootstrap(values, totals["inputs"], self._seed))
            for name, values in sums.items()
        }
        for name in _OF_SEPARATORS if self._masks.causal else ():
            means[name] = bands[name] = None
        result: SurfaceResult = {
            **header,
            "inputs": inputs,
            "pieces": pieces,
            "mean_length": rounded(pieces / inputs),
            **cast(SurfaceGrids, means),
            "uniform_entropy": rounded(totals["log_lengths"] / inputs),
            "offsets": dict(
                zip(map(str, OFFSETS), rounded(totals["offsets"] / inputs), strict=True)
            ),
            "intervals": bands,
        }
        if not self._masks.forbid_pairs:
            return result
        entropy, cls_entropy, even_sink = totals["uniform"]
        result["uniform_entropy"] = rounded(entropy.mean() / inputs)
        result["uniform_by_layer"] = uniform = {
            "entropy": rounded(entropy / inputs),
            "cls_entropy": rounded(cls_entropy / inputs),
        }
        if self._masks.causal and (counts := totals["sink_inputs"]).any():
            result["sink"] = rounded(totals["sink"].sum(axis=0) / counts.sum())
            result["sink_threshold"] = SINK_THRESHOLD
            result["sink_heads"] = int((grid(result["sink"]) > SINK_THRESHOLD).sum())
            bands["sink"] = as_band(bootstrap(totals["sink"], counts, self._seed))
            uniform["sink"] = rounded(even_sink / counts.sum())
        return result

    @classmethod
    def statistics(cls, result: SurfaceResult) -> Iterator[Statistic]:
        """Without those that a decoder lacks, or has at zero whatever it has learned."""
        targets = wording.targets(result)
        for name, words in _described(result).items():
            yield Statistic(
                *("surface", cls.title, name, *words, grid(result.get(name))),
                bounds=bounds_of(result["intervals"].get(name)),
                format=".2f" if "entropy" in name else ".1%",
                phrase=_PHRASES.get(name, "attention {label}" * (name in targets)),
            )
        for offset in sorted(result["offsets"], key=int):
            if result.get("causal") and int(offset) > 0:
                break
            label = number(int(offset), "+d")
            meaning = f"The share of a head's attention that goes to the token at offset {label}."
            values = grid(result["offsets"][offset])
            yield Statistic("offsets", "Offsets", label, f"To offset {label}", meaning, values)

    @classmethod
    def grouped(cls, totals: Totals, result: SurfaceResult) -> Iterator[tuple[Key, Grouped]]:
        for name, sums in zip(SURFACE_STATISTICS, totals["statistics"].swapaxes(0, 1), strict=True):
            yield ("surface", name, ""), Grouped(sums, totals["inputs"])
        if "sink" in totals:
            yield ("surface", "sink", ""), Grouped(totals["sink"], totals["sink_inputs"])
        for place, offset in enumerate(OFFSETS) if "offsets_by_group" in totals else ():
            sums = totals["offsets_by_group"][:, place]
            yield ("offsets", number(offset, "+d"), ""), Grouped(sums, totals["inputs"])

    @classmethod
    def tables(cls, name: str, result: SurfaceResult) -> dict[str, list[Row]]:
        rows = []
        for place, row in each_head(result):
            for key in (*SURFACE_STATISTICS, *["sink"] * ("sink" in result)):
                row[key] = entry(result.get(key), *place)
                row |= interval_columns(result["intervals"][key], *place, prefix=f"{key}_")
            rows.append(
                row | {f"offset_{k}": entry(v, *place) for k, v in result["offsets"].items()}
            )
        return {name: rows}

    @classmethod
    def printed(cls, result: SurfaceResult) -> Printed:
        names = {"next": "next piece", "previous": "previous piece", **result["special_tokens"]}
        if result.get("causal"):
            names |= {"cls": "first position", "sink": "the same, from later pieces"}
        names |= {"punctuation": ". or ,", "entropy": "entropy (nats)"}
        grids = {one.name: one.values for one in cls.statistics(result)}
        return Printed(
            f"Surface: {counted(result['inputs'], 'input')}, {result['pieces']:,} pieces",
            ["attention to", "mean", "top head", "its value"],
            [
                [label, float(grids[key].mean()), *highest_of(grids[key])]
                for key, label in names.items()
                if key in grids
            ],
            [wording.sink_count(result)] if "sink" in result else [],
        )


def _sink_shares(
    to_first: Float[np.ndarray, "input layer head"], lengths: Int[np.ndarray, " input"]
) -> Float[np.ndarray, "input layer head"]:
    """From the mean over all of a decoder's rows to that over the later ones: a[0,0] is 1."""
    sizes = lengths[:, None, None]
    return np.maximum(to_first * sizes - 1, 0) / np.maximum(sizes - 1, 1)


def _uniform(masks: Masks, length: int) -> Float[np.ndarray, "3 layer"]:
    """An input's entropy, first row's entropy and sink share, under even attention."""
    first, last = masks.extents(length)
    sizes = last - first + 1
    to_first = ((first == 0) / sizes)[:, 1:].sum(axis=1) / max(length - 1, 1)
    return np.stack([np.log(sizes).mean(axis=1), np.log(sizes[:, 0]), to_first])


def _described(result: SurfaceResult) -> dict[str, tuple[str, str]]:
    """The label and the meaning of each statistic that says something of this model."""

    def even(name: str, format_: str) -> str:
        return wording.by_layer(uniform_by_layer(result, name).tolist(), format_)

    def spread(name: str) -> str:
        over = (
            "the tokens that it may attend to" if "uniform_by_layer" in result else "these inputs"
        )
        return (
            "in nats: 0 if all of it goes to one token, and"
            f" {even(name, '.2f')} if it is spread evenly over {over}."
        )

    targets = wording.targets(result)
    described = {
        name: (f"To {target}", f"The share of a head's attention that goes to {target}.")
        for name, target in targets.items()
    }
    entropy = {"entropy": ("Entropy", f"How broad a token's attention is, {spread('entropy')}")}
    if result.get("causal"):
        label, meaning = described["cls"]
        described["cls"] = label, f"{meaning} That includes its own, which can go nowhere else."
        label, meaning = described["self"]
        described["self"] = label, f"{meaning} The first token's always does."
        if "sink" in result:
            described["sink"] = (
                "Later tokens to the first (sink)",
                "The share of the later tokens' attention that goes to the first position. Even"
                f" attention would give it {even('sink', '.1%')}.",
            )
        return described | entropy
    first, sep = targets["cls"], targets["sep"]
    return described | {
        "sep_to_sep": (f"{sep} to {sep}", f"The share of {sep}'s attention that goes to {sep}."),
        "other_to_sep": (
            f"Other tokens to {sep}",
            f"The share of the other tokens' attention that goes to {sep}.",
        ),
        **entropy,
        "cls_entropy": (
            f"Entropy from {first}",
            f"How broad the attention of {first} is, {spread('cls_entropy')}",
        ),
    }


ANALYSIS = Surface
