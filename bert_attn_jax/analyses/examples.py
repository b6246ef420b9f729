"""Real inputs for a report to show: every head's predictions, and the maps of a few heads."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bert_attn_jax.analyses.analysis import EXAMPLE, Result, Totals
from bert_attn_jax.analyses.antecedents import BASELINES, anaphors
from bert_attn_jax.analyses.coreference import CANDIDATES
from bert_attn_jax.analyses.sampling import IN_A_PANEL, Drawn, TreeSample
from bert_attn_jax.analyses.syntax import DIRECTIONS
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.numbering import head_name

# Each panel of figure 1 shows the head that is highest in a statistic.
_SURFACE_PANELS = {
    "broad": "entropy",
    "next": "next",
    "sep": "sep",
    "punctuation": "punctuation",
    "previous": "previous",
    "cls": "cls",
}


class Maps(NamedTuple):
    """One input's maps, under the names of the heads that were asked for."""

    tokens: list[str]
    by_piece: dict[str, Float[np.ndarray, "piece piece"]]
    by_word: dict[str, Float[np.ndarray, "row row"]]


# Runs the model on inputs, each with the heads wanted of it. None for one that is skipped.
Attend = Callable[[Sequence[tuple[Sentence, Sequence[str]]]], Sequence[Maps | None]]


def surface_examples(result: Result, sample: Sequence[Drawn], attend: Attend) -> Result:
    panels = []
    for behaviour, statistic in _SURFACE_PANELS.items():
        grid = np.array(result[statistic])
        head = head_name(*divmod(int(grid.argmax()), grid.shape[1]))
        panels.append({"head": head, "behaviour": behaviour, "score": float(grid.max())})
    heads = [str(panel["head"]) for panel in panels]
    found = attend([(drawn.sentence, heads) for drawn in sample])
    examples = [
        {
            **_place(drawn.sentence),
            "tokens": maps.tokens,
            "attention": {head: _short(values) for head, values in maps.by_piece.items()},
        }
        for drawn, maps in zip(sample, found, strict=True)
        if maps is not None
    ]
    return {"panels": panels, "examples": examples}


def syntax_examples(result: Result, totals: Totals, sample: TreeSample, attend: Attend) -> Result:
    def scored(candidates: Sequence[Drawn]) -> list[Drawn]:
        return [drawn for drawn in candidates if f"{EXAMPLE}{drawn.position}" in totals]

    rows = sorted(
        ((name, row) for name, row in result["relations"].items() if name != "all"),
        key=lambda pair: pair[1]["baseline_accuracy"] - pair[1]["accuracy"],
    )
    shown = {name: scored(sample.by_relation.get(name, ())) for name, _ in rows}
    kept = {drawn.position: drawn.sentence for drawn in scored(sample.general)}
    wanted: dict[int, list[str]] = {}
    for name, row in rows:
        for drawn in shown[name]:
            kept[drawn.position] = drawn.sentence
            wanted.setdefault(drawn.position, []).append(row["head"])
    found = attend([(kept[position], heads) for position, heads in wanted.items()])
    maps = {position: its.by_word for position, its in zip(wanted, found, strict=True) if its}
    numbers = {position: number for number, position in enumerate(kept)}

    def described(position: int, sentence: Sentence) -> Result:
        parents = np.maximum(totals[f"{EXAMPLE}{position}"].T - 1, -1)
        halves = np.split(parents, len(DIRECTIONS))
        return {
            **_place(sentence),
            "words": list(sentence.words or ()),
            "heads": [head - 1 for head in sentence.heads or ()],
            "relations": list(sentence.relations or ["_"] * len(sentence.heads or ())),
            "predictions": {d: half.tolist() for d, half in zip(DIRECTIONS, halves, strict=True)},
        }

    return {
        "sentences": [described(position, sentence) for position, sentence in kept.items()],
        "panels": [
            {
                "relation": name,
                **{key: row[key] for key in ("head", "direction", "accuracy")},
                "examples": [
                    {
                        "sentence": numbers[drawn.position],
                        "attention": _short(maps[drawn.position][row["head"]]),
                    }
                    for drawn in shown[name]
                ],
            }
            for name, row in rows
        ],
    }


def coreference_examples(
    result: Result, totals: Totals, sample: Sequence[Drawn], attend: Attend
) -> Result:
    head = result["earlier_words"]["head"]
    found = attend([(drawn.sentence, [head]) for drawn in sample[:IN_A_PANEL]])
    panel = {
        "relation": "coreference",
        "head": head,
        "accuracy": result["earlier_words"]["all"],
        "examples": [
            {"window": number, "attention": _short(maps.by_word[head])}
            for number, maps in enumerate(found)
            if maps is not None
        ],
    }
    windows = [_window(drawn.sentence, totals[f"{EXAMPLE}{drawn.position}"]) for drawn in sample]
    return {"windows": windows, "panels": [panel]}


def _window(window: Sentence, predictions: np.ndarray) -> Result:
    mentions = window.fields["mentions"]
    entities = list(dict.fromkeys(mention.entity for mention in mentions))
    by_head = np.split(predictions.T[: -len(BASELINES)], len(CANDIDATES))
    systems = zip(
        CANDIDATES + BASELINES, [*by_head, *predictions.T[-len(BASELINES) :]], strict=True
    )
    return {
        **_place(window),
        "words": list(window.words or ()),
        "mentions": [
            {
                **{key: getattr(mention, key) for key in ("start", "end", "head", "type")},
                "entity": entities.index(mention.entity),
            }
            for mention in mentions
        ],
        "anaphors": [
            {
                "mention": mentions.index(mention),
                "word": mention.head,
                "type": mention.type,
                "antecedents": list(antecedents),
            }
            for mention, antecedents in anaphors(mentions)
        ],
        "predictions": {name: words.tolist() for name, words in systems},
    }


def _place(sentence: Sentence) -> Result:
    return {"source": sentence.source, "line": sentence.line}


def _short(values: np.ndarray) -> list[list[float]]:
    return values.astype(np.float64).round(4).tolist()
