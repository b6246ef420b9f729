"""What a user's function asks of its inputs' tags, trees and fields, and the arrays that answer."""

import logging
import numbers
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from bert_attn_jax.corpora.labels import (
    MOST_LISTED,
    as_label,
    field_of,
    is_feature,
    label_names,
    listed,
    word_labels,
    word_values,
)
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.corpora.stream import Malformed, shown
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.tokenization.encoded import SPLIT, TRUNCATED, Encoded

logger = logging.getLogger(__name__)


class Request(NamedTuple):
    """With `values`, the answer is whether a tag or a field is one of them; else it is a number."""

    of: Literal["tree", "words", "input"]
    name: str = ""
    values: tuple[str, ...] = ()

    @classmethod
    def for_values(cls, of: Any, name: str, values: Iterable[Any]) -> "Request":
        return cls(of, name, tuple(spelled(np.asarray(one).tolist(), name) for one in values))

    @property
    def what(self) -> str:
        return {"tree": "a tree", "words": f"each word's {self.name}"}.get(
            self.of, f"the field {self.name}"
        )

    def read(self, sentence: Sentence, words: int | None) -> Sequence[Any] | None:
        """A value for each word, or the input's one value. None if it has none."""
        try:
            found = self._as_written(sentence, words)
            if found is None or self.of == "tree":
                return found
            if self.values:
                return [None if one is None else spelled(one, self.name) for one in found]
            return [_number(one, self.name) for one in found]
        except Malformed as fault:
            raise BertAttnError(f"{sentence.where}: {fault.detail}") from None

    def _as_written(self, sentence: Sentence, words: int | None) -> Sequence[Any] | None:
        if self.of == "tree":
            return sentence.heads
        if self.of == "words":
            return (word_labels if self.values else word_values)(sentence, self.name, words)
        return None if (value := field_of(sentence, self.name)) in (None, "") else [value]

    def answer(
        self, sequence: Encoded, features: Collection[str]
    ) -> Float[np.ndarray, " piece"] | None:
        """By row, in an array as long as the pieces. What was said of all words fits no part."""
        sentence, rows = sequence.sentence, sequence.word_rows
        is_part = sequence.first_word or {SPLIT, TRUNCATED} & set(sentence.notes)
        if self.of != "input" and (is_part or len(rows) != sequence.first_segment_words):
            return None
        answer = np.zeros(len(sequence.ids), np.float32)
        if (found := self.read(sentence, len(rows))) is None:
            # A sentence with no negation does not lack its Polarity.
            has_none = (
                self.values and self.name in features and word_labels(sentence, "feats", None)
            )
            return answer if has_none else None
        if self.of == "tree":
            # One more than the parent's row, so that padding, which is zero, has no parent.
            answer[rows] = [head and rows[head - 1] + 1 for head in found]
        else:
            places = rows if self.of == "words" else [0]
            answer[places] = [one in self.values for one in found] if self.values else found
        return answer


def spelled(value: Any, name: str) -> str:
    """So that 4, 4.0 and "4" are one value."""
    is_fraction = isinstance(value, float) and not value.is_integer()
    return str(value) if is_fraction else as_label(value, name)


def _number(value: Any, name: str) -> float:
    """A table's cells are text."""
    try:
        if isinstance(value, numbers.Real | str | None):
            return float("nan" if value in (None, "", "_") else value)
    except ValueError:
        pass
    raise Malformed(
        f"expected {name} to be a number, but found {shown(value)}. For text, use field_is or"
        " tagged; for a list of numbers, word_field"
    )


def require_answers(
    requests: Sequence[Request], items: Iterable[Sentence | Skipped], asker: str
) -> frozenset[str]:
    """Reads until some input has had each thing and each value. Returns the features among them."""
    seen: dict[Request, dict[Any, None]] = {request: {} for request in requests}
    names: dict[str, None] = {}
    features = set()
    for sentence in items if requests else ():
        if isinstance(sentence, Skipped):
            continue
        names |= dict.fromkeys(label_names(sentence))
        for request, values in list(seen.items()):
            if (found := request.read(sentence, None)) is None:
                continue
            if request.of == "words" and is_feature(sentence, request.name):
                features.add(request.name)
            has_room = len(values) < MOST_LISTED
            values |= {one: None for one in found if one and (has_room or one in request.values)}
            if values.keys() >= set(request.values):
                del seen[request]
        if not seen:
            break
    for request, values in seen.items():
        asks = f"the analysis {asker} asks for {request.what}, but"
        if not values:
            raise BertAttnError(
                f"{asks} no input has that. They have: {listed(names) or 'only text'}"
            )
        unseen = [one for one in request.values if one not in values]
        message = f"{asks} that is never {' or '.join(unseen)}. It is: {listed(values)}"
        if len(unseen) == len(request.values):
            raise BertAttnError(message)
        # A small corpus may well lack one tag of several.
        logger.warning("%s", message)
    return frozenset(features)
