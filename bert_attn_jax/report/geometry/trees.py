"""The report's section on tree embeddings."""

import functools

from bert_attn_jax.report import palette
from bert_attn_jax.report.blocks import (
    Block,
    Column,
    Details,
    Estimate,
    Figure,
    Heading,
    Score,
    Section,
    Table,
)
from bert_attn_jax.report.drawing import NARROW, Canvas, new_figure, printable
from bert_attn_jax.report.geometry.tree_pictures import EMBEDDING_TITLES, draw_picture
from bert_attn_jax.report.results import Result, Results

_MOST_RELATIONS = 45
_FEWEST_EDGES = 20


def section(result: Result, results: Results) -> Section:
    blocks: list[Block] = [
        "Every tree can be laid out so that the squared distance between two words is the number"
        " of edges between them: each child lies one step from its parent, at right angles to all"
        " other steps. A distance probe looks for this Pythagorean embedding in a model.",
        _closeness(result),
    ]
    if result["edge_lengths"]:
        blocks += _edge_lengths(result)
    if result["pictures"]:
        blocks += [Heading("Sentences"), *_pictures(result)]
    blocks += [
        Heading("Other powers"),
        "In a power-p embedding, distance to the power p is tree distance. Below p = 2, a tree"
        " with many branches at one node has none.",
        Table(
            [Column("Power", "g"), Column("Trees that embed", ","), Column("Share", ".1%")],
            [[row["power"], row["trees"], row["share"]] for row in result["powers"]],
        ),
    ]
    disparity = {row["embedding"]: row["disparity"]["mean"] for row in result["closeness"]}
    finding = (
        f"Random branches miss {disparity['random_branches']:.0%} of the exact embedding's shape,"
        f" and random points {disparity['random_points']:.0%}."
    )
    if "model" in disparity:
        finding += f" Layer {result['layer']}, after the probe, misses {disparity['model']:.0%}."
    return Section("Tree embeddings", blocks, finding)


def scores(result: Result) -> list[Score]:
    own = [row for row in result["closeness"] if row["embedding"] == "model"]
    return [
        *(Score("Disparity from the exact embedding", r["disparity"]["mean"], ".3f") for r in own),
        *(Score("Relative error of distances", r["relative_error"]["mean"], ".3f") for r in own),
        *(
            Score(f"Squared edge length, {row['relation']}", row["mean"], ".2f")
            for row in _common_relations(result)
        ),
    ]


def _closeness(result: Result) -> Table:
    return Table(
        ["Embedding", Column("Disparity", ".3f"), Column("Relative error", ".3f")],
        [
            [
                EMBEDDING_TITLES[row["embedding"]],
                *(
                    Estimate(row[measure]["mean"], row[measure]["interval"])
                    for measure in ("disparity", "relative_error")
                ),
            ]
            for row in result["closeness"]
        ],
        caption=f"Means over {result['sentences']:,} sentences, in {result['dimensions']}"
        " dimensions, with 95% intervals. The exact embedding scores 0 on both. Disparity is the"
        " share of its variance that is missed after the best turn and scaling. Relative error is"
        " that of squared distance against tree distance.",
    )


def _common_relations(result: Result) -> list[Result]:
    rows = result["edge_lengths"]
    common = [row for row in rows if row["edges"] >= _FEWEST_EDGES] or rows
    commonest = sorted(common, key=lambda row: -row["edges"])[:_MOST_RELATIONS]
    return sorted(commonest, key=lambda row: row["mean"])


def _edge_lengths(result: Result) -> list[Block]:
    table = Table(
        ["Relation", Column("Edges", ","), Column("Mean squared length", ".2f")],
        [
            [row["relation"], row["edges"], Estimate(row["mean"], row["interval"])]
            for row in result["edge_lengths"]
        ],
    )
    figure = Figure(
        "trees_edge_lengths",
        lambda: _draw_edge_lengths(result),
        "Mean squared edge length by relation",
        "The commonest relations, with 95% intervals. In the exact embedding every edge has length"
        " 1. Coenen et al.'s chart, for BERT-large on the Penn Treebank, runs from compound:prt"
        " at 1.1 to parataxis at 2.6.",
    )
    return [Heading("Edge lengths"), figure, Details("All relations", [table])]


def _draw_edge_lengths(result: Result) -> Canvas:
    rows = _common_relations(result)
    figure = new_figure(NARROW, 0.8 + 0.16 * len(rows))
    axes = figure.subplots()
    places, means = range(len(rows)), [row["mean"] for row in rows]
    lows, highs = zip(*(row["interval"] or [row["mean"]] * 2 for row in rows), strict=True)
    axes.axvline(1, color=palette.MUTED, linewidth=0.8, linestyle="--")
    axes.hlines(places, lows, highs, color=palette.BLUE, linewidth=1.2)
    axes.plot(means, places, "o", markersize=3.5, color=palette.BLUE)
    axes.set_yticks(places, [printable(row["relation"]) for row in rows])
    axes.set(ylim=(len(rows) - 0.3, -0.7), xlabel="Mean squared edge length")
    axes.grid()
    return figure


def _pictures(result: Result) -> list[Block]:
    return [
        Figure(
            f"trees_sentence_{number}",
            functools.partial(draw_picture, picture, result["near"]),
            f"Sentence {picture['sentence']} of the input",
            f"“{' '.join(picture['words'])}” Each panel shows two principal components, with their"
            " share of the variance. Colours give the distances before that flattening. This tree"
            f" embeds from power {picture['lowest_power']:.3f} up.",
        )
        for number, picture in enumerate(result["pictures"], start=1)
    ]
