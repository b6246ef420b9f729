"""What `trees` and `atlas` write, and the means that the results on word senses share with them."""

from typing import Literal, NotRequired, TypedDict

from bert_attn_jax.results.common import Accounted, Format, Interval, Result

# [point][axis]
Coordinates = list[list[float]]
Method = Literal["UMAP", "PCA"]


class Mean(TypedDict):
    mean: float
    interval: Interval


class NoMean(TypedDict):
    mean: None
    interval: None


class Closeness(TypedDict):
    embedding: str
    disparity: Mean
    relative_error: Mean


class AllEdges(TypedDict):
    edges: int
    mean: float | None
    interval: Interval


class EdgeLength(Mean):
    relation: str
    edges: int


class Power(TypedDict):
    power: float
    trees: int
    share: float


class WordPair(TypedDict):
    words: list[int]
    squared_distance: float
    tree_distance: int


class Panel(TypedDict):
    embedding: str
    points: Coordinates
    variance_shown: float
    edges: list[WordPair]
    near: list[WordPair]


class Picture(TypedDict):
    sentence: int
    words: list[str]
    heads: list[int]
    lowest_power: float
    panels: list[Panel]


class Trees(Accounted):
    # A run without a probe has none.
    model: str | None
    layer: int | None
    dimensions: int
    sentences: int
    closeness: list[Closeness]
    all_edges: AllEdges
    edge_lengths: list[EdgeLength]
    powers: list[Power]
    near: float
    pictures: list[Picture]


class EmbeddedSentence(TypedDict):
    sentence: int
    words: list[str]
    embeddings: dict[str, Coordinates]


class TreeEmbeddings(TypedDict):
    """The drawn sentences' points, in all their dimensions."""

    format_version: NotRequired[int]
    sentences: list[EmbeddedSentence]


class Context(TypedDict):
    """An occurrence: `text[start:end]`, which is word `position` of its sentence."""

    text: str
    start: int
    end: int
    position: int
    sense: str | None
    pos: str | None
    source: str
    line: int


class Region(TypedDict):
    text: str
    x: float
    y: float
    count: int
    # One minus its spread over the whole map's.
    score: float
    occurrences: list[int]


class ContextMap(TypedDict):
    layer: int
    points: Coordinates
    labels: list[Region]


class MappedWord(TypedDict):
    word: str
    found: int
    occurrences: list[Context]
    layers: list[ContextMap]


class Atlas(Result):
    projection: Method
    layers: list[int]
    words: list[MappedWord]
    missing: list[str]


TREES = Format("trees", Trees, 1)
TREE_EMBEDDINGS = Format("trees_embeddings", TreeEmbeddings, 1)
ATLAS = Format("atlas", Atlas, 1)
