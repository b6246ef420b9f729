"""Both runs' heads side by side and, for models of one kind and size, what changed in each head."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from bert_attn_jax.numbering import head_name
from bert_attn_jax.report.attention.default import estimate_at
from bert_attn_jax.report.blocks import (
    Block,
    Change,
    Column,
    Figure,
    Head,
    Note,
    Section,
    Table,
    Widget,
)
from bert_attn_jax.report.comparison.pairing import Pairing
from bert_attn_jax.report.comparison.sections import TEST_COLUMNS, are_of_one_kind, paired_cells
from bert_attn_jax.report.experiments.common import DOTS, Heat, draw_heat
from bert_attn_jax.report.head_map.section import (
    GRID_SCRIPTS,
    as_shown,
    colour_scales,
    described,
    encoded,
    significant,
)
from bert_attn_jax.report.results import Results
from bert_attn_jax.results import wording
from bert_attn_jax.results.common import Tested, ends, entry
from bert_attn_jax.results.statistics import Key, Statistic
from bert_attn_jax.results.wording import EITHER, change

MOST_CHANGES = 25
CHANGE_COLUMNS = (
    "result",
    "statistic",
    "variant",
    "layer",
    "head",
    "a",
    "b",
    "change",
    *TEST_COLUMNS,
)

Pair = tuple[Statistic, Statistic]


def paired_statistics(a: Results, b: Results) -> list[Pair]:
    """Those that both runs have, in one format, and under one name where the models' differ."""
    # A head's better direction may be another in each run, so the two can't be subtracted.
    of_b = {s.key: s for s in b.statistics() if s.variant != EITHER}
    return [_alike(s, of_b[s.key]) for s in a.statistics() if s.key in of_b]


def largest_changes(pairs: Sequence[Pair]) -> list[tuple[Pair, tuple[int, int]]]:
    """Heads by how far a share or an accuracy moved, among the main statistics."""
    found = []
    for a, b in pairs:
        if a.phrase and not a.rare:
            size = np.nan_to_num(np.abs(b.values - a.values))
            found += [(size[place], (a, b), place) for place in np.ndindex(size.shape)]
    found.sort(key=lambda entry: -entry[0])
    return [(pair, (at[0], at[1])) for size, pair, at in found[:MOST_CHANGES] if size > 0]


def head_changes(a: Results, b: Results, pairing: Pairing) -> Iterator[list[Any]]:
    """Rows under `CHANGE_COLUMNS`: every statistic of every head, if the heads are matched."""
    pairs = paired_statistics(a, b)
    pairs = pairs if pairs and not _why_unmatched(a, b) else []
    tests = pairing.of_heads([first.key for first, _ in pairs])
    for first, second in pairs:
        for layer, head in np.ndindex(first.values.shape):
            x, y = first.values[layer, head], second.values[layer, head]
            values = [None if np.isnan(one) else round(float(one), 9) for one in (x, y, y - x)]
            yield [
                *first.key,
                layer + 1,
                head + 1,
                *values,
                *paired_cells(tests.get(first.key), layer, head),
            ]


def _why_unmatched(a: Results, b: Results) -> str | None:
    both = [next(iter(results.about_heads.values())) for results in (a, b)]
    if not are_of_one_kind(both):
        kinds = ["a decoder" if result.get("causal") else "an encoder" for result in both]
        return f"A is {kinds[0]} and B is {kinds[1]}, so their heads aren't matched one to one."
    first, second = (f"{result['layers']} × {result['heads']}" for result in both)
    if first != second:
        return f"A has {first} heads and B has {second}, so they aren't matched one to one."
    return None


