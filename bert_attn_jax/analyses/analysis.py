"""The contract of an analysis, and how one is found by its name."""

import abc
import importlib
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from bert_attn_jax.analyses.examples import ExampleInputs
from bert_attn_jax.analyses.inputs import Inputs, Setup
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.engine.reducer import Outputs, Reducer
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.results.attention import CUSTOM_PREFIX, HeadResult
from bert_attn_jax.results.common import Format
from bert_attn_jax.results.rows import Printed, Row, each_head, interval_columns
from bert_attn_jax.results.significance import Grouped
from bert_attn_jax.results.statistics import Key, Statistic
from bert_attn_jax.runs.ledger import Increments, Totals
from bert_attn_jax.runs.scan import Summary
from bert_attn_jax.settings.attention import AnalysisName

NAMES: tuple[str, ...] = typing.get_args(AnalysisName)

Content = TypeVar("Content", bound=HeadResult)


class Labels(NamedTuple):
    """What an analysis requires of a corpus."""

    # How many sentences have them.
    count: Callable[[Summary], int]
    # Follows the name of a file that has none.
    lacking: str


class Analysis(abc.ABC, Generic[Content]):
    """Measures something of every head, over a corpus.

    The work has three steps: `reducer` runs on the device beside the encoder, `tally` turns each
    batch's outputs into sums, and `finalize` divides. Sums add up, so analyses share a forward
    pass, and a run can be resumed or shared out.

    An instance belongs to one run. It is pickled for worker processes, so it must not keep the
    `Setup`. The class methods read a finished result, and need no run. All that is shown of the
    result follows from `statistics`, unless `tables` or `printed` say otherwise.

    `analyses/NAME.py` has its subclass as `ANALYSIS`, for each NAME in `AnalysisName`.
    """

    title: ClassVar[str]
    format: Format[Content]
    reducer: Reducer

    labels: ClassVar[Labels | None] = None
    # False for one that makes its own inputs.
    reads_corpus: ClassVar[bool] = True
    # Whether it runs unasked, where the corpus has its labels. A release fixes this for good: an
    # earlier one's unfinished run would lack the sums of an analysis that has become a default.
    is_default: ClassVar[bool] = False
    # Those whose results `finalize` can't do without. It is then finalized after all others.
    builds_on: ClassVar[tuple[str, ...]] = ()
    # The total that is zero if there was nothing to measure, and the likely cause of that.
    counted: ClassVar[tuple[str, str]] = ("inputs", "every input was skipped")
    # Of code that may be edited between two runs, so that the second doesn't resume the first.
    digest: str = ""
    can_resume: bool = True

    # Real inputs for the report to show, and the positions in the corpus of those that were drawn.
    examples: ClassVar[ExampleInputs | None] = None
    sampled: frozenset[int] = frozenset()

    @abc.abstractmethod
    def __init__(self, setup: Setup) -> None: ...

    @classmethod
    def why_unfit(cls, model: Model) -> str | None:
        """What the model lacks for this analysis, if anything."""
        return None

    def inputs(self, setup: Setup) -> Inputs:
        return setup.sentences_or_packs

    @abc.abstractmethod
    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Increments:
        """One batch's sums. They may depend on each sequence, never on its neighbours."""

    @abc.abstractmethod
    def finalize(self, totals: Totals, header: HeadResult, earlier: Mapping[str, Any]) -> Content:
        """The result, which begins with `header`. `earlier` are the run's results so far."""

    def notes(self, totals: Totals) -> Mapping[str, int]:
        """Counts of what it left out, for the run's account."""
        return {}

    def input_tables(
        self, totals: Totals, result: Content, items: Iterable[Sentence | Skipped]
    ) -> Mapping[str, Iterable[Row]]:
        """CSV files with a row for each of its inputs, which the result does not hold."""
        return {}

    @classmethod
    @abc.abstractmethod
    def statistics(cls, result: Content) -> Iterator[Statistic]:
        """Its numbers for each head: for the map of heads, the comparison and a default section."""

    @classmethod
    def grouped(cls, totals: Totals, result: Content) -> Iterator[tuple[Key, Grouped]]:
        """The sums behind its statistics, by their keys, for paired differences between models."""
        return iter(())

    @classmethod
    def tables(cls, name: str, result: Content) -> dict[str, list[Row]]:
        """CSV files by their stem."""
        rows, statistics = [], list(cls.statistics(result))
        for place, row in each_head(result):
            for one in statistics:
                row[one.name] = one.values[place]
                row |= interval_columns(one.interval_at(*place), prefix=f"{one.name}_")
            rows.append(row)
        return {name: rows}

    @classmethod
    def printed(cls, result: Content) -> Printed:
        rows = [
            [
                one.label,
                float(np.nanmean(one.values)),
                one.highest_head,
                float(np.nanmax(one.values)),
            ]
            for one in cls.statistics(result)
        ]
        return Printed(cls.title, ["statistic", "mean", "top head", "its value"], rows)


def is_analysis(name: str) -> bool:
    return name in NAMES or name.startswith(CUSTOM_PREFIX)


def analysis_named(name: str) -> type[Analysis[Any]]:
    """That which writes NAME.json."""
    module = "custom" if name.startswith(CUSTOM_PREFIX) else name
    return importlib.import_module(f"{__package__}.{module}").ANALYSIS
