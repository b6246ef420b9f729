"""The report's section on the semantic probe, and on how it lies beside a structural one."""

from typing import Literal, get_args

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
from bert_attn_jax.report.drawing import NARROW, WIDE, Canvas, layer_axis, new_figure, percent_axis
from bert_attn_jax.report.geometry import about_decoder
from bert_attn_jax.report.results import Results
from bert_attn_jax.results.geometry import Mean
from bert_attn_jax.results.senses import ScoredProbe, SemanticProbes, Subspaces

_Sweep = Literal["rank", "layer"]
_MAP_TITLES = {
    "none": "No projection",
    "structural": "Structural probe",
    "semantic": "Semantic probe",
    "random": "Random projection",
}


def section(result: SemanticProbes, results: Results) -> Section:
    training = result["training"]
    blocks: list[Block] = [
        "The semantic probe is a linear projection that draws occurrences of one sense together"
        " and pushes a word's different senses apart. It learned from"
        f" {training['occurrences']:,} occurrences of {training['words']:,} words. Its clamp and"
        f" its epoch were chosen on {training['held_out_occurrences']:,} others, from held-out"
        f" documents of the same corpus. F1 is that of the nearest centroid on"
        f" {result['instances']:,} test words.",
        *about_decoder(result),
        Figure(
            "semantic_probe_f1",
            lambda: _draw_scores(result),
            "Word-sense F1 after a projection",
            f"A random projection's score is the mean of {result['random_draws']} draws.",
        ),
        _probes(result["by_rank"], "rank", f"By size, at layer {result['layer']}."),
    ]
    if rows := result["by_layer"]:
        table = _probes(rows, "layer", f"With {rows[0]['rank']} dimensions.")
        blocks.append(Details("Every layer", [table]))
    if result["subspaces"]:
        blocks += _subspaces(result["subspaces"])
    probe = min(result["by_rank"], key=lambda row: abs(row["rank"] - 32))
    finding = (
        f"In {probe['rank']} dimensions, a trained projection has an F1 of {probe['f1']:.1%} and a"
        f" random one {probe['random_f1']:.1%}; the whole vector has {probe['unprojected_f1']:.1%}."
    )
    return Section("Semantic probe", blocks, finding)


def scores(result: SemanticProbes) -> list[Score]:
    found = [Score(f"F1 with {row['rank']} dimensions", row["f1"]) for row in result["by_rank"]]
    found += [Score(f"Probe's F1 at layer {row['layer']}", row["f1"]) for row in result["by_layer"]]
    if result["subspaces"]:
        found.append(Score("Overlap of the subspaces", result["subspaces"]["overlap"], ".3f"))
    return found


def _probes(rows: list[ScoredProbe], key: _Sweep, caption: str) -> Table:
    columns = [
        Column({"rank": "Dimensions", "layer": "Layer"}[key], [row[key] for row in rows]),
        Column("Trained", [Estimate(row["f1"], row.get("f1_interval")) for row in rows], ".2%"),
        Column("Random", [row["random_f1"] for row in rows], ".2%"),
        Column("Points over random", [_in_points(row["gain_over_random"]) for row in rows], "+.2f"),
        Column("Points over no projection", [_in_points(row["gain"]) for row in rows], "+.2f"),
        Column("Clamp", [row["clamp"].replace("_", "-") for row in rows]),
        Column("Epoch", [row["epoch"] for row in rows], "d"),
    ]
    caption += " The 95% intervals are over test sentences, for one training seed."
    return Table(columns, caption, f"semantic_probe_{key}s")


def _in_points(gain: Mean) -> Estimate:
    return Estimate(100 * gain["mean"], [100 * end for end in gain["interval"] or ()])


def _draw_scores(result: SemanticProbes) -> Canvas:
    by_rank, by_layer = sorted(result["by_rank"], key=lambda row: row["rank"]), result["by_layer"]
    figure = new_figure(WIDE if by_layer else NARROW, 3.0)
    panels = figure.subplots(1, 2 if by_layer else 1, squeeze=False)[0]
    for axes, rows, key in zip(panels, (by_rank, by_layer), get_args(_Sweep), strict=False):
        for score, style, colour, label in (
            ("f1", "o-", palette.BLUE, "Trained"),
            ("random_f1", "s-", palette.VERMILION, "Random"),
            ("unprojected_f1", "_--", palette.MUTED, "No projection"),
        ):
            places, values = [row.get(key) for row in rows], [row.get(score) for row in rows]
            axes.plot(places, values, style, color=colour, label=label)
        percent_axis(axes.yaxis)
        axes.grid(axis="y")
    ranks = [row["rank"] for row in by_rank]
    panels[0].set_xscale("log")
    panels[0].set_xticks(ranks, list(map(str, ranks)), size=7.5)
    panels[0].minorticks_off()
    panels[0].set(xlabel="Dimensions", ylabel="F1", title=f"Layer {result['layer']}")
    if by_layer:
        layer_axis(panels[1], by_layer[0]["layer"], by_layer[-1]["layer"])
        panels[1].set_title(f"{by_layer[0]['rank']} dimensions")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper left", ncols=3)
    return figure


def _subspaces(result: Subspaces) -> list[Block]:
    low, high = result["random"]["overlap_range"]
    columns = [
        Column("Projection", [_MAP_TITLES[row["projection"]] for row in result["scores"]]),
        Column("Word-sense F1", [row["f1"] for row in result["scores"]], ".1%"),
        Column("UUAS", [row["uuas"] for row in result["scores"]], ".1%"),
    ]
    return [
        Heading("Syntax and meaning: two subspaces"),
        f"At layer {result['layer']}, the structural probe's subspace and the semantic probe's"
        f" overlap by {result['overlap']:.3f}, where 0 is orthogonal and 1 is the same. Random"
        f" subspaces of these ranks overlap by {low:.3f} to {high:.3f}.",
        Figure(
            "semantic_probe_angles",
            lambda: _draw_angles(result),
            "Principal angles between the two probes",
            "Where the line lies above the random band, the probes are nearer to orthogonal than"
            " chance would make them; where it lies below, they share directions.",
        ),
        Table(
            columns, "Each task after each projection, with no further training.", "subspace_scores"
        ),
    ]


def _draw_angles(result: Subspaces) -> Canvas:
    figure = new_figure(NARROW, 3.0)
    axes = figure.subplots()
    order, random = range(1, len(result["angles"]) + 1), result["random"]
    axes.fill_between(
        order,
        random["lowest_angles"],
        random["highest_angles"],
        color=palette.GREY,
        label=f"{random['draws']} random pairs",
    )
    axes.plot(order, result["angles"], ".-", markersize=2, linewidth=1.1, label="The probes")
    axes.set(xlabel="Angles, smallest first", ylabel="Degrees", ylim=(0, 92))
    axes.set_yticks(range(0, 91, 15))
    axes.grid(axis="y")
    figure.legend(loc="outside upper left", ncols=2)
    return figure
