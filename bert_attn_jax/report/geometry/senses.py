"""The report's section on word senses by nearest centroid."""

from bert_attn_jax.report import blocks, palette
from bert_attn_jax.report.drawing import WIDE, Canvas, layer_axis, new_figure, percent_axis
from bert_attn_jax.report.geometry import about_decoder
from bert_attn_jax.report.results import Results
from bert_attn_jax.results.common import ends
from bert_attn_jax.results.senses import PartScores, Senses


def section(result: Senses, results: Results) -> blocks.Section:
    layer = result["layer"]
    f1 = list(map(blocks.Estimate, result["f1_by_layer"], result["f1_intervals"]))
    by_layer = blocks.Table(
        [blocks.Column("Layer", range(len(f1))), blocks.Column("F1", f1, ".1%")],
        name="senses_layers",
    )
    body: list[blocks.Block] = [
        f"A sense's centroid is the mean of its vectors in the training corpus, which has"
        f" {result['training']['tags']:,} tagged words. Each of the {result['instances']:,} test"
        f" words gets the sense whose centroid has the highest cosine. The {result['fallbacks']:,}"
        " whose lemma has no centroid get WordNet's first sense.",
        *about_decoder(result, "A sense that only later words settle is out of its reach."),
        blocks.Figure(
            "senses_by_layer",
            lambda: _draw(result),
            "Word-sense F1 by layer",
            "Layer 0 is the embedding output, which has seen no context. The band is a 95%"
            " interval over sentences. Coenen et al. report 71.1% for BERT on Raganato et al.'s"
            " ALL, trained on SemCor.",
        ),
        _parts("senses", "Data set", result["by_data_set"], layer),
        _parts("senses_pos", "Part of speech", result["by_pos"], layer),
        blocks.Details("Every layer", [by_layer]),
    ]
    finding = (
        f"The nearest centroid at layer {layer} has an F1 of {result['f1']:.1%}; WordNet's first"
        f" sense has {result['first_sense_f1']:.1%}."
    )
    return blocks.Section("Word senses", body, finding)


def scores(result: Senses) -> list[blocks.Score]:
    layer = result["layer"]
    return [
        blocks.Score("Word-sense F1", result["f1"]),
        *(blocks.Score(f"F1, {p['name']}", p["f1_by_layer"][layer]) for p in result["by_pos"]),
        *(blocks.Score(f"F1 at layer {n}", f1) for n, f1 in enumerate(result["f1_by_layer"])),
    ]


def _parts(name: str, title: str, parts: list[PartScores], layer: int) -> blocks.Table:
    f1 = [
        blocks.Estimate(part["f1_by_layer"][layer], part["f1_intervals"][layer]) for part in parts
    ]
    columns = [
        blocks.Column(title, [part["name"] for part in parts]),
        blocks.Column("Words", [part["instances"] for part in parts], ","),
        blocks.Column("No centroid", [part["fallbacks"] for part in parts], ","),
        blocks.Column("First sense", [part["first_sense_f1"] for part in parts], ".1%"),
        blocks.Column(f"Layer {layer}", f1, ".1%"),
    ]
    return blocks.Table(columns, name=name)


def _draw(result: Senses) -> Canvas:
    figure = new_figure(WIDE, 3.0)
    whole, by_pos = figure.subplots(1, 2, sharey=True)
    layers = result["layers"]
    whole.plot(layers, result["f1_by_layer"], "o-", color=palette.INK, label="Nearest centroid")
    if all(result["f1_intervals"]):
        lows, highs = zip(*map(ends, result["f1_intervals"]), strict=True)
        whole.fill_between(layers, lows, highs, color=palette.GREY, alpha=0.4, linewidth=0)
    whole.axhline(result["first_sense_f1"], color=palette.MUTED, ls="--", label="First sense")
    whole.set(ylabel="F1", title="All words")
    for part, marker in zip(result["by_pos"], palette.MARKERS, strict=False):
        by_pos.plot(layers, part["f1_by_layer"], marker=marker, label=part["name"])
    by_pos.set_title("By part of speech")
    for axes in (whole, by_pos):
        layer_axis(axes, layers[0], layers[-1])
        percent_axis(axes.yaxis)
        axes.grid(axis="y")
    figure.legend(loc="outside upper left", ncols=6, columnspacing=1.2)
    return figure
