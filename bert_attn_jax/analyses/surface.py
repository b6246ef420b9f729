"""Surface statistics (Clark et al., section 3): offsets, special tokens, punctuation, entropy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from bert_attn_jax.analyses.analysis import Analysis, Printed
from bert_attn_jax.analyses.examples import OF_SURFACE
from bert_attn_jax.analyses.inputs import Setup
from bert_attn_jax.analyses.resampling import GROUPS, bootstrap, groups_of, sum_by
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
from bert_attn_jax.results.rows import Row, each_head, interval_columns
from bert_attn_jax.results.statistics import Statistic, bounds_of, grid, highest_of
from bert_attn_jax.results.wording import number
from bert_attn_jax.runs.ledger import Increments, SomeRows, Totals

_NAMED_OFFSETS = {"previous": "-1", "self": "0", "next": "1"}


class Surface(Analysis[SurfaceResult]):
    """Means over inputs, which weigh equally."""

    title = "Positions and special tokens"
    format, examples = SURFACE, OF_SURFACE
    is_default = True

    def __init__(self, setup: Setup) -> None:
        self.reducer = SurfaceReducer(setup.needs, punctuation_ids(setup.model.tokenizer))
        self._seed = setup.settings.seed

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Increments:
        groups = groups_of((sequence.index for sequence in sequences), self._seed)
        lengths = np.array([len(sequence.ids) for sequence in sequences], np.int64)
        met, among_met = np.unique(groups, return_inverse=True)
        sums = np.moveaxis(sum_by(among_met, outputs["means"], len(met)), -1, 1)
        statistics = [MEASURES.index(_NAMED_OFFSETS.get(name, name)) for name in SURFACE_STATISTICS]
        return {
            "inputs": sum_by(groups, np.ones_like(groups)),
            "statistics": SomeRows(met, sums[:, statistics], GROUPS),
            "offsets": sums[:, : len(OFFSETS)].sum(axis=0),
            "pieces": np.asarray(lengths.sum()),
            "log_lengths": np.asarray(np.log(lengths).sum()),
        }

    def finalize(
        self, totals: Totals, header: HeadResult, earlier: Mapping[str, Any]
    ) -> SurfaceResult:
        inputs, pieces = int(totals["inputs"].sum()), int(totals["pieces"])
        sums = dict(zip(SURFACE_STATISTICS, totals["statistics"].swapaxes(0, 1), strict=True))
        means = {name: rounded(values.sum(axis=0) / inputs) for name, values in sums.items()}
        return {
            **header,
            "inputs": inputs,
            "pieces": pieces,
            "mean_length": rounded(pieces / inputs),
            **cast(SurfaceGrids, means),
            "uniform_entropy": rounded(totals["log_lengths"] / inputs),
            "offsets": dict(
                zip(map(str, OFFSETS), rounded(totals["offsets"] / inputs), strict=True)
            ),
            "intervals": {
                name: as_band(bootstrap(values, totals["inputs"], self._seed))
                for name, values in sums.items()
            },
        }

    @classmethod
    def statistics(cls, result: SurfaceResult) -> Iterator[Statistic]:
        targets = wording.targets(result)
        first, sep = targets["cls"], targets["sep"]
        described = {
            name: (f"To {target}", f"The share of a head's attention that goes to {target}.")
            for name, target in targets.items()
        }
        spread = (
            "in nats: 0 if all of it goes to one token, and"
            f" {number(result['uniform_entropy'], '.2f')} if it is spread evenly over these inputs."
        )
        described |= {
            "sep_to_sep": (
                f"{sep} to {sep}",
                f"The share of {sep}'s attention that goes to {sep}.",
            ),
            "other_to_sep": (
                f"Other tokens to {sep}",
                f"The share of the other tokens' attention that goes to {sep}.",
            ),
            "entropy": ("Entropy", f"How broad a token's attention is, {spread}"),
            "cls_entropy": (
                f"Entropy from {first}",
                f"How broad the attention of {first} is, {spread}",
            ),
        }
        for name in SURFACE_STATISTICS:
            yield Statistic(
                *("surface", cls.title, name, *described[name], grid(result[name])),
                bounds=bounds_of(result["intervals"].get(name)),
                format=".2f" if "entropy" in name else ".1%",
                phrase="attention {label}" * (name in targets),
            )
        for offset in sorted(result["offsets"], key=int):
            label = number(int(offset), "+d")
            meaning = f"The share of a head's attention that goes to the token at offset {label}."
            values = grid(result["offsets"][offset])
            yield Statistic("offsets", "Offsets", label, f"To offset {label}", meaning, values)

    @classmethod
    def tables(cls, name: str, result: SurfaceResult) -> dict[str, list[Row]]:
        rows = []
        for place, row in each_head(result):
            for key in SURFACE_STATISTICS:
                row[key] = entry(result[key], *place)
                row |= interval_columns(result["intervals"][key], *place, prefix=f"{key}_")
            rows.append(
                row | {f"offset_{k}": entry(v, *place) for k, v in result["offsets"].items()}
            )
        return {name: rows}

    @classmethod
    def printed(cls, result: SurfaceResult) -> Printed:
        names = {"next": "next piece", "previous": "previous piece", **result["special_tokens"]}
        names |= {"punctuation": ". or ,", "entropy": "entropy (nats)"}
        grids = {one.name: one.values for one in cls.statistics(result)}
        return Printed(
            f"Surface: {result['inputs']:,} inputs, {result['pieces']:,} pieces",
            ["attention to", "mean", "top head", "its value"],
            [
                [label, float(grids[key].mean()), *highest_of(grids[key])]
                for key, label in names.items()
            ],
        )


ANALYSIS = Surface
