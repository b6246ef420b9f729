"""The settings of the commands on word senses, and of `trees` and `atlas`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from bert_attn_jax.settings.base import Corpora, Help, Numbers, PathLike, Paths
from bert_attn_jax.settings.common import (
    TEMPORARY,
    CacheDir,
    Input,
    OutputDir,
    ResultSettings,
    RunSettings,
)


@dataclass(frozen=True, kw_only=True)
class AtlasSettings(ResultSettings, RunSettings):
    words: Annotated[Sequence[str], Help("The words to map, in any case.")]
    input: Input
    output_dir: OutputDir = TEMPORARY
    match: Annotated[
        Literal["form", "lemma"],
        Help("Find the words as they are written, or by the lemmas of a corpus that has them."),
    ] = "form"
    occurrences: Annotated[
        int, Help("The most occurrences of a word; more are sampled at random.", 5, 10_000)
    ] = 1000
    layers: Annotated[Numbers, Help("The hidden layers to map; 0 is the embeddings.")] = "all"
    projection: Annotated[
        Literal["auto", "umap", "pca"],
        Help("How vectors become points. auto is UMAP if the umap extra is installed, else PCA."),
    ] = "auto"
    labels: Annotated[int, Help("The most region labels on one map.", minimum=0)] = 40
    cache_dir: CacheDir = None


@dataclass(frozen=True, kw_only=True)
class TreesSettings(ResultSettings, RunSettings):
    input: Input
    output_dir: OutputDir = TEMPORARY
    probe: Annotated[
        PathLike | None,
        Help(
            "A distance probe of --model, saved by probe_structure. Without it, only the exact and"
            " the random embeddings are made."
        ),
    ] = None
    sentences: Annotated[
        Numbers | None,
        Help(
            "The sentences to draw, counted from 1, or none. By default, three of 10 to 20 words,"
            " at random."
        ),
    ] = None
    powers: Annotated[
        Sequence[float],
        Help("The powers at which to test every tree, and to embed the drawn ones.", 0.01, 1000),
    ] = (1.0, 1.5, 1.75, 1.9, 2.0)
    dimensions: Annotated[
        int | None,
        Help("Those of the random controls. By default, the probe's rank, or 128.", minimum=1),
    ] = None
    cache_dir: CacheDir = None


def _keys_help(flag: str) -> Help:
    default = "By default, X.gold.key.txt beside X.data.xml."
    return Help(f"Key files for --{flag}, if it has no keys. {default}")


@dataclass(frozen=True, kw_only=True)
class TaggedSettings(ResultSettings, RunSettings):
    train: Annotated[
        Paths,
        Help("The sense-tagged corpus: SemCor's tagfiles, NLTK's XML or Raganato et al.'s XML."),
    ]
    sense_index: Annotated[PathLike, Help("WordNet's index.sense, or its folder.")]
    output_dir: OutputDir = TEMPORARY
    train_gold: Annotated[Paths | None, _keys_help("train")] = None
    cache_dir: CacheDir = None


@dataclass(frozen=True, kw_only=True)
class SensesSettings(TaggedSettings):
    test: Annotated[Paths, Help("The corpus whose tagged words are to be scored.")]
    gold: Annotated[Paths | None, _keys_help("test")] = None
    layer: Annotated[
        int | None,
        Help("The layer of the main score and of what is saved. By default, the last.", minimum=0),
    ] = None


@dataclass(frozen=True, kw_only=True)
class SemanticTrainingSettings(TaggedSettings):
    clamp: Annotated[
        Literal["best", "two_sided", "one_sided"],
        Help("How the loss clamps cosines; best trains both, and chooses on held-out documents."),
    ] = "best"
    margin: Annotated[
        float, Help("How far a cosine counts, from its mean before training.", minimum=0.001)
    ] = 0.1
    held_out: Annotated[
        float,
        Help("The share of --train's documents that probes don't learn from.", 0.001, 0.9),
    ] = 0.1
    learning_rate: Annotated[float, Help("Adam's rate at the start.", minimum=1e-9)] = 0.001
    epochs: Annotated[int, Help("The most passes over the training words.", minimum=1)] = 10
    batch_size: Annotated[
        int, Help("Packs in a step. A pack is 64 occurrences of a few words.", minimum=1)
    ] = 16


@dataclass(frozen=True, kw_only=True)
class ProbeSensesSettings(SemanticTrainingSettings, SensesSettings):
    ranks: Annotated[
        Numbers | None,
        Help(
            "The probe's sizes at --layer. By default, the model's width, and those of 512, 256,"
            " 128, 64, 32 and 16 that are below it."
        ),
    ] = None
    layers: Annotated[
        Numbers, Help("The layers at which to measure the probe's gain, or none.")
    ] = "all"
    layer_rank: Annotated[
        int | None,
        Help("The probe's size at those layers. By default, 128 or the model's width.", minimum=1),
    ] = None
    structural_probe: Annotated[
        PathLike | None,
        Help("A distance probe of this model, to compare its subspace with a semantic probe's."),
    ] = None
    treebank: Annotated[
        Corpora | None,
        Help("For that comparison: trees that the distance probe was not trained on."),
    ] = None


@dataclass(frozen=True, kw_only=True)
class ConcatenationSettings(SemanticTrainingSettings):
    pairs: Annotated[int, Help("The most pairs of sentences to draw.", minimum=1)] = 1000
    layers: Annotated[Numbers, Help("The hidden layers to measure; 0 is the embeddings.")] = "all"
    link: Annotated[str, Help("The word that joins two sentences.")] = "and"
    leave_out: Annotated[
        Literal["occurrence", "pair"],
        Help("What the centroids leave out: the occurrence itself, or its partner as well."),
    ] = "occurrence"
    semantic_probes: Annotated[
        PathLike | None,
        Help("The output folder of probe_senses. By default, the probes are trained here."),
    ] = None
    rank: Annotated[
        int | None,
        Help("The semantic probes' size. By default, 128 or the model's width.", minimum=1),
    ] = None
