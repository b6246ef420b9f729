"""The simplest kind of analysis: the mean over inputs of whatever its reducer gives."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bert_attn_jax.analyses.analysis import Analysis
from bert_attn_jax.analyses.inputs import Setup
from bert_attn_jax.engine.reducer import Outputs, Reducer
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.results.attention import CUSTOM_PREFIX, HeadResult, MeansResult
from bert_attn_jax.results.common import as_band, rounded
from bert_attn_jax.results.resampling import bootstrap, groups_of, sum_by
from bert_attn_jax.results.significance import Grouped
from bert_attn_jax.results.statistics import Key, Statistic, bounds_of, fitting_format, grid
from bert_attn_jax.runs.ledger import Increments, Totals


class Described(NamedTuple):
    """One of a reducer's outputs, in words."""

    key: str
    label: str
    meaning: str


class MeanOverInputs(Analysis[MeansResult]):
    """Inputs weigh equally. A value that is NaN throughout doesn't apply to that input."""

    described: ClassVar[tuple[Described, ...]] = ()

    def __init__(self, setup: Setup, reducer: Reducer) -> None:
        self.reducer, self._seed = reducer, setup.settings.seed

    @property
    def _name(self) -> str:
        return self.format.name.removeprefix(CUSTOM_PREFIX)

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Increments:
        groups = groups_of((sequence.index for sequence in sequences), self._seed)
        totals = {"inputs": np.asarray(len(sequences), np.int64)}
        for key, values in outputs.items():
            flat = values.reshape(len(sequences), -1)
            applies = np.asarray(~np.isnan(flat).all(axis=1))
            if (faulty := applies & ~np.isfinite(flat).all(axis=1)).any():
                raise BertAttnError(
                    f"{sequences[int(faulty.argmax())].sentence.where}: the analysis {self._name}"
                    f" gave infinity, or NaN among numbers, in {key!r}. Return finite values, or"
                    " NaN throughout to leave an input out"
                )
            totals[f"sums:{key}"] = sum_by(groups[applies], values[applies])
            totals[f"counts:{key}"] = sum_by(groups, applies)
        return totals

    def finalize(
        self, totals: Totals, header: HeadResult, earlier: Mapping[str, Any]
    ) -> MeansResult:
        counts, means, intervals = {}, {}, {}
        for key in sorted(name[5:] for name in totals if name.startswith("sums:")):
            sums, by_group = totals[f"sums:{key}"], totals[f"counts:{key}"]
            counts[key] = int(by_group.sum())
            means[key] = rounded(sums.sum(axis=0) / counts[key]) if counts[key] else None
            intervals[key] = as_band(bootstrap(sums, by_group, self._seed))
        return {
            **header,
            "name": self._name,
            "inputs": int(totals["inputs"]),
            "counts": counts,
            "means": means,
            "intervals": intervals,
        }

    @classmethod
    def statistics(cls, result: MeansResult) -> Iterator[Statistic]:
        """The means that have one value for each head."""
        for key, mean in result["means"].items():
            if (values := grid(mean)).shape == (result["layers"], result["heads"]):
                bounds = bounds_of(result["intervals"].get(key))
                yield Statistic(*cls.words_for(result, key), values, bounds, fitting_format(values))

    @classmethod
    def grouped(cls, totals: Totals, result: MeansResult) -> Iterator[tuple[Key, Grouped]]:
        for key in result["means"]:
            analysis, _, name, *_ = cls.words_for(result, key)
            yield (analysis, name, ""), Grouped(totals[f"sums:{key}"], totals[f"counts:{key}"])

    @classmethod
    def words_for(cls, result: MeansResult, key: str) -> tuple[str, str, str, str, str]:
        """A `Statistic`'s analysis, group, name, label and meaning."""
        words = next((one for one in cls.described if one.key == key), Described(key, key, ""))
        return result["name"], cls.title, *words
