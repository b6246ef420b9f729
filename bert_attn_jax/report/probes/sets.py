"""Scores on dev and on each test set, with their intervals: as figures and as tables."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bert_attn_jax.report import palette
from bert_attn_jax.report.blocks import Change, Column, Estimate, Table
from bert_attn_jax.report.drawing import (
    WIDE,
    Canvas,
    layer_axis,
    new_figure,
    percent_axis,
    printable,
)
from bert_attn_jax.results.common import ends
from bert_attn_jax.results.probes import METRIC_TITLES, Summary, scored_sets, summary
from bert_attn_jax.results.reliance import TITLES

INTERVALS = "Small numbers are 95% intervals over sentences."
_SYSTEMS = {
    "probe": "Probe",
    "chain": "Chain of words",
    "layer0": "Layer 0",
    "decay": "Layer 0, averaged",
    "random": "Random weights",
    **TITLES,
    "majority": "Commonest class",
    "by_order": "Word order",
    "commonest": "Commonest label",
    "by_word": "Each word's commonest",
}


def system_title(name: str) -> str:
    return _SYSTEMS.get(name, name)


def set_title(name: str) -> str:
    return name.capitalize() if name in ("dev", "test") else name


def _label(title: str) -> str:
    """Never cut, since two may differ only in their ends. A legend omits what starts with _."""
    return " " * title.startswith("_") + textwrap.fill(printable(title, len(title)), 36)


def format_of(metric: str) -> str:
    return ".3f" if metric == "spearman" else ".1%"


def cell(one: Summary) -> Estimate:
    return Estimate(one[0], one[1:])


def score_column(title: str, entries: Sequence[Any], name: str, metric: str) -> Column:
    return Column(title, [cell(summary([one], name, metric)) for one in entries], format_of(metric))


def set_style(place: int) -> dict[str, Any]:
    """Of the set at this place in the run's order."""
    kinds = len(palette.SERIES)
    marker = palette.MARKERS[(place + place // kinds) % kinds]
    return {"color": palette.SERIES[place % kinds], "marker": marker, "markersize": 3.5}


def plot_band(
    axes: Axes, places: Sequence[int], scores: Sequence[Summary], label: str, **style: Any
) -> None:
    mean, low, high = np.array(scores, float).T
    if len(places) > 1:
        axes.fill_between(places, low, high, color=style["color"], alpha=0.2, linewidth=0)
    else:
        axes.vlines(places, low, high, color=style["color"])
    axes.plot(places, mean, label=_label(label), **style)


def plot_layers(axes: Axes, entries: Sequence[Any], sets: Sequence[str], metric: str) -> None:
    """A line for each set, through entries that each have a layer of their own."""
    layers = [entry["layer"] for entry in entries]
    for place, name in enumerate(sets):
        scores = [summary([entry], name, metric) for entry in entries]
        plot_band(axes, layers, scores, set_title(name), **set_style(place))
    layer_axis(axes, layers[0], layers[-1])
    axes.grid(axis="y")
    if format_of(metric).endswith("%"):
        percent_axis(axes.yaxis)


def plot_systems(axes: Axes, rows: Mapping[str, Mapping[str, Summary]], metric: str) -> None:
    """A row for each system, and in it a mark for each set, on a line that is its interval."""
    sets = list(next(iter(rows.values())))
    for place, name in enumerate(sets):
        heights = np.arange(len(rows)) + 0.7 * ((place + 0.5) / len(sets) - 0.5)
        mean, low, high = np.array([row[name] for row in rows.values()], float).T
        style: dict[str, Any] = set_style(place) | {"markersize": 4.5}
        axes.hlines(heights, low, high, color=style["color"], linewidth=1.2)
        axes.plot(
            mean, heights, linestyle="", label=_label(set_title(name)), clip_on=False, **style
        )
    axes.set_yticks(range(len(rows)), list(map(_label, rows)))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(axis="x")
    if format_of(metric).endswith("%"):
        percent_axis(axes.xaxis)
        axes.set(xlim=(0, 1), xticks=np.linspace(0, 1, 6 if len(axes.figure.axes) == 1 else 3))


def draw_probes(result: Any, titles: Mapping[str, str], metric: str) -> Canvas:
    """A row for each of a result's probes, under the title of its name."""
    names = scored_sets(result, pooled=False)
    rows = {
        titles[probe["name"]]: {name: summary([probe], name, metric) for name in names}
        for probe in result["probes"]
    }
    figure = new_figure(WIDE, systems_height(len(rows), len(names)))
    plot_systems(axes := figure.subplots(), rows, metric)
    axes.set_xlabel(METRIC_TITLES[metric])
    add_legend(figure)
    return figure


def systems_height(rows: int, sets: int) -> float:
    return 1.0 + rows * max(0.28, 0.12 * sets)


def add_legend(figure: Canvas) -> None:
    """Of all its panels, each label once."""
    found = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    handles = {label: handle for pairs in found for handle, label in pairs}
    longest = max(map(len, handles), default=0)
    columns = 4 if longest < 20 else 3 if longest < 30 else 2
    figure.legend(handles.values(), handles, loc="outside upper left", ncols=columns)


def gains_table(
    name: str, rows: Sequence[tuple[str, Any, str]], sets: Sequence[str]
) -> list[Table]:
    """Each row is a title, an entry and a metric. A result of release 0.1.0 has no gains."""
    found = [
        (title, baseline, metric, [entry["gains"][one][baseline][metric] for one in sets])
        for title, entry, metric in rows
        for baseline in entry.get("gains", {}).get(sets[0], ())
    ]
    columns = [
        Column("Probe", [row[0] for row in found]),
        Column("Score", [METRIC_TITLES[row[2]] for row in found]),
        Column("Gain over", [system_title(row[1]) for row in found]),
    ]
    for place, one in enumerate(sets):
        gains = [(row[3][place], format_of(row[2])) for row in found]
        cells = [Change(gain["change"], format_, ends(gain["interval"])) for gain, format_ in gains]
        columns.append(Column(set_title(one), cells, ""))
    caption = (
        "Each score less a baseline's, with a paired 95% interval over sentences. A gain whose"
        " interval holds zero may be chance."
    )
    return [Table(columns, caption, f"{name}_gains")] if found else []


def table_name(stem: str, part: str, parts: Sequence[str]) -> str:
    """For a file. A part whose own name would not do there goes by its number."""
    is_plain = part.replace("-", "").replace("_", "").isalnum() and part != "gains"
    is_clear = is_plain and [one.casefold() for one in parts].count(part.casefold()) == 1
    return f"{stem}_{part[:80] if is_clear else f'number{parts.index(part) + 1}'}"
