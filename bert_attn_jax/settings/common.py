"""The settings that commands share."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union

from bert_attn_jax.settings.base import Corpora, Help, PathLike, Settings

InputFormat = Literal[
    "auto",
    "text",
    "json",
    "jsonl",
    "csv",
    "parquet",
    "conllu",
    "conll2012",
    "iob",
    "dependency_text",
    "semcor",
    "sense_xml",
]
TextColumn = Annotated[
    str | None,
    Help(
        "The column or JSON field that holds the text, or a list of words. For a CSV file with no"
        " header row, the column's number."
    ),
]
PairColumn = Annotated[
    str | None, Help("The column or JSON field that holds the second segment of a pair.")
]


@dataclass(frozen=True, kw_only=True)
class ReadSettings(Settings):
    input_format: Annotated[
        InputFormat,
        Help(
            "The files' format; csv covers TSV, conllu its kin, and iob any word with its tags"
            " on each line. By default, the extension decides, or else the content."
        ),
    ] = "auto"
    encoding: Annotated[
        str | None,
        Help("The text encoding of files that have no byte order mark. By default, UTF-8."),
    ] = None
    malformed: Annotated[
        Literal["error", "skip"],
        Help("Whether a malformed sentence stops the run, or is skipped and listed."),
    ] = "error"
    text_column: TextColumn = None
    pair_column: PairColumn = None
    delimiter: Annotated[
        str | None,
        Help("What separates a CSV file's columns: a character, or tab. By default, detected."),
    ] = None
    penn_escapes: Annotated[
        Literal["keep", "unescape"],
        Help("Whether words such as -LRB- and `` stay as written, or become ( and a quote mark."),
    ] = "keep"


if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from bert_attn_jax.model.loading import Model

DEFAULT_MODEL = "google-bert/bert-base-uncased"

# What a run did whose record lacks these, as that of an earlier release does.
BEFORE_THEY_WERE_SETTINGS: dict[str, Any] = {
    "opening_token": True,
    "split_punctuation": False,
    "per_input": False,
}

ModelSource = Union[str, os.PathLike[str], "Model", "PreTrainedModel"]
Precision = Literal["float32", "tensorfloat32", "bfloat16"]
Level = Literal["token", "word"]
Pooling = Literal["mean", "first"]

Input = Annotated[Corpora, Help("Corpus files, folders or globs; - is standard input.")]
OutputDir = Annotated[PathLike, Help("The folder to write to.")]
# The default of an `OutputDir` that the command line requires, and a function makes for itself.
TEMPORARY: Any = None
ShowProgress = Annotated[bool, Help("Show progress.", decides_result=False)]
ChunkSize = Annotated[
    int, Help("Characters of text in a chunk, the unit that is saved and resumed.", minimum=1)
]
CacheDir = Annotated[
    PathLike | None,
    Help(
        "Where extracted features are kept for later runs; safe to delete. By default, features/"
        " in the output folder."
    ),
]


@dataclass(frozen=True, kw_only=True)
class TokenSettings(Settings):
    max_length: Annotated[
        int | None,
        Help("The most pieces in one input, special ones included. By default, the model's limit."),
    ] = None
    long_inputs: Annotated[
        Literal["skip", "truncate", "split"],
        Help("What happens to a longer input. Each case is counted, and skips are listed."),
    ] = "skip"
    segment_ids: Annotated[
        Literal["pairs", "zeros", "ones"],
        Help("0 then 1 for a pair; all 0, as in Clark et al.'s code; or all 1, as in Hewitt's."),
    ] = "pairs"
    keep_mask: Annotated[
        bool, Help("Read [MASK] or <mask> in the text as the mask token, not as ordinary text.")
    ] = False
    split_punctuation: Annotated[
        bool,
        Help('Cut plain text into words at punctuation too, so that "old." is two. Pieces stay.'),
    ] = False
    opening_token: Annotated[
        bool,
        Help("Open a decoder's inputs with its beginning-of-text token, so no word is the sink."),
    ] = True


@dataclass(frozen=True, kw_only=True)
class EngineSettings(Settings):
    precision: Annotated[
        Precision, Help("Arithmetic of the encoder's matrix products. All else is float32.")
    ] = "float32"
    batch_tokens: Annotated[
        int | None,
        Help(
            "Pieces in a batch, for each device. By default, what suits the device.",
            minimum=1,
            decides_result=False,
        ),
    ] = None
    memory_gb: Annotated[
        float | None,
        Help(
            "Working memory for batches, for each device. By default, a share of the device's.",
            minimum=0.001,
            decides_result=False,
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class ModelSettings(TokenSettings, EngineSettings):
    """All that it takes to run a model on text."""

    model: Annotated[
        ModelSource, Help("A Hugging Face model's name, or a folder. It may be a LoRA adapter.")
    ] = DEFAULT_MODEL
    pooling: Annotated[
        Pooling,
        Help("A word's attention: the mean of its pieces', or its first piece's (Clark et al.)."),
    ] = "mean"


@dataclass(frozen=True, kw_only=True)
class OutputSettings(Settings):
    overwrite: Annotated[
        bool,
        Help("Replace another run, or write among other files.", decides_result=False),
    ] = False
    progress: ShowProgress = True


@dataclass(frozen=True, kw_only=True)
class RunSettings(ModelSettings, ReadSettings, OutputSettings):
    """All that it takes to run a model over a corpus, into an output folder."""

    seed: Annotated[int, Help("Seeds everything random.", minimum=0, maximum=2**31 - 1)] = 0
    chunk_size: ChunkSize = 500_000
    workers: Annotated[
        int | None,
        Help(
            "Processes that tokenize, batch and tally, so that the devices need not wait; 0 does"
            " that in this one. By default, 0 for a CPU or a small corpus, and otherwise 8 for each"
            " device, as far as the cores go.",
            minimum=0,
            decides_result=False,
        ),
    ] = None
    distributed: Annotated[
        bool,
        Help(
            "Share the work with the other processes of a job: under srun or mpirun, in a"
            " Kubernetes Job, on a Cloud TPU, or after jax.distributed.initialize().",
            decides_result=False,
        ),
    ] = True
    profile: Annotated[
        bool,
        Help("Write a JAX trace of the first minute to COMMAND.profile/.", decides_result=False),
    ] = False


@dataclass(frozen=True, kw_only=True)
class ResultSettings(Settings):
    """Of every command whose results have a report."""

    report: Annotated[bool, Help("Draw the figures and report.html.", decides_result=False)] = True
