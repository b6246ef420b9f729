"""Induction, duplicate-token and previous-token heads (after Olsson et al. 2022)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bert_attn_jax.analyses.inputs import Inputs, Setup
from bert_attn_jax.analyses.means import Described, MeanOverInputs
from bert_attn_jax.analyses.targets import ordinary_ids
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.engine.reducer import Arrays, Bin, Maps, Reducer
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.results.attention import HeadResult, MeansResult, means_format
from bert_attn_jax.runs.ledger import Totals

PERIOD = 50
SEQUENCES = 100
_BACK = {"induction": PERIOD - 1, "duplicate": PERIOD, "previous": 1}
_SOURCE = "repeated random tokens"


@dataclass(frozen=True)
class PatternReducer(Reducer):
    """The mean of a[i,i−k] over the rows i of the second copy, for each pattern's k."""

    def reduce(self, bin_: Bin, maps: Maps, labels: Arrays) -> Arrays:
        gaps = bin_.positions[:, None] - bin_.positions[None, :]
        is_repeat = (bin_.positions - bin_.opening) // PERIOD == 1
        cells = {name: (gaps == back) & is_repeat[:, None] for name, back in _BACK.items()}
        return {
            name: bin_.sum_by_slot((maps.weighted * its[None]).sum(axis=-1)) / PERIOD
            for name, its in cells.items()
        }


class Patterns(MeanOverInputs):
    title = "Patterns on repeated tokens"
    format = means_format("patterns")
    reads_corpus = False
    described = (
        Described(
            "induction",
            "Induction",
            f"The model reads {PERIOD} random tokens, and then the same again. Induction is the"
            " share of a repeated token's attention that goes to the token after its first copy.",
        ),
        Described(
            "duplicate",
            "Duplicate token",
            "Duplicate token is the share of a repeated random token's attention that goes to its"
            " own first copy.",
        ),
        Described(
            "previous",
            "Previous token",
            "Previous token is the share of a repeated random token's attention that goes to the"
            " token just before it.",
        ),
    )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, PatternReducer(setup.needs))
        model, length = setup.model, 2 * PERIOD + setup.aligner.special_count()
        if length > setup.aligner.max_length:
            raise BertAttnError(
                f"patterns makes inputs of {length} pieces, but {model.name} takes"
                f" {setup.aligner.max_length} here (see --max_length)"
            )
        if (size := len(ordinary_ids(model.tokenizer))) < PERIOD:
            raise BertAttnError(
                f"patterns draws {PERIOD} different pieces, but {model.name} has only {size}"
                " that are not special"
            )

    def inputs(self, setup: Setup) -> Inputs:
        def items() -> Iterator[Sentence]:
            tokenizer = setup.model.tokenizer
            ordinary = ordinary_ids(tokenizer)
            for number in range(min(SEQUENCES, setup.settings.max_inputs or SEQUENCES)):
                random = np.random.default_rng([self._seed, number])
                pieces = tokenizer.pieces(random.choice(ordinary, PERIOD, replace=False).tolist())
                yield Sentence(_SOURCE, number + 1, number, tokens=(*pieces, *pieces))

        return Inputs("patterns", items)

    def finalize(
        self, totals: Totals, header: HeadResult, earlier: Mapping[str, Any]
    ) -> MeansResult:
        result = super().finalize(totals, header, earlier)
        result["means"] = {name: result["means"][name] for name in _BACK}
        result["generated"] = _SOURCE
        return result


ANALYSIS = Patterns
