"""The section for surface.json, with Clark et al.'s figures 1, 2 and 4."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bert_attn_jax.analyses.surface import Surface
from bert_attn_jax.report import palette
from bert_attn_jax.report.attention import default
from bert_attn_jax.report.attention.lines import Panel, draw_panels
from bert_attn_jax.report.blocks import Block, Details, Figure, Score, Section
from bert_attn_jax.report.drawing import WIDE, Canvas, layer_axis, new_figure, percent_axis
from bert_attn_jax.report.results import Results
from bert_attn_jax.report.viewer.pieces import readable_input
from bert_attn_jax.results import wording
from bert_attn_jax.results.attention import (
    SURFACE_EXAMPLES,
    SurfaceExamples,
    SurfaceResult,
    SurfaceStatistic,
)
from bert_attn_jax.results.common import Grid
from bert_attn_jax.results.statistics import grid, uniform_by_layer
from bert_attn_jax.results.wording import counted, number

_LISTED = ("previous", "self", "next", "cls", "sink", "sep", "punctuation", "entropy")
_MARKS = "Each small mark is a head, and each line joins the layers' means."


def section(result: SurfaceResult, results: Results) -> Section:
    causal = result.get("causal")
    kind = "input" if not result["packed"] else "pack" if causal else "two-segment input"
    targets, finding = _about_sinks(result) if causal else _about_special_tokens(result)
    blocks: list[Block] = [
        "A head may attend by position or by the kind of token, whatever the words mean. These"
        f" results cover {counted(result['inputs'], kind)}, of"
        f" {number(result['mean_length'], '.1f')} tokens on average, special ones included. Shares"
        " and entropies depend on that length, so compare them only between inputs like these."
        " Figures are numbered as in Clark et al. (2019)"
        + (", who studied an encoder." if causal else ", What Does BERT Look At?"),
        *_example_heads(result, results.get(SURFACE_EXAMPLES)),
        targets,
        Figure(
            "figure4_entropy",
            lambda: draw_entropy(result),
            "Figure 4. How broad attention is",
            _about_entropy(result),
        ),
        *_tables(result),
    ]
    return Section(Surface.title, blocks, finding)


def _about_special_tokens(result: SurfaceResult) -> tuple[Figure, str]:
    """An encoder's figure 2, and its finding."""
    cls, sep = (result["special_tokens"][role] for role in ("cls", "sep"))
    sep_by_layer = grid(result["sep"]).mean(1)
    sep_share = f"{sep} takes {sep_by_layer.mean():.0%} of all attention{_over_half(sep_by_layer)}"
    figure = Figure(
        "figure2_special_tokens",
        lambda: draw_targets(result),
        "Figure 2. Attention to special tokens and punctuation",
        f"{_MARKS} Left: the share of attention that goes to {cls}, to {sep}, and to periods and"
        f" commas. {sep_share}. Right: attention to {sep} from {sep} itself and from all other"
        f" tokens. If {sep} mostly attends to itself, it gathers little from the text, and"
        " attending to it may be a head's way of doing nothing.",
    )
    return figure, (
        f"{sep_share}. Most attention goes to the next token in {_heads_over_half(result['next'])},"
        f" and to the previous one in {_heads_over_half(result['previous'])}."
    )


def _about_sinks(result: SurfaceResult) -> tuple[Block, str]:
    """A decoder's figure 2, and its finding."""
    if "sink" not in result:
        finding = "Every input is a single token, which can only attend to itself."
        return finding, finding
    by_layer = grid(result["sink"]).mean(1)
    share = (
        f"The first position takes {by_layer.mean():.0%} of the later tokens'"
        f" attention{_over_half(by_layer)}. {wording.sink_count(result)}"
    )
    figure = Figure(
        "figure2_special_tokens",
        lambda: draw_sinks(result),
        "Figure 2. Attention to the first position, and to other targets",
        f"{_MARKS} Left: the share of the later tokens' attention that goes to the first position."
        " Its own attention is left out, as that can go nowhere else. The dashed line is what even"
        f" attention would give. {share} Resting there may be a head's way of doing nothing. Right:"
        " the shares of the previous token, of the token itself, and of periods and commas.",
    )
    previous = _heads_over_half(result["previous"])
    return figure, f"{share} Most attention goes to the previous token in {previous}."


