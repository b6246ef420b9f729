"""The section for custom_NAME.json, the result of a user's own analysis."""

import numpy as np

from bert_attn_jax.analyses.custom import Custom
from bert_attn_jax.report.attention.default import every_head, mean_scores
from bert_attn_jax.report.blocks import Block, Column, Estimate, Score, Section, Table
from bert_attn_jax.report.results import Results
from bert_attn_jax.results import wording
from bert_attn_jax.results.attention import CUSTOM_PREFIX, MeansResult
from bert_attn_jax.results.common import ends
from bert_attn_jax.results.statistics import fitting_format, grid
from bert_attn_jax.results.wording import counted


def section(result: MeansResult, results: Results) -> Section:
    by_head = list(Custom.statistics(result))
    single, name = _single_numbers(result), CUSTOM_PREFIX + result["name"]
    finding = f"{counted(len(result['means']), 'mean')} over {counted(result['inputs'], 'input')}."
    if fewer := [f"{key} {n:,}" for key, n in result["counts"].items() if n < result["inputs"]]:
        finding += f" Some were left out, so the inputs that count are: {', '.join(fewer)}."
    blocks: list[Block] = [f"{finding} {wording.INTERVALS}"]
    if single:
        means = Column("Mean", [Estimate(s.value, s.interval, s.format) for s in single], "")
        blocks.append(Table([Column("Name", [s.label for s in single]), means], name=name))
    if by_head:
        blocks.append(every_head(by_head, f"{name}_heads"))
    shown = {s.label for s in single} | {s.label for s in by_head}
    if others := [key for key in result["means"] if key not in shown]:
        blocks.append(
            "Neither one number nor one for each head, and so only in"
            f" {name}.json: {', '.join(others)}."
        )
    return Section(f"Your analysis: {result['name']}", blocks, finding)


def scores(result: MeansResult) -> list[Score]:
    return _single_numbers(result) + mean_scores(list(Custom.statistics(result)))


def _single_numbers(result: MeansResult) -> list[Score]:
    found = []
    for key, mean in result["means"].items():
        if np.ndim(mean) == 0:
            band = result["intervals"].get(key)
            interval = ends(band) if band else None
            found.append(Score(key, mean, fitting_format(grid([mean])), interval))
    return found
