"""The report's section on the distance and depth probes."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from bert_attn_jax.report import blocks, drawing, palette
from bert_attn_jax.report.geometry import about_decoder
from bert_attn_jax.report.probes import sets
from bert_attn_jax.report.probes.common import about_data, learning_curves
from bert_attn_jax.report.results import Results
from bert_attn_jax.results.probes import (
    DrawnTree,
    StructuralProbe,
    StructuralProbes,
    SweepPoint,
    TaskMetric,
    by_system,
    scored_sets,
)
from bert_attn_jax.results.wording import number

_METRICS: dict[TaskMetric, str] = {
    ("distance", "uuas"): "UUAS",
    ("distance", "spearman"): "Distance Spearman",
    ("depth", "root_accuracy"): "Root accuracy",
    ("depth", "spearman"): "Depth Spearman",
}
_BASELINE_LINES = {"chain": ":", "layer0": "-", "decay": "--"}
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
    has_seeds, names = len({probe["seed"] for probe in probes}) > 1, scored_sets(result)
    bands = "Bands and lines are 95% intervals over sentences."
    bands = "Bands and lines span the seeds, around their mean." if has_seeds else bands
    layers, ranks = _swept(result)
    if len(layers) > 1:
        caption = f"Layer 0 is the embeddings. {bands}"
        draw = partial(_draw_sweep, result, _plot_layers)
        body.append(
            blocks.Figure(
                "structural_probe_layers", draw, "Where the tree is, layer by layer", caption
            )
        )
    if len(ranks) > 1:
        caption = f"At each task's best layer on dev. {bands}"
        draw = partial(_draw_sweep, result, _plot_ranks)
        body.append(
            blocks.Figure(
                "structural_probe_ranks", draw, "How many dimensions the tree needs", caption
            )
        )
    if len(names) > 1 or len(layers) == len(ranks) == 1:
        title = "The best probe on dev, beside its baselines"
        body.append(
            blocks.Figure("structural_probe_sets", partial(_draw_sets, result), title, bands)
        )
    for split in names:
        table = _table(result, split, has_seeds)
        is_long = len(table.columns[0].cells) > 20 or split != "dev"
        body.append(blocks.Details(f"All scores on {split}", [table]) if is_long else table)
    chosen = [probe for probe in probes if best[probe["task"]].items() <= probe.items()]
    body += _gains(result, chosen, has_seeds)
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
    histories = {_title(probe): probe["training"] for probe in chosen}
    body.append(learning_curves("structural_probe", histories))
    return blocks.Section("Structural probes", body, _finding(result))


def scores(result: StructuralProbes) -> list[blocks.Score]:
    splits, found = {split: by_system(result, split) for split in scored_sets(result)}, []
    has_seeds = len({probe["seed"] for probe in result["probes"]}) > 1
    for layer, rank in itertools.product(*_swept(result)):
        for split, systems in splits.items():
            for metric, title in _metrics(result).items():
                mean, *bounds = systems["probe", layer, rank][metric]
                label = f"{title}, layer {layer}, rank {rank}, {split}"
                interval = None if has_seeds or None in bounds else bounds
                found.append(blocks.Score(label, mean, sets.format_of(metric[1]), interval))
    return found


def _gains(
    result: StructuralProbes, chosen: list[StructuralProbe], has_seeds: bool
) -> list[blocks.Block]:
    rows = [
        (_title(probe) + f", seed {probe['seed']}" * has_seeds, probe, metric)
        for probe in chosen
        for metric in probe["dev"]
    ]
    found: list[blocks.Block] = [*sets.gains_table("structural_probe", rows, scored_sets(result))]
    random = {one["layer"] for one in result["baselines"] if one.get("name") == "random"}
    if found and random and not random >= {probe["layer"] for probe in chosen}:
        found.append(
            "A gain over random weights needs them at the same layer: --random_layers=all."
        )
    return found


def _swept(result: StructuralProbes) -> tuple[list[int], list[int]]:
    layers, ranks = zip(*((one["layer"], one["rank"]) for one in result["probes"]), strict=True)
    return sorted(set(layers)), sorted(set(ranks))


def _metrics(result: StructuralProbes) -> dict[TaskMetric, str]:
    return {metric: title for metric, title in _METRICS.items() if metric[0] in result["best"]}


def _place(point: SweepPoint) -> str:
    return f"layer {point['layer']}, rank {point['rank']}"


def _title(point: SweepPoint) -> str:
    return f"{point['task'].capitalize()}, {_place(point)}"


def _finding(result: StructuralProbes) -> str:
    (metric, title), *_ = _metrics(result).items()
    best, systems = result["best"][metric[0]], by_system(result, "dev")
    value = number(systems["probe", best["layer"], best["rank"]][metric][0], ".1%")
    finding = f"{title} on dev reaches {value}, at {_place(best)}"
    if chain := systems.get(("chain", None, None)):
        finding += f"; a chain of words has {number(chain[metric][0], '.1%')}"
    return finding + "."


def _table(result: StructuralProbes, split: str, has_seeds: bool) -> blocks.Table:
    systems = by_system(result, split)
    names, layers, ranks = zip(*systems, strict=True)
    columns = [blocks.Column("System", list(map(sets.system_title, names)))]
    columns += [blocks.Column("Layer", layers, "d"), blocks.Column("Rank", ranks, "d")]
    for metric, title in _metrics(result).items():
        cells = [sets.cell(own[metric]) for own in systems.values()]
        columns.append(blocks.Column(title, cells, sets.format_of(metric[1])))
    caption = f"Scores on {split}. {sets.INTERVALS}"
    if has_seeds:
        caption = (
            f"Scores on {split}: the mean over the seeds, with the lowest and the highest. The"
            " chain has its 95% interval over sentences, and structural_probe.csv has each seed's."
        )
    name = sets.table_name("structural_probe", split, scored_sets(result))
    return blocks.Table(columns, caption, name)


def _draw_sweep(
    result: StructuralProbes, plot: Callable[[Axes, StructuralProbes, TaskMetric], None]
) -> drawing.Canvas:
    metrics = _metrics(result)
    figure = drawing.new_figure(drawing.WIDE, 0.8 + 1.15 * len(metrics))
    panels = figure.subplots(len(metrics) // 2, 2, squeeze=False).ravel()
    for axes, metric in zip(panels, metrics, strict=True):
        plot(axes, result, metric)
        for (name, _, _), own in by_system(result, "dev").items():
            if name in _BASELINE_LINES and (score := own[metric][0]) is not None:
                style, label = _BASELINE_LINES[name], f"{sets.system_title(name)}, dev"
                axes.axhline(score, color=palette.MUTED, lw=0.9, linestyle=style, label=label)
        if metric[1] != "spearman":
            drawing.percent_axis(axes.yaxis)
        axes.grid(axis="y")
    sets.add_legend(figure)
    return figure


def _plot_layers(axes: Axes, result: StructuralProbes, metric: TaskMetric) -> None:
    """A line for each set, at the best rank. With dev alone, a line for each of some ranks."""
    (layers, ranks), names = _swept(result), scored_sets(result, pooled=False)
    best, title = result["best"][metric[0]]["rank"], _METRICS[metric]
    series = {sets.set_title(name): (name, best) for name in names}
    if len(names) == 1 and len(ranks) > 1:
        drawn = ranks[:: -math.ceil(len(ranks) / _MOST_RANKS_BY_LAYER)]
        series = {f"Dev, rank {rank}": ("dev", rank) for rank in drawn}
    elif len(ranks) > 1:
        title += f", rank {best}"
    for place, (label, (name, rank)) in enumerate(series.items()):
        systems = by_system(result, name)
        points = [systems["probe", layer, rank][metric] for layer in layers]
        sets.plot_band(axes, layers, points, label, **sets.set_style(place))
    if random := _random_scores(result, metric):
        style: dict[str, Any] = {"color": palette.MUTED, "lw": 0.9, "label": "Random weights, dev"}
        axes.plot(list(random), list(random.values()), ".-.", **style)
    drawing.layer_axis(axes, min([*layers, *random]), max([*layers, *random]))
    axes.set_title(title)


def _plot_ranks(axes: Axes, result: StructuralProbes, metric: TaskMetric) -> None:
    ranks, layer = _swept(result)[1], result["best"][metric[0]]["layer"]
    for place, name in enumerate(scored_sets(result, pooled=False)):
        systems = by_system(result, name)
        points = [systems["probe", layer, rank][metric] for rank in ranks]
        sets.plot_band(axes, ranks, points, sets.set_title(name), **sets.set_style(place))
    if known := [one for one in _random_scores(result, metric).values() if one is not None]:
        label = "Random weights, dev" + ", at best" * (len(known) > 1)
        axes.axhline(max(known), color=palette.MUTED, lw=0.9, linestyle="-.", label=label)
    axes.set_xscale("log")
    axes.set_xticks(ranks, list(map(str, ranks)))
    axes.minorticks_off()
    axes.set(title=f"{_METRICS[metric]}, layer {layer}", xlabel="Rank")


def _random_scores(result: StructuralProbes, metric: TaskMetric) -> dict[Any, Any]:
    """On dev, by layer."""
    systems = by_system(result, "dev").items()
    return {layer: own[metric][0] for (name, layer, _), own in systems if name == "random"}


def _draw_sets(result: StructuralProbes) -> drawing.Canvas:
    by_set = {name: by_system(result, name) for name in scored_sets(result, pooled=False)}
    kinds = list(dict.fromkeys(system[0] for system in by_set["dev"]))
    height = sets.systems_height(len(kinds), len(by_set))
    figure = drawing.new_figure(drawing.WIDE, height + 0.2)
    panels = figure.subplots(1, len(result["best"]), squeeze=False)[0]
    for axes, task in zip(panels, result["best"], strict=True):
        metric, rows = next(one for one in _METRICS if one[0] == task), {}
        for kind in kinds:
            own = [one for one in by_set["dev"] if one[0] == kind]
            system = max(own, key=lambda one: by_set["dev"][one][metric][0] or 0)
            title = sets.system_title(kind) + f", layer {system[1]}" * (kind in ("probe", "random"))
            rows[title] = {name: systems[system][metric] for name, systems in by_set.items()}
        sets.plot_systems(axes, rows, metric[1])
        axes.set_title(_METRICS[metric])
    sets.add_legend(figure)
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
