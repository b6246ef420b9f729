"""The report's section on the parsers that are trained on attention maps."""

import numpy as np

from bert_attn_jax.numbering import parse_head
from bert_attn_jax.report import blocks, palette
from bert_attn_jax.report.drawing import WIDE, Canvas, new_figure, percent_axis
from bert_attn_jax.report.probes import sets
from bert_attn_jax.report.probes.common import about_data, learning_curves
from bert_attn_jax.report.results import Results
from bert_attn_jax.results.probes import (
    AttentionProbe,
    AttentionProbes,
    attachment_columns,
    interval_on,
    scored_sets,
    scores_on,
)
from bert_attn_jax.results.reliance import TITLES
from bert_attn_jax.results.wording import number

# The UAS in Clark et al.'s Table 3.
_PUBLISHED = {
    "right_branching": 0.26,
    "distances_words": 0.58,
    "random_init": 0.30,
    "attention": 0.61,
    "attention_words": 0.77,
}
_HEADS_LISTED = 10


def section(result: AttentionProbes, results: Results) -> blocks.Section:
    probes = result["probes"]
    body: list[blocks.Block] = [
        "Each probe picks a parent for every word. UAS is the share of words, punctuation"
        " aside, whose parent is right. The model stays frozen: an attention probe only learns how"
        " to weigh its heads.",
        *about_data(result),
    ]
    if result.get("causal"):
        body.append(
            blocks.Note(
                "This model is a decoder, so of two words only the later attends to the earlier."
                " The probes read a parent that comes first from the word's attention to it, and"
                " one that follows from its attention to the word. The root's score comes from the"
                " attention to the opening token. Even untrained maps tell the words' order here,"
                " so that baseline is far higher than an encoder's."
            )
        )
    if result["word_vectors"]["source"] != "file":
        body.append(blocks.Note("The word vectors are the model's own embeddings, not GloVe."))
    body += [
        blocks.Figure(
            "attention_probe_uas",
            lambda: sets.draw_probes(result, TITLES, "uas"),
            "How much syntax the attention maps hold",
            "Lines are 95% intervals over sentences. Only the probes whose names start with"
            " “Attention” see the trained model's.",
        ),
        _scores_table(result),
        *sets.gains_table(
            "attention_probe",
            [(TITLES[one["name"]], one, "uas") for one in probes if "heads" in one],
            scored_sets(result),
        ),
    ]
    if ablated := [probe for probe in probes if "heads" in probe]:
        body += [
            blocks.Figure(
                "attention_probe_heads",
                lambda: _draw_reliance(result, ablated),
                "Which heads the probes rely on",
                "The dev UAS lost when one head's attention is set to zero, with no retraining."
                " A head whose work another can do loses little, however good it is alone.",
            ),
            _heads_table(ablated),
        ]
    if histories := {
        TITLES[probe["name"]]: probe["training"] for probe in probes if "training" in probe
    }:
        body.append(learning_curves("attention_probe", histories))
    finding = ", ".join(
        f"{number(probe['dev']['uas'], '.1%')} from {TITLES[probe['name']].lower()}"
        for probe in ablated or probes
    )
    return blocks.Section("Attention probes", body, f"Dev UAS is {finding}.")


def scores(result: AttentionProbes) -> list[blocks.Score]:
    return [
        blocks.Score(
            f"{TITLES[probe['name']]}, {split} UAS",
            scores_on(probe, split)["uas"],
            interval=interval_on(probe, split, "uas"),
        )
        for probe in result["probes"]
        for split in scored_sets(result)
    ]


def _scores_table(result: AttentionProbes) -> blocks.Table:
    titles = [TITLES[probe["name"]] for probe in result["probes"]]
    published = [_PUBLISHED[probe["name"]] for probe in result["probes"]]
    columns = attachment_columns(result).items()
    scored = (
        blocks.Column(title[0].upper() + title[1:], list(map(sets.cell, uas)), ".1%")
        for title, uas in columns
    )
    return blocks.Table(
        [blocks.Column("Probe", titles), *scored, blocks.Column("Published", published, ".0%")],
        caption="UAS takes each word's best parent on its own; as a tree, the edges must form one."
        f" {sets.INTERVALS} Published figures are Clark et al.'s, for BERT-base on the Penn"
        " Treebank.",
        name="attention_probe",
    )


def _heads_table(probes: list[AttentionProbe]) -> blocks.Table:
    leading = probes[0]["heads"][:_HEADS_LISTED]
    key = "attention_probe", f"{probes[0]['name']} uas_drop", ""
    columns = [blocks.Column("Head", [blocks.Head(one["head"], key) for one in leading])]
    for probe in probes:
        drops = {one["head"]: one["uas_drop"] for one in probe["heads"]}
        lost = [drops[one["head"]] for one in leading]
        columns.append(blocks.Column(f"UAS lost: {TITLES[probe['name']].lower()}", lost, ".1%"))
    if leading[0]["dependent_to_head"] is not None:
        columns += [
            blocks.Column(
                "Weight, word → parent", [one["dependent_to_head"] for one in leading], "+.1f"
            ),
            blocks.Column("Parent → word", [one["head_to_dependent"] for one in leading], "+.1f"),
        ]
    return blocks.Table(
        columns,
        f"The heads that the probe “{TITLES[probes[0]['name']]}” misses most.",
        "attention_probe_heads",
    )


def _draw_reliance(result: AttentionProbes, probes: list[AttentionProbe]) -> Canvas:
    layers, heads = result["layers"], result["heads"]
    drops = np.zeros((len(probes), layers, heads))
    for grid, probe in zip(drops, probes, strict=True):
        for head in probe["heads"]:
            grid[parse_head(head["head"], layers, heads)] = head["uas_drop"]
    figure = new_figure(WIDE * len(probes) / 2 + 0.4 * (len(probes) == 1), 3.2)
    panels = figure.subplots(1, len(probes), squeeze=False)[0]
    for axes, grid, probe in zip(panels, drops, probes, strict=True):
        image = axes.imshow(
            grid,
            cmap=palette.AMOUNT,
            vmin=0,
            vmax=max(drops.max(), 1e-3),
            aspect="auto",
            extent=(0.5, heads + 0.5, layers + 0.5, 0.5),
        )
        axes.set_xticks(range(1, heads + 1, 1 + heads // 14))
        axes.set_yticks(range(1, layers + 1, 1 + layers // 14))
        axes.set(title=TITLES[probe["name"]], xlabel="Head", ylabel="Layer")
    percent_axis(figure.colorbar(image, ax=panels, label="UAS lost on dev").ax.yaxis)
    return figure
