"""What the commands on word senses write."""

from typing import Literal, NotRequired, TypedDict

from bert_attn_jax.results.common import Format, Interval, Result
from bert_attn_jax.results.geometry import Mean, NoMean
from bert_attn_jax.results.probes import LearningCurve

Clamp = Literal["two_sided", "one_sided"]
Condition = Literal["alone", "joined", "control"]


class SenseScores(TypedDict):
    instances: int
    # Those whose word has no centroid, and those that have no first sense either.
    fallbacks: int
    unanswered: int
    first_sense_f1: float
    f1: float
    f1_by_layer: list[float]
    f1_intervals: list[Interval]


class PartScores(SenseScores):
    name: str


class Senses(Result, SenseScores):
    layer: int
    layers: list[int]
    not_encoded: int
    by_data_set: list[PartScores]
    by_pos: list[PartScores]
    # Counts of tags, senses and words.
    training: dict[str, int]


class Trial(LearningCurve):
    clamp: Clamp
    held_out_accuracy: float | None


class TrainedProbe(TypedDict):
    """`clamp` and `epoch` are those of the best of `trials`."""

    layer: int
    rank: int
    file: str
    clamp: Clamp
    epoch: int
    trials: list[Trial]


class ScoredProbe(TrainedProbe):
    f1: float
    f1_interval: NotRequired[Interval]
    random_f1: float
    random_f1_by_draw: list[float]
    unprojected_f1: float
    gain: Mean
    gain_over_random: Mean


class Angles(TypedDict):
    """Principal angles, in degrees."""

    angles: list[float]
    mean_angle: float
    overlap: float


class RandomAngles(Angles):
    draws: int
    lowest_angles: list[float]
    highest_angles: list[float]
    overlap_range: list[float]


class SubspaceAngles(Angles):
    ranks: list[int]
    random: RandomAngles


class ProjectionScores(TypedDict):
    projection: str
    f1: float
    uuas: float | None


class Subspaces(SubspaceAngles):
    layer: int
    scores: list[ProjectionScores]


class SemanticProbes(Result):
    layer: int
    instances: int
    first_sense_f1: float
    random_draws: int
    # Counts of words, senses, occurrences and pairs.
    training: dict[str, int]
    by_rank: list[ScoredProbe]
    by_layer: list[ScoredProbe]
    subspaces: Subspaces | None


class Ratios(TypedDict):
    ratio: Mean | NoMean
    median_ratio: float | None
    undefined_ratios: int
    nearer_wrong: Mean | NoMean


class ConditionScores(Ratios):
    layer: int
    probe: bool
    condition: Condition
    # From "alone", which has none itself.
    change: Mean | NoMean | None


class JoinedExample(TypedDict):
    lemma: str
    senses: list[str]
    positions: list[int]
    joined: str


class Concatenation(Result):
    layers: list[int]
    pairs: int
    words: int
    link: str
    leave_out: str
    rank: int
    scores: list[ConditionScores]
    examples: list[JoinedExample]
    # Of a decoder. In an encoder it follows the first sentence, and precedes the second.
    other_sentence: NotRequired[Literal["before"]]


SENSES = Format("senses", Senses, 1)
SEMANTIC_PROBE = Format("semantic_probe", SemanticProbes, 1)
CONCATENATION = Format("concatenation", Concatenation, 1)
