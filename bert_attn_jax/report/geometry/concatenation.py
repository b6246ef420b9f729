"""The report's section on what joining two sentences does to a word's sense."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from bert_attn_jax.report import blocks, palette
from bert_attn_jax.report.drawing import WIDE, Canvas, layer_axis, new_figure, percent_axis
from bert_attn_jax.report.geometry import about_decoder, cell
from bert_attn_jax.report.results import Results
from bert_attn_jax.results.senses import Concatenation, ConditionScores
from bert_attn_jax.results.wording import number

_CONDITIONS = {
    "alone": "Alone",
    "joined": "Joined to the other sense",
    "control": "Joined to a random sentence",
}


def section(result: Concatenation, results: Results) -> blocks.Section:
    examples = [
        [one["lemma"], ", ".join(one["senses"]), one["joined"]] for one in result["examples"]
    ]
    body: list[blocks.Block] = [
        f"Each of {result['pairs']:,} pairs of sentences shares a word in two senses. An"
        " occurrence's ratio is its cosine to its own sense's centroid over its cosine to the"
        " other's. If context is absorbed without regard to meaning, joining the two sentences"
        f" with “{result['link']}” lowers that ratio.",
        *about_decoder(
            result,
            "So each occurrence is measured with the other sentence before its own: every pair is"
            " joined in both orders. Coenen et al. read both occurrences from one input.",
        ),
        blocks.Figure(
            "concatenation_by_layer",
            lambda: _draw(result),
            "Similarity ratio and confusions, by layer",
            "Bands are 95% intervals over pairs. A ratio of 1 is halfway between the senses. One"
            " cosine near 0 can inflate a mean, so the means have a scale each; the medians and the"
            " shares are safe from that.",
        ),
        _table("concatenation", _last_layer(result), f"At layer {result['layers'][-1]}."),
        blocks.Details("Every layer", [_table("concatenation_layers", result["scores"], "")]),
        blocks.Details(
            "Some of the pairs", [blocks.Table.of_text(["Word", "Senses", "Joined"], examples)]
        ),
    ]
    if undefined := max(row["undefined_ratios"] for row in result["scores"]):
        note = f"A row leaves out up to {undefined:,} occurrences whose cosine to the other sense"
        body.insert(-2, blocks.Note(f"{note} is not above 0."))
    ratio = {
        row["condition"]: number(row["ratio"]["mean"], ".3f")
        for row in _last_layer(result)
        if not row["probe"]
    }
    finding = (
        f"At layer {result['layers'][-1]} the similarity ratio is {ratio['alone']} alone,"
        f" {ratio['joined']} joined to the other sense, and {ratio['control']} joined to a random"
        " sentence."
    )
    return blocks.Section("Joined sentences", body, finding)


def scores(result: Concatenation) -> list[blocks.Score]:
    return [
        blocks.Score(f"Last layer's ratio: {_name(row).lower()}", row["ratio"]["mean"], ".3f")
        for row in _last_layer(result)
    ]


def _last_layer(result: Concatenation) -> list[ConditionScores]:
    return [row for row in result["scores"] if row["layer"] == result["layers"][-1]]


def _name(row: ConditionScores) -> str:
    return _CONDITIONS[row["condition"]] + (", with the probe" if row["probe"] else "")


def _table(name: str, rows: list[ConditionScores], caption: str) -> blocks.Table:
    columns = [
        blocks.Column("Sentence", [_name(row) for row in rows]),
        blocks.Column("Layer", [row["layer"] for row in rows], "d"),
        blocks.Column("Ratio", [cell(row["ratio"]) for row in rows], ".3f"),
        blocks.Column("Change from alone", [cell(row["change"]) for row in rows], "+.3f"),
        blocks.Column("Median ratio", [row["median_ratio"] for row in rows], ".3f"),
        blocks.Column("Nearer the wrong sense", [cell(row["nearer_wrong"]) for row in rows], ".1%"),
    ]
    return blocks.Table(columns, caption, name)


def _draw(result: Concatenation) -> Canvas:
    probes = sorted({row["probe"] for row in result["scores"]})
    figure = new_figure(WIDE, 6.8)
    grid = figure.subplots(3, len(probes), sharex=True, squeeze=False)
    for (ratios, medians, confusions), probe in zip(grid.T, probes, strict=True):
        rows = [row for row in result["scores"] if row["probe"] == probe]
        _draw_lines(ratios, rows, lambda row: cell(row["ratio"]))
        _draw_lines(medians, rows, lambda row: blocks.Estimate(row["median_ratio"]))
        _draw_lines(confusions, rows, lambda row: cell(row["nearer_wrong"]))
        ratios.set_title("With the semantic probe" if probe else "The model's own vectors")
        layer_axis(confusions, result["layers"][0], result["layers"][-1])
        percent_axis(confusions.yaxis)
    grid[0, 0].set_ylabel("Mean similarity ratio")
    grid[1, 0].set_ylabel("Median similarity ratio")
    for pair in grid[1:]:
        lows, highs = zip(*(axes.get_ylim() for axes in pair), strict=True)
        for axes in pair:
            axes.set_ylim(min(lows), max(highs))
    grid[2, 0].set_ylabel("Nearer the wrong sense")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper left", ncols=3)
    return figure


def _draw_lines(
    axes: Axes,
    rows: list[ConditionScores],
    measure: Callable[[ConditionScores], blocks.Estimate | None],
) -> None:
    styles = zip(_CONDITIONS.items(), palette.SERIES, palette.MARKERS, strict=False)
    for (condition, label), colour, marker in styles:
        found = ((row["layer"], measure(row)) for row in rows if row["condition"] == condition)
        own = [
            (n, e.value, *(e.interval or [e.value] * 2))
            for n, e in found
            if e and e.value is not None
        ]
        layers, means, lows, highs = np.array(own, float).reshape(-1, 4).T
        axes.fill_between(layers, lows, highs, color=colour, alpha=0.15, linewidth=0)
        axes.plot(layers, means, color=colour, marker=marker, markersize=3.5, label=label)
    axes.grid(axis="y")
