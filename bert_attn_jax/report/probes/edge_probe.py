"""The report's section on the linear classifiers of word pairs."""

import numpy as np

from bert_attn_jax.report import palette
from bert_attn_jax.report.blocks import Block, Column, Details, Figure, Note, Score, Section, Table
from bert_attn_jax.report.drawing import WIDE, Canvas, new_figure, percent_axis, printable
from bert_attn_jax.report.probes import sets
from bert_attn_jax.report.probes.common import about_data, learning_curves
from bert_attn_jax.report.results import Results
from bert_attn_jax.results.probes import (
    ClassScores,
    EdgeProbe,
    EdgeProbes,
    edge_baselines,
    interval_on,
    scored_sets,
    scores_on,
)
from bert_attn_jax.results.wording import number

_TITLES = {"binary": "Edge or not", "multiclass": "Which relation"}
_PUBLISHED = {"binary": 0.858, "multiclass": 0.719}
_MOST_DRAWN = 40
_ORDER_SHOWS = (
    "This model is a decoder, so the weights from the earlier word to the later are zero, which"
    " gives their order away. Compare its scores with “Word order”: always answering with the"
    " commonest class of dev's pairs in that order."
)


def section(result: EdgeProbes, results: Results) -> Section:
    binary, multiclass = result["probes"]
    count, names = len(result["relations"]), scored_sets(result)
    way = "from each to the other" if result.get("causal") else "from the first to the second"
    blocks: list[Block] = [
        f"A pair of words is described by the {result['features']:,} weights with which the"
        f" model's heads attend {way}. One linear classifier tells a word's"
        " parent from a word that it has no edge with; there are as many of each. Another"
        f" tells which of the {count} commonest relations an edge has.",
        *about_data(result),
        *([Note(_ORDER_SHOWS)] if result.get("causal") else []),
        Figure(
            "edge_probe_accuracy",
            lambda: sets.draw_probes(result, _TITLES, "accuracy"),
            "What attention tells of a pair",
            "Lines are 95% intervals over sentences.",
        ),
        _accuracies(result),
        *sets.gains_table(
            "edge_probe", [(_TITLES[p["name"]], p, "accuracy") for p in result["probes"]], names
        ),
        Figure(
            "edge_probe_relations",
            lambda: _draw_relations(multiclass["dev"]["classes"][:_MOST_DRAWN]),
            "Precision and recall for each relation, on dev",
            "The commonest relation in training comes first. One that is never predicted has no"
            " precision.",
        ),
        *(
            Details(f"Every relation on {split}", [_relations(multiclass, split, names)])
            for split in names
        ),
        learning_curves(
            "edge_probe", {_TITLES[p["name"]]: p["training"] for p in result["probes"]}
        ),
    ]
    finding = (
        f"On dev, attention tells edges from other pairs {number(binary['dev']['accuracy'], '.1%')}"
        f" of the time, and one of {count} relations {number(multiclass['dev']['accuracy'], '.1%')}"
        " of the time."
    )
    return Section("Edge probes", blocks, finding)


def scores(result: EdgeProbes) -> list[Score]:
    return [
        Score(
            f"{_TITLES[probe['name']]}, {split} accuracy",
            scores_on(probe, split)["accuracy"],
            interval=interval_on(probe, split, "accuracy"),
        )
        for probe in result["probes"]
        for split in scored_sets(result)
    ]


def _accuracies(result: EdgeProbes) -> Table:
    probes = result["probes"]
    columns = [Column("Accuracy", [_TITLES[probe["name"]] for probe in probes])]
    for name in scored_sets(result):
        columns.append(sets.score_column(sets.set_title(name), probes, name, "accuracy"))
    titles = ["scikit-learn", "Commonest class", *["Word order"] * result.get("causal", False)]
    rows = [[*edge_baselines(probe), _PUBLISHED[probe["name"]]] for probe in probes]
    columns += [
        Column(t, its, ".1%") for t, *its in zip([*titles, "Published"], *rows, strict=True)
    ]
    caption = (
        f"{sets.INTERVALS} scikit-learn fits the same pairs, as a check; it and the commonest class"
        " are scored on dev. Published figures are Coenen et al.'s, for BERT-base on the Penn"
        " Treebank."
    )
    return Table(columns, caption, "edge_probe")


def _relations(multiclass: EdgeProbe, name: str, names: list[str]) -> Table:
    classes: list[ClassScores] = scores_on(multiclass, name)["classes"]
    columns = [
        Column("Relation", [one["name"] for one in classes]),
        Column("Edges", [one["pairs"] for one in classes], ","),
        Column("Precision", [one["precision"] for one in classes], ".1%"),
        Column("Recall", [one["recall"] for one in classes], ".1%"),
        Column("F1", [one["f1"] for one in classes], ".1%"),
    ]
    return Table(columns, name=sets.table_name("edge_probe_relations", name, names))


def _draw_relations(classes: list[ClassScores]) -> Canvas:
    figure = new_figure(WIDE, 1.0 + 0.16 * len(classes))
    axes = figure.subplots()
    rows = np.arange(len(classes))
    precision, recall = np.array([(one["precision"], one["recall"]) for one in classes], float).T
    axes.hlines(rows, precision, recall, color=palette.GREY, linewidth=1.2)
    axes.plot(precision, rows, "o", color=palette.BLUE, label="Precision", clip_on=False)
    axes.plot(recall, rows, "s", color=palette.VERMILION, label="Recall", ms=4, clip_on=False)
    axes.set_yticks(rows, [f"{printable(one['name'])} ({one['pairs']:,})" for one in classes])
    axes.set(xlim=(-0.015, 1.015), xlabel="On dev", ylim=(len(classes) - 0.4, -0.6))
    axes.grid(axis="both")
    percent_axis(axes.xaxis)
    figure.legend(loc="outside upper left", ncols=2)
    return figure
