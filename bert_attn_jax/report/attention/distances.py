"""The section for distances.json, with Clark et al.'s figure 6."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm

from bert_attn_jax.report import palette
from bert_attn_jax.report.blocks import Block, Column, Details, Figure, Head, Score, Section, Table
from bert_attn_jax.report.drawing import WIDE, Canvas, printable
from bert_attn_jax.report.labels import label_points
from bert_attn_jax.report.results import Results
from bert_attn_jax.results import wording
from bert_attn_jax.results.attention import DistancesResult
from bert_attn_jax.results.statistics import grid
from bert_attn_jax.results.wording import counted

_LOOKS = {
    "next": (palette.ORANGE, ">"),
    "previous": (palette.PINK, "<"),
    "broad": (palette.SKY, "D"),
    "cls": (palette.VERMILION, "s"),
    "sep": (palette.BLUE, "o"),
    "punctuation": (palette.GREEN, "^"),
}


def section(result: DistancesResult, results: Results) -> Section:
    within, between = result["within_layer"], result["between_layers"]
    finding = "The model has too few heads or layers to compare heads within and between layers."
    if within is not None and between is not None:
        finding = (
            f"Heads differ by {within:.3f} nats on average within a layer, and by {between:.3f}"
            " between layers."
        )
    alike = bool(result.get("causal")) * (
        " In a decoder, all heads agree on an input's first token, and any two that rest on the"
        " first position are alike."
    )
    blocks: list[Block] = [
        "Two heads are alike when they spread their attention over the same tokens. Their distance"
        " is the Jensen-Shannon divergence, from 0 (the same) to 0.693 nats (nothing in common),"
        f" averaged over the {counted(result['pieces'], 'token')} of"
        f" {counted(result['inputs'], 'input')}.{alike} {finding}",
        Figure(
            "figure6_head_clusters",
            lambda: _draw(result),
            "Figure 6. Heads placed by how alike they are",
            "Each mark is a head, placed by multidimensional scaling so that alike heads lie close"
            " together. Both sides show the same places, on the left by what the heads do and on"
            " the right by layer. The axes mean nothing, and a plane can only approximate the"
            " distances. A head is labelled where it passes a fixed threshold. One with several"
            " labels has the mark of its first, and the table has them all.",
        ),
        Details("Every head's labels and nearest neighbour", [_table(result)]),
    ]
    return Section("Which heads are alike", blocks, finding)


def scores(result: DistancesResult) -> list[Score]:
    return [
        Score("Mean divergence within a layer, in nats", result["within_layer"], ".3f"),
        Score("Mean divergence between layers, in nats", result["between_layers"], ".3f"),
    ]


def _draw(result: DistancesResult) -> Canvas:
    points = grid(result["coordinates"])
    # Placed in inches: a layout engine leaves no room under axes of a fixed shape.
    side, height = WIDE / 2 - 0.1, 4.55
    figure = Canvas(figsize=(WIDE, height))
    left, right = (
        figure.add_axes((x / WIDE, 0.9 / height, side / WIDE, side / height))
        for x in (0.05, WIDE / 2 + 0.05)
    )
    middle = (points.min(0) + points.max(0)) / 2
    reach = 0.56 * (np.ptp(points, axis=0).max() or 1)
    for axes, title in [(left, "By behaviour"), (right, "By layer")]:
        axes.set(title=title, xticks=[], yticks=[])
        axes.set_xlim(middle[0] - reach, middle[0] + reach)
        axes.set_ylim(middle[1] - reach, middle[1] + reach)
        axes.spines[:].set(visible=True, color=palette.FAINT)

    labels = _mark_behaviours(left, points, result)
    layers = result["layers"]
    dots = right.scatter(
        points[:, 0],
        points[:, 1],
        s=24,
        c=np.arange(len(points)) // result["heads"] + 1,
        cmap=colormaps[palette.ORDERED],
        norm=BoundaryNorm(np.arange(layers + 1) + 0.5, 256) if layers > 1 else None,
        edgecolors="white",
        linewidths=0.4,
    )
    bar = figure.colorbar(
        dots,
        cax=right.inset_axes((0.05, -0.07, 0.9, 0.035)),
        orientation="horizontal",
        ticks=range(1, layers + 1, 1 + (layers - 1) // 14),
        label="Layer",
    )
    bar.minorticks_off()
    label_points(left, points, labels, size=6.5)
    return figure


def _mark_behaviours(
    axes: Axes, points: np.ndarray, result: DistancesResult
) -> list[tuple[int, str]]:
    """Returns the labels to write, for the heads that follow a relation."""
    behaviours = [result["behaviours"].get(name, []) for name in result["names"]]
    names = {**wording.targets(result), "broad": "broad"}
    looks = {
        "none": ("no label", palette.GREY, "."),
        **{
            key: (names[key].removeprefix("the "), *look)
            for key, look in _LOOKS.items()
            if key in names
        },
        "relation": ("syntax or coreference", palette.INK, "*"),
    }
    kinds = np.array(
        [(b[0] if b[0] in _LOOKS else "relation") if b else "none" for b in behaviours]
    )
    for kind, (label, colour, marker) in looks.items():
        if (chosen := kinds == kind).any():
            size = {"*": 55, ".": 60}.get(marker, 26)
            # To colour-blind readers pink and green look grey, so an outline sets them apart.
            edge = "white" if kind in ("none", "relation") else palette.INK
            x, y = points[chosen].T
            axes.scatter(x, y, size, colour, marker=marker, ec=edge, lw=0.5, label=label)
    axes.legend(
        loc="upper left", bbox_to_anchor=(0, 0), ncols=2, handletextpad=0.1, columnspacing=0.8
    )
    labels = []
    for index, (name, found) in enumerate(zip(result["names"], behaviours, strict=True)):
        if relations := [label for label in found if label not in _LOOKS]:
            labels.append((index, f"{name} {printable(relations[0], 12)}"))
        elif len(points) <= 16:
            labels.append((index, name))
    return labels


def _table(result: DistancesResult) -> Table:
    names = result["names"]
    does = (wording.behaviours(result["behaviours"].get(name, []), result) for name in names)
    nearest = [next(iter(result["nearest"][name]), None) for name in names]
    columns = [
        Column("Head", list(map(Head, names))),
        Column("Labels", ["; ".join(its) or None for its in does]),
        Column("Nearest head", [Head(one["head"]) if one else None for one in nearest]),
        Column("Divergence", [one["divergence"] if one else None for one in nearest], ".3f"),
    ]
    return Table(columns, name="distances")
