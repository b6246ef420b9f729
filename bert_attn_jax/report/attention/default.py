"""The section of an analysis that has none of its own, and the tables that others borrow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bert_attn_jax.analyses.analysis import Analysis
from bert_attn_jax.numbering import head_name
from bert_attn_jax.report.blocks import (
    Block,
    Column,
    Details,
    Estimate,
    Head,
    Score,
    Section,
    Table,
)
from bert_attn_jax.results.attention import HeadResult
from bert_attn_jax.results.statistics import Statistic
from bert_attn_jax.results.wording import INTERVALS, number


@dataclass(frozen=True)
class DefaultSection:
    analysis: type[Analysis[Any]]

    def section(self, result: HeadResult, results: object) -> Section:
        if not (statistics := self._defined(result)):
            return Section(self.analysis.title, [], "No input gave a number.")
        first, name = statistics[0], self.analysis.format.name
        finding = (
            f"{first.label}: {number(np.nanmean(first.values), first.format)} over all heads, and"
            f" {number(first.values[first.highest], first.format)} in head {first.highest_head},"
            " the highest."
        )
        blocks: list[Block] = [*dict.fromkeys(one.meaning for one in statistics)]
        blocks += [
            highest_heads(statistics, name),
            Details("Every head", [every_head(statistics, f"{name}_heads")]),
        ]
        return Section(self.analysis.title, blocks, finding)

    def scores(self, result: HeadResult) -> list[Score]:
        return mean_scores(self._defined(result)) + highest_scores(self._defined(result))

    def _defined(self, result: HeadResult) -> list[Statistic]:
        return [one for one in self.analysis.statistics(result) if np.isfinite(one.values).any()]


def estimate_at(statistic: Statistic, place: tuple[int, ...]) -> Estimate:
    return Estimate(float(statistic.values[place]), statistic.interval_at(*place), statistic.format)


def highest_heads(statistics: Sequence[Statistic], name: str) -> Table:
    means = [Estimate(float(np.nanmean(one.values)), format=one.format) for one in statistics]
    columns = [
        Column("Statistic", [one.label for one in statistics]),
        Column("Mean of all heads", means, ""),
        Column("Highest head", [Head(one.highest_head, one.key) for one in statistics]),
        Column("Its value", [estimate_at(one, one.highest) for one in statistics], ""),
    ]
    return Table(columns, INTERVALS, name)


def every_head(statistics: Sequence[Statistic], name: str, *, intervals: bool = True) -> Table:
    places = list(np.ndindex(statistics[0].values.shape))
    columns = [Column("Head", [Head(head_name(*place)) for place in places])]
    for one in statistics:
        cells = [estimate_at(one, at) if intervals else float(one.values[at]) for at in places]
        columns.append(Column(one.label, cells, one.format))
    return Table(columns, name=name)


def mean_scores(statistics: Sequence[Statistic]) -> list[Score]:
    return [
        Score(
            f"{one.label}, mean of all heads",
            float(np.nanmean(one.values)),
            one.format,
            statistic=one.key,
        )
        for one in statistics
    ]


def highest_scores(statistics: Sequence[Statistic]) -> list[Score]:
    tops = [(one, estimate_at(one, one.highest)) for one in statistics]
    return [
        Score(
            f"{one.label}, highest head",
            top.value,
            one.format,
            top.interval,
            one.highest_head,
            statistic=one.key,
            head=one.highest,
        )
        for one, top in tops
    ]
