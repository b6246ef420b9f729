"""The settings of `analyze`, `demo`, `extract` and `attend`."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

from bert_attn_jax.settings.base import Corpora, Help, Numbers, Settings
from bert_attn_jax.settings.common import (
    TEMPORARY,
    Input,
    Level,
    ModelSettings,
    OutputDir,
    OutputSettings,
    PairColumn,
    ResultSettings,
    RunSettings,
    TextColumn,
)
from bert_attn_jax.settings.corpora import InMemory

# The one list of analyses, in the order of their results. analyses/NAME.py defines each.
AnalysisName = Literal[
    "surface", "distances", "syntax", "coreference", "importance", "reach", "patterns"
]
Weighting = Annotated[
    Literal["attention", "norm"],
    Help("Plain attention, or weighted by the norm of what it carries. Importance is never so."),
]
Clitics = Annotated[
    bool, Help("In syntax, score a possessor by the prediction of the 's that follows it.")
]
MinCount = Annotated[
    int, Help("The fewest words with a relation for it to be in the main table.", minimum=1)
]
OwnAnalysis = str | Callable[[Any], Any]


@dataclass(frozen=True)
class AnalyzeSettings(ResultSettings, RunSettings):
    input: Annotated[
        Corpora | None,
        Help("Corpus files, folders or globs; - is standard input. Only patterns needs none."),
    ] = None
    output_dir: OutputDir = TEMPORARY
    _: KW_ONLY
    analyses: Annotated[
        Sequence[AnalysisName] | AnalysisName | None,
        Help(
            "By default, surface and distances, with syntax if the input has trees, and coreference"
            " if it has mentions. With --custom, the default is none."
        ),
    ] = None
    weighting: Weighting = "attention"
    max_inputs: Annotated[
        int | None,
        Help("Stop after this many inputs: sentences, packs or coreference windows.", minimum=1),
    ] = None
    pack: Annotated[
        bool,
        Help(
            "Join consecutive sentences into two-segment inputs, as Clark et al. do, for all but"
            " syntax and coreference. A decoder's have one segment."
        ),
    ] = False
    pack_length: Annotated[
        int, Help("The most pieces in a pack, special ones included.", minimum=6)
    ] = 128
    window_length: Annotated[
        int, Help("The most pieces in a coreference window, special ones included.", minimum=4)
    ] = 128
    clitics: Clitics = False
    min_count: MinCount = 100
    examples: Annotated[
        int,
        Help("Sentences drawn for the report; 0 keeps all text out of the results.", minimum=0),
    ] = 60
    custom: Annotated[
        Sequence[OwnAnalysis] | OwnAnalysis | None,
        Help("Analyses of your own, each as FILE.py:FUNCTION or MODULE:FUNCTION."),
    ] = None
    per_input: Annotated[
        bool, Help("Keep each input's values of your own analyses, in custom_NAME_inputs.csv.")
    ] = False

    def __post_init__(self) -> None:
        # A comma in the path of a file that is there does not make a list.
        if isinstance(self.custom, str) and os.path.isfile(self.custom.rpartition(":")[0]):
            object.__setattr__(self, "custom", [self.custom])
        super().__post_init__()
        if isinstance(self.custom, tuple):
            # So that the recorded flags rerun from any folder.
            object.__setattr__(self, "custom", tuple(map(_with_absolute_path, self.custom)))


def _with_absolute_path(entry: OwnAnalysis) -> OwnAnalysis:
    if isinstance(entry, str) and ".py:" in entry:
        return os.path.abspath(os.path.expanduser(entry))
    return entry


@dataclass(frozen=True)
class DemoSettings(ResultSettings, ModelSettings, OutputSettings):
    output_dir: OutputDir = "bert-attn-demo"
    _: KW_ONLY
    weighting: Weighting = "attention"
    seed: Annotated[int, Help("Seeds everything random.", minimum=0)] = 0


TextOrWords = str | Sequence[str]


@dataclass(frozen=True, kw_only=True)
class ArraySettings(Settings):
    level: Annotated[Level, Help("A row for each piece, or for each word.")] = "token"
    layers: Annotated[
        Numbers, Help("Layers whose attention to keep, counted from 1: 1-4,7, all or none.")
    ] = "all"
    heads: Annotated[
        Numbers | Sequence[str],
        Help(
            "Heads to keep in each layer, counted from 1: 1,2,3 or all. Names such as 8-10,9-6"
            " keep the smallest grid of layers and heads that holds them."
        ),
    ] = "all"
    hidden_layers: Annotated[
        Numbers,
        Help("Layers whose hidden states to keep; 0 is the embeddings: 0,6-8, all or none."),
    ] = "none"


@dataclass(frozen=True)
class ExtractSettings(ArraySettings, RunSettings):
    input: Input
    output_dir: OutputDir = TEMPORARY
    _: KW_ONLY
    dtype: Annotated[Literal["float16", "float32"], Help("How arrays are stored.")] = "float16"


@dataclass(frozen=True)
class AttendSettings(ArraySettings, ModelSettings):
    text: Annotated[
        TextOrWords | InMemory | Iterable[Any],
        Help("Text, a list of words, or a corpus in memory."),
    ]
    pair: Annotated[TextOrWords | None, Help("A second segment, in the same form.")] = None
    _: KW_ONLY
    text_column: TextColumn = None
    pair_column: PairColumn = None
