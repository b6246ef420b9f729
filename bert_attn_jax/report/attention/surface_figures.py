"""Clark et al.'s figures 1, 2 and 4."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bert_attn_jax.report import palette
from bert_attn_jax.report.attention.lines import Panel, draw_panels
from bert_attn_jax.report.drawing import WIDE, Canvas, layer_axis, new_figure, percent_axis
from bert_attn_jax.results import wording
from bert_attn_jax.results.attention import SurfaceExamples, SurfaceResult, SurfaceStatistic
from bert_attn_jax.results.statistics import grid
from bert_attn_jax.results.wording import number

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
    tokens = example["tokens"]
    names = wording.targets(result)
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


def draw_entropy(result: SurfaceResult) -> Canvas:
    figure = new_figure(WIDE, 2.8)
    left, right = figure.subplots(1, 2, sharey=True)
    even = result["uniform_entropy"]
    for axes, values, label, look in [
        (left, result["entropy"], "all tokens", LOOKS["sep"]),
        (right, result["cls_entropy"], f"from {result['special_tokens']['cls']}", LOOKS["cls"]),
    ]:
        line = axes.axhline(even, color=palette.MUTED, ls="--", lw=1, label="even attention")
        _by_layer(axes, [(label, grid(values), *look)], line)
    left.set(ylim=(0, 1.06 * even), ylabel="Entropy (nats)")
    return figure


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
