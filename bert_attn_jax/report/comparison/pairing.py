"""Paired tests between two runs on the same inputs, from the groups' sums in their ledgers."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_attn_jax.analyses.analysis import analysis_named, is_analysis
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.experiments import ablation
from bert_attn_jax.files import Folder
from bert_attn_jax.report import provenance
from bert_attn_jax.report.blocks import Score
from bert_attn_jax.report.results import Results, section_module
from bert_attn_jax.results.ablation import ABLATION
from bert_attn_jax.results.common import Tested
from bert_attn_jax.results.record import Record
from bert_attn_jax.results.significance import (
    Grouped,
    paired_difference,
    tested_together,
)
from bert_attn_jax.results.statistics import Key
from bert_attn_jax.runs.ledger import Ledger, Totals, merge_totals


class Side(NamedTuple):
    """One of the two runs."""

    letter: str
    folder: Folder
    results: Results
    records: list[Record]

    @property
    def name(self) -> str:
        return f"{self.letter}: {provenance.base_name(self.folder.path)}"

    def record_of(self, result: str) -> Record | None:
        return provenance.record_of(result, self.records)


class Pairing:
    """`unpaired` has the results that had the same corpus, but can't be paired all the same."""

    def __init__(self, a: Side, b: Side) -> None:
        self._sums: dict[Key, tuple[Grouped, Grouped]] = {}
        shared = [name for name in a.results.by_name if name in b.results.by_name]
        # The distances keep no groups.
        names = [n for n in shared if (is_analysis(n) and n != "distances") or n == ABLATION.name]
        names = [name for name in names if _have_one_corpus(a, b, name)]
        alike = [name for name in names if _dealing(a, name) == _dealing(b, name)]
        first, second = (dict(_grouped(side, alike)) for side in (a, b))
        for key in first.keys() & second.keys():
            if np.array_equal(first[key].counts, second[key].counts):
                self._sums[key] = first[key], second[key]
        paired = {key[0] for key in self._sums}
        self.unpaired = [name for name in names if name not in paired]

    def of_heads(self, keys: Sequence[Key]) -> dict[Key, Tested]:
        """Of each head with itself, corrected over all heads and statistics."""
        paired = (key for key in keys if key in self._sums)
        return tested_together({key: paired_difference(*self._sums[key]) for key in paired})

    def of_scores(self, rows: Sequence[tuple[Score, Score]]) -> dict[int, Tested]:
        """By the row's place, corrected over the rows."""
        found = {}
        for place, both in enumerate(rows):
            sums = [self._of_score(score, side) for side, score in enumerate(both)]
            if sums[0] is not None and sums[1] is not None:
                found[place] = paired_difference(sums[0], sums[1])
        return tested_together(found)

    def _of_score(self, score: Score, side: int) -> Grouped | None:
        if score.statistic not in self._sums:
            return None
        sums, counts = self._sums[score.statistic][side]
        return Grouped(sums[:, *score.head] if score.head else sums.mean(axis=(1, 2)), counts)


def _have_one_corpus(a: Side, b: Side, name: str) -> bool:
    x, y = a.record_of(name), b.record_of(name)
    return bool(x and y and x["identity"]["inputs"] == y["identity"]["inputs"])


def _dealing(side: Side, name: str) -> list[Any]:
    """Which text of the corpus a run read, and how it dealt that into groups."""
    record = side.record_of(name)
    return [record and record["settings"][flag] for flag in ("seed", "text_column", "pair_column")]


def _grouped(side: Side, names: Sequence[str]) -> Iterator[tuple[Key, Grouped]]:
    """Only sums that give the result's own numbers: a ledger may be cut short, or be stale."""
    results = side.results.by_name
    scores = (score for name in names for score in section_module(name).scores(results[name]))
    values: dict[Key, Any] = {score.statistic: score.value for score in scores}
    values |= {one.key: one.values for one in side.results.statistics()}
    for name, totals in _totals(side, names):
        grouped = ablation.grouped if name == ABLATION.name else analysis_named(name).grouped
        found: dict[Key, Grouped] = {}
        with contextlib.suppress(KeyError):
            found = dict(grouped(totals, results[name]))
        for key in (key for key in found if key in values and found[key].counts.any()):
            if np.allclose(found[key].mean, values[key], rtol=1e-5, atol=1e-12):
                yield key, found[key]


def _totals(side: Side, names: Sequence[str]) -> Iterator[tuple[str, Totals]]:
    """Each result's, from every pass that has some."""
    if ABLATION.name in names:
        yield ABLATION.name, _merged(side.folder / "ablate.work" / ablation.MAIN_PASS)
    analyses = list(filter(is_analysis, names))
    for command in {record["command"] for name in analyses if (record := side.record_of(name))}:
        work = side.folder / f"{command}.work"
        for totals in (_merged(work / name) for name in work.names() if work.is_folder(name)):
            for name in analyses:
                own = {
                    k.partition("/")[2]: v for k, v in totals.items() if k.startswith(f"{name}/")
                }
                yield from [(name, own)] if own else ()


def _merged(folder: Folder) -> Totals:
    try:
        return merge_totals(ledger := Ledger(folder), len(ledger.committed()))
    except (BertAttnError, FileNotFoundError):
        return {}
