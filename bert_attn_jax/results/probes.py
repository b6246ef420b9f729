"""What the probes of treebanks write. A score is None where there was nothing to score."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, Literal, NotRequired, TypedDict

from bert_attn_jax.results.common import Format, Interval, Result, ends
from bert_attn_jax.settings.probes import Task

Metric = Literal["uuas", "root_accuracy", "spearman"]
TreeScores = dict[Metric, float | None]
Attachment = Literal["uas", "tree_uas"]
AttachmentScores = dict[Attachment, float | None]
# "probe" or a baseline's name, a layer and a rank.
System = tuple[str, int | None, int | None]
TaskMetric = tuple[Task, Metric]
# A score, and the two ends of its spread.
Summary = tuple[float | None, float | None, float | None]


class ProbeResult(Result):
    # By split, and by the name of each test set:
    # `sentences`, `words` and, except in train, `also_in_train`.
    data: dict[str, dict[str, int]]


class Gain(TypedDict):
    """A score less a baseline's, on the same sentences."""

    change: float | None
    interval: Interval


class WithIntervals(TypedDict):
    """Both are by "dev", "test" or a test set's name. Release 0.1.0 wrote neither."""

    # Then by metric.
    intervals: NotRequired[dict[str, dict[str, Interval]]]
    # Then by baseline, and by metric.
    gains: NotRequired[dict[str, dict[str, dict[str, Gain]]]]


class LearningCurve(TypedDict):
    best_epoch: int
    train_loss: list[float]
    dev_loss: list[float]
    learning_rate: list[float]


class SweepPoint(TypedDict):
    task: Task
    layer: int
    rank: int
    seed: int


class StructuralProbe(SweepPoint, WithIntervals):
    dev: TreeScores
    # Of all test sets together, and of each by its name.
    test: NotRequired[TreeScores]
    tests: NotRequired[dict[str, TreeScores]]
    training: LearningCurve
    # A baseline has a name, and a file only if it is also one of the probes.
    name: NotRequired[str]
    file: NotRequired[str]


class Chain(WithIntervals):
    name: str
    task: Task
    layer: None
    rank: None
    seed: None
    dev: TreeScores
    test: NotRequired[TreeScores]
    tests: NotRequired[dict[str, TreeScores]]


class DrawnTree(TypedDict):
    words: list[str]
    punctuation: list[bool]
    gold_heads: list[int]
    heads: list[int]
    gold_depths: list[int]
    depths: list[float] | None


class StructuralProbes(ProbeResult):
    probes: list[StructuralProbe]
    baselines: list[StructuralProbe | Chain]
    best: dict[Task, SweepPoint]
    examples: list[DrawnTree]
    # Whether the probes were trained on rescaled vectors, as those of a pre-norm model are.
    rescaled: NotRequired[bool]


class Reliance(TypedDict):
    head: str
    uas_drop: float
    # None with word vectors, which give a head other weights for every pair of words.
    dependent_to_head: float | None
    head_to_dependent: float | None


class AttentionProbe(WithIntervals):
    name: str
    dev: AttachmentScores
    test: NotRequired[AttachmentScores]
    tests: NotRequired[dict[str, AttachmentScores]]
    training: NotRequired[LearningCurve]
    file: NotRequired[str]
    heads: NotRequired[list[Reliance]]


class VectorSource(TypedDict):
    source: str
    dim: int
    scale: float
    coverage: dict[str, float]
    # Of a file.
    path: NotRequired[str]
    sha256: NotRequired[str]
    capitals: NotRequired[bool]


class AttentionProbes(ProbeResult):
    probes: list[AttentionProbe]
    word_vectors: VectorSource
    scored_words: dict[str, int]
    layers: int
    heads: int


class ClassScores(TypedDict):
    name: str
    pairs: int
    precision: float | None
    recall: float | None
    f1: float | None


class PairScores(TypedDict):
    accuracy: float | None
    # The accuracy of always answering with this split's commonest class.
    majority: float | None
    # Of a decoder: that of the commonest class among the earlier partners, and among the later.
    by_order: NotRequired[float | None]
    pairs: int
    classes: list[ClassScores]


class CrossCheck(TypedDict):
    dev_accuracy: float
    dev_loss: float
    converged: bool
    train_pairs: int
    dev_pairs: int


class EdgeProbe(WithIntervals):
    name: str
    train_pairs: int
    dev: PairScores
    test: NotRequired[PairScores]
    tests: NotRequired[dict[str, PairScores]]
    scikit_learn: NotRequired[CrossCheck]
    training: LearningCurve
    file: str


class EdgeProbes(ProbeResult):
    probes: list[EdgeProbe]
    features: int
    relations: list[str]


class CodeBlock(TypedDict):
    words: int
    bits: float


class OnlineCode(TypedDict):
    bits: float
    uniform_bits: float
    compression: float
    blocks: list[CodeBlock]


