"""What each head does across a corpus, from the results of `analyze`, as text for the page."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bert_attn_jax.numbering import head_name
from bert_attn_jax.report.attention.wording import CANDIDATES, DIRECTIONS
from bert_attn_jax.report.tables import number

RESULT_NAMES = ("surface", "syntax", "coreference", "distances")
FORMAT_VERSION = 1

_RELATIONS_SHOWN = 3

Rows = list[list[str]]


@dataclass(frozen=True)
class Corpus:
    """`results` holds those of `RESULT_NAMES` that a folder has."""

    name: str
    results: Mapping[str, Mapping[str, Any]]

    @property
    def description(self) -> str:
        sizes = {"surface": "inputs", "distances": "inputs", "syntax": "sentences"}
        name = next(iter(self.results))
        result, unit = self.results[name], sizes.get(name, "documents")
        weights = "norm-weighted" if result["weighting"] == "norm" else "raw"
        source = f"From {self.name}: {result[unit]:,} {unit}, {weights} attention."
        return f"{source} {result['notice']}" if "notice" in result else source

    def profile(self, layer: int, head: int) -> dict[str, Any]:
        """Tables of text, each with its header, and the nearest heads. Indices count from 0."""
        makers = {"surface": _surface, "syntax": _syntax, "coreference": _coreference}
        nearest = self.results.get("distances", {}).get("nearest", {})
        return {
            "tables": [
                make(self.results[name], layer, head)
                for name, make in makers.items()
                if name in self.results
            ],
            "nearest": [
                [other["head"], number(other["divergence"], ".3f")]
                for other in nearest.get(head_name(layer, head), [])
            ],
        }

    def best_heads(self) -> list[tuple[str, str]]:
        """The name of the best head for each behaviour and relation, and what it is best for."""
        best = []
        if surface := self.results.get("surface"):
            for key, label in _surface_labels(surface).items():
                grid = np.array(surface[key])
                best.append((head_name(*divmod(int(grid.argmax()), grid.shape[1])), label))
        if syntax := self.results.get("syntax"):
            for relation, row in syntax["relations"].items():
                best.append((row["head"], "all relations" if relation == "all" else relation))
        if coreference := self.results.get("coreference"):
            best.append((coreference["earlier_words"]["head"], "coreference"))
        return best


def _surface_labels(surface: Mapping[str, Any]) -> dict[str, str]:
    return {
        "previous": "previous piece",
        "self": "same piece",
        "next": "next piece",
        "cls": surface["special_tokens"]["cls"],
        "sep": surface["special_tokens"]["sep"],
        "punctuation": "period or comma",
        "entropy": "entropy, in nats",
    }


def _surface(surface: Mapping[str, Any], layer: int, head: int) -> Rows:
    rows = [["Attention to", "Mean", "Rank among heads"]]
    for key, label in _surface_labels(surface).items():
        grid = np.array(surface[key])
        rank = 1 + int((grid > grid[layer, head]).sum())
        rows.append([label, number(grid[layer, head], ".3f"), f"{rank} of {grid.size}"])
    return rows


def _syntax(syntax: Mapping[str, Any], layer: int, head: int) -> Rows:
    """The relations on which the head gains most over the best fixed offset."""
    gains = []
    for relation, row in syntax["relations"].items():
        if relation == "all" and len(syntax["relations"]) > 1:
            continue
        tables = syntax["table"][relation]
        direction = max(DIRECTIONS, key=lambda name: tables[name]["accuracy"][layer][head])
        gain = tables[direction]["accuracy"][layer][head] - row["baseline_accuracy"]
        gains.append((gain, relation, direction))
    rows = [["Best relations", "Right", "95% interval", "Baseline"]]
    for _, relation, direction in sorted(gains, key=lambda entry: -entry[0])[:_RELATIONS_SHOWN]:
        rows.append(
            [
                f"{relation}, {DIRECTIONS[direction]}",
                *_estimate(syntax["table"][relation][direction], layer, head),
                number(syntax["relations"][relation]["baseline_accuracy"], ".1%"),
            ]
        )
    return rows


def _coreference(coreference: Mapping[str, Any], layer: int, head: int) -> Rows:
    rows = [["Antecedent", "Right", "95% interval", "Baseline"]]
    baseline = number(coreference["nearest"]["all"], ".1%")
    for candidates, label in CANDIDATES.items():
        if table := coreference["table"][candidates]["all"]:
            rows.append([label, *_estimate(table, layer, head), baseline])
    return rows


def _estimate(table: Mapping[str, Any], layer: int, head: int) -> list[str]:
    interval = table["interval"]
    ends = [100 * interval[end][layer][head] for end in ("low", "high")] if interval else []
    return [
        number(table["accuracy"][layer][head], ".1%"),
        "–".join(number(end, ".1f") for end in ends) or "–",
    ]
