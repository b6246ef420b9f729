"""Which loss a checkpoint has, and the targets that each input gets for it."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bert_attn_jax.analyses.importance import lacking_for_pieces, piece_targets
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.corpora.stream import shown
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.experiments.columns import cell, column_named, no_column, refused, whole_number
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.results.ablation import LossKind
from bert_attn_jax.runs.chunk_work import Prepare
from bert_attn_jax.settings.experiments import AblateSettings

_LABEL = "label"
_TRUTH_VALUES = ("false", "true")


class Loss(NamedTuple):
    kind: LossKind
    prepare: Prepare


def loss_of(model: Model, settings: AblateSettings) -> Loss:
    if (classifier := model.classifier) is not None:
        if len(classifier.labels) < 2 or not model.config.picks_one_label:
            raise BertAttnError(
                f"{model.name} was tuned for regression or for several labels at once, but ablate"
                " takes the cross-entropy of one label"
            )
        if settings.long_inputs == "split":
            raise BertAttnError(
                "--long_inputs=split would classify each part of an input on its own. Use skip or"
                " truncate"
            )
        prepare = functools.partial(_with_label, -(classifier.pooling == "last"))
        return Loss("labels" if settings.label_column else "own_predictions", prepare)
    if settings.label_column:
        raise BertAttnError(
            f"--label_column is for a sequence classifier, and {model.name} is none. Leave it out,"
            " or give the fine-tuned model"
        )
    if lacking := lacking_for_pieces(model):
        raise BertAttnError(
            f"{model.name} has no {lacking} and is no sequence classifier, so it has no loss to"
            " measure. Use the pretrained model, or one that was tuned to classify"
        )
    kind: LossKind = "next_pieces" if model.config.causal else "masked_pieces"
    return Loss(kind, piece_targets(model, settings.seed))


def _with_label(piece: int, sequence: Encoded) -> Encoded:
    targets = [-1] * len(sequence.ids)
    targets[piece] = sequence.sentence.fields[_LABEL]
    return dataclasses.replace(sequence, targets=targets)


def with_labels(
    items: Iterable[Sentence | Skipped], names: Sequence[str], settings: AblateSettings
) -> Iterator[Sentence | Skipped]:
    """Each sentence with its label's number. Without a column, the device fills that in."""
    column, is_first = settings.label_column, True
    for item in items:
        if isinstance(item, Skipped):
            yield item
            continue
        if column and is_first and not column_named(item, column):
            raise no_column(item, column, "label_column")
        is_first, text = False, cell(item, column) if column else ""
        if (number := _label_number(text, names) if column else 0) is not None:
            yield dataclasses.replace(item, fields={_LABEL: number})
            continue
        known = ", ".join(shown(name, 30) for name in names[:12]) + ", …" * (len(names) > 12)
        numbers = "" if _are_numbers(names) else f", or a number from 0 to {len(names) - 1}"
        detail = f"expected {column} to be one of {known}{numbers}, but found {shown(text)}"
        yield refused(
            item.skipped("the label is not one of the model's", detail), settings.malformed
        )


def _are_numbers(names: Sequence[str]) -> bool:
    return any(re.fullmatch(r"-?[\d.]+", name) for name in names)


def _label_number(text: str, names: Sequence[str]) -> int | None:
    """Where the names are numbers themselves, such as 1 to 5, a number can only be a name."""
    if text in names:
        return names.index(text)
    spelled, *folded = (one.casefold().removesuffix(".0") for one in (text, *names))
    if folded.count(spelled) == 1:
        return folded.index(spelled)
    # Labels with names of their own don't say which of them is the true one.
    if spelled in _TRUTH_VALUES and folded == ["label_0", "label_1"]:
        return _TRUTH_VALUES.index(spelled)
    number = whole_number(text)
    return None if number is None or number >= len(names) or _are_numbers(names) else number
