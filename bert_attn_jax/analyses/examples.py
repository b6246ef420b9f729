"""Real inputs for a report to show: every head's predictions, and the maps of a few heads.

They are drawn by a seeded hash of their position, never by their score.
"""

import bisect
import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from bert_attn_jax.analyses.inputs import Inputs, Setup
from bert_attn_jax.analyses.mentions import anaphors
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.extraction import Extraction
from bert_attn_jax.numbering import parse_head
from bert_attn_jax.results import attention
from bert_attn_jax.results.attention import BASELINES, CANDIDATES, DIRECTIONS, HeadResult
from bert_attn_jax.results.common import Format
from bert_attn_jax.results.resampling import seeded_hash
from bert_attn_jax.results.statistics import highest_of
from bert_attn_jax.runs.ledger import Totals

# Examples come from this many inputs at the start, so that no host reads a huge corpus for them.
HORIZON = 50_000
IN_A_PANEL = 2
# Followed by a sampled input's position: its predictions, which only one batch ever adds to.
EXAMPLE = "example:"
_SHORT_EXAMPLES = 3
_SENTENCES_IN_A_WINDOW = 5
# Words in a sentence that fits a figure, and in one that fits a page.
_FIGURE_WORDS = range(6, 17)
_PAGE_WORDS = range(2, 61)
# All of an example's maps are made at once, which for thousands of pieces takes tens of gigabytes.
_MOST_PIECES = 512


class Drawn(NamedTuple):
    # How far the input is from the size wanted, and then its hash: the lowest is drawn.
    rank: tuple[int, int]
    position: int
    sentence: Sentence


# Under a relation's name, inputs that have it; under "", inputs of any kind.
Sample = dict[str, list[Drawn]]


def sample_trees(setup: Setup) -> Sample:
    """Sentences of any kind, and a few short ones for each relation."""
    size, seed = setup.settings.examples, setup.settings.seed
    sample: Sample = defaultdict(list)
    for position, sentence in _numbered(setup.sentences, HORIZON):
        if not sentence.heads:
            continue
        words, draw = len(sentence.heads), seeded_hash(seed, "example", position)
        _keep(sample[""], Drawn((_misfit(words, _PAGE_WORDS), draw), position, sentence), size)
        if words <= _PAGE_WORDS[-1]:
            short = Drawn((_misfit(words, _FIGURE_WORDS), draw), position, sentence)
            for relation in filter(None, set(sentence.relations or ())):
                _keep(sample[relation], short, IN_A_PANEL)
    return dict(sample)


