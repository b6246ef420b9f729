"""The settings of `ablate`, `compare` and `contrast`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, ClassVar, Literal

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.attention import Clitics, MinCount, Weighting
from bert_attn_jax.settings.base import Help
from bert_attn_jax.settings.common import (
    TEMPORARY,
    ChunkSize,
    Input,
    ModelSource,
    OutputDir,
    ResultSettings,
    RunSettings,
)

MaxInputs = Annotated[int | None, Help("Stop after this many inputs.", minimum=1)]


@dataclass(frozen=True)
class AblateSettings(ResultSettings, RunSettings):
    input: Input
    output_dir: OutputDir = TEMPORARY
    _: KW_ONLY
    method: Annotated[
        Literal["zero", "mean", "gradient"],
        Help(
            "What replaces a head's output: zero, or its mean over the corpus. gradient only"
            " estimates what zeroing each head would do, in one backward pass."
        ),
    ] = "zero"
    label_column: Annotated[
        str | None,
        Help(
            "For a classifier: the column of each input's label, by name or by number from 0. By"
            " default, the intact model's own prediction counts as right."
        ),
    ] = None
    remove: Annotated[
        Sequence[str] | str | None,
        Help(
            "Heads to remove together, such as 8-10,9-6, beside random sets from the same layers."
        ),
    ] = None
    random_sets: Annotated[int, Help("With --remove: how many random sets.", minimum=0)] = 20
    prune: Annotated[
        bool, Help("Also remove the least important tenth of the heads at a time, for a curve.")
    ] = False
    min_count: Annotated[
        int,
        Help(
            "The fewest masked pieces with a relation for it to be in the report.",
            minimum=1,
            decides_result=False,
        ),
    ] = 30
    max_inputs: MaxInputs = None
    # Each piece goes through the model once for every head.
    chunk_size: ChunkSize = 20_000


@dataclass(frozen=True)
class CompareSettings(ResultSettings, RunSettings):
    input: Input
    output_dir: OutputDir = TEMPORARY
    _: KW_ONLY
    models: Annotated[
        Sequence[ModelSource] | str,
        Help(
            "Two or more names or folders, of one shape and tokenizer. Each is compared with the"
            " first. A glob such as run/checkpoint-* gives its folders in the order of their"
            " steps.",
            decides_result=False,
        ),
    ]
    model: ClassVar[None] = None  # type: ignore[assignment, misc]
    weighting: Weighting = "attention"
    max_inputs: MaxInputs = None
    clitics: Clitics = False
    min_count: MinCount = 100


@dataclass(frozen=True)
class ContrastSettings(ResultSettings, RunSettings):
    input: Input
    output_dir: OutputDir = TEMPORARY
    _: KW_ONLY
    source_column: Annotated[
        str,
        Help(
            "The column of the word or phrase that attends. If there is a column of this name with"
            " _offset or -offset after it, that gives its place, in characters from 0."
        ),
    ] = "source"
    target_column: Annotated[
        str, Help("The column of the word or phrase that is attended to, in the same way.")
    ] = "target"
    condition_column: Annotated[
        str, Help("The column of each row's condition. Without it, all rows are of one.")
    ] = "condition"
    item_column: Annotated[
        str, Help("The column that pairs rows across conditions. Without it, tests are unpaired.")
    ] = "item"
    weighting: Weighting = "attention"
    examples: Annotated[
        int, Help("Items drawn for the report; 0 keeps all text out of the results.", minimum=0)
    ] = 6

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.long_inputs == "split":
            raise BertAttnError(
                "--long_inputs=split could part a source from its target. Use skip or truncate"
            )
