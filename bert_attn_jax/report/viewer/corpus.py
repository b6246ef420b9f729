"""What each head does across a corpus, from the results of `analyze`, as text for the page."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bert_attn_jax.numbering import head_name
from bert_attn_jax.results.attention import (
    COREFERENCE,
    DISTANCES,
    SURFACE,
    SYNTAX,
    Accuracies,
    CoreferenceResult,
    HeadResult,
    SurfaceResult,
    SyntaxResult,
)
from bert_attn_jax.results.common import Format, ends
from bert_attn_jax.results.statistics import grid, highest_of
from bert_attn_jax.results.wording import CANDIDATES, DIRECTIONS, number

FORMATS: tuple[Format[HeadResult], ...] = (SURFACE, SYNTAX, COREFERENCE, DISTANCES)

_RELATIONS_SHOWN = 3

Rows = list[list[str]]


@dataclass(frozen=True)
class Corpus:
    """`results` holds those of `FORMATS` that a folder has."""

    name: str
    results: Mapping[str, Any]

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
        tables = []
        if surface := SURFACE.among(self.results):
            tables.append(_surface(surface, layer, head))
        if syntax := SYNTAX.among(self.results):
            tables.append(_syntax(syntax, layer, head))
        if coreference := COREFERENCE.among(self.results):
            tables.append(_coreference(coreference, layer, head))
        distances = DISTANCES.among(self.results)
        nearest = distances["nearest"] if distances else {}
        return {
            "tables": tables,
            "nearest": [
                [other["head"], number(other["divergence"], ".3f")]
                for other in nearest.get(head_name(layer, head), [])
            ],
        }

    def best_heads(self) -> list[tuple[str, str, str]]:
        """The best head for each behaviour and relation: its name, what for, and that in full."""
        best = []
        if surface := SURFACE.among(self.results):
            for key, label in _surface_labels(surface).items():
                head, value = highest_of(surface.get(key))
                best.append((head, label, f"{label}: {number(value, '.3f')}"))
        if syntax := SYNTAX.among(self.results):
            for relation, row in syntax["relations"].items():
                what = "all relations" if relation == "all" else relation
                right = _against(row["accuracy"], row["baseline_accuracy"], "the best fixed offset")
                best.append((row["head"], what, f"{what}, {DIRECTIONS[row['direction']]}: {right}"))
        if coreference := COREFERENCE.among(self.results):
            own = coreference["earlier_words"]
            right = _against(own["all"], coreference["nearest"]["all"], "the nearest mention")
            best.append((own["head"], "coreference", f"coreference: {right}"))
        return best


def _against(accuracy: float | None, baseline: float | None, rival: str) -> str:
    return f"{number(accuracy, '.1%')} right, against {number(baseline, '.1%')} for {rival}"


def _surface_labels(surface: SurfaceResult) -> dict[str, str]:
    own = {"next": "next piece", **surface["special_tokens"]}
    labels = {
        "previous": "previous piece",
        "self": "same piece",
        **({"sink": "first position, from later pieces"} if surface.get("causal") else own),
        "punctuation": "period or comma",
        "entropy": "entropy, in nats",
    }
    return {key: label for key, label in labels.items() if key in surface}


def _surface(surface: SurfaceResult, layer: int, head: int) -> Rows:
    rows = [["Attention to", "Mean", "Rank among heads"]]
    for key, label in _surface_labels(surface).items():
        values = grid(surface.get(key))
        rank = 1 + int((values > values[layer, head]).sum())
        rows.append([label, number(values[layer, head], ".3f"), f"{rank} of {values.size}"])
    return rows


def _syntax(syntax: SyntaxResult, layer: int, head: int) -> Rows:
    """The relations on which the head gains most over the best fixed offset."""
    gains = []
    for relation, row in syntax["relations"].items():
        if relation == "all" and len(syntax["relations"]) > 1:
            continue
        tables = syntax["table"][relation]
        right = {way: tables[way]["accuracy"][layer][head] for way in DIRECTIONS}
        direction = max(right, key=right.__getitem__)
        gain = right[direction] - row["baseline_accuracy"]
        gains.append((gain, relation, direction))
    has_ceilings = "ceiling" in syntax["relations"]["all"]
    rows = [["Best relations", "Right", "95% interval", "Baseline", *["Ceiling"] * has_ceilings]]
    for _, relation, direction in sorted(gains, key=lambda entry: -entry[0])[:_RELATIONS_SHOWN]:
        table, baseline = (
            syntax["table"][relation][direction],
            syntax["relations"][relation]["baseline_accuracy"],
        )
        rows.append(
            [f"{relation}, {DIRECTIONS[direction]}", *_scores(table, baseline, layer, head)]
        )
    return rows


def _coreference(coreference: CoreferenceResult, layer: int, head: int) -> Rows:
    has_ceilings = "ceiling" in coreference["earlier_words"]
    rows = [["Antecedent", "Right", "95% interval", "Baseline", *["Ceiling"] * has_ceilings]]
    for candidates, label in CANDIDATES.items():
        if table := coreference["table"][candidates]["all"]:
            rows.append([label, *_scores(table, coreference["nearest"]["all"], layer, head)])
    return rows


def _scores(table: Accuracies, baseline: float, layer: int, head: int) -> list[str]:
    interval = table["interval"]
    both = ends(interval, layer, head) if interval else ()
    return [
        number(table["accuracy"][layer][head], ".1%"),
        "–".join(number(100 * end, ".1f") for end in both) or "–",
        number(baseline, ".1%"),
        *([number(table["ceiling"][layer], ".1%")] if "ceiling" in table else []),
    ]
