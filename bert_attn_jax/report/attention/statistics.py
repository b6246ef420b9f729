"""Every number that a head has, in one form for maps, tables and comparisons."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from bert_attn_jax.numbering import head_name
from bert_attn_jax.report.attention import wording
from bert_attn_jax.report.blocks import Estimate
from bert_attn_jax.report.results import CUSTOM_PREFIX, Result
from bert_attn_jax.report.tables import counted, number

Grid = Float[np.ndarray, "layer head"]
EITHER = "either"


@dataclass(frozen=True)
class Statistic:
    """`values` is NaN where undefined. Statistics that differ only by `variant` share a label."""

    analysis: str
    name: str
    label: str
    meaning: str
    values: Grid
    bounds: Float[np.ndarray, "2 layer head"] | None = None
    format: str = ".1%"
    variant: str = ""
    baseline: float | None = None
    # Too few cases to rank heads by.
    rare: bool = False
    # Of the better of two directions: the heads, in layer order, for which it is the second.
    backward: tuple[int, ...] = ()

    @property
    def key(self) -> tuple[str, str, str]:
        return self.analysis, self.name, self.variant

    def at(self, layer: int, head: int) -> Estimate:
        interval = None if self.bounds is None else self.bounds[:, layer, head].tolist()
        return Estimate(float(self.values[layer, head]), interval, self.format)

    def highest_index(self) -> int:
        """In layer order. Ties go as they do in the results: to the first direction, then head."""
        tied = np.flatnonzero(self.values == np.nanmax(self.values)).tolist()
        return min(tied, key=lambda index: (index in self.backward, index))

    def highest(self) -> tuple[str, Estimate]:
        place = divmod(self.highest_index(), self.values.shape[1])
        return head_name(*place), self.at(*place)


def grid(values: Any) -> Grid:
    return np.array(values, dtype=float)


def surface_statistics(result: Result) -> Iterator[Statistic]:
    cls, sep = result["special_tokens"]["cls"], result["special_tokens"]["sep"]
    described = {
        name: (f"To {target}", f"The share of a head's attention that goes to {target}.")
        for name, target in wording.targets(result).items()
    }
    spread = (
        "in nats: 0 if all of it goes to one token, and"
        f" {number(result['uniform_entropy'], '.2f')} if it is spread evenly over these inputs."
    )
    described |= {
        "sep_to_sep": (f"{sep} to {sep}", f"The share of {sep}'s attention that goes to {sep}."),
        "other_to_sep": (
            f"Other tokens to {sep}",
            f"The share of the other tokens' attention that goes to {sep}.",
        ),
        "entropy": ("Entropy", f"How broad a token's attention is, {spread}"),
        "cls_entropy": (f"Entropy from {cls}", f"How broad the attention of {cls} is, {spread}"),
    }
    for name, (label, meaning) in described.items():
        bounds = _bounds(result["intervals"].get(name))
        format_ = ".2f" if "entropy" in name else ".1%"
        yield Statistic("surface", name, label, meaning, grid(result[name]), bounds, format_)


def offset_statistics(result: Result) -> Iterator[Statistic]:
    for offset in sorted(result["offsets"], key=int):
        label = number(int(offset), "+d")
        meaning = f"The share of a head's attention that goes to the token at offset {label}."
        values = grid(result["offsets"][offset])
        yield Statistic("offsets", label, f"To offset {label}", meaning, values)


def importance_statistics(result: Result) -> Iterator[Statistic]:
    names = {**wording.targets(result), "other": "other tokens"}
    grids = {name: grid(values) for name, values in result["by_head"].items() if values}
    format_ = fitting_format(grid(list(grids.values())) / 10)
    for name, values in grids.items():
        meaning = (
            f"How much the masked-word loss depends on a head's attention to {names[name]}:"
            " the mean size of its gradient."
        )
        label = f"Gradient for {names[name]}"
        yield Statistic("importance", name, label, meaning, values, format=format_)


def syntax_statistics(result: Result) -> Iterator[Statistic]:
    for relation, row in {**result["relations"], **result["other_relations"]}.items():
        which = "" if relation == "all" else f" with the relation {relation}"
        meaning = (
            f"How often a head finds the parent, over {counted(row['count'], 'word')}{which}."
            f" The best fixed offset ({number(row['baseline_offset'], '+d')}) gets"
            f" {number(row['baseline_accuracy'], '.1%')}."
        )
        forward, backward = (
            Statistic(
                "syntax",
                relation,
                wording.relation_label(relation),
                meaning,
                grid(result["table"][relation][direction]["accuracy"]),
                _bounds(result["table"][relation][direction]["interval"]),
                variant=direction,
                baseline=row["baseline_accuracy"],
                rare=relation not in result["relations"],
            )
            for direction in wording.DIRECTIONS
        )
        yield from (_better(forward, backward), forward, backward)


def coreference_statistics(result: Result) -> Iterator[Statistic]:
    for kind, label in wording.MENTION_TYPES.items():
        for candidates in wording.CANDIDATES:
            if table := result["table"][candidates].get(kind):
                baseline = result["nearest"][kind]
                meaning = (
                    "How often a head finds an antecedent, over"
                    f" {counted(result['count'][kind], 'mention')} that have one. Taking the"
                    f" nearest mention gets {number(baseline, '.1%')}."
                )
                yield Statistic(
                    "coreference",
                    kind,
                    label,
                    meaning,
                    grid(table["accuracy"]),
                    _bounds(table["interval"]),
                    variant=candidates,
                    baseline=baseline,
                )


def distance_statistics(result: Result) -> Iterator[Statistic]:
    divergence = grid(result["divergence"])
    if len(divergence) > 1:
        values = divergence.sum(1).reshape(result["layers"], -1) / (len(divergence) - 1)
        meaning = (
            "How unusual a head is: its mean Jensen-Shannon divergence to the others, in nats."
        )
        yield Statistic("distances", "mean", "Mean divergence", meaning, values, format=".3f")


def custom_statistics(result: Result) -> Iterator[Statistic]:
    """The means of a user's own analysis that have one value for each head."""
    for key, mean in result["means"].items():
        if (values := grid(mean)).shape == (result["layers"], result["heads"]):
            yield Statistic(
                CUSTOM_PREFIX + result["name"],
                key,
                key,
                f"The mean of {key} in your analysis {result['name']}.",
                values,
                _bounds(result["intervals"].get(key)),
                fitting_format(values),
            )


