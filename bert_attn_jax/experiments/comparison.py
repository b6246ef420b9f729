"""Each head beside its former self: the divergence of their maps, and the changes in its scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from bert_attn_jax.analyses.analysis import Analysis
from bert_attn_jax.analyses.divergence import x_log_x
from bert_attn_jax.analyses.inputs import Setup
from bert_attn_jax.analyses.plan import Tallies
from bert_attn_jax.analyses.surface import Surface
from bert_attn_jax.analyses.syntax import Syntax
from bert_attn_jax.engine.batching import BatchResult
from bert_attn_jax.engine.pairs import for_both
from bert_attn_jax.engine.reducer import Arrays, Bin, Maps, PairReducer
from bert_attn_jax.experiments.checkpoints import Checkpoint
from bert_attn_jax.results.attention import HeadResult
from bert_attn_jax.results.common import Band, Grid, as_band, rounded
from bert_attn_jax.results.comparison import ComparedScore, CompareResult
from bert_attn_jax.results.resampling import bootstrap, groups_of, sum_by
from bert_attn_jax.results.significance import Grouped, paired_difference, tested_together
from bert_attn_jax.results.statistics import Key, Statistic
from bert_attn_jax.runs.ledger import Totals, add_to

_SIDES = ("first", "other")


@dataclass(frozen=True)
class DivergenceReducer(PairReducer):
    """Σ_i JS(a[i], b[i]) over an input's rows, in nats. It is exactly 0 for equal maps."""

    def reduce_pair(self, bin_: Bin, first: Maps, second: Maps) -> Arrays:
        a, b = first.weighted, second.weighted
        by_row = ((x_log_x(a) + x_log_x(b)) / 2 - x_log_x((a + b) / 2)).sum(axis=-1)
        return {"sums": bin_.sum_by_slot(jnp.where((a == b).all(axis=-1), 0, by_row))}


class PairTally:
    """Of one pass, which takes the first model and one other. It is pickled for workers."""

    def __init__(self, setup: Setup, *, with_syntax: bool) -> None:
        self.seed = setup.settings.seed
        self.analyses: dict[str, Analysis[Any]] = {"surface": Surface(setup, groups_offsets=True)}
        self.analyses |= {"syntax": Syntax(setup)} if with_syntax else {}
        each = [analysis.reducer for analysis in self.analyses.values()]
        self.reducers = for_both(DivergenceReducer(setup.needs), each)
        self._tallies = Tallies(
            {f"{side}.{name}": one for side in _SIDES for name, one in self.analyses.items()}
        )

    def __call__(self, totals: Totals, batch: BatchResult) -> None:
        divergences, *others = batch.outputs
        self._tallies(totals, batch._replace(outputs=tuple(others)))
        groups = groups_of((one.index for one in batch.sequences), self.seed)
        lengths = np.array([len(one.ids) for one in batch.sequences])
        sums = {"divergence": divergences["sums"], "pieces": lengths}
        add_to(totals, {name: sum_by(groups, values) for name, values in sums.items()})

    def by_side(self, totals: Totals) -> list[dict[str, Totals]]:
        """Each analysis's totals, for either model."""
        parted = self._tallies.by_analysis({key: one for key, one in totals.items() if "/" in key})
        return [{name: parted[f"{side}.{name}"] for name in self.analyses} for side in _SIDES]


class Comparison:
    """Takes in one pass after another, and keeps only what the result needs."""

    def __init__(self, tally: PairTally, header: HeadResult) -> None:
        self._tally, self._header = tally, header
        self.notes: dict[str, int] = {}
        self._results: dict[str, Any] = {}
        self._scores: dict[Key, ComparedScore] = {}
        self._divergence: list[Grid] = []
        self._intervals: list[Band | None] = []

    def add(self, totals: Totals) -> None:
        sides = self._tally.by_side(totals)
        for name, analysis in () if self._results else self._tally.analyses.items():
            self.notes |= analysis.notes(its := sides[0][name])
            if its[analysis.counted[0]].any():
                self._results[name] = analysis.finalize(its, self._header, {})
        first, other = (dict(self._grouped(side)) for side in sides)
        self._scores = self._scores or {
            one.key: _described(one, first[one.key])
            for name, result in self._results.items()
            for one in self._tally.analyses[name].statistics(result)
            if one.key in first
        }
        changes = {key: paired_difference(first[key], other[key]) for key in self._scores}
        for key, change in tested_together(changes).items():
            self._scores[key]["later"].append(change)

        # Rounding may leave a divergence that is all but zero a little below it.
        divergence = Grouped(np.maximum(totals["divergence"], 0), totals["pieces"])
        self._divergence.append(rounded(divergence.mean))
        self._intervals.append(as_band(bootstrap(*divergence, self._tally.seed)))

    def _grouped(self, side: dict[str, Totals]) -> Iterator[tuple[Key, Grouped]]:
        for name, result in self._results.items():
            yield from self._tally.analyses[name].grouped(side[name], result)

    def result(self, checkpoints: Sequence[Checkpoint]) -> CompareResult:
        return {
            **self._header,
            "model": checkpoints[-1].provenance["name"],
            "models": [one.name for one in checkpoints],
            "revisions": [one.provenance["revision"] for one in checkpoints],
            "weights_sha256": [one.provenance["weights_sha256"] for one in checkpoints],
            "inputs": self._results["surface"]["inputs"],
            "pieces": self._results["surface"]["pieces"],
            "divergence": self._divergence,
            "divergence_intervals": self._intervals,
            "scores": list(self._scores.values()),
        }


def _described(statistic: Statistic, first: Grouped) -> ComparedScore:
    return {
        "analysis": statistic.analysis,
        "name": statistic.name,
        "variant": statistic.variant,
        "label": statistic.label,
        "phrase": statistic.phrase,
        "format": statistic.format,
        "rare": statistic.rare,
        "count": int(first.counts.sum()),
        "first": rounded(first.mean),
        "later": [],
    }