def _heads_over_half(shares: Grid) -> str:
    return counted(int((grid(shares) > 0.5).sum()), "head")


def _over_half(by_layer: np.ndarray) -> str:
    heavy = (np.flatnonzero(by_layer > 0.5) + 1).tolist()
    return f", and over half {wording.in_layers(heavy)}" if heavy else ""


def _about_entropy(result: SurfaceResult) -> str:
    entropy = grid(result["entropy"]).mean(1)
    evenly = "alike to all that its mask allows" if "uniform_by_layer" in result else "to all alike"
    caption = (
        "Entropy is 0 when a token attends to one token only, and reaches the dashed line when"
        f" it attends {evenly}. Each small mark is a head. Attention is broadest in layer"
        f" {entropy.argmax() + 1} ({entropy.max():.2f} nats) and narrowest in layer"
        f" {entropy.argmin() + 1} ({entropy.min():.2f})."
    )
    if result.get("causal"):
        return caption
    first = result["special_tokens"]["cls"]
    return (
        f"{caption} The right side is for {first} alone, the token that classifiers usually read."
    )


def scores(result: SurfaceResult) -> list[Score]:
    # Labels name no token, since two models may spell theirs differently.
    general = result.copy()
    general["special_tokens"] = {"cls": "the first token", "sep": "the separator"}
    listed = [one for one in Surface.statistics(general) if one.name in _LISTED]
    return default.mean_scores(listed) + default.highest_scores(listed)


def _example_heads(result: SurfaceResult, examples: SurfaceExamples | None) -> list[Block]:
    if not examples or not examples["examples"]:
        return []
    return [
        Figure(
            "figure1_example_heads",
            lambda: draw_example_heads(result, examples),
            "Figure 1. The strongest head of each kind, on one input",
            "A token on the left attends to the tokens on the right: the darker the line, the more."
            " The number under a head's name is its mean over the corpus; where that is low, the"
            " model has no head of that kind. In a long input, ⋮ stands for tokens left out."
            " Of an input of over 512 pieces, the model was given only the start for this figure.",
        )
    ]


def _tables(result: SurfaceResult) -> list[Block]:
    statistics = [one for one in Surface.statistics(result) if one.analysis == "surface"]
    listed = default.every_head(
        [one for one in statistics if one.name in _LISTED], "surface_heads", intervals=False
    )
    return [default.highest_heads(statistics, "surface"), Details("Every head", [listed])]


# One look for each class of token, in every figure.
LOOKS = {
    "cls": (palette.VERMILION, "s"),
    "sep": (palette.BLUE, "o"),
    "punctuation": (palette.GREEN, "^"),
    "other": (palette.INK, "D"),
}


def draw_example_heads(result: SurfaceResult, examples: SurfaceExamples) -> Canvas:
    # One panel is of the head that attends to periods and commas, so the input should have one.
    example = max(
        examples["examples"], key=lambda one: any(t.endswith((".", ",")) for t in one["tokens"])
    )
    tokens = readable_input(example["tokens"])
    names = wording.targets(result)
    names["sink"] = names["cls"]
    panels = []
    for panel in examples["panels"]:
        if panel["behaviour"] == "broad":
            subtitle = f"broadest: {number(panel['score'], '.2f')} nats"
        else:
            subtitle = f"{number(panel['score'], '.0%')} to {names[panel['behaviour']]}"
        attention = grid(example["attention"][panel["head"]])
        keep = (0, len(tokens) - 1)
        panels.append(Panel(f"Head {panel['head']}", subtitle, tokens, attention, keep=keep))
    return draw_panels(panels)


