"""The report's section on the distance and depth probes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from bert_attn_jax.report import palette
from bert_attn_jax.report.blocks import (
    Block,
    Cell,
    Column,
    Details,
    Estimate,
    Figure,
    Score,
    Section,
    Table,
)
from bert_attn_jax.report.drawing import (
    WIDE,
    Canvas,
    layer_axis,
    new_figure,
    percent_axis,
    printable,
    text_width,
)
from bert_attn_jax.report.probes.common import about_data, learning_curves, scored_splits
from bert_attn_jax.report.results import Result, Results
from bert_attn_jax.report.tables import number


def section(result: Result, results: Results) -> Section:
    probes, best = result["probes"], result["best"]
    blocks: list[Block] = [
        "A structural probe is a linear map of one layer's word vectors. After it, the squared"
        " distance between two words should be their distance in the dependency tree, or a word's"
        " squared norm its depth. UUAS is the share of the tree's edges, punctuation aside, that"
        " the predicted distances recover.",
        *about_data(result),
    ]
    has_seeds = len({probe["seed"] for probe in probes}) > 1
    seeds = " A band spans the seeds, around their mean." if has_seeds else ""
    if len({probe["layer"] for probe in probes}) > 1:
        blocks.append(
            Figure(
                "structural_probe_layers",
                lambda: draw_sweep(result, "layer"),
                "Where the tree is, layer by layer",
                f"Dev scores. Layer 0 is the embeddings.{seeds}",
            )
        )
    if len({probe["rank"] for probe in probes}) > 1:
        blocks.append(
            Figure(
                "structural_probe_ranks",
                lambda: draw_sweep(result, "rank"),
                "How many dimensions the tree needs",
                f"Dev scores, at each task's best layer.{seeds}",
            )
        )
    for split in scored_splits(result):
        table = _table(result, split, has_seeds)
        is_long = len(table.rows) > 20 or split != "dev"
        blocks.append(Details(f"All scores on {split}", [table]) if is_long else table)
    if result["examples"]:
        blocks.append(
            Figure(
                "structural_probe_trees",
                lambda: draw_trees(result["examples"]),
                "Gold trees, above, and predicted trees, below",
                f"Dev sentences drawn at random, under the probe of {_place(best['distance'])}."
                " Edges of punctuation are not scored, and not drawn.",
            )
        )
    histories = {
        f"{task.capitalize()}, {_place(member)}": matching(probes, **member)[0]["training"]
        for task, member in best.items()
    }
    blocks.append(learning_curves("structural_probe", histories))
    return Section("Structural probes", blocks, _finding(result))


def scores(result: Result) -> list[Score]:
    found = []
    for layer, rank in sorted({(probe["layer"], probe["rank"]) for probe in result["probes"]}):
        for split in scored_splits(result):
            for metric in metrics_of(result):
                entries = matching(result["probes"], task=metric.task, layer=layer, rank=rank)
                label = f"{metric.title}, layer {layer}, rank {rank}, {split}"
                found.append(Score(label, spread(entries, split, metric)[0], metric.format))
    return found


def _place(member: Result) -> str:
    return f"layer {member['layer']}, rank {member['rank']}"


def _finding(result: Result) -> str:
    metric = metrics_of(result)[0]
    best = result["best"][metric.task]
    entries = matching(result["probes"], task=metric.task, layer=best["layer"], rank=best["rank"])
    value = number(spread(entries, "dev", metric)[0], metric.format)
    finding = f"{metric.title} on dev reaches {value}, at {_place(best)}"
    if chain := matching(result["baselines"], name="chain", task=metric.task):
        finding += f"; a chain of words has {number(chain[0]['dev'][metric.key], metric.format)}"
    return finding + "."


def _table(result: Result, split: str, has_seeds: bool) -> Table:
    metrics, entries = metrics_of(result), result["probes"] + result["baselines"]
    rows: list[list[Cell]] = []
    for name, layer, rank in dict.fromkeys((e.get("name"), e["layer"], e["rank"]) for e in entries):
        row: list[Cell] = [BASELINE_TITLES.get(name, "Probe"), layer, rank]
        for metric in metrics:
            group = matching(entries, name=name, task=metric.task, layer=layer, rank=rank)
            mean, *bounds = spread(group, split, metric)
            row.append(Estimate(mean, bounds) if len(group) > 1 else mean)
        rows.append(row)
    columns = [Column("Layer", "d"), Column("Rank", "d")]
    columns += [Column(metric.title, metric.format) for metric in metrics]
    over_seeds = ": the mean over the seeds, with the lowest and the highest" if has_seeds else ""
    return Table(["System", *columns], rows, caption=f"Scores on {split}{over_seeds}.")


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


Edge = tuple[int, int]

_STYLES = {
    "Gold": (palette.INK, "-"),
    "Predicted, right": (palette.BLUE, "-"),
    "Predicted, wrong": (palette.VERMILION, "--"),
}
_TEXT_SIZE = 9.0
# Inches.
_GAP, _ROW_HEIGHT = 0.14, 1.4


def draw_trees(examples: Sequence[Result]) -> Canvas:
    figure = new_figure(WIDE, 0.3 + _ROW_HEIGHT * len(examples))
    panels = figure.subplots(len(examples), squeeze=False)[:, 0]
    for axes, example in zip(panels, examples, strict=True):
        _draw_sentence(axes, example)
    handles = [Line2D([], [], color=colour, ls=line, lw=1.1) for colour, line in _STYLES.values()]
    figure.legend(handles, list(_STYLES), loc="outside upper left", ncols=3)
    return figure


def _draw_sentence(axes: Axes, example: Result) -> None:
    words = [printable(word, 18) for word in example["words"]]
    widths = np.array([text_width(word, _TEXT_SIZE) + _GAP for word in words])
    centres = np.cumsum(widths) - widths / 2
    extent = max(widths.sum(), WIDE - 0.2)
    size = _TEXT_SIZE * (WIDE - 0.2) / extent
    for word, centre, is_mark in zip(words, centres, example["punctuation"], strict=True):
        colour = palette.MUTED if is_mark else palette.INK
        axes.text(centre, 0, word, size=size, color=colour, ha="center", va="center_baseline")

    gold, found = (_edges(example[key], example["punctuation"]) for key in ("gold_heads", "heads"))
    angles = np.linspace(0, np.pi, 30)
    longest = max((centres[j] - centres[i] for i, j in gold | found), default=1)
    for (colour, line), edges, side in zip(
        _STYLES.values(), (gold, found & gold, found - gold), (1, -1, -1), strict=True
    ):
        arcs = []
        for i, j in sorted(edges):
            span = centres[j] - centres[i]
            x = centres[i] + span * (1 - np.cos(angles)) / 2
            y = 0.17 + 0.78 * (span / longest) ** 0.6 * np.sin(angles)
            arcs.append(np.column_stack([x, side * y]))
        axes.add_collection(LineCollection(arcs, colors=colour, linestyles=line, linewidths=1.1))
    axes.set(xlim=(0, extent), ylim=(-1, 1))
    axes.set_axis_off()


def _edges(heads: Sequence[int], is_punctuation: Sequence[bool]) -> set[Edge]:
    pairs = ((word, head - 1) for word, head in enumerate(heads) if head)
    return {
        (min(p), max(p)) for p in pairs if not is_punctuation[p[0]] and not is_punctuation[p[1]]
    }
