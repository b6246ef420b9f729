"""A probe's score from each sentence's sums, with its 95% interval over sentences.

The variance is the jackknife's: the score is worked out again without each sentence in turn. So
the words of one sentence may err together, and nothing is drawn at random.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Real
from scipy import special

from bert_attn_jax.results.common import Interval, rounded
from bert_attn_jax.results.probes import Gain, placed
from bert_attn_jax.results.resampling import FEWEST_GROUPS

_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class BySentence:
    """Σ sums / Σ counts. With `strata`, that of each stratum, and then their mean."""

    sums: Real[np.ndarray, " sentence"]
    counts: Real[np.ndarray, " sentence"]
    strata: Int[np.ndarray, " sentence"] | None = None
    # A share lies in [0, 1], and any other score in [-1, 1].
    is_share: bool = True

    def of(self, chosen: Bool[np.ndarray, " sentence"]) -> "BySentence":
        strata = None if self.strata is None else self.strata[chosen]
        return replace(self, sums=self.sums[chosen], counts=self.counts[chosen], strata=strata)

    @property
    def score(self) -> float | None:
        _, sums, counts = self._by_stratum()
        return float(np.mean(sums[counts > 0] / counts[counts > 0])) if counts.any() else None

    @property
    def interval(self) -> Interval:
        """A share has Wilson's, for as many independent cases as would give its variance.

        That stays within [0, 1], and has some width even where every answer is right.
        """
        scored = self.of(self.counts > 0)
        if (size := len(scored.counts)) < FEWEST_GROUPS or (score := self.score) is None:
            return None
        error, t = scored._standard_error(scored.without_each()), special.stdtrit(size - 1, 0.975)
        if not self.is_share:
            return rounded(np.clip([score - t * error, score + t * error], -1, 1))
        cases = score * (1 - score) / error**2 if error > _ROUNDING else size
        half = t * np.sqrt(score * (1 - score) / cases + (t / cases) ** 2 / 4)
        centre = score + t**2 / cases / 2
        return rounded(np.array([centre - half, centre + half]).round(12) / (1 + t**2 / cases))

    def gain_over(self, baseline: "BySentence") -> Gain:
        """The paired difference, on the same sentences, with Student's interval."""
        if self.score is None or baseline.score is None:
            return {"change": None, "interval": None}
        change, scored = self.score - baseline.score, (self.counts > 0) | (baseline.counts > 0)
        if min(np.count_nonzero(one.counts) for one in (self, baseline)) < FEWEST_GROUPS:
            return {"change": change, "interval": None}
        differences = self.of(scored).without_each() - baseline.of(scored).without_each()
        error = self.of(scored)._standard_error(differences)
        half = special.stdtrit(len(differences) - 1, 0.975) * error
        return {"change": change, "interval": rounded([change - half, change + half])}

    def without_each(self) -> Float[np.ndarray, " sentence"]:
        """The score of all the other sentences."""
        strata, sums, counts = self._by_stratum()
        means, left = sums / np.maximum(counts, 1), counts[strata] - self.counts
        own = np.where(left > 0, (sums[strata] - self.sums) / np.maximum(left, 1), 0)
        emptied = (left == 0) & (self.counts > 0)
        return (means.sum() - means[strata] + own) / (np.count_nonzero(counts) - emptied)

    def _standard_error(self, without_each: Float[np.ndarray, " sentence"]) -> float:
        """A sentence that is alone in its stratum counts in full."""
        strata = self._by_stratum()[0]
        sizes = np.bincount(strata)[strata]
        weights = np.where(sizes > 1, (sizes - 1) / sizes, 1)
        return float(np.sqrt(weights @ np.square(without_each - without_each.mean())))

    def _by_stratum(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        strata = np.zeros(len(self.sums), int) if self.strata is None else self.strata
        return strata, np.bincount(strata, self.sums), np.bincount(strata, self.counts)


# By metric.
Metrics = Mapping[str, BySentence]
# By "dev", "test" or a test set's name.
BySet = Mapping[str, Metrics]


def values(metrics: Metrics) -> dict[Any, float | None]:
    return {metric: one.score for metric, one in metrics.items()}


def scored(own: BySet, baselines: Mapping[str, BySet] | None = None) -> Any:
    """A result's entries for one system: its scores, their intervals, and its gains."""
    entry = placed({name: values(metrics) for name, metrics in own.items()})
    entry["intervals"] = {
        name: {metric: one.interval for metric, one in metrics.items()}
        for name, metrics in own.items()
    }
    if baselines:
        entry["gains"] = {
            name: {
                title: {
                    metric: one.gain_over(theirs[name][metric])
                    for metric, one in metrics.items()
                    if metric in theirs[name]
                }
                for title, theirs in baselines.items()
            }
            for name, metrics in own.items()
        }
    return entry