def maps_section(a: Results, b: Results, pairing: Pairing) -> Section | None:
    pairs = paired_statistics(a, b)
    if not pairs:
        return None
    shapes = [statistic.values.shape for statistic in pairs[0]]
    unmatched = _why_unmatched(a, b)
    changes = [] if unmatched else largest_changes(pairs)
    keys = [pair[0].key for pair in pairs]
    tests = pairing.of_heads([] if unmatched else keys)
    data = {
        "runs": [{"layers": layers, "heads": heads} for layers, heads in shapes],
        "scales": colour_scales(),
        "statistics": [
            _encoded_pair(pair, not unmatched, tests.get(pair[0].key)) for pair in pairs
        ],
        "start": keys.index(changes[0][0][0].key) if changes else 0,
    }
    scripts = [*GRID_SCRIPTS, "comparison/maps.js"]
    styles = ["head_map/grid.css", "comparison/maps.css"]
    widget = Widget("comparison/maps.html", scripts, styles, {"comparison": data})
    if unmatched:
        text = f"{unmatched} Both maps use one colour scale."
        return Section("Maps of heads", [text, widget], unmatched)

    blocks: list[Block] = [widget]
    if _models(a) != _models(b):
        blocks.insert(0, Note(wording.MATCHED_BY_NUMBER))
    if not changes:
        moved = any(not np.array_equal(x.values, y.values, equal_nan=True) for x, y in pairs)
        finding = "Both runs' heads, and the change in each." if moved else "No head has changed."
        return Section("Maps of heads", blocks, finding)
    (first, second), place = changes[0]
    q_of_first = tests[first.key]["q"] if first.key in tests else None
    finding = (
        f"Head {head_name(*place)} changed most:"
        f" {change(second.values[place] - first.values[place], first.format)} in {_name(first)}."
    )
    panel = Heat(_name(first), (second.values - first.values).tolist(), q_of_first)
    figure = Figure(
        "compared_heads",
        partial(draw_heat, [panel], "Change, B − A, in points", signed=True, shares=True),
        "Each head's change",
        "Of the statistic in which one head changed most. Orange is a rise, and purple a fall."
        + f" {DOTS}" * (q_of_first is not None),
    )
    return Section("Maps of heads", [*blocks, figure, _changes_table(changes, tests)], finding)


def _models(results: Results) -> set[str]:
    return {result["model"] for result in results.by_name.values() if "model" in result}


def _alike(a: Statistic, b: Statistic) -> Pair:
    label = a.label if a.label == b.label else f"{a.label} / {b.label}"
    format_ = max(a.format, b.format, key=lambda format_: int(format_[1:-1]))
    shared: dict[str, Any] = {"label": label, "format": format_, "rare": a.rare or b.rare}
    return dataclasses.replace(a, **shared), dataclasses.replace(b, **shared)


def _name(statistic: Statistic) -> str:
    return wording.phrase(statistic.phrase, statistic.label, statistic.variant)


def _encoded_pair(pair: Pair, is_matched: bool, test: Tested | None) -> dict[str, Any]:
    a, b = pair
    paired = None
    if test and test["interval"]:
        low, high = (as_shown(end, a.format) for end in ends(test["interval"]))
        paired = {"low": low, "high": high, "significant": significant(test["q"])}
    return {
        **described(a),
        "runs": [encoded(a), encoded(b)],
        "change": as_shown(b.values - a.values, a.format) if is_matched else None,
        "paired": paired,
    }


def _changes_table(
    changes: Sequence[tuple[Pair, tuple[int, int]]], tests: Mapping[Key, Tested]
) -> Table:
    moved, q = [], []
    for (a, b), at in changes:
        test = tests.get(a.key)
        moved.append(
            Change(b.values[at] - a.values[at], a.format, ends(test and test["interval"], *at))
        )
        q.append(entry(test and test["q"], *at))
    columns = [
        Column("Head", [Head(head_name(*at), a.key) for (a, _), at in changes]),
        Column("What changed", [_name(a) for (a, _), _ in changes]),
        Column("A", [estimate_at(a, at) for (a, _), at in changes], ""),
        Column("B", [estimate_at(b, at) for (_, b), at in changes], ""),
        Column("Change", moved, ""),
    ]
    advice = "look for 95% intervals, in grey, that lie apart."
    if any(one is not None for one in q):
        columns.append(Column("q", list(map(wording.probability, q)), ""))
        advice = (
            "go by q, the paired p-value after Benjamini and Hochberg's correction over all heads"
            " and statistics. Small grey numbers are 95% intervals."
        )
    return Table(
        columns,
        "The largest changes of single heads. Being the largest of many, they overstate the truth"
        f" on a small corpus: {advice} comparison_heads.csv has every change.",
        "heads",
    )
