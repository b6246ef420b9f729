"""A user's own analysis: a function of one input's activations, averaged over the corpus."""

import importlib
import re
import runpy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bert_attn_jax.analyses.activations import Activations, OwnFunction, checked_reducer
from bert_attn_jax.analyses.analysis import Printed
from bert_attn_jax.analyses.annotations import require_answers
from bert_attn_jax.analyses.inputs import Setup
from bert_attn_jax.analyses.means import MeanOverInputs
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.engine.reducer import Outputs
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.numbering import head_name
from bert_attn_jax.results.attention import CUSTOM_PREFIX, MeansResult, means_format
from bert_attn_jax.results.common import entry
from bert_attn_jax.results.rows import Row, head_columns, interval_columns
from bert_attn_jax.results.statistics import highest_of
from bert_attn_jax.results.wording import counted
from bert_attn_jax.runs.ledger import Increments, Totals
from bert_attn_jax.settings.attention import OwnAnalysis

_LACKING, _EACH = "lacking", "each:"


@dataclass(frozen=True)
class _Unpickled:
    """A user's function, which a worker process never calls and might be unable to load."""

    function: OwnFunction

    def __call__(self, activations: Activations) -> Any:
        return self.function(activations)

    def __reduce__(self) -> tuple[type, tuple[None]]:
        return _Unpickled, (None,)


class Custom(MeanOverInputs):
    title = "Your analysis"

    def __init__(self, setup: Setup, name: str, function: OwnFunction) -> None:
        longest, config = setup.aligner.max_length, setup.model.config
        reducer = checked_reducer(setup.needs, config, longest, _Unpickled(function), name)
        if reducer.requests and setup.settings.pack:
            raise BertAttnError(
                f"the analysis {name} asks for {reducer.requests[0].what}, which a pack of"
                " sentences does not have. Leave out --pack"
            )
        if setup.settings.per_input and setup.settings.pack:
            raise BertAttnError("--per_input keeps a value for each record. Leave out --pack")
        features = require_answers(reducer.requests, setup.sentences.items(), name)
        self._own, self._keeps_each = replace(reducer, features=features), setup.settings.per_input
        super().__init__(setup, self._own)
        self.format = means_format(CUSTOM_PREFIX + name)
        self.digest, self.can_resume = reducer.digest, not reducer.calls_python

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Increments:
        answers = [self._own.answers(sequence) for sequence in sequences]
        lacks = np.array([[one is None for one in its] for its in answers], bool)
        if lacks.any():
            outputs = {key: values.copy() for key, values in outputs.items()}
            for values in outputs.values():
                values[lacks.any(axis=1)] = np.nan
        totals = dict(super().tally(sequences, outputs))
        totals |= {_LACKING: lacks.sum(axis=0)} if self._own.requests else {}
        if self._keeps_each:
            # Totals are added up by name, and no other batch has this one.
            places = np.array([(one.index, one.first_word) for one in sequences])
            batch = f"{_EACH}{places[0, 0]}.{places[0, 1]}"
            totals |= {batch: places, **{f"{batch}:{key}": one for key, one in outputs.items()}}
        return totals

    def notes(self, totals: Totals) -> Mapping[str, int]:
        counts = zip(self._own.requests, totals.get(_LACKING, ()), strict=False)
        return {f"left out: an input lacks {one.what}, or was cut": int(n) for one, n in counts}

    def input_tables(
        self, totals: Totals, result: MeansResult, items: Iterable[Sentence | Skipped]
    ) -> dict[str, Iterator[Row]]:
        batches = [name for name in totals if re.fullmatch(rf"{_EACH}[\d.]+", name)]
        places: list[Any] = sorted(
            (*at, name, n) for name in batches for n, at in enumerate(totals[name].tolist())
        )
        titles = {
            key: [_title(key, at, one.shape[1:], result) for at in np.ndindex(one.shape[1:])]
            for name in batches[:1]
            for key in result["means"]
            for one in [totals[f"{name}:{key}"]]
        }

        def rows() -> Iterator[Row]:
            origins = [(item.source, item.line) for item in items]
            for index, first_word, batch, slot in places:
                source, line = origins[index]
                row = {"input": index, "source": source, "line": line, "first_word": first_word}
                for key, its in titles.items():
                    values = totals[f"{batch}:{key}"][slot].ravel().astype(np.float32)
                    row |= {
                        t: None if v != v else float(str(v))
                        for t, v in zip(its, values, strict=True)
                    }
                yield row

        return {f"{self.format.name}_inputs": rows()} if places else {}

    @classmethod
    def words_for(cls, result: MeansResult, key: str) -> tuple[str, str, str, str, str]:
        name = result["name"]
        meaning = f"The mean of {key} in your analysis {name}."
        return CUSTOM_PREFIX + name, f"{cls.title}: {name}", key, key, meaning

    @classmethod
    def tables(cls, name: str, result: MeansResult) -> dict[str, list[Row]]:
        """A row for each number, since a mean may have any shape."""
        rows = []
        for key, means in result["means"].items():
            by_head = np.shape(means)[:2] == (result["layers"], result["heads"])
            for indices in np.ndindex(np.shape(means)):
                rows.append(
                    {
                        "key": key,
                        **head_columns(head_name(*indices[:2]) if by_head else None),
                        "index": " ".join(map(str, indices[2 * by_head :])),
                        "mean": entry(means, *indices),
                        **interval_columns(result["intervals"][key], *indices),
                    }
                )
        return {name: rows}

    @classmethod
    def printed(cls, result: MeansResult) -> Printed:
        rows = []
        for key, means in result["means"].items():
            is_grid = np.shape(means) == (result["layers"], result["heads"])
            mean = None if means is None else float(np.mean(means))
            rows.append(
                [key, result["counts"][key], mean, *(highest_of(means) if is_grid else [None] * 2)]
            )
        heading = f"{result['name']}: {counted(result['inputs'], 'input')}"
        return Printed(heading, ["key", "inputs", "mean", "top head", "its value"], rows)


