"""The structural probes' scores against layer or rank, with their spread over seeds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from bert_attn_jax.report import palette
from bert_attn_jax.report.drawing import WIDE, Canvas, layer_axis, new_figure, percent_axis
from bert_attn_jax.report.results import Result


class Metric(NamedTuple):
    task: str
    key: str
    title: str
    format: str


_METRICS = (
    Metric("distance", "uuas", "UUAS", ".1%"),
    Metric("distance", "spearman", "Distance Spearman", ".3f"),
    Metric("depth", "root_accuracy", "Root accuracy", ".1%"),
    Metric("depth", "spearman", "Depth Spearman", ".3f"),
)
BASELINE_TITLES = {
    "chain": "Chain of words",
    "layer0": "Layer 0",
    "decay": "Layer 0, averaged",
    "random": "Random encoder",
}
_BASELINE_LINES = {"chain": ":", "layer0": "-", "decay": "--", "random": "-."}
_MOST_RANKS_BY_LAYER = 4


def metrics_of(result: Result) -> list[Metric]:
    return [metric for metric in _METRICS if metric.task in result["best"]]


def matching(entries: Sequence[Result], **wanted: Any) -> list[Result]:
    return [one for one in entries if all(one.get(key) == value for key, value in wanted.items())]


def spread(
    entries: Sequence[Result], split: str, metric: Metric
) -> tuple[float, float, float] | tuple[None, None, None]:
    """The mean, the lowest and the highest score."""
    values = [entry[split][metric.key] for entry in entries]
    if None in values:
        return None, None, None
    return float(np.mean(values)), min(values), max(values)


def draw_sweep(result: Result, along: str) -> Canvas:
    """A panel for each metric. `along` is "layer" or "rank"."""
    metrics = metrics_of(result)
    figure = new_figure(WIDE, 0.6 + 1.15 * len(metrics))
    panels = figure.subplots(len(metrics) // 2, 2, squeeze=False).ravel()
    places = sorted({probe[along] for probe in result["probes"]})
    ranks = sorted({probe["rank"] for probe in result["probes"]}, reverse=True)
    for axes, metric in zip(panels, metrics, strict=True):
        probes = matching(result["probes"], task=metric.task)
        if along == "layer":
            drawn = ranks[:: -(-len(ranks) // _MOST_RANKS_BY_LAYER)]
            series = {f"Rank {rank}": matching(probes, rank=rank) for rank in drawn}
            layer_axis(axes, places[0], places[-1])
            axes.set_title(metric.title)
        else:
            layer = result["best"][metric.task]["layer"]
            series = {"Probe": matching(probes, layer=layer)}
            axes.set_xscale("log")
            axes.set_xticks(places, list(map(str, places)))
            axes.minorticks_off()
            axes.set(title=f"{metric.title}, layer {layer}", xlabel="Rank")
        for number, (label, entries) in enumerate(series.items()):
            groups = [matching(entries, **{along: place}) for place in places]
            mean, low, high = np.array([spread(g, "dev", metric) for g in groups], float).T
            colour, marker = palette.SERIES[number], palette.MARKERS[number]
            axes.fill_between(places, low, high, color=colour, alpha=0.25, linewidth=0)
            axes.plot(places, mean, color=colour, marker=marker, markersize=3.5, label=label)
        _draw_baselines(axes, result, metric)
        if metric.format.endswith("%"):
            percent_axis(axes.yaxis)
        axes.grid(axis="y")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper left", ncols=5)
    return figure


def _draw_baselines(axes: Axes, result: Result, metric: Metric) -> None:
    for name, title in BASELINE_TITLES.items():
        entries = matching(result["baselines"], name=name, task=metric.task)
        layers = {entry["layer"] for entry in entries}
        means = [spread(matching(entries, layer=layer), "dev", metric)[0] for layer in layers]
        if known := [mean for mean in means if mean is not None]:
            label = f"{title}, at its best" if len(layers) > 1 else title
            style = _BASELINE_LINES[name]
            axes.axhline(max(known), color=palette.MUTED, lw=0.9, linestyle=style, label=label)