_READERS = {
    "surface": (surface_statistics, offset_statistics),
    "importance": (importance_statistics,),
    "syntax": (syntax_statistics,),
    "coreference": (coreference_statistics,),
    "distances": (distance_statistics,),
}


def head_results(by_name: Mapping[str, Result]) -> dict[str, Result]:
    """The results about heads that are of one model, that of the first."""
    found = {n: r for n, r in by_name.items() if n in _READERS or n.startswith(CUSTOM_PREFIX)}
    models = {n: (r["model"], r["layers"], r["heads"]) for n, r in found.items()}
    return {n: r for n, r in found.items() if models[n] == next(iter(models.values()))}


def all_statistics(by_name: Mapping[str, Result]) -> list[Statistic]:
    return [
        statistic
        for name, result in head_results(by_name).items()
        for reader in _READERS.get(name, (custom_statistics,))
        for statistic in reader(result)
        if np.isfinite(statistic.values).any()
    ]


def fitting_format(values: Float[np.ndarray, "..."]) -> str:
    """A fixed-point format that gives the largest value three significant digits."""
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1
    return f".{min(12, max(0, 2 - math.floor(math.log10(largest))))}f"


def _bounds(interval: Mapping[str, Any] | None) -> Float[np.ndarray, "2 layer head"] | None:
    return grid([interval["low"], interval["high"]]) if interval else None


def _better(forward: Statistic, backward: Statistic) -> Statistic:
    # Ties go to the first direction, as they do when the best head is chosen.
    second = backward.values > forward.values
    bounds = None
    if forward.bounds is not None and backward.bounds is not None:
        bounds = np.where(second, backward.bounds, forward.bounds)
    values = np.where(second, backward.values, forward.values)
    heads = tuple(np.flatnonzero(second).tolist())
    return dataclasses.replace(
        forward, values=values, bounds=bounds, variant=EITHER, backward=heads
    )
