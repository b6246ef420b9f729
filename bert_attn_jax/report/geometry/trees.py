"""The report's section on tree embeddings."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.lines import Line2D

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
from bert_attn_jax.report.drawing import NARROW, WIDE, Canvas, new_figure, printable
from bert_attn_jax.report.geometry import about_decoder, cell
from bert_attn_jax.report.labels import label_all_points, square_panel
from bert_attn_jax.report.results import Results
from bert_attn_jax.results.geometry import EdgeLength, Panel, Picture, Trees

_MOST_RELATIONS = 45
_FEWEST_EDGES = 20
_TITLES = {
    "model": "The model, after the probe",
    "exact": "Exact Pythagorean embedding",
    "random_branches": "Random branches",
    "random_points": "Random points",
    "shuffled_words": "The model's points, given to other words",
}
_PANEL_INCHES = 3.2
# The usual diverging maps are white in the middle, where the edges of the right length are.
_LENGTH_COLOURS = LinearSegmentedColormap.from_list(
    "length", [palette.BLUE, "#8c8c8c", palette.VERMILION]
)


def section(result: Trees, results: Results) -> Section:
    blocks: list[Block] = [
        "Every tree can be laid out so that the squared distance between two words is the number"
        " of edges between them: each child lies one step from its parent, at right angles to all"
        " other steps. A distance probe looks for this Pythagorean embedding in a model.",
        *(about_decoder(result) if result["model"] else ()),
        _closeness(result),
    ]
    if result["edge_lengths"]:
        blocks += _edge_lengths(result)
    if result["pictures"]:
        numbered = enumerate(result["pictures"], start=1)
        blocks += [Heading("Sentences"), *(_picture(*one, result["near"]) for one in numbered)]
    powers = [
        Column("Power", [row["power"] for row in result["powers"]], "g"),
        Column("Trees that embed", [row["trees"] for row in result["powers"]], ","),
        Column("Share", [row["share"] for row in result["powers"]], ".1%"),
    ]
    blocks += [
        Heading("Other powers"),
        "In a power-p embedding, distance to the power p is tree distance. Below p = 2, a tree"
        " with many branches at one node has none.",
        Table(powers, name="trees_powers"),
    ]
    disparity = {row["embedding"]: row["disparity"]["mean"] for row in result["closeness"]}
    finding = (
        f"Random branches miss {disparity['random_branches']:.0%} of the exact embedding's shape,"
        f" and random points {disparity['random_points']:.0%}."
    )
    if "model" in disparity:
        finding += f" Layer {result['layer']}, after the probe, misses {disparity['model']:.0%}."
    return Section("Tree embeddings", blocks, finding)


def scores(result: Trees) -> list[Score]:
    own = [row for row in result["closeness"] if row["embedding"] == "model"]
    return [
        *(Score("Disparity from the exact embedding", r["disparity"]["mean"], ".3f") for r in own),
        *(Score("Relative error of distances", r["relative_error"]["mean"], ".3f") for r in own),
        *(
            Score(f"Squared edge length, {row['relation']}", row["mean"], ".2f")
            for row in _common_relations(result)
        ),
    ]


def _closeness(result: Trees) -> Table:
    rows = result["closeness"]
    return Table(
        [
            Column("Embedding", [_TITLES[row["embedding"]] for row in rows]),
            Column("Disparity", [cell(row["disparity"]) for row in rows], ".3f"),
            Column("Relative error", [cell(row["relative_error"]) for row in rows], ".3f"),
        ],
        caption=f"Means over {result['sentences']:,} sentences, in {result['dimensions']}"
        " dimensions, with 95% intervals. The exact embedding scores 0 on both. Disparity is the"
        " share of its variance that is missed after the best turn and scaling. Relative error is"
        " that of squared distance against tree distance.",
        name="trees",
    )


def _common_relations(result: Trees) -> list[EdgeLength]:
    rows = result["edge_lengths"]
    common = [row for row in rows if row["edges"] >= _FEWEST_EDGES] or rows
    commonest = sorted(common, key=lambda row: -row["edges"])[:_MOST_RELATIONS]
    return sorted(commonest, key=lambda row: row["mean"])


def _edge_lengths(result: Trees) -> list[Block]:
    columns = [
        Column("Relation", [row["relation"] for row in result["edge_lengths"]]),
        Column("Edges", [row["edges"] for row in result["edge_lengths"]], ","),
        Column("Mean squared length", [cell(row) for row in result["edge_lengths"]], ".2f"),
    ]
    figure = Figure(
        "trees_edge_lengths",
        lambda: _draw_edge_lengths(result),
        "Mean squared edge length by relation",
        "The commonest relations, with 95% intervals. In the exact embedding every edge has length"
        " 1. Coenen et al.'s chart, for BERT-large on the Penn Treebank, runs from compound:prt"
        " at 1.1 to parataxis at 2.6.",
    )
    return [
        Heading("Edge lengths"),
        figure,
        Details("All relations", [Table(columns, name="trees_relations")]),
    ]


def _draw_edge_lengths(result: Trees) -> Canvas:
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


def _picture(number: int, picture: Picture, near: float) -> Figure:
    return Figure(
        f"trees_sentence_{number}",
        lambda: _draw_picture(picture, near),
        f"Sentence {picture['sentence']} of the input",
        f"“{' '.join(picture['words'])}” Each panel shows two principal components, with their"
        " share of the variance. Colours give the distances before that flattening. This tree"
        f" embeds from power {picture['lowest_power']:.3f} up.",
    )


def _draw_picture(picture: Picture, near: float) -> Canvas:
    panels = picture["panels"]
    rows = (len(panels) + 1) // 2
    figure = new_figure(WIDE, 3.5 * rows + 0.9)
    grid = figure.subplots(rows, 2, squeeze=False)
    colours = ScalarMappable(Normalize(-2, 2, clip=True), _LENGTH_COLOURS)
    for axes, panel in zip(grid.flat, panels, strict=False):
        _draw_panel(axes, panel, picture["words"], colours)
    for axes in grid.flat[len(panels) :]:
        axes.set_visible(False)
    bar = figure.colorbar(colours, ax=grid, location="bottom", shrink=0.5, aspect=35, pad=0.02)
    bar.set_ticks([-2, -1, 0, 1, 2], labels=["¼", "½", "1", "2", "4"])
    bar.set_label("Squared distance ÷ tree distance")
    figure.legend(
        [Line2D([], [], color=palette.MUTED, linestyle=style) for style in ("-", "--")],
        ["Edge of the tree", f"No edge, but a squared distance under {near:g}"],
        loc="outside upper left",
        ncols=2,
    )
    return figure


def _draw_panel(axes: Axes, panel: Panel, words: list[str], colours: ScalarMappable) -> None:
    points = np.array(panel["points"])
    square_panel(axes, 1.3)
    for pairs, style, width in ((panel["near"], "--", 1.0), (panel["edges"], "-", 1.8)):
        ratios = np.array([pair["squared_distance"] / pair["tree_distance"] for pair in pairs])
        lines = LineCollection(
            [points[pair["words"]] for pair in pairs],
            colors=colours.to_rgba(np.log2(np.maximum(ratios, 1e-9))),
            linestyles=style,
            linewidths=width,
            zorder=1,
        )
        axes.add_collection(lines, autolim=False)
    axes.scatter(points[:, 0], points[:, 1], s=9, color=palette.INK, linewidths=0, zorder=4)
    size = 7.5 if len(words) <= 30 else 5.5
    label_all_points(axes, points, words, inches=_PANEL_INCHES, size=size)
    axes.set_title(f"{_TITLES[panel['embedding']]} ({panel['variance_shown']:.0%})")
