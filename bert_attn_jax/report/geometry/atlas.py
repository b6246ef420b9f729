"""The report's section on the context atlas: still pictures of what atlas.html lets one explore."""

import functools
from collections import Counter
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from bert_attn_jax.report import palette
from bert_attn_jax.report.blocks import Block, Figure, Link, Note, Score, Section
from bert_attn_jax.report.drawing import WIDE, Canvas, new_figure, printable
from bert_attn_jax.report.geometry import about_decoder
from bert_attn_jax.report.labels import label_places, square_panel
from bert_attn_jax.report.results import Results
from bert_attn_jax.results.geometry import Atlas, Context, MappedWord

_MOST_FIGURES = 8
_MOST_LABELS = 14
_COLOURED_GROUPS = 5


def section(result: Atlas, results: Results) -> Section:
    words, projection = result["words"], result["projection"]
    blocks: list[Block] = [
        f"Each point is one occurrence of a word, placed by {projection} from its vector at that"
        " layer. A label is a context word whose sentences lie closer together than chance allows.",
        *about_decoder(result, "Labels come from that text alone."),
        Link(
            "Every word and layer is in atlas.html, a separate file beside this one", "atlas.html"
        ),
    ]
    if result["missing"]:
        blocks.append(Note(f"Too few occurrences to map: {', '.join(result['missing'])}."))
    blocks += [
        Figure(
            f"atlas_word_{number}",
            functools.partial(_draw, word, projection),
            f"“{word['word']}”",
            f"{len(word['occurrences']):,} of its {word['found']:,} occurrences.",
        )
        for number, word in enumerate(words[:_MOST_FIGURES], start=1)
    ]
    if len(words) > _MOST_FIGURES:
        blocks.append(f"The other {len(words) - _MOST_FIGURES} words are in the interactive page.")
    count = sum(len(word["occurrences"]) for word in words)
    mapped = f"“{words[0]['word']}”" if len(words) == 1 else f"{len(words)} words"
    return Section("Context atlas", blocks, f"{count:,} occurrences of {mapped}, by {projection}.")


def scores(result: Atlas) -> list[Score]:
    return []


def _draw(word: MappedWord, projection: str) -> Canvas:
    layers = word["layers"]
    shown = [layers[index] for index in sorted({(len(layers) - 1) // 2, len(layers) - 1})]
    groups = _groups(word["occurrences"])
    figure = new_figure(WIDE / 2 * len(shown), 3.8 + 0.2 * ((len(groups) + 2) // 3))
    styles: list[dict[str, Any]] = [
        {"color": colour if name != "other" else palette.GREY, "marker": marker}
        for name, colour, marker in zip(groups, palette.SERIES, palette.MARKERS, strict=False)
    ]
    for axes, layer in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        square_panel(axes, 1.08)
        points = np.array(layer["points"])
        for members, style in zip(groups.values(), styles, strict=True):
            axes.scatter(*points[members].T, s=9, alpha=0.75, linewidths=0, **style)
        labels = layer["labels"][:_MOST_LABELS]
        places = np.array([[label["x"], label["y"]] for label in labels])
        label_places(axes, places, [label["text"] for label in labels], inches=3.2, size=7.5)
        axes.set_title(f"{printable(word['word'])}, layer {layer['layer']} ({projection})")
    if len(groups) > 1:
        handles = [Line2D([], [], linestyle="none", **style) for style in styles]
        names = [printable(name, 30) for name in groups]
        figure.legend(handles, names, loc="outside lower left", ncols=3 if len(shown) > 1 else 1)
    return figure


def _groups(occurrences: list[Context]) -> dict[str, list[int]]:
    """The points of the commonest senses, or else parts of speech, and then of all the others."""
    has_senses = any(one["sense"] for one in occurrences)
    names = [one["sense"] if has_senses else one["pos"] for one in occurrences]
    common = Counter(filter(None, names)).most_common(_COLOURED_GROUPS)
    groups: dict[str, list[int]] = {name: [] for name, _ in common}
    for point, name in enumerate(names):
        groups.setdefault(
            name if name and name in groups else "other" if common else "", []
        ).append(point)
    return groups