class LabelProbe(WithIntervals):
    """Scores are `accuracy`, `control_accuracy`, `selectivity` and, of IOB tags, `f1`."""

    label: str
    # None for a baseline that reads no vectors.
    layer: int | None
    dev: dict[str, float | None]
    test: NotRequired[dict[str, float | None]]
    tests: NotRequired[dict[str, dict[str, float | None]]]
    code: NotRequired[OnlineCode]
    train_loss: NotRequired[list[float]]
    # A baseline has a name, and a probe a file.
    name: NotRequired[str]
    file: NotRequired[str]


class LabelFacts(TypedDict):
    # The commonest first.
    classes: list[str]
    # Those that have the label, by split and by test set.
    words: dict[str, int]
    penalty: float
    # By accuracy on dev.
    best_layer: int


class LabelProbes(ProbeResult):
    labels: dict[str, LabelFacts]
    probes: list[LabelProbe]
    baselines: list[LabelProbe]


class ScoredProbe(WithIntervals):
    # A file's name without its ending, or a baseline's name.
    name: str
    # A saved probe's kind, or for a label probe its label.
    task: str
    layer: int | None
    test: dict[str, float | None]
    tests: NotRequired[dict[str, dict[str, float | None]]]
    file: NotRequired[str]


class ScoredProbes(ProbeResult):
    probes: list[ScoredProbe]
    baselines: list[ScoredProbe]


LABEL_PROBE = Format("label_probe", LabelProbes, 1)
PROBE_SCORES = Format("probe_scores", ScoredProbes, 1)
ATTENTION_PROBE = Format("attention_probe", AttentionProbes, 1)
EDGE_PROBE = Format("edge_probe", EdgeProbes, 1)
STRUCTURAL_PROBE = Format("structural_probe", StructuralProbes, 1)


METRIC_TITLES = {
    "uuas": "UUAS",
    "root_accuracy": "Root accuracy",
    "spearman": "Spearman",
    "uas": "UAS",
    "tree_uas": "UAS as a tree",
    "accuracy": "Accuracy",
    "control_accuracy": "Control",
    "selectivity": "Selectivity",
    "f1": "Span F1",
}


def placed(by_set: Mapping[str, Any]) -> dict[str, Any]:
    """Under an entry's keys: `dev`, `test`, and `tests` for the sets that have names."""
    entry = {name: one for name, one in by_set.items() if name in ("dev", "test")}
    named = {name: one for name, one in by_set.items() if name not in entry}
    return entry | ({"tests": named} if named else {})


def scores_on(entry: Any, name: str) -> Any:
    return entry[name] if name in ("dev", "test") else entry["tests"][name]


def interval_on(entry: Any, name: str, metric: str) -> Interval:
    return entry.get("intervals", {}).get(name, {}).get(metric)


def scored_sets(result: ProbeResult, *, pooled: bool = True) -> list[str]:
    """Where the test sets have names, their pool comes only if it is asked for and differs."""
    names = [name for name in result["data"] if name != "train"]
    named = len(set(names) - {"dev", "test"})
    return [name for name in names if name != "test" or not named or (pooled and named > 1)]


def summary(entries: Sequence[Any], name: str, metric: str) -> Summary:
    """Of one entry, with its interval. Of several seeds, the mean, the lowest and the highest."""
    scores = [scores_on(entry, name).get(metric) for entry in entries]
    if None in scores:
        return None, None, None
    if len(scores) > 1:
        return fmean(scores), min(scores), max(scores)
    return scores[0], *ends(interval_on(entries[0], name, metric))


def by_system(result: StructuralProbes, name: str) -> dict[System, dict[TaskMetric, Summary]]:
    seeds: dict[System, dict[Task, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for entry in result["probes"] + result["baselines"]:
        system = entry.get("name", "probe"), entry["layer"], entry["rank"]
        seeds[system][entry["task"]].append(entry)
    return {
        system: {
            (task, metric): summary(entries, name, metric)
            for task, entries in tasks.items()
            for metric in entries[0]["dev"]
        }
        for system, tasks in seeds.items()
    }


def attachment_columns(result: AttentionProbes) -> dict[str, list[Summary]]:
    """Every probe's score, under titles such as "dev UAS"."""
    return {
        f"{name} {title}": [summary([probe], name, key) for probe in result["probes"]]
        for name in scored_sets(result)
        for key, title in {"uas": "UAS", "tree_uas": "as a tree"}.items()
    }


def edge_baselines(probe: EdgeProbe) -> list[float | None]:
    """On dev: scikit-learn's accuracy, the commonest class's, and for a decoder word order's."""
    theirs = probe["scikit_learn"]["dev_accuracy"] if "scikit_learn" in probe else None
    by_order = [probe["dev"]["by_order"]] if "by_order" in probe["dev"] else []
    return [theirs, probe["dev"]["majority"], *by_order]
