"""The short tables that `analyze` and `demo` print."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bert_attn_jax.cli.command import print_table, printable
from bert_attn_jax.files import Folder
from bert_attn_jax.numbering import head_name

Result = Mapping[str, Any]

_MOST_RELATIONS = 16


def print_results(results: Mapping[str, Result], output_dir: Any, *, report: bool) -> None:
    for name, result in results.items():
        _PRINTERS.get(name, _custom)(result)
        print()
    if notice := next(iter(results.values())).get("notice"):
        print(notice)
    folder = Folder(output_dir)
    print(f"Report: {folder.path_of('report.html')}" if report else f"Results: {folder}")


def _highest(grid: Any) -> tuple[str, float]:
    values = np.array(grid)
    return head_name(*divmod(int(values.argmax()), values.shape[1])), float(values.max())


def _interval(bounds: list[float] | None) -> str | None:
    return None if bounds is None else f"{bounds[0]:.3f}–{bounds[1]:.3f}"


def _surface(result: Result) -> None:
    print(f"Surface: {result['inputs']:,} inputs, {result['pieces']:,} pieces")
    names = {"next": "next piece", "previous": "previous piece", **result["special_tokens"]}
    names |= {"punctuation": ". or ,", "entropy": "entropy (nats)"}
    rows = [
        [label, float(np.mean(result[key])), *_highest(result[key])] for key, label in names.items()
    ]
    print_table(["attention to", "mean", "top head", "its value"], rows)


def _distances(result: Result) -> None:
    print(f"Distances: {len(result['names'])} heads, {result['pieces']:,} pieces")
    rows = [["one layer", result["within_layer"]], ["two layers", result["between_layers"]]]
    print_table(["heads of", "mean divergence"], rows)


def _syntax(result: Result) -> None:
    print(f"Syntax: {result['sentences']:,} sentences (* the head word attends to its dependent)")
    rows = [
        [
            relation,
            row["count"],
            row["head"] + "*" * (row["direction"] == "head_to_dependent"),
            row["accuracy"],
            _interval(row["interval"]),
            (row["held_out"] or {}).get("accuracy"),
            row["baseline_accuracy"],
            f"{row['baseline_offset']:+d}",
        ]
        for relation, row in result["relations"].items()
    ]
    header = [
        "relation",
        "words",
        "head",
        "accuracy",
        "95% interval",
        "held out",
        "baseline",
        "offset",
    ]
    print_table(header, rows[:_MOST_RELATIONS])
    if more := len(rows[_MOST_RELATIONS:]) + len(result["other_relations"]):
        print(f"and {more} more in syntax.csv")


def _coreference(result: Result) -> None:
    print(f"Coreference: {result['count']['all']:,} mentions in {result['windows']:,} windows")
    rows = []
    for system in ("nearest", "head_match", "sieves", "earlier_words", "earlier_mentions"):
        scores = result[system]
        held_out = (scores.get("held_out") or {}).get("all")
        overall = [scores["all"], _interval(scores["intervals"]["all"]), held_out]
        by_type = [scores[kind] for kind in ("pronoun", "proper", "nominal")]
        rows.append([system, scores.get("head"), *overall, *by_type])
    header = ["system", "head", "all", "95% interval", "held out", "pronoun", "proper", "nominal"]
    print_table(header, rows)
    for heuristic in result["heuristics"]:
        print(heuristic)


def _importance(result: Result) -> None:
    print(f"Importance: mean |gradient| of the masked-LM loss, {result['inputs']:,} inputs")
    columns = [result["by_layer"][name] for name in ("sep", "punctuation", "other")]
    rows = [
        [layer + 1, *(column and f"{column[layer]:.2e}" for column in columns)]
        for layer in range(result["layers"])
    ]
    print_table(["layer", result["special_tokens"]["sep"], ". or ,", "other"], rows)


def _custom(result: Result) -> None:
    print(f"{printable(result['name'])}: {result['inputs']:,} inputs")
    rows = []
    for key, means in result["means"].items():
        is_grid = np.shape(means) == (result["layers"], result["heads"])
        mean = None if means is None else float(np.mean(means))
        rows.append(
            [key, result["counts"][key], mean, *(_highest(means) if is_grid else [None] * 2)]
        )
    print_table(["key", "inputs", "mean", "top head", "its value"], rows)


_PRINTERS: dict[str, Callable[[Result], None]] = {
    "surface": _surface,
    "distances": _distances,
    "syntax": _syntax,
    "coreference": _coreference,
    "importance": _importance,
}