ANALYSIS = Custom


def _title(key: str, at: tuple[int, ...], shape: tuple[int, ...], result: MeansResult) -> str:
    """Of one number's column: "value", "value 8-10" for a head, or "value 0 3"."""
    by_head = shape[:2] == (result["layers"], result["heads"])
    place = [head_name(*at[:2]), *at[2:]] if by_head else at
    is_taken = not at and key in ("input", "source", "line", "first_word")
    return " ".join(map(str, [key, *place, *["value"] * is_taken]))


def load_functions(named: Sequence[OwnAnalysis]) -> dict[str, OwnFunction]:
    found: dict[str, OwnFunction] = {}
    for given in named:
        function = _load(given) if isinstance(given, str) else given
        if not callable(function):
            raise BertAttnError(f"--custom: expected a function, but {given!r} is not one")
        if isinstance(given, str):
            name = given.rpartition(":")[2]
        else:
            name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        name = re.sub(r"\W", "", name)
        if name in found:
            raise BertAttnError(f"--custom has two functions named {name}: rename one of them")
        found[name] = function
    return found


def _load(given: str) -> OwnFunction:
    place, _, name = given.rpartition(":")
    if not place or not name.isidentifier():
        raise BertAttnError(f"--custom takes FILE.py:FUNCTION or MODULE:FUNCTION, not {given!r}")
    try:
        if place.endswith(".py"):
            names = runpy.run_path(place)
        else:
            names = vars(importlib.import_module(place))
    except Exception as error:
        cause = f"{type(error).__name__}: {(str(error).splitlines() or [''])[0]}"
        raise BertAttnError(f"--custom: can't load {place}: {cause}") from error
    if name not in names:
        raise BertAttnError(f"--custom: {place} defines no function {name}")
    return names[name]
