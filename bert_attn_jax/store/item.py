"""One input's tokens, words and arrays, and the pooling of its pieces into rows."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.numbering import parse_head
from bert_attn_jax.store.layout import Layout, sentence_from_row


def _column(name: str, doc: str) -> Any:
    return property(lambda item: item._row[name], doc=doc)


class Item:
    """One input's pieces, words and arrays, from a `Store` or from `attend`.

    A *position* is a piece at token level. At word level it is a *row*: a word or a special token.
    Everything is read when it is asked for, and a store's arrays are read-only.

    Example:
        >>> item = attend("Cats purr", level="word", hidden_layers=12)
        >>> item.labels
        ['[CLS]', 'Cats', 'purr', '[SEP]']
        >>> item.head("8-10").shape, item.hidden[0, item.word_positions].shape
        ((4, 4), (2, 768))
    """

    def __init__(self, row: Mapping[str, Any], stored: Layout, shown: Layout | None = None) -> None:
        self._row, self._stored, self._shown = row, stored, shown or stored

    index: int = _column(
        "index", "The input's place in its corpus, from 0. Skipped inputs leave gaps."
    )
    first_word: int = _column(
        "first_word", "Where in its input a part of a split input starts; otherwise 0."
    )
    tokens: list[str] = _column("tokens", "The pieces, special tokens included.")
    words: list[str] = _column("words", "The words of both segments, without special tokens.")
    row_sizes: list[int] = _column("row_sizes", "How many pieces each row has.")
    word_rows: list[int] = _column("word_rows", "The row of each word.")

    @property
    def word_of_token(self) -> list[int]:
        """For each piece, its index in `words`; -1 for a special token."""
        word_of_row = {row: word for word, row in enumerate(self.word_rows)}
        sizes = enumerate(self.row_sizes)
        return [word_of_row.get(row, -1) for row, size in sizes for _ in range(size)]

    @property
    def word_positions(self) -> list[int]:
        """The position of each word; at token level, that of its first piece."""
        if self._stored.level == "word":
            return self.word_rows
        return self._row_starts()[self.word_rows].tolist()

    @property
    def labels(self) -> list[str]:
        """What stands at each position."""
        return self.tokens if self._stored.level == "token" else self.row_labels

    @property
    def row_labels(self) -> list[str]:
        """The words, among the special tokens."""
        tokens, words = self.tokens, dict(zip(self.word_rows, self.words, strict=True))
        return [words.get(row, tokens[start]) for row, start in enumerate(self._row_starts())]

    @property
    def text(self) -> str:
        """The first segment: as it was given, or its words joined by spaces."""
        given = json.loads(self._row["annotations"]).get("text")
        return given or " ".join(self.words[: self._row["first_segment_words"]])

    @property
    def fields(self) -> dict[str, Any]:
        """The input's other fields."""
        return json.loads(self._row["fields"])

    @property
    def sentence(self) -> Sentence:
        """Where the input came from, with its tree and tags if it has them."""
        return sentence_from_row(self._row)

    @property
    def attention(self) -> Float[np.ndarray, "layer head position position"]:
        """`[layer, head, from, to]`, along the store's `layers` and `heads`."""
        stored, shown, size = self._stored, self._shown, self._row["positions"]
        maps = self._row["attention"].reshape(len(stored.layers), len(stored.heads), size, size)
        return _pick(_pick(maps, 0, stored.layers, shown.layers), 1, stored.heads, shown.heads)

    @property
    def hidden(self) -> Float[np.ndarray, "layer position dim"]:
        """`[layer, position, dim]`, along the store's `hidden_layers`."""
        stored, values = self._stored, self._row["hidden"]
        layers = len(stored.hidden_layers)
        size = values.size // (layers * stored.dim) if layers else self._row["positions"]
        states = values.reshape(layers, size, stored.dim)
        return _pick(states, 0, stored.hidden_layers, self._shown.hidden_layers)

    def head(self, name: str) -> Float[np.ndarray, "position position"]:
        """One head's map, by the name that it has in the whole model, such as "8-10"."""
        layers, heads = self._shown.layers, self._shown.heads
        layer, head = (index + 1 for index in parse_head(name))
        if layer not in layers or head not in heads:
            raise BertAttnError(
                f"head {name} was not extracted: there are layers {list(layers)} and heads"
                f" {list(heads)}"
            )
        return self.attention[layers.index(layer), heads.index(head)]

    def __repr__(self) -> str:
        return f"Item(index={self.index}, level={self._stored.level!r}, words={self.words})"

    def _row_starts(self) -> Int[np.ndarray, " row"]:
        sizes = np.array(self.row_sizes)
        return np.cumsum(sizes) - sizes


def _pick(
    array: np.ndarray, axis: int, stored: tuple[int, ...], wanted: tuple[int, ...]
) -> np.ndarray:
    """A view where the wanted numbers lie side by side; otherwise a copy of just those."""
    if wanted == stored:
        return array
    start = stored.index(wanted[0]) if wanted else 0
    if stored[start : start + len(wanted)] == wanted:
        return array[(slice(None),) * axis + (slice(start, start + len(wanted)),)]
    return array.take([stored.index(number) for number in wanted], axis=axis)


Sizes = Int[np.ndarray, " row"]


def mean_by_row(
    values: Float[np.ndarray, "*batch piece n"], sizes: Sizes
) -> Float[np.ndarray, "*batch row n"]:
    return _sum_by_row(values, sizes) / sizes[:, None].astype(values.dtype)


def word_attention(
    attention: Float[np.ndarray, "piece piece"], sizes: Sizes, pooling: str
) -> Float[np.ndarray, "row row"]:
    """Sums over the attended word's pieces; the attending word is their mean or the first."""
    rows = mean_by_row(attention, sizes) if pooling == "mean" else attention[sizes.cumsum() - sizes]
    return _sum_by_row(rows.T, sizes).T


def _sum_by_row(
    values: Float[np.ndarray, "*batch piece n"], sizes: Sizes
) -> Float[np.ndarray, "*batch row n"]:
    # Several times as fast as np.add.reduceat, since most words have one piece.
    starts = sizes.cumsum() - sizes
    sums = values[..., starts, :]
    for offset in range(1, sizes.max()):
        longer = np.flatnonzero(sizes > offset)
        sums[..., longer, :] += values[..., starts[longer] + offset, :]
    return sums
