"""What a user's function asks of its inputs' tags, trees and fields, and the arrays that answer."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from bert_attn_jax.corpora.labels import as_label, field_of, label_names, word_labels, word_values
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.corpora.stream import Malformed, shown
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.tokenization.encoded import SPLIT, TRUNCATED, Encoded

_MOST_LISTED = 30


class Request(NamedTuple):
    """With `values`, the answer is whether a tag or a field is one of them; else it is a number."""

    of: Literal["tree", "words", "input"]
    name: str = ""
    values: tuple[str, ...] = ()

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
                return [None if one is None else as_label(one, self.name) for one in found]
            return [_number(one, self.name) for one in found]
        except Malformed as fault:
            raise BertAttnError(f"{sentence.where}: {fault.detail}") from None

    def _as_written(self, sentence: Sentence, words: int | None) -> Sequence[Any] | None:
        if self.of == "tree":
            return sentence.heads
        if self.of == "words":
            return (word_labels if self.values else word_values)(sentence, self.name, words)
        return None if (value := field_of(sentence, self.name)) in (None, "") else [value]

    def answer(self, sequence: Encoded) -> Float[np.ndarray, " piece"] | None:
        """By row, in an array as long as the pieces. What was said of all words fits no part."""
        sentence, rows = sequence.sentence, sequence.word_rows
        is_part = sequence.first_word or {SPLIT, TRUNCATED} & set(sentence.notes)
        if self.of != "input" and (is_part or len(rows) != sequence.first_segment_words):
            return None
        if (found := self.read(sentence, len(rows))) is None:
            return None
        answer = np.zeros(len(sequence.ids), np.float32)
        if self.of == "tree":
            # One more than the parent's row, so that padding, which is zero, has no parent.
            answer[rows] = [head and rows[head - 1] + 1 for head in found]
        else:
            places = rows if self.of == "words" else [0]
            answer[places] = [one in self.values for one in found] if self.values else found
        return answer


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
) -> None:
    """Reads until some input has had each thing, and one of the values asked for."""
    seen: dict[Request, dict[Any, None]] = {request: {} for request in requests}
    names: dict[str, None] = {}
    for sentence in items if requests else ():
        if isinstance(sentence, Skipped):
            continue
        names |= dict.fromkeys(label_names(sentence))
        for request in list(seen):
            found = request.read(sentence, None)
            if found is not None and (not request.values or set(found) & set(request.values)):
                del seen[request]
            elif len(seen[request]) < _MOST_LISTED:
                seen[request] |= dict.fromkeys(filter(None, found or ()))
        if not seen:
            return
    for request, values in seen.items():
        problem = f"no input has that. They have: {_listed(names) or 'only text'}"
        if values:
            problem = f"that is never {' or '.join(request.values)}. It is: {_listed(values)}"
        raise BertAttnError(f"the analysis {asker} asks for {request.what}, but {problem}")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(list(names)[:_MOST_LISTED])
