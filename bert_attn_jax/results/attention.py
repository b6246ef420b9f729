"""What the attention analyses write. Arrays along all heads are in layer order."""

from typing import Literal, NotRequired, TypedDict

from bert_attn_jax.results.common import Band, Format, Grid, Interval, Nested, Result

Direction = Literal["dependent_to_head", "head_to_dependent"]
Candidates = Literal["earlier_words", "earlier_mentions"]
Baseline = Literal["nearest", "head_match", "sieves"]
MentionType = Literal["all", "pronoun", "proper", "nominal"]
SurfaceStatistic = Literal[
    "previous",
    "self",
    "next",
    "cls",
    "sep",
    "punctuation",
    "sep_to_sep",
    "other_to_sep",
    "entropy",
    "cls_entropy",
]


class HeadResult(Result):
    layers: int
    heads: int
    weighting: str
    packed: bool
    # How the model spells "cls" and "sep".
    special_tokens: dict[str, str]
    # Says that the corpus is the bundled sample.
    notice: NotRequired[str]


class Means(HeadResult):
    """Means over the inputs, by key. One that applied to no input is None."""

    name: str
    inputs: int
    counts: dict[str, int]
    means: dict[str, Nested]
    intervals: dict[str, Band | None]


class Surface(HeadResult):
    inputs: int
    pieces: int
    mean_length: float
    previous: Grid
    self: Grid
    next: Grid
    cls: Grid
    sep: Grid
    punctuation: Grid
    sep_to_sep: Grid
    other_to_sep: Grid
    entropy: Grid
    cls_entropy: Grid
    uniform_entropy: float
    offsets: dict[str, Grid]
    intervals: dict[str, Band | None]


class Importance(HeadResult):
    """By class of attended piece. A class that no input has is None."""

    inputs: int
    masked_pieces: int
    classes: list[str]
    by_layer: dict[str, list[float] | None]
    intervals: dict[str, Band | None]
    by_head: dict[str, Grid | None]


class Neighbour(TypedDict):
    head: str
    divergence: float


class HeadMap(TypedDict):
    names: list[str]
    coordinates: list[list[float]]
    stress: float
    nearest: dict[str, list[Neighbour]]
    within_layer: float | None
    between_layers: float | None


class Distances(HeadResult, HeadMap):
    inputs: int
    pieces: int
    divergence: list[list[float]]
    interval_half_width: list[list[float]] | None
    behaviours: dict[str, list[str]]


class Accuracies(TypedDict):
    accuracy: Grid
    interval: Band | None


class Parser(TypedDict):
    head: str
    direction: Direction


class ChosenHead(TypedDict):
    head: str
    direction: NotRequired[Direction]
    folds: int


class HeldOutParser(TypedDict):
    accuracy: float
    interval: Interval
    baseline_accuracy: float
    heads: list[ChosenHead]


class Relation(Parser):
    """The best head, beside the best fixed offset."""

    count: int
    accuracy: float
    interval: Interval
    baseline_offset: int
    baseline_accuracy: float
    baseline_interval: Interval
    held_out: HeldOutParser | None


class RelationTable(TypedDict):
    dependent_to_head: Accuracies
    head_to_dependent: Accuracies
    offsets: dict[str, float]


class Syntax(HeadResult):
    sentences: int
    without_tree: int
    min_count: int
    clitics: bool
    relations: dict[str, Relation]
    # Punctuation, and relations with fewer than `min_count` words.
    other_relations: dict[str, Relation]
    table: dict[str, RelationTable]


class Resolver(TypedDict):
    """A system's accuracy by type of mention, or None where there is no such mention."""

    all: float
    pronoun: float | None
    proper: float | None
    nominal: float | None
    intervals: dict[str, Interval]
    # Of the best head.
    head: NotRequired[str]
    held_out: NotRequired["Resolver | None"]
    # Of the held-out choice.
    heads: NotRequired[list[ChosenHead]]


class Coreference(HeadResult):
    documents: int
    windows: int
    resampled: str
    count: dict[MentionType, int]
    heuristics: list[str]
    nearest: Resolver
    head_match: Resolver
    sieves: Resolver
    earlier_words: Resolver
    earlier_mentions: Resolver
    table: dict[Candidates, dict[MentionType, Accuracies | None]]


class Shown(TypedDict):
    """One head's map between the rows of a listed sentence or window."""

    sentence: NotRequired[int]
    window: NotRequired[int]
    attention: list[list[float]]


class Panel(TypedDict):
    relation: str
    head: str
    direction: NotRequired[Direction]
    accuracy: float
    examples: list[Shown]


class Behaviour(TypedDict):
    head: str
    behaviour: str
    score: float


class Place(TypedDict):
    source: str
    line: int


class ShortInput(Place):
    tokens: list[str]
    # By head.
    attention: dict[str, list[list[float]]]


class ParsedSentence(Place):
    """Words count from 0, and the root is -1. Predictions are [head][word]."""

    words: list[str]
    heads: list[int]
    relations: list[str]
    predictions: dict[Direction, list[list[int]]]


class Anaphor(TypedDict):
    mention: int
    word: int
    type: str
    antecedents: list[int]


class Window(Place):
    """Predictions are [head][anaphor] under candidates, and [anaphor] under a baseline."""

    words: list[str]
    mentions: list[dict[str, int | str]]
    anaphors: list[Anaphor]
    predictions: dict[str, Nested]


class SurfaceExamples(HeadResult):
    panels: list[Behaviour]
    examples: list[ShortInput]


class SyntaxExamples(HeadResult):
    sentences: list[ParsedSentence]
    panels: list[Panel]


class CoreferenceExamples(HeadResult):
    windows: list[Window]
    panels: list[Panel]


SURFACE = Format("surface", Surface, 1)
IMPORTANCE = Format("importance", Importance, 1)
DISTANCES = Format("distances", Distances, 1)
SYNTAX = Format("syntax", Syntax, 1)
COREFERENCE = Format("coreference", Coreference, 1)
SURFACE_EXAMPLES = Format("surface_examples", SurfaceExamples, 1)
SYNTAX_EXAMPLES = Format("syntax_examples", SyntaxExamples, 1)
COREFERENCE_EXAMPLES = Format("coreference_examples", CoreferenceExamples, 1)


def means_format(name: str) -> Format[Means]:
    return Format(name, Means, 1)
