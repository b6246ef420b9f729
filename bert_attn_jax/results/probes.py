"""What the probes of treebanks write. A score is None where there was nothing to score."""

from collections import defaultdict
from statistics import fmean
from typing import Literal, NotRequired, TypedDict

from bert_attn_jax.results.common import Format, Result
from bert_attn_jax.settings.probes import Task

Split = Literal["dev", "test"]
Metric = Literal["uuas", "root_accuracy", "spearman"]
TreeScores = dict[Metric, float | None]
Attachment = Literal["uas", "tree_uas"]
AttachmentScores = dict[Attachment, float | None]
# "probe" or a baseline's name, a layer and a rank.
System = tuple[str, int | None, int | None]
# Each seed's score.
SeedScores = dict[tuple[Task, Metric], list[float | None]]


class ProbeResult(Result):
    # By split: `sentences`, `words` and, except in train, `also_in_train`.
    data: dict[str, dict[str, int]]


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


class StructuralProbe(SweepPoint):
    dev: TreeScores
    test: NotRequired[TreeScores]
    training: LearningCurve
    # A baseline has a name, and a file only if it is also one of the probes.
    name: NotRequired[str]
    file: NotRequired[str]


class Chain(TypedDict):
    name: str
    task: Task
    layer: None
    rank: None
    seed: None
    dev: TreeScores
    test: NotRequired[TreeScores]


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


class AttentionProbe(TypedDict):
    name: str
    dev: AttachmentScores
    test: NotRequired[AttachmentScores]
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
    scored_words: dict[Split, int]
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
    by_order: NotRequired[float]
    pairs: int
    classes: list[ClassScores]


class CrossCheck(TypedDict):
    dev_accuracy: float
    dev_loss: float
    converged: bool
    train_pairs: int
    dev_pairs: int


class EdgeProbe(TypedDict):
    name: str
    train_pairs: int
    dev: PairScores
    test: NotRequired[PairScores]
    scikit_learn: NotRequired[CrossCheck]
    training: LearningCurve
    file: str


class EdgeProbes(ProbeResult):
    probes: list[EdgeProbe]
    features: int
    relations: list[str]


ATTENTION_PROBE = Format("attention_probe", AttentionProbes, 1)
EDGE_PROBE = Format("edge_probe", EdgeProbes, 1)
STRUCTURAL_PROBE = Format("structural_probe", StructuralProbes, 1)


def scored_splits(result: ProbeResult) -> list[Split]:
    return ["dev", "test"] if "test" in result["data"] else ["dev"]


def by_system(result: StructuralProbes, split: Split) -> dict[System, SeedScores]:
    systems: dict[System, SeedScores] = defaultdict(lambda: defaultdict(list))
    for entry in result["probes"] + result["baselines"]:
        system = systems[entry.get("name", "probe"), entry["layer"], entry["rank"]]
        for metric, score in entry[split].items():
            system[entry["task"], metric].append(score)
    return systems


def spread(scores: list[float | None]) -> tuple[float, float, float] | tuple[None, None, None]:
    """The mean, the lowest and the highest."""
    known = [score for score in scores if score is not None]
    return (fmean(known), min(known), max(known)) if known == scores else (None, None, None)


def attachment_columns(result: AttentionProbes) -> dict[str, list[float | None]]:
    """Every probe's score, under titles such as "dev UAS"."""
    titles: dict[Attachment, str] = {"uas": "UAS", "tree_uas": "as a tree"}
    return {
        f"{split} {title}": [probe[split][key] for probe in result["probes"]]
        for split in scored_splits(result)
        for key, title in titles.items()
    }


def accuracies(result: EdgeProbes, probe: EdgeProbe) -> list[float | None]:
    """On each scored split, and then scikit-learn's and the baselines' on dev."""
    theirs = probe["scikit_learn"]["dev_accuracy"] if "scikit_learn" in probe else None
    return [
        *(probe[s]["accuracy"] for s in scored_splits(result)),
        theirs,
        probe["dev"]["majority"],
        *([probe["dev"]["by_order"]] if "by_order" in probe["dev"] else []),
    ]
