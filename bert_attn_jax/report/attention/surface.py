"""The section for surface.json: positions, special tokens, punctuation and entropy."""

import numpy as np

from bert_attn_jax.numbering import head_name
from bert_attn_jax.report.attention import surface_figures, wording
from bert_attn_jax.report.attention.statistics import grid, surface_statistics
from bert_attn_jax.report.blocks import (
    Block,
    Column,
    Details,
    Estimate,
    Figure,
    Head,
    Score,
    Section,
    Table,
)
from bert_attn_jax.report.results import Result, Results
from bert_attn_jax.report.tables import counted, number

_LISTED = ("previous", "self", "next", "cls", "sep", "punctuation", "entropy")


def section(result: Result, results: Results) -> Section:
    names = wording.targets(result)
    cls, sep = names["cls"], names["sep"]
    kind = "two-segment input" if result["packed"] else "input"
    sep_by_layer = grid(result["sep"]).mean(1)
    sep_share = f"{sep} takes {sep_by_layer.mean():.0%} of all attention"
    if heavy := (np.flatnonzero(sep_by_layer > 0.5) + 1).tolist():
        sep_share += f", and over half {wording.in_layers(heavy)}"
    entropy = grid(result["entropy"]).mean(1)
    blocks: list[Block] = [
        "A head may attend by position or by the kind of token, whatever the words mean. These"
        f" results cover {counted(result['inputs'], kind)}, of"
        f" {number(result['mean_length'], '.1f')} tokens on average, special ones included. Shares"
        " and entropies depend on that length, so compare them only between inputs like these."
        " Figures are numbered as in Clark et al. (2019), What Does BERT Look At?",
        *_example_heads(result, results.get("surface_examples")),
        Figure(
            "figure2_special_tokens",
            lambda: surface_figures.draw_targets(result),
            "Figure 2. Attention to special tokens and punctuation",
            "Each small mark is a head, and each line joins the layers' means. Left: the share of"
            f" attention that goes to {cls}, to {sep}, and to periods and commas. {sep_share}."
            f" Right: attention to {sep} from {sep} itself and from all other"
            f" tokens. If {sep} mostly attends to itself, it gathers little from the text, and"
            " attending to it may be a head's way of doing nothing.",
        ),
        Figure(
            "figure4_entropy",
            lambda: surface_figures.draw_entropy(result),
            "Figure 4. How broad attention is",
            "Entropy is 0 when a token attends to one token only, and reaches the dashed line when"
            " it attends to all alike. Each small mark is a head. Attention is broadest in layer"
            f" {entropy.argmax() + 1} ({entropy.max():.2f} nats) and narrowest in layer"
            f" {entropy.argmin() + 1} ({entropy.min():.2f}). The right side is for {cls} alone, the"
            " token that classifiers usually read.",
        ),
        *_tables(result),
    ]
    finding = (
        f"{sep_share}. Heads that mostly attend to the next token:"
        f" {(grid(result['next']) > 0.5).sum()}; to the previous:"
        f" {(grid(result['previous']) > 0.5).sum()}."
    )
    return Section("Positions and special tokens", blocks, finding)


def scores(result: Result) -> list[Score]:
    # Labels name no token, since two models may spell theirs differently.
    general = {**result, "special_tokens": {"cls": "the first token", "sep": "the separator"}}
    listed = [s for s in surface_statistics(general) if s.name in _LISTED]
    means = [Score(f"{s.label}, mean of all heads", s.values.mean(), s.format) for s in listed]
    tops = [(s, *s.highest()) for s in listed]
    return means + [
        Score(f"{s.label}, highest head", top.value, s.format, top.interval, head)
        for s, head, top in tops
    ]


def _example_heads(result: Result, examples: Result | None) -> list[Block]:
    if not examples or not examples["examples"]:
        return []
    return [
        Figure(
            "figure1_example_heads",
            lambda: surface_figures.draw_example_heads(result, examples),
            "Figure 1. The strongest head of each kind, on one input",
            "A token on the left attends to the tokens on the right: the darker the line, the more."
            " The number under a head's name is its mean over the corpus; where that is low, the"
            " model has no head of that kind. In a long input, ⋮ stands for tokens left out.",
        )
    ]


def _tables(result: Result) -> list[Block]:
    statistics = list(surface_statistics(result))
    highest = Table(
        ["Statistic", Column("Mean of all heads", ""), "Highest head", Column("Its value", "")],
        [
            [s.label, Estimate(s.values.mean(), format=s.format), Head(head), top]
            for s in statistics
            for head, top in [s.highest()]
        ],
        wording.INTERVALS,
    )
    listed = [s for s in statistics if s.name in _LISTED]
    every_head = Table(
        ["Head", *(Column(s.label, s.format) for s in listed)],
        [
            [Head(head_name(layer, head)), *(float(s.values[layer, head]) for s in listed)]
            for layer, head in np.ndindex(result["layers"], result["heads"])
        ],
    )
    return [highest, Details("Every head", [every_head])]
