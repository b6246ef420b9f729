"""Results as tables of plain rows, one for each CSV file."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bert_attn_jax.analyses.analysis import Result
from bert_attn_jax.analyses.antecedents import BASELINES
from bert_attn_jax.analyses.coreference import CANDIDATES
from bert_attn_jax.analyses.surface import STATISTICS
from bert_attn_jax.analyses.syntax import DIRECTIONS

Row = dict[str, Any]
Tables = dict[str, list[Row]]


def tables(name: str, result: Result) -> Tables:
    """Tables by file stem. Layer and head are two columns: spreadsheets read 8-10 as a date."""
    return _TABLES.get(name, _custom)(result)


def _heads(result: Result) -> Iterator[tuple[int, int, Row]]:
    for layer, head in np.ndindex(result["layers"], result["heads"]):
        yield layer, head, {"layer": layer + 1, "head": head + 1}


def _named(head: str | None, prefix: str = "") -> Row:
    numbers = map(int, head.split("-")) if head else (None, None)
    return dict(zip((f"{prefix}layer", f"{prefix}head"), numbers, strict=True))


def _at(nested: Any, *indices: int) -> Any:
    for index in indices:
        nested = None if nested is None else nested[index]
    return nested


def _ends(bounds: Any, *indices: int, prefix: str = "") -> Row:
    """The two ends of an interval, which is a pair, a pair of grids, or None."""
    low, high = (
        (bounds["low"], bounds["high"]) if isinstance(bounds, dict) else bounds or [None] * 2
    )
    return {f"{prefix}low": _at(low, *indices), f"{prefix}high": _at(high, *indices)}


def _by_head(result: Result, table: Result, **keys: Any) -> Iterator[Row]:
    for layer, head, row in _heads(result):
        accuracy = table["accuracy"][layer][head]
        yield {**keys, **row, "accuracy": accuracy, **_ends(table["interval"], layer, head)}


def _surface(result: Result) -> Tables:
    rows = []
    for layer, head, row in _heads(result):
        for name in STATISTICS:
            row[name] = result[name][layer][head]
            row |= _ends(result["intervals"][name], layer, head, prefix=f"{name}_")
        rows.append(row | {f"offset_{k}": v[layer][head] for k, v in result["offsets"].items()})
    return {"surface": rows}


def _distances(result: Result) -> Tables:
    heads = [row for _, _, row in _heads(result)]
    pairs = [
        {
            **heads[first],
            **_named(result["names"][second], "other_"),
            "divergence": result["divergence"][first][second],
            "interval_half_width": _at(result["interval_half_width"], first, second),
        }
        for first in range(len(heads))
        for second in range(first + 1, len(heads))
    ]
    points = [
        {**row, "x": x, "y": y, "behaviours": " ".join(result["behaviours"].get(name, ()))}
        for row, name, (x, y) in zip(heads, result["names"], result["coordinates"], strict=True)
    ]
    return {"distances": pairs, "distances_map": points}


def _syntax(result: Result) -> Tables:
    winners: list[Row] = []
    everyone: list[Row] = []
    for relation, row in (result["relations"] | result["other_relations"]).items():
        held_out = row["held_out"] or {}
        winners.append(
            {
                "relation": relation,
                "count": row["count"],
                **_named(row["head"]),
                "direction": row["direction"],
                "accuracy": row["accuracy"],
                **_ends(row["interval"]),
                "held_out_accuracy": held_out.get("accuracy"),
                **_ends(held_out.get("interval"), prefix="held_out_"),
                "baseline_offset": row["baseline_offset"],
                "baseline_accuracy": row["baseline_accuracy"],
                **_ends(row["baseline_interval"], prefix="baseline_"),
            }
        )
        for direction in DIRECTIONS:
            table = result["table"][relation][direction]
            everyone += _by_head(
                result, table, relation=relation, count=row["count"], direction=direction
            )
    return {"syntax": winners, "syntax_heads": everyone}


def _coreference(result: Result) -> Tables:
    systems = {name: result[name] for name in BASELINES + CANDIDATES}
    systems |= {f"{name}_held_out": result[name]["held_out"] for name in CANDIDATES}
    winners = [
        {
            "system": system,
            **_named(scores.get("head")),
            "type": kind,
            "count": count,
            "accuracy": scores[kind],
            **_ends(scores["intervals"][kind]),
        }
        for system, scores in systems.items()
        if scores is not None
        for kind, count in result["count"].items()
    ]
    everyone = [
        row
        for system, by_type in result["table"].items()
        for kind, table in by_type.items()
        if table is not None
        for row in _by_head(result, table, system=system, type=kind, count=result["count"][kind])
    ]
    return {"coreference": winners, "coreference_heads": everyone}


def _importance(result: Result) -> Tables:
    classes = result["classes"]
    by_layer = [
        {
            "layer": layer + 1,
            "class": name,
            "importance": _at(result["by_layer"][name], layer),
            **_ends(result["intervals"][name], layer),
        }
        for layer in range(result["layers"])
        for name in classes
    ]
    by_head = [
        row | {name: _at(result["by_head"][name], layer, head) for name in classes}
        for layer, head, row in _heads(result)
    ]
    return {"importance": by_layer, "importance_heads": by_head}


def _custom(result: Result) -> Tables:
    rows = []
    for key, means in result["means"].items():
        shape = np.shape(means)
        by_head = shape[:2] == (result["layers"], result["heads"])
        for indices in np.ndindex(shape):
            rows.append(
                {
                    "key": key,
                    "layer": indices[0] + 1 if by_head else None,
                    "head": indices[1] + 1 if by_head else None,
                    "index": " ".join(map(str, indices[2 * by_head :])),
                    "mean": _at(means, *indices),
                    **_ends(result["intervals"][key], *indices),
                }
            )
    return {f"custom_{result['name']}": rows}


_TABLES: dict[str, Callable[[Result], Tables]] = {
    "surface": _surface,
    "distances": _distances,
    "syntax": _syntax,
    "coreference": _coreference,
    "importance": _importance,
}
