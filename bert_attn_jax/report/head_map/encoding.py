"""Statistics as the scripts read them.

Numbers are rounded here, to what is shown, so that a script never disagrees with a table.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps

from bert_attn_jax.report import palette
from bert_attn_jax.results import wording
from bert_attn_jax.results.statistics import Statistic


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
    }


def described(statistic: Statistic) -> dict[str, Any]:
    """What the menu needs to list a statistic, and a script to print its numbers."""
    group = statistic.group
    return {
        "analysis": statistic.analysis,
        "name": statistic.name,
        "variant": statistic.variant,
        "group": f"{group}: rare relations and punctuation" if statistic.rare else group,
        "label": statistic.label,
        "variantLabel": wording.VARIANTS.get(statistic.variant, ""),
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
