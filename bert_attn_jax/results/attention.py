"""What the attention analyses write. Arrays along all heads are in layer order."""

from typing import Literal, NotRequired, TypedDict, get_args

from bert_attn_jax.results.common import Band, Format, Grid, Interval, Nested, Result

# A user's own analysis is custom_NAME.json.
CUSTOM_PREFIX = "custom_"

Direction = Literal["dependent_to_head", "head_to_dependent"]
Candidates = Literal["earlier_words", "earlier_mentions"]
Baseline = Literal["nearest", "head_match", "sieves"]
MentionType = Literal["all", "pronoun", "proper", "nominal"]
SurfaceStatistic = Literal[
    "previous", "self", "next", "cls", "sep", "punctuation",
    "sep_to_sep", "other_to_sep", "entropy", "cls_entropy",
]  # fmt: skip

# Both directions in the order that settles ties.
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)
CANDIDATES: tuple[Candidates, ...] = get_args(Candidates)
BASELINES: tuple[Baseline, ...] = get_args(Baseline)
MENTION_TYPES: tuple[MentionType, ...] = get_args(MentionType)
SURFACE_STATISTICS: tuple[SurfaceStatistic, ...] = get_args(SurfaceStatistic)


class HeadResult(Result):
    layers: int
    heads: int
    weighting: str
    packed: bool
    # How the model spells "cls" and "sep". A decoder has no "sep", and perhaps neither.
    special_tokens: dict[str, str]
    # Only if some layer has one: for each, the greatest distance at which pieces attend, or None.
    attention_windows: NotRequired[list[int | None]]
    # What the inputs were, if they came from no corpus.
    generated: NotRequired[str]
    # Says that the corpus is the bundled sample.
    notice: NotRequired[str]


class MeansResult(HeadResult):
    """Means over the inputs, by key. One that applied to no input is None."""

    name: str
    inputs: int
    counts: dict[str, int]
    means: dict[str, Nested]
    intervals: dict[str, Band | None]


class SurfaceGrids(TypedDict):
    """For a decoder, "cls" is the first position, and those of "sep" are None."""

    previous: Grid
    self: Grid
    next: Grid
    cls: Grid
    sep: Grid | None
    punctuation: Grid
    sep_to_sep: Grid | None
    other_to_sep: Grid | None
    entropy: Grid
    cls_entropy: Grid


class SurfaceResult(HeadResult, SurfaceGrids):
    inputs: int
    pieces: int
    mean_length: float
    # The mean over the layers, where their masks differ.
    uniform_entropy: float
    # Only under masks: what even attention gives for "entropy", "cls_entropy" and any "sink".
    uniform_by_layer: NotRequired[dict[str, list[float]]]
    # Only of a decoder, and only if some input has a second piece.
    sink: NotRequired[Grid]
    sink_threshold: NotRequired[float]
    sink_heads: NotRequired[int]
    offsets: dict[str, Grid]
    intervals: dict[str, Band | None]


class ImportanceResult(HeadResult):
    """By class of attended piece. A class that no input has is None."""

    inputs: int
    # A decoder has the second in place of the first.
    masked_pieces: NotRequired[int]
    predicted_pieces: NotRequired[int]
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


class DistancesResult(HeadResult, HeadMap):
    inputs: int
    pieces: int
    divergence: list[list[float]]
    interval_half_width: list[list[float]] | None
    behaviours: dict[str, list[str]]


class Accuracies(TypedDict):
    accuracy: Grid
    interval: Band | None
    # Only under masks: for each layer, the share of the right answers that its mask lets it reach.
    ceiling: NotRequired[list[float]]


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
    # Only under masks: that of the best head's layer and direction.
    ceiling: NotRequired[float]


class RelationTable(TypedDict):
    dependent_to_head: Accuracies
    head_to_dependent: Accuracies
    offsets: dict[str, float]


class SyntaxResult(HeadResult):
    sentences: int
    without_tree: int
    min_count: int
    clitics: bool
    relations: dict[str, Relation]
    # Punctuation, and relations with fewer than `min_count` words.
    other_relations: dict[str, Relation]
    table: dict[str, RelationTable]


class MentionScores(TypedDict):
    """A system's accuracy by type of mention, or None where there is no such mention."""

    all: float
    pronoun: float | None
    proper: float | None
    nominal: float | None
    intervals: dict[str, Interval]


class HeldOutResolver(MentionScores):
    heads: list[ChosenHead]


class Resolver(MentionScores):
    # A baseline has neither.
    head: NotRequired[str]
    held_out: NotRequired[HeldOutResolver | None]
    # Only of a model with windows: that of the head's layer, over all mentions.
    ceiling: NotRequired[float]


class CoreferenceResult(HeadResult):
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


class ShownMap(TypedDict):
    """One head's map between the rows of a listed sentence or window."""

    sentence: NotRequired[int]
    window: NotRequired[int]
    attention: list[list[float]]
    # The rows before its first word. Without it, there is one.
    opening: NotRequired[int]


class RelationPanel(TypedDict):
    relation: str
    head: str
    direction: NotRequired[Direction]
    accuracy: float
    examples: list[ShownMap]


class Behaviour(TypedDict):
    head: str
    behaviour: str
    score: float


class Located(TypedDict):
    source: str
    line: int


class ShortInput(Located):
    tokens: list[str]
    # By head.
    attention: dict[str, list[list[float]]]


class ParsedSentence(Located):
    """Words count from 0, and the root is -1. Predictions are [head][word]."""

    words: list[str]
    heads: list[int]
    relations: list[str]
    predictions: dict[Direction, list[list[int]]]


class ScoredMention(TypedDict):
    mention: int
    word: int
    type: str
    antecedents: list[int]


class Window(Located):
    """Predictions are [head][anaphor] under candidates, and [anaphor] under a baseline."""

    words: list[str]
    mentions: list[dict[str, int | str]]
    anaphors: list[ScoredMention]
    predictions: dict[str, Nested]


class SurfaceExamples(HeadResult):
    panels: list[Behaviour]
    examples: list[ShortInput]


class SyntaxExamples(HeadResult):
    sentences: list[ParsedSentence]
    panels: list[RelationPanel]


class CoreferenceExamples(HeadResult):
    windows: list[Window]
    panels: list[RelationPanel]


SURFACE = Format("surface", SurfaceResult, 1)
IMPORTANCE = Format("importance", ImportanceResult, 1)
DISTANCES = Format("distances", DistancesResult, 1)
SYNTAX = Format("syntax", SyntaxResult, 1)
COREFERENCE = Format("coreference", CoreferenceResult, 1)
SURFACE_EXAMPLES = Format("surface_examples", SurfaceExamples, 1)
SYNTAX_EXAMPLES = Format("syntax_examples", SyntaxExamples, 1)
COREFERENCE_EXAMPLES = Format("coreference_examples", CoreferenceExamples, 1)


def means_format(name: str) -> Format[MeansResult]:
    return Format(name, MeansResult, 1)
