"""The report's first section, where every head can be looked up, and the data for its scripts.

Numbers are rounded here, to what is shown, so that a script never disagrees with a table.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps

from bert_attn_jax.numbering import parse_head
from bert_attn_jax.report import palette
from bert_attn_jax.report.attention import syntax
from bert_attn_jax.report.blocks import Block, Note, Section, Widget
from bert_attn_jax.report.provenance import base_name
from bert_attn_jax.report.results import Results, is_about_heads
from bert_attn_jax.results import wording
from bert_attn_jax.results.attention import (
    COREFERENCE,
    COREFERENCE_EXAMPLES,
    DISTANCES,
    SYNTAX,
    SYNTAX_EXAMPLES,
    DistancesResult,
    Located,
    Neighbour,
    SyntaxResult,
)
from bert_attn_jax.results.common import FALSE_DISCOVERY_RATE, Nested
from bert_attn_jax.results.statistics import Statistic, grid

GRID_SCRIPTS = ("head_map/numbers.js", "head_map/grid.js", "head_map/menu.js")


def head_map_section(results: Results) -> Section | None:
    statistics = results.statistics()
    if not statistics:
        return None
    about_heads = results.about_heads
    first = min(about_heads.values(), key=lambda result: "models" in result)

    trees = results.get(SYNTAX_EXAMPLES) if SYNTAX.name in about_heads else None
    windows = results.get(COREFERENCE_EXAMPLES) if COREFERENCE.name in about_heads else None
    data = {
        "layers": first["layers"],
        "heads": first["heads"],
        "sections": list(about_heads),
        "scales": colour_scales(),
        "statistics": [encoded(statistic) for statistic in statistics],
        "start": _starting_statistic(statistics, SYNTAX.among(about_heads)),
        **_clusters(DISTANCES.among(about_heads)),
        "sentences": [_with_short_source(s) for s in trees["sentences"]] if trees else [],
        "windows": [_with_short_source(w) for w in windows["windows"]] if windows else [],
    }
    blocks: list[Block] = [
        Widget(
            "head_map/map.html",
            [*GRID_SCRIPTS, "head_map/profile.js", "head_map/examples.js", "head_map/map.js"],
            ["head_map/grid.css", "head_map/profile.css"],
            {"heads": data},
        )
    ]
    if others := [n for n in results.by_name if is_about_heads(n) and n not in about_heads]:
        text = f"The map is of {first['model']}. It leaves out {', '.join(others)}: another model."
        blocks.insert(0, Note(text))
    finding = (
        f"{first['layers']} × {first['heads']} heads, coloured by any statistic. Layers and heads"
        f" count from 1: {first['layers']}-1 is the first head of the last layer."
    )
    return Section("Map of heads", blocks, finding)


def _starting_statistic(statistics: list[Statistic], result: SyntaxResult | None) -> int:
    relations = syntax.by_words_gained(result["relations"] if result else {})
    wanted = [("syntax", name) for name in relations] + [("surface", "sep"), ("surface", "sink")]
    keys = [statistic.key[:2] for statistic in statistics]
    return next((keys.index(key) for key in wanted if key in keys), 0)


def _clusters(result: DistancesResult | None) -> dict[str, Any]:
    """Each head's labels and neighbours, in layer order."""
    if result is None:
        return {"behaviours": None, "nearest": None}

    def neighbour(entry: Neighbour) -> dict[str, Any]:
        layer, head = parse_head(entry["head"], result["layers"], result["heads"])
        return {"index": layer * result["heads"] + head, "divergence": f"{entry['divergence']:.3f}"}

    labels = (result["behaviours"].get(name, []) for name in result["names"])
    return {
        "behaviours": [wording.behaviours(its, result) for its in labels],
        "nearest": [list(map(neighbour, result["nearest"][name])) for name in result["names"]],
    }


def _with_short_source(example: Located) -> dict[str, Any]:
    """With only the file's own name, which is enough to find a sentence again."""
    return {**example, "source": base_name(example["source"])}


def encoded(statistic: Statistic) -> dict[str, Any]:
    def shown(values: Any) -> list[float | None]:
        return as_shown(values, statistic.format)

    bounds = statistic.bounds
    return {
        **described(statistic),
        "meaning": statistic.meaning,
        "values": shown(statistic.values),
        "low": None if bounds is None else shown(bounds[0]),
        "high": None if bounds is None else shown(bounds[1]),
        "baseline": shown(statistic.baseline)[0],
        "highest": int(np.ravel_multi_index(statistic.highest, statistic.values.shape)),
        "backward": statistic.backward,
        "significant": significant(statistic.q),
        "inProfile": statistic.in_profile,
    }


def significant(q: Nested) -> list[int] | None:
    """The heads' places in layer order, if they were tested."""
    return None if q is None else np.flatnonzero(grid(q) < FALSE_DISCOVERY_RATE).tolist()


def described(statistic: Statistic) -> dict[str, Any]:
    """What the menu needs to list a statistic, and a script to print its numbers."""
    group = statistic.group
    return {
        "analysis": statistic.analysis,
        "name": statistic.name,
        "variant": statistic.variant,
        "group": f"{group}: rare relations and punctuation" if statistic.rare else group,
        "label": statistic.label,
        "variantLabel": wording.VARIANTS.get(statistic.variant, statistic.variant),
        "signed": statistic.signed,
        "rare": statistic.rare,
        "digits": int(statistic.format[1:-1]),
        "unit": "%" if statistic.format.endswith("%") else "",
    }


def as_shown(values: Any, format_: str) -> list[float | None]:
    """Flat, in layer order: 0.86749 becomes 86.7 under the format ".1%"."""
    flat = np.array(values, dtype=float).ravel().tolist()
    return [float(format(x, format_).rstrip("%")) if math.isfinite(x) else None for x in flat]


def colour_scales() -> dict[str, Sequence[Sequence[int]]]:
    """Evenly spaced RGB stops of the figures' colour maps."""
    names = {"amount": palette.AMOUNT, "diverging": palette.DIVERGING}
    stops = np.linspace(0, 1, 11)
    return {key: colormaps[name](stops, bytes=True)[:, :3].tolist() for key, name in names.items()}