def draw_targets(result: SurfaceResult) -> Canvas:
    names = wording.targets(result)
    sep = names["sep"]
    figure = new_figure(WIDE, 3.0)
    left, right = figure.subplots(1, 2, sharey=True)
    labels: dict[SurfaceStatistic, str] = {"cls": names["cls"], "sep": sep, "punctuation": ". or ,"}
    _by_layer(left, [(label, grid(result[key]), *LOOKS[key]) for key, label in labels.items()])
    _by_layer(
        right,
        [
            (f"{sep} → {sep}", grid(result["sep_to_sep"]), palette.ORANGE, "v"),
            (f"other → {sep}", grid(result["other_to_sep"]), *LOOKS["sep"]),
        ],
    )
    left.set(ylim=(-0.02, 1.02), ylabel="Share of attention")
    percent_axis(left.yaxis)
    return figure


def draw_sinks(result: SurfaceResult) -> Canvas:
    figure = new_figure(WIDE, 3.0)
    left, right = figure.subplots(1, 2, sharey=True)
    even = _even_line(left, uniform_by_layer(result, "sink"))
    _by_layer(left, [("first position", grid(result["sink"]), *LOOKS["cls"])], even)
    _by_layer(
        right,
        [
            ("previous", grid(result["previous"]), palette.PINK, "<"),
            ("itself", grid(result["self"]), palette.BLUE, "o"),
            (". or ,", grid(result["punctuation"]), *LOOKS["punctuation"]),
        ],
    )
    left.set(ylim=(-0.02, 1.02), ylabel="Share of attention")
    percent_axis(left.yaxis)
    return figure


def draw_entropy(result: SurfaceResult) -> Canvas:
    panels: list[tuple[SurfaceStatistic, str, str]] = [("entropy", "all tokens", "sep")]
    if not result.get("causal"):
        panels.append(("cls_entropy", f"from {result['special_tokens']['cls']}", "cls"))
    figure = new_figure(WIDE if len(panels) > 1 else 5.4, 2.8)
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (key, label, look) in zip(row, panels, strict=True):
        line = _even_line(axes, uniform_by_layer(result, key))
        _by_layer(axes, [(label, grid(result[key]), *LOOKS[look])], line)
    highest = uniform_by_layer(result, "entropy").max()
    row[0].set(ylim=(0, 1.06 * highest or 1), ylabel="Entropy (nats)")
    return figure


def _even_line(axes: Axes, by_layer: np.ndarray) -> Line2D:
    """What even attention would give. It steps where the layers' masks differ."""
    edges, heights = np.arange(len(by_layer) + 1) + 0.5, [*by_layer, by_layer[-1]]
    (line,) = axes.step(edges, heights, where="post", color=palette.MUTED, ls="--", lw=1)
    line.set_label("even attention")
    return line


def _by_layer(
    axes: Axes, series: Sequence[tuple[str, np.ndarray, str, str]], *more: Line2D
) -> None:
    """A small mark for each head, and a line through the layers' means."""
    layers, heads = series[0][1].shape
    numbers = np.arange(1, layers + 1)
    # Side by side, so that no series hides another.
    shifts = (np.arange(len(series)) - (len(series) - 1) / 2) * min(0.2, 0.02 * layers)
    lines = []
    for shift, (label, values, colour, marker) in zip(shifts, series, strict=True):
        x = numbers + shift
        axes.scatter(x.repeat(heads), values, 7, colour, marker=marker, alpha=0.45, linewidths=0)
        lines += axes.plot(
            x, values.mean(1), color=colour, marker=marker, mec="white", mew=0.5, label=label
        )
    layer_axis(axes, 1, layers)
    axes.grid(axis="y")
    axes.legend(
        handles=[*lines, *more], loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderpad=0
    )