def sample_windows(setup: Setup) -> Sample:
    """Coreference windows that none of the settings cut."""
    kept: list[Drawn] = []
    size, seed = math.ceil(setup.settings.examples / _SENTENCES_IN_A_WINDOW), setup.settings.seed
    room = min(setup.window_room, _MOST_PIECES)
    for position, window in _numbered(setup.windows, HORIZON // _SENTENCES_IN_A_WINDOW):
        if anaphors(window.fields["mentions"]) and setup.aligner.count_pieces(window) <= room:
            _keep(kept, Drawn((0, seeded_hash(seed, "example", position)), position, window), size)
    return {"": kept}


def sample_short(setup: Setup) -> Sample:
    """Sentences whose pieces fit a figure, as no pack's would, from the first few thousand."""
    kept: list[Drawn] = []
    count, size = setup.aligner.count_pieces, min(setup.settings.examples, _SHORT_EXAMPLES)
    for position, sentence in _numbered(setup.sentences, HORIZON // 10):
        draw = seeded_hash(setup.settings.seed, "example", position)
        _keep(
            kept, Drawn((_misfit(count(sentence), range(10, 15)), draw), position, sentence), size
        )
    # A long input's maps run to megabytes, so a corpus with no short ones gives a single example.
    if kept and min(count(kept[0].sentence), setup.aligner.max_length) > _MOST_PIECES:
        kept[0] = kept[0]._replace(sentence=_start_of(kept[0].sentence))
    return {"": kept[:1] + [one for one in kept[1:] if count(one.sentence) <= _PAGE_WORDS[-1]]}


def _start_of(long: Sentence) -> Sentence:
    words, tokens = (parts and parts[: _PAGE_WORDS[-1]] for parts in (long.words, long.tokens))
    text = long.text and textwrap.wrap(long.text.lstrip()[:_MOST_PIECES], 200)[0]
    return Sentence(long.source, long.line, text=text, words=words, tokens=tokens)


def _numbered(inputs: Inputs, horizon: int) -> Iterable[tuple[int, Sentence]]:
    for position, item in enumerate(islice(inputs.items(), horizon)):
        if isinstance(item, Sentence):
            yield position, item


def _misfit(size: int, wanted: range) -> int:
    return max(wanted[0] - size, size - wanted[-1], 0)


def _keep(kept: list[Drawn], drawn: Drawn, size: int) -> None:
    if len(kept) < size or drawn.rank < kept[-1].rank:
        bisect.insort(kept, drawn, key=lambda other: other.rank)
        del kept[size:]


# Each panel of figure 1 shows the head that is highest in a statistic.
_SURFACE_PANELS = {
    "broad": "entropy",
    "next": "next",
    "sep": "sep",
    "punctuation": "punctuation",
    "previous": "previous",
    "cls": "cls",
}
_DECODER_PANELS = {
    "broad": "entropy",
    "previous": "previous",
    "sink": "sink",
    "punctuation": "punctuation",
    "self": "self",
}


class ExampleMaps(NamedTuple):
    """One input's maps, under the names of the heads that were asked for."""

    tokens: list[str]
    opening: int
    by_piece: dict[str, list[list[float]]]
    by_word: dict[str, list[list[float]]]


# Inputs, each with the heads wanted of it.
Wanted = Sequence[tuple[Sentence, Sequence[str]]]
Attend = Callable[[Wanted], Sequence[ExampleMaps | None]]


def attend_to_examples(engine: Engine, setup: Setup, wanted: Wanted) -> list[ExampleMaps | None]:
    """None for an input that is skipped."""
    pooling = setup.settings.pooling
    reducers = [Extraction(setup.needs, level, pooling, "float32") for level in ("token", "word")]
    encoded = setup.aligner.encode([sentence for sentence, _ in wanted])
    sequences = [one for one in encoded if not isinstance(one, Skipped) and not one.first_word]
    found: list[ExampleMaps | None] = [None] * len(wanted)
    for batch in engine.run(sequences, reducers):
        by_level = (outputs["attention"] for outputs in batch.outputs)
        for sequence, pieces, words in zip(batch.sequences, *by_level, strict=True):
            maps = ExampleMaps(setup.model.tokenizer.pieces(sequence.ids), sequence.opening, {}, {})
            for name in wanted[sequence.index][1]:
                layer, head = parse_head(name)
                maps.by_piece[name] = _short(pieces[layer][head])
                maps.by_word[name] = _short(words[layer][head])
            found[sequence.index] = maps
    return found


def surface_examples(
    result: attention.SurfaceResult,
    totals: Totals,
    sample: Sample,
    header: HeadResult,
    attend: Attend,
) -> attention.SurfaceExamples:
    panels: list[attention.Behaviour] = []
    for behaviour, statistic in (
        _DECODER_PANELS if result.get("causal") else _SURFACE_PANELS
    ).items():
        if statistic in result:
            head, score = highest_of(result.get(statistic))
            panels.append({"head": head, "behaviour": behaviour, "score": score})
    found = attend([(drawn.sentence, [panel["head"] for panel in panels]) for drawn in sample[""]])
    examples: list[attention.ShortInput] = [
        {**_place(drawn.sentence), "tokens": maps.tokens, "attention": maps.by_piece}
        for drawn, maps in zip(sample[""], found, strict=True)
        if maps is not None
    ]
    return {**header, "panels": panels, "examples": examples}


def syntax_examples(
    result: attention.SyntaxResult,
    totals: Totals,
    sample: Sample,
    header: HeadResult,
    attend: Attend,
) -> attention.SyntaxExamples:
    def scored(relation: str) -> list[Drawn]:
        return [one for one in sample.get(relation, ()) if f"{EXAMPLE}{one.position}" in totals]

    rows = sorted(
        ((name, row) for name, row in result["relations"].items() if name != "all"),
        key=lambda pair: pair[1]["baseline_accuracy"] - pair[1]["accuracy"],
    )
    kept = {drawn.position: drawn.sentence for drawn in scored("")}
    wanted: dict[int, list[str]] = {}
    for name, row in rows:
        for drawn in scored(name):
            kept[drawn.position] = drawn.sentence
            wanted.setdefault(drawn.position, []).append(row["head"])
    found = attend([(kept[position], heads) for position, heads in wanted.items()])
    maps = {position: its for position, its in zip(wanted, found, strict=True) if its}
    numbers = {position: number for number, position in enumerate(kept)}

    def described(position: int, sentence: Sentence) -> attention.ParsedSentence:
        parents = np.maximum(totals[f"{EXAMPLE}{position}"].T - 1, -1)
        halves = np.split(parents, len(DIRECTIONS))
        return {
            **_place(sentence),
            "words": list(sentence.words or ()),
            "heads": [head - 1 for head in sentence.heads or ()],
            "relations": list(sentence.relations or ["_"] * len(sentence.heads or ())),
            "predictions": {d: half.tolist() for d, half in zip(DIRECTIONS, halves, strict=True)},
        }

    def shown(position: int, head: str) -> attention.ShownMap:
        its, number = maps[position], numbers[position]
        return {"sentence": number, "attention": its.by_word[head], "opening": its.opening}

    return {
        **header,
        "sentences": [described(position, sentence) for position, sentence in kept.items()],
        "panels": [
            {
                "relation": name,
                "head": row["head"],
                "direction": row["direction"],
                "accuracy": row["accuracy"],
                "examples": [shown(drawn.position, row["head"]) for drawn in scored(name)],
            }
            for name, row in rows
        ],
    }


def coreference_examples(
    result: attention.CoreferenceResult,
    totals: Totals,
    sample: Sample,
    header: HeadResult,
    attend: Attend,
) -> attention.CoreferenceExamples:
    head = result["earlier_words"]["head"]
    found = attend([(drawn.sentence, [head]) for drawn in sample[""][:IN_A_PANEL]])
    panel: attention.RelationPanel = {
        "relation": "coreference",
        "head": head,
        "accuracy": result["earlier_words"]["all"],
        "examples": [
            {"window": number, "attention": maps.by_word[head], "opening": maps.opening}
            for number, maps in enumerate(found)
            if maps is not None
        ],
    }
    windows = [_window(one.sentence, totals[f"{EXAMPLE}{one.position}"]) for one in sample[""]]
    return {**header, "windows": windows, "panels": [panel]}


class ExampleInputs(NamedTuple):
    """How an analysis comes by NAME_examples.json."""

    format: Format[Any]
    # Before the pass.
    draw: Callable[[Setup], Sample]
    # From the result, the totals, the sample, the header, and a way to run the model.
    make: Callable[[Any, Totals, Sample, HeadResult, Attend], Any]


OF_SURFACE = ExampleInputs(attention.SURFACE_EXAMPLES, sample_short, surface_examples)
OF_SYNTAX = ExampleInputs(attention.SYNTAX_EXAMPLES, sample_trees, syntax_examples)
OF_COREFERENCE = ExampleInputs(attention.COREFERENCE_EXAMPLES, sample_windows, coreference_examples)


def _window(window: Sentence, predictions: np.ndarray) -> attention.Window:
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


def _place(sentence: Sentence) -> attention.Located:
    return {"source": sentence.source, "line": sentence.line}


def _short(values: np.ndarray) -> list[list[float]]:
    return values.astype(np.float64).round(4).tolist()
