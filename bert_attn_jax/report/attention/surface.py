"""The section for surface.json: positions, special tokens, punctuation and entropy."""

import numpy as np

from bert_attn_jax.analyses.surface import Surface
from bert_attn_jax.report.attention import surface_figures
from bert_attn_jax.report.attention.default import (
    every_head,
    highest_heads,
    highest_scores,
    mean_scores,
)
from bert_attn_jax.report.blocks import (
    Block,
    Details,
    Figure,
    Score,
    Section,
)
from bert_attn_jax.report.results import Results
from bert_attn_jax.results import wording
from bert_attn_jax.results.attention import SURFACE_EXAMPLES, SurfaceExamples, SurfaceResult
from bert_attn_jax.results.statistics import grid
from bert_attn_jax.results.wording import counted, number

_LISTED = ("previous", "self", "next", "cls", "sep", "punctuation", "entropy")


def section(result: SurfaceResult, results: Results) -> Section:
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
        *_example_heads(result, results.get(SURFACE_EXAMPLES)),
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
    return Section(Surface.title, blocks, finding)


def scores(result: SurfaceResult) -> list[Score]:
    # Labels name no token, since two models may spell theirs differently.
    general = result.copy()
    general["special_tokens"] = {"cls": "the first token", "sep": "the separator"}
    listed = [one for one in Surface.statistics(general) if one.name in _LISTED]
    return mean_scores(listed) + highest_scores(listed)


def _example_heads(result: SurfaceResult, examples: SurfaceExamples | None) -> list[Block]:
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


def _tables(result: SurfaceResult) -> list[Block]:
    statistics = [one for one in Surface.statistics(result) if one.analysis == "surface"]
    listed = every_head([one for one in statistics if one.name in _LISTED], intervals=False)
    return [highest_heads(statistics), Details("Every head", [listed])]
