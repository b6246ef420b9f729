"""The report's section on the linear classifiers of word vectors."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from bert_attn_jax.report import palette
from bert_attn_jax.report.blocks import (
    Block,
    Column,
    Details,
    Figure,
    Heading,
    Score,
    Section,
    Table,
)
from bert_attn_jax.report.drawing import WIDE, Canvas, layer_axis, new_figure, printable
from bert_attn_jax.report.geometry import about_decoder
from bert_attn_jax.report.probes import sets
from bert_attn_jax.report.probes.common import about_data
from bert_attn_jax.report.results import Results
from bert_attn_jax.results.probes import (
    METRIC_TITLES,
    LabelProbe,
    LabelProbes,
    interval_on,
    scored_sets,
    scores_on,
    summary,
)
from bert_attn_jax.results.wording import counted, number

_BASELINE_LINES = {"commonest": ":", "by_word": "--"}


def section(result: LabelProbes, results: Results) -> Section:
    blocks: list[Block] = [
        "A label probe is a linear classifier of one layer's word vectors. High accuracy alone may"
        " mean only that it has learned each word's usual label. Selectivity is its accuracy less"
        " that on a control task, in which each word type has one random label. Compression says"
        " how many times shorter the training labels can be sent with the vectors than without:"
        " it is high when few examples are enough.",
        *about_data(result, "chose the best layer, so that layer's dev scores lean slightly high"),
        *about_decoder(result),
    ]
    for label in result["labels"]:
        blocks += _of_label(result, label)
    findings = (_finding(result, label) for label in result["labels"])
    return Section("Label probes", blocks, " ".join(findings))


def scores(result: LabelProbes) -> list[Score]:
    found = []
    for probe in result["probes"]:
        facts, place = result["labels"][probe["label"]], f"{probe['label']}, layer {probe['layer']}"
        # Two runs' scores are subtracted only if their titles are the same.
        alike = f"{place}, penalty {facts['penalty']:g}, {counted(facts['words']['train'], 'word')}"
        for name in scored_sets(result):
            for metric, score in scores_on(probe, name).items():
                title, interval = METRIC_TITLES[metric], interval_on(probe, name, metric)
                where = place if metric in ("accuracy", "f1") else alike
                found.append(Score(f"{title}, {where}, {name}", score, interval=interval))
        if "code" in probe:
            found.append(Score(f"Compression, {alike}", probe["code"]["compression"], ".2f"))
    return found


def _best(result: LabelProbes, label: str) -> LabelProbe:
    place = label, result["labels"][label]["best_layer"]
    return next(one for one in result["probes"] if (one["label"], one["layer"]) == place)


def _finding(result: LabelProbes, label: str) -> str:
    best = _best(result, label)
    by_word = next(b for b in result["baselines"] if (b["name"], b["label"]) == ("by_word", label))
    return (
        f"For {label}, dev accuracy reaches {number(best['dev']['accuracy'], '.1%')} at layer"
        f" {best['layer']}; each word's commonest label has"
        f" {number(by_word['dev']['accuracy'], '.1%')}."
    )


def _of_label(result: LabelProbes, label: str) -> Iterator[Block]:
    facts, names = result["labels"][label], scored_sets(result)
    probes, baselines = (
        [one for one in result[key] if one["label"] == label] for key in ("probes", "baselines")
    )
    stem = sets.table_name("label_probe", label, list(result["labels"]))
    yield Heading(label)
    yield (
        f"{counted(len(facts['classes']), 'class', 'classes')}, learned from"
        f" {counted(facts['words']['train'], 'word')} with a penalty of {facts['penalty']:g}."
        " Selectivity and compression depend on both."
    )
    yield Figure(
        stem,
        partial(_draw, label, probes, baselines, scored_sets(result, pooled=False)),
        f"Where {label} is, layer by layer",
        "Layer 0 is the embeddings. Bands are 95% intervals over sentences. The baselines are"
        " scored on dev, and compression is of the training set.",
    )
    for name in names:
        table = _table(sets.table_name(stem, name, names), [*probes, *baselines], name)
        yield table if name == "dev" else Details(f"All scores on {name}", [table])
    best = _best(result, label)
    rows = [(f"Layer {best['layer']}", best, m) for m in ("accuracy", "f1") if m in best["dev"]]
    yield from sets.gains_table(stem, rows, names)


def _table(stem: str, entries: Sequence[LabelProbe], name: str) -> Table:
    columns = [
        Column("System", [sets.system_title(one.get("name", "probe")) for one in entries]),
        Column("Layer", [one["layer"] for one in entries], "d"),
        *(sets.score_column(METRIC_TITLES[m], entries, name, m) for m in entries[0]["dev"]),
    ]
    caption = f"{entries[0]['label']}, scored on {name}. {sets.INTERVALS}"
    if "code" in entries[0]:
        ratios = [one["code"]["compression"] if "code" in one else None for one in entries]
        columns.append(Column("Compression", ratios, ".2f"))
        caption += " Compression is of the training set."
    return Table(columns, caption, stem)


def _draw(
    label: str, probes: list[LabelProbe], baselines: list[LabelProbe], names: list[str]
) -> Canvas:
    metrics = [one for one in ("accuracy", "f1", "selectivity") if one in probes[0]["dev"]]
    count = len(metrics) + ("code" in probes[0])
    rows = 1 + (count > 3)
    figure = new_figure(WIDE if count > 1 else 4.6, 0.7 + 2.1 * rows)
    panels = figure.subplots(rows, count // rows, squeeze=False).ravel()
    random = [one for one in baselines if one["name"] == "random"]
    for axes, metric in zip(panels, metrics, strict=False):
        sets.plot_layers(axes, probes, names, metric)
        axes.set_title(f"{METRIC_TITLES[metric]}, {printable(label, 16)}")
        _plot_random(axes, random, [one["dev"][metric] for one in random])
        for one in baselines:
            if (style := _BASELINE_LINES.get(one["name"])) and metric != "selectivity":
                title = f"{sets.system_title(one['name'])}, dev"
                # Far below all else, the commonest label would flatten the curves.
                if (score := summary([one], "dev", metric)[0]) and (
                    style == "--" or len(probes) < 2
                ):
                    axes.axhline(score, color=palette.MUTED, lw=0.9, linestyle=style, label=title)
    if "code" in probes[0]:
        ratios = [one["code"]["compression"] for one in probes]
        panels[-1].plot([one["layer"] for one in probes], ratios, ".-", color=palette.INK)
        _plot_random(panels[-1], random, [one["code"]["compression"] for one in random])
        panels[-1].set_title("Compression, on train")
        panels[-1].grid(axis="y")
    layers = [one["layer"] or 0 for one in probes + random]
    for axes in panels:
        layer_axis(axes, min(layers), max(layers), 6 if count == 3 else 14)
    sets.add_legend(figure)
    return figure


def _plot_random(axes: Axes, entries: Sequence[LabelProbe], scores: Sequence[float | None]) -> None:
    if entries:
        points = np.array([[one["layer"] for one in entries], scores], float)
        axes.plot(*points, ".-.", color=palette.MUTED, lw=0.9, label="Random weights, dev")
