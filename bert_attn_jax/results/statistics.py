"""Any number that each head has, in one form for tables, maps and comparisons."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from bert_attn_jax.numbering import head_name
from bert_attn_jax.results.attention import SurfaceResult
from bert_attn_jax.results.common import (
    FALSE_DISCOVERY_RATE,
    Band,
    Interval,
    Nested,
    Tested,
    ends,
    rounded,
)

# A statistic's analysis, name and variant.
Key = tuple[str, str, str]


@dataclass(frozen=True)
class Statistic:
    """`values` is NaN where undefined. Statistics that differ only by `variant` share a label."""

    analysis: str
    # The heading that it stands under in a menu.
    group: str
    name: str
    label: str
    meaning: str
    values: Float[np.ndarray, "layer head"]
    bounds: Float[np.ndarray, "2 layer head"] | None = None
    format: str = ".1%"
    variant: str = ""
    baseline: float | None = None
    # Too few cases to rank heads by.
    rare: bool = False
    # For a share whose largest changes a comparison lists: how a sentence names it. It may have
    # {name} for the label, {label} for that in lower case, and {variant}.
    phrase: str = ""
    # Of the better of two directions: the heads, in layer order, for which it is the second.
    backward: tuple[int, ...] = ()
    # Whether it is a difference, and so is shown with its sign.
    signed: bool = False
    # Of a test of each head.
    q: Float[np.ndarray, "layer head"] | None = None
    # False for one of many, which a head's profile has no room for.
    in_profile: bool = True

    @property
    def key(self) -> Key:
        return self.analysis, self.name, self.variant

    @property
    def highest(self) -> tuple[int, int]:
        """Ties go as they do in the results: to the first direction, and then the first head."""
        tied = np.flatnonzero(self.values == np.nanmax(self.values)).tolist()
        return divmod(min(tied, key=lambda at: (at in self.backward, at)), self.values.shape[1])

    @property
    def highest_head(self) -> str:
        return head_name(*self.highest)

    def interval_at(self, layer: int, head: int) -> Interval:
        return None if self.bounds is None else self.bounds[:, layer, head].tolist()


def grid(values: Nested) -> Float[np.ndarray, "..."]:
    """None becomes NaN."""
    return np.array(values, dtype=float)


def bounds_of(band: Band | None) -> Float[np.ndarray, "2 ..."] | None:
    return grid(ends(band)) if band else None


def shown_as_change(tested: Tested) -> dict[str, Any]:
    """A `Statistic`'s numbers."""
    q = None if tested["q"] is None else grid(tested["q"])
    bounds = bounds_of(tested["interval"])
    return {"values": grid(tested["change"]), "bounds": bounds, "q": q, "signed": True}


def count_significant(q: Nested) -> int:
    return int((grid(q) < FALSE_DISCOVERY_RATE).sum())


def correlation(x: np.ndarray, y: np.ndarray, *, of_ranks: bool = False) -> float | None:
    """Pearson's or Spearman's, over all heads. None where it says nothing."""
    from scipy import stats

    if min(x.size, y.size) < 3 or not (np.ptp(x) and np.ptp(y)):
        return None
    return rounded(
        (stats.spearmanr if of_ranks else stats.pearsonr)(x.ravel(), y.ravel()).statistic
    )


def falling(values: Float[np.ndarray, "layer head"]) -> list[tuple[int, int]]:
    """A grid's places, from its highest value down."""
    return [divmod(int(at), values.shape[1]) for at in np.argsort(-values, None, kind="stable")]


def highest_of(values: Nested) -> tuple[str, float]:
    """The name of a grid's highest head, and its value."""
    array = grid(values)
    return head_name(*divmod(int(array.argmax()), array.shape[1])), float(array.max())


def uniform_by_layer(result: SurfaceResult, name: str) -> Float[np.ndarray, " layer"]:
    """What even attention would give for "entropy", "cls_entropy" or a decoder's "sink"."""
    if "uniform_by_layer" in result:
        return grid(result["uniform_by_layer"][name])
    return np.full(len(result["entropy"]), result["uniform_entropy"])


def fitting_format(values: Float[np.ndarray, "..."]) -> str:
    """A fixed-point format that gives the largest value three significant digits."""
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1
    return f".{min(12, max(0, 2 - math.floor(math.log10(largest))))}f"
