"""The section for custom_NAME.json, the result of a user's own analysis."""

import numpy as np

from bert_attn_jax.numbering import head_name
from bert_attn_jax.report.attention import wording
from bert_attn_jax.report.attention.statistics import custom_statistics, fitting_format, grid
from bert_attn_jax.report.blocks import Block, Column, Estimate, Head, Score, Section, Table
from bert_attn_jax.report.results import CUSTOM_PREFIX, Result, Results
from bert_attn_jax.report.tables import counted


def section(result: Result, results: Results) -> Section:
    by_head = list(custom_statistics(result))
    single = _single_numbers(result)
    finding = f"{counted(len(result['means']), 'mean')} over {counted(result['inputs'], 'input')}."
    blocks: list[Block] = [f"{finding} {wording.INTERVALS}"]
    if single:
        rows = [(s.label, Estimate(s.value, s.interval, s.format)) for s in single]
        blocks.append(Table(["Name", Column("Mean", "")], rows))
    if by_head:
        blocks.append(
            Table(
                ["Head", *(Column(s.label, s.format) for s in by_head)],
                [
                    [Head(head_name(*place)), *(s.at(*place) for s in by_head)]
                    for place in np.ndindex(result["layers"], result["heads"])
                ],
            )
        )
    shown = {s.label for s in single} | {s.label for s in by_head}
    if others := [key for key in result["means"] if key not in shown]:
        blocks.append(
            "Neither one number nor one for each head, and so only in"
            f" {CUSTOM_PREFIX}{result['name']}.json: {', '.join(others)}."
        )
    return Section(f"Your analysis: {result['name']}", blocks, finding)


def scores(result: Result) -> list[Score]:
    return _single_numbers(result) + [
        Score(f"{s.label}, mean of all heads", s.values.mean(), s.format)
        for s in custom_statistics(result)
    ]


def _single_numbers(result: Result) -> list[Score]:
    found = []
    for key, mean in result["means"].items():
        if np.ndim(mean) == 0:
            band = result["intervals"].get(key)
            interval = band and [band["low"], band["high"]]
            found.append(Score(key, mean, fitting_format(grid([mean])), interval))
    return found
