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
        first = statistics[0]
        finding = (
            f"{first.label}: {number(np.nanmean(first.values), first.format)} over all heads, and"
            f" {number(first.values[first.highest], first.format)} in head {first.highest_head},"
            " the highest."
        )
        blocks: list[Block] = [*dict.fromkeys(one.meaning for one in statistics)]
        blocks += [highest_heads(statistics), Details("Every head", [every_head(statistics)])]
        return Section(self.analysis.title, blocks, finding)

    def scores(self, result: HeadResult) -> list[Score]:
        return mean_scores(self._defined(result)) + highest_scores(self._defined(result))

    def _defined(self, result: HeadResult) -> list[Statistic]:
        return [one for one in self.analysis.statistics(result) if np.isfinite(one.values).any()]


def estimate_at(statistic: Statistic, place: tuple[int, int]) -> Estimate:
    return Estimate(float(statistic.values[place]), statistic.interval_at(*place), statistic.format)


def highest_heads(statistics: Sequence[Statistic]) -> Table:
    return Table(
        ["Statistic", Column("Mean of all heads", ""), "Highest head", Column("Its value", "")],
        [
            [
                *(one.label, Estimate(float(np.nanmean(one.values)), format=one.format)),
                *(Head(one.highest_head), estimate_at(one, one.highest)),
            ]
            for one in statistics
        ],
        INTERVALS,
    )


def every_head(statistics: Sequence[Statistic], *, intervals: bool = True) -> Table:
    def cell(one: Statistic, place: Any) -> Estimate | float:
        return estimate_at(one, place) if intervals else float(one.values[place])

    return Table(
        ["Head", *(Column(one.label, one.format) for one in statistics)],
        [
            [Head(head_name(*place)), *(cell(one, place) for one in statistics)]
            for place in np.ndindex(statistics[0].values.shape)
        ],
    )


def mean_scores(statistics: Sequence[Statistic]) -> list[Score]:
    return [
        Score(f"{one.label}, mean of all heads", float(np.nanmean(one.values)), one.format)
        for one in statistics
    ]


def highest_scores(statistics: Sequence[Statistic]) -> list[Score]:
    tops = [(one, estimate_at(one, one.highest)) for one in statistics]
    return [
        Score(f"{one.label}, highest head", top.value, one.format, top.interval, one.highest_head)
        for one, top in tops
    ]
