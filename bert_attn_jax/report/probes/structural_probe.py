"""The report's section on the distance and depth probes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from bert_attn_jax.report import blocks, drawing, palette
from bert_attn_jax.report.geometry import about_decoder
from bert_attn_jax.report.probes.common import about_data, learning_curves
from bert_attn_jax.report.results import Results
from bert_attn_jax.results.probes import (
    DrawnTree,
    Metric,
    Split,
    StructuralProbes,
    SweepPoint,
    by_system,
    scored_splits,
    spread,
)
from bert_attn_jax.results.wording import number
from bert_attn_jax.settings.probes import Task


class _Shown(NamedTuple):
    title: str
    format: str


_METRICS: dict[tuple[Task, Metric], _Shown] = {
    ("distance", "uuas"): _Shown("UUAS", ".1%"),
    ("distance", "spearman"): _Shown("Distance Spearman", ".3f"),
    ("depth", "root_accuracy"): _Shown("Root accuracy", ".1%"),
    ("depth", "spearman"): _Shown("Depth Spearman", ".3f"),
}
_SYSTEMS = {
    "probe": "Probe",
    "chain": "Chain of words",
    "layer0": "Layer 0",
    "decay": "Layer 0, averaged",
    "random": "Random weights",
}
_BASELINE_LINES = {"chain": ":", "layer0": "-", "decay": "--", "random": "-."}
_MOST_RANKS_BY_LAYER = 4
_STYLES = {
    "Gold": (palette.INK, "-"),
    "Predicted, right": (palette.BLUE, "-"),
    "Predicted, wrong": (palette.VERMILION, "--"),
}
_TEXT_SIZE = 9.0
# Inches.
_GAP, _ROW_HEIGHT = 0.14, 1.4


def section(result: StructuralProbes, results: Results) -> blocks.Section:
    probes, best = result["probes"], result["best"]
    body: list[blocks.Block] = [
        "A structural probe is a linear map of one layer's word vectors. After it, the squared"
        " distance between two words should be their distance in the dependency tree, or a word's"
        " squared norm its depth. UUAS is the share of the tree's edges, punctuation aside, that"
        " the predicted distances recover.",
        *about_data(result),
        *about_decoder(result, "So has the baseline that averages layer 0, where it was run."),
    ]
    if result.get("rescaled"):
        body.append(
            "This model's layers are sums with no norm after them, so for training their largest"
            " directions were shrunk, and all were brought to one size. The saved probes take the"
            " vectors as they are."
        )
    has_seeds = len({probe["seed"] for probe in probes}) > 1
    seeds = " A band spans the seeds, around their mean." if has_seeds else ""
    if len({probe["layer"] for probe in probes}) > 1:
        title = "Where the tree is, layer by layer"
        caption = f"Dev scores. Layer 0 is the embeddings.{seeds}"
        draw = partial(_draw_sweep, result, by_layer=True)
        body.append(blocks.Figure("structural_probe_layers", draw, title, caption))
    if len({probe["rank"] for probe in probes}) > 1:
        title = "How many dimensions the tree needs"
        caption = f"Dev scores, at each task's best layer.{seeds}"
        draw = partial(_draw_sweep, result, by_layer=False)
        body.append(blocks.Figure("structural_probe_ranks", draw, title, caption))
    for split in scored_splits(result):
        table = _table(result, split, has_seeds)
        is_long = len(table.columns[0].cells) > 20 or split != "dev"
        body.append(blocks.Details(f"All scores on {split}", [table]) if is_long else table)
    if result["examples"]:
        body.append(
            blocks.Figure(
                "structural_probe_trees",
                lambda: _draw_trees(result["examples"]),
                "Gold trees, above, and predicted trees, below",
                f"Dev sentences drawn at random, under the probe of {_place(best['distance'])}."
                " Edges of punctuation are not scored, and not drawn.",
            )
        )
    histories = {
        f"{probe['task'].capitalize()}, {_place(probe)}": probe["training"]
        for probe in probes
        if best[probe["task"]].items() <= probe.items()
    }
    body.append(learning_curves("structural_probe", histories))
    return blocks.Section("Structural probes", body, _finding(result))


def scores(result: StructuralProbes) -> list[blocks.Score]:
    splits, found = {split: by_system(result, split) for split in scored_splits(result)}, []
    for layer, rank in sorted({(probe["layer"], probe["rank"]) for probe in result["probes"]}):
        for split, systems in splits.items():
            for metric, column in _metrics(result).items():
                mean = spread(systems["probe", layer, rank][metric])[0]
                label = f"{column.title}, layer {layer}, rank {rank}, {split}"
                found.append(blocks.Score(label, mean, column.format))
    return found


def _metrics(result: StructuralProbes) -> dict[tuple[Task, Metric], _Shown]:
    return {metric: column for metric, column in _METRICS.items() if metric[0] in result["best"]}


def _place(point: SweepPoint) -> str:
    return f"layer {point['layer']}, rank {point['rank']}"


def _finding(result: StructuralProbes) -> str:
    (metric, column), *_ = _metrics(result).items()
    best, systems = result["best"][metric[0]], by_system(result, "dev")
    value = number(spread(systems["probe", best["layer"], best["rank"]][metric])[0], column.format)
    finding = f"{column.title} on dev reaches {value}, at {_place(best)}"
    if chain := systems.get(("chain", None, None)):
        finding += f"; a chain of words has {number(chain[metric][0], column.format)}"
    return finding + "."


def _table(result: StructuralProbes, split: Split, has_seeds: bool) -> blocks.Table:
    def cell(by_seed: list[float | None]) -> blocks.Estimate | float | None:
        mean, *bounds = spread(by_seed)
        return blocks.Estimate(mean, bounds) if len(by_seed) > 1 else mean

    systems = by_system(result, split)
    names, layers, ranks = zip(*systems, strict=True)
    columns = [blocks.Column("System", [_SYSTEMS[name] for name in names])]
    columns += [blocks.Column("Layer", layers, "d"), blocks.Column("Rank", ranks, "d")]
    for metric, (title, format_) in _metrics(result).items():
        columns.append(
            blocks.Column(title, [cell(own[metric]) for own in systems.values()], format_)
        )
    over_seeds = ": the mean over the seeds, with the lowest and the highest" if has_seeds else ""
    return blocks.Table(columns, f"Scores on {split}{over_seeds}.")


def _draw_sweep(result: StructuralProbes, *, by_layer: bool) -> drawing.Canvas:
    """A panel for each metric, against the layer or else the rank."""
    metrics, systems = _metrics(result), by_system(result, "dev")
    figure = drawing.new_figure(drawing.WIDE, 0.6 + 1.15 * len(metrics))
    panels = figure.subplots(len(metrics) // 2, 2, squeeze=False).ravel()
    layers = sorted({probe["layer"] for probe in result["probes"]})
    ranks = sorted({probe["rank"] for probe in result["probes"]})
    places = layers if by_layer else ranks
    for axes, (metric, column) in zip(panels, metrics.items(), strict=True):
        if by_layer:
            drawn = ranks[:: -math.ceil(len(ranks) / _MOST_RANKS_BY_LAYER)]
            series = {f"Rank {rank}": [(layer, rank) for layer in layers] for rank in drawn}
            drawing.layer_axis(axes, places[0], places[-1])
            axes.set_title(column.title)
        else:
            layer = result["best"][metric[0]]["layer"]
            series = {"Probe": [(layer, rank) for rank in ranks]}
            axes.set_xscale("log")
            axes.set_xticks(places, list(map(str, places)))
            axes.minorticks_off()
            axes.set(title=f"{column.title}, layer {layer}", xlabel="Rank")
        for index, (label, points) in enumerate(series.items()):
            spreads = [spread(systems["probe", *point][metric]) for point in points]
            mean, low, high = np.array(spreads, float).T
            colour, marker = palette.SERIES[index], palette.MARKERS[index]
            axes.fill_between(places, low, high, color=colour, alpha=0.25, linewidth=0)
            axes.plot(places, mean, color=colour, marker=marker, markersize=3.5, label=label)
        for name, style in _BASELINE_LINES.items():
            means = [spread(own[metric])[0] for key, own in systems.items() if key[0] == name]
            if known := [mean for mean in means if mean is not None]:
                label = _SYSTEMS[name] + ", at its best" * (len(means) > 1)
                axes.axhline(max(known), color=palette.MUTED, lw=0.9, linestyle=style, label=label)
        if column.format.endswith("%"):
            drawing.percent_axis(axes.yaxis)
        axes.grid(axis="y")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper left", ncols=5)
    return figure


def _draw_trees(examples: Sequence[DrawnTree]) -> drawing.Canvas:
    """Gold edges are arcs above the words, and predicted edges are arcs below."""
    figure = drawing.new_figure(drawing.WIDE, 0.3 + _ROW_HEIGHT * len(examples))
    panels = figure.subplots(len(examples), squeeze=False)[:, 0]
    for axes, example in zip(panels, examples, strict=True):
        _draw_sentence(axes, example)
    handles = [Line2D([], [], color=colour, ls=line, lw=1.1) for colour, line in _STYLES.values()]
    figure.legend(handles, list(_STYLES), loc="outside upper left", ncols=3)
    return figure


def _draw_sentence(axes: Axes, example: DrawnTree) -> None:
    words = [drawing.printable(word, 18) for word in example["words"]]
    widths = np.array([drawing.text_width(word, _TEXT_SIZE) + _GAP for word in words])
    centres = np.cumsum(widths) - widths / 2
    extent = max(widths.sum(), drawing.WIDE - 0.2)
    size = _TEXT_SIZE * (drawing.WIDE - 0.2) / extent
    for word, centre, is_mark in zip(words, centres, example["punctuation"], strict=True):
        colour = palette.MUTED if is_mark else palette.INK
        axes.text(centre, 0, word, size=size, color=colour, ha="center", va="center_baseline")

    marks = example["punctuation"]
    gold, found = _edges(example["gold_heads"], marks), _edges(example["heads"], marks)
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


def _edges(heads: Sequence[int], marks: Sequence[bool]) -> set[tuple[int, int]]:
    pairs = ((word, head - 1) for word, head in enumerate(heads) if head)
    return {(min(i, j), max(i, j)) for i, j in pairs if not marks[i] and not marks[j]}
