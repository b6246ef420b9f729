"""The settings of the commands that train and use probes of treebanks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from bert_attn_jax.settings.base import Corpora, Help, Numbers, PathLike, Paths, TestSets
from bert_attn_jax.settings.common import (
    TEMPORARY,
    CacheDir,
    ModelSource,
    OutputDir,
    Pooling,
    ResultSettings,
    RunSettings,
)

_TEST_SETS = Help(
    "Corpora that are only scored: together, and each by itself. NAME=PATH names one, as in"
    " french=fr.conllu,german=de.conllu."
)
LearningRate = Annotated[float, Help("Adam's rate at the start.", minimum=1e-12, maximum=1e6)]
RateDecay = Annotated[
    float,
    Help("What the rate is multiplied by after an epoch with no gain on dev.", 0.001, 1),
]
Patience = Annotated[
    int, Help("A probe stops after this many epochs in a row with no gain on dev.", minimum=1)
]


@dataclass(frozen=True, kw_only=True)
class ProbeSettings(ResultSettings, RunSettings):
    train: Annotated[Corpora, Help("Treebank files to train on.")]
    dev: Annotated[Corpora, Help("Treebank files that decide when to stop, and are scored.")]
    output_dir: OutputDir = TEMPORARY
    test: Annotated[TestSets | None, _TEST_SETS] = None
    cache_dir: CacheDir = None
    batch_size: Annotated[
        int, Help("Sentences in a training step, over all devices together.", minimum=1)
    ] = 20
    epochs: Annotated[int, Help("The most passes over the training data.", minimum=1)] = 40
    learning_rate: LearningRate = 0.001
    rate_decay: RateDecay = 0.1
    patience: Patience = 5
    checkpoint_seconds: Annotated[
        float,
        Help("Seconds of training between checkpoints.", minimum=0, decides_result=False),
    ] = 60


ProbeName = Literal[
    "right_branching", "distances_words", "random_init", "attention", "attention_words"
]
PROBE_NAMES: tuple[ProbeName, ...] = get_args(ProbeName)


@dataclass(frozen=True, kw_only=True)
class ProbeAttentionSettings(ProbeSettings):
    word_vectors: Annotated[
        PathLike | None,
        Help("GloVe or word2vec vectors, as text. By default, the model's own word embeddings."),
    ] = None
    probes: Annotated[
        Sequence[ProbeName] | ProbeName,
        Help("Which rows of Clark et al.'s Table 3. random_init takes a second extraction."),
    ] = PROBE_NAMES
    learning_rate: LearningRate = 0.04
    rate_decay: RateDecay = 0.25
    patience: Patience = 3


@dataclass(frozen=True, kw_only=True)
class ProbeEdgesSettings(ProbeSettings):
    relations: Annotated[
        int, Help("How many of the commonest training relations to tell apart.", minimum=2)
    ] = 30
    l2: Annotated[
        float, Help("The strength of the penalty on the weights' squares.", minimum=1e-12)
    ] = 1e-4
    cross_check: Annotated[
        bool, Help("Fit scikit-learn's logistic regression to the same pairs, for comparison.")
    ] = True
    learning_rate: LearningRate = 0.01
    rate_decay: RateDecay = 0.25
    patience: Patience = 3


@dataclass(frozen=True, kw_only=True)
class ProbeLabelsSettings(ProbeSettings):
    train: Annotated[Corpora, Help("Files to train on: a treebank, IOB columns or records.")]
    dev: Annotated[Corpora, Help("Files that are scored, and choose the best layer.")]
    labels: Annotated[
        Sequence[str] | str,
        Help(
            "What to tell from a word's vector: upos, xpos, relation, feats, one feature such as"
            " Tense, ner, or any column that has a list with an entry for each word."
        ),
    ] = ("upos",)
    layers: Annotated[
        Numbers, Help("Hidden layers to probe; 0 is the embeddings: 7, 0,6-8 or all.")
    ] = "all"
    random_layers: Annotated[
        Numbers,
        Help("Layers to probe in the model with random weights too, from a second extraction."),
    ] = "none"
    control: Annotated[bool, Help("Train the control task too, for selectivity.")] = True
    code_length: Annotated[
        bool, Help("Train on ten growing parts too, for the online code and its compression.")
    ] = True
    penalty: Annotated[
        float | None,
        Help(
            "The strength of the L2 penalty on standardised vectors, as scikit-learn's 1/C. By"
            " default 1 for every 256 dimensions, and at least 1.",
            minimum=1e-9,
        ),
    ] = None
    batch_size: Annotated[
        int, Help("Words in a training step, over all devices together.", minimum=1)
    ] = 1024
    learning_rate: LearningRate = 0.01
    rate_decay: Annotated[
        float, Help("What the rate is multiplied by after an epoch with no gain.", 0.001, 1)
    ] = 0.3
    patience: Annotated[
        int, Help("A probe stops after this many epochs in a row with no gain.", minimum=1)
    ] = 3


Task = Literal["distance", "depth"]
Baseline = Literal["chain", "layer0", "decay", "random", "none"]


@dataclass(frozen=True, kw_only=True)
class ProbeStructureSettings(ProbeSettings):
    tasks: Annotated[
        Sequence[Task] | Task, Help("Tree distances between words, their depths, or both.")
    ] = ("distance", "depth")
    layers: Annotated[
        Numbers, Help("Hidden layers to probe; 0 is the embeddings: 7, 0,6-8 or all.")
    ] = "all"
    ranks: Annotated[
        Numbers | None,
        Help("Ranks to try, such as 8,32,128. By default 128, or the model's width if less."),
    ] = None
    seeds: Annotated[
        Numbers | None,
        Help("A probe is started from each of these seeds, such as 0-4. By default, from --seed."),
    ] = None
    baselines: Annotated[
        Sequence[Baseline] | Baseline,
        Help(
            "A left-to-right chain, and probes of the largest rank on layer 0, on layer 0 averaged"
            " with decaying weights, and on the model with random weights (a second extraction)."
        ),
    ] = ("chain", "layer0", "decay", "random")
    random_layers: Annotated[
        Numbers | None,
        Help("The random model's layers to probe, or all. By default, the middle one of --layers."),
    ] = None
    examples: Annotated[
        int,
        Help("Dev sentences drawn for the report; 0 keeps all text out of the results.", 0, 50),
    ] = 4


@dataclass(frozen=True, kw_only=True)
class SavedProbeSettings(RunSettings):
    word_vectors: Annotated[
        PathLike | None, Help("The probe's word vectors, if they have moved.")
    ] = None
    model: Annotated[
        ModelSource | None,
        Help("Where the probe's model is, if it has moved. Any other is refused."),
    ] = None  # type: ignore[assignment]
    segment_ids: Annotated[
        Literal["pairs", "zeros", "ones"] | None, Help("As in training; any other is refused.")
    ] = None  # type: ignore[assignment]
    pooling: Annotated[Pooling | None, Help("As in training; any other is refused.")] = None  # type: ignore[assignment]
    opening_token: Annotated[bool | None, Help("As in training; the other is refused.")] = None  # type: ignore[assignment]


@dataclass(frozen=True, kw_only=True)
class ScoreProbeSettings(ResultSettings, SavedProbeSettings):
    probe: Annotated[Paths, Help("Saved probes of one command: files, a glob, or its folder.")]
    test: Annotated[TestSets, _TEST_SETS]
    output_dir: OutputDir = TEMPORARY
    cache_dir: CacheDir = None


@dataclass(frozen=True, kw_only=True)
class ParseSettings(SavedProbeSettings):
    probe: Annotated[PathLike, Help("A saved probe, from the probes/ folder of a run.")]
    text: Annotated[str | None, Help("One sentence to parse, in place of --input.")] = None
    input: Annotated[
        Corpora | None, Help("Corpus files, folders or globs; - is standard input.")
    ] = None
    output_dir: Annotated[
        PathLike | None,
        Help("The folder to write parsed.conllu to. By default, it goes to standard output."),
    ] = None
    layer: Annotated[
        int | None, Help("Refuse the probe unless it is for this layer.", minimum=0)
    ] = None
