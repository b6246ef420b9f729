"""Word vectors as text: GloVe's format, or word2vec's and fastText's with their header line."""

import array
import logging
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32, Int

from bert_attn_jax.corpora.decoding import lines
from bert_attn_jax.corpora.finding import one_file
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import shown
from bert_attn_jax.errors import BertAttnError

_log = logging.getLogger(__name__)

_HEADER = re.compile(r"(\d{1,12}) (\d{1,6})")
_BINARY = re.compile(rb"\d+ \d+\r?\n[^\x00]{1,400}?[\x00-\x08\x0e-\x19]")
_NUMBER = re.compile(r"[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d++)?|(?i:nan|-?inf)")


@dataclass(frozen=True, eq=False)
class WordVectors:
    rows: dict[str, int]
    vectors: Float32[np.ndarray, "vocabulary dim"]

    @property
    def dim(self) -> int:
        return self.vectors.shape[1]

    def row_numbers(self, words: Iterable[str]) -> Int[np.ndarray, " words"]:
        """The row of each word's lower-case entry, else of the word as written, else -1."""
        return np.array([self.rows.get(w.lower(), self.rows.get(w, -1)) for w in words], np.int64)

    def lookup(self, words: Iterable[str]) -> Float32[np.ndarray, "words dim"]:
        """Each word's vector; zeros for an unknown word."""
        rows = self.row_numbers(words)
        found = np.zeros((len(rows), self.dim), np.float32)
        found[rows >= 0] = self.vectors[rows[rows >= 0]]
        return found


def read_word_vectors(
    path: str | os.PathLike[str],
    wanted: Collection[str] | None = None,
    encoding: str | None = None,
    *,
    capitals: bool = True,
) -> WordVectors:
    """With `wanted`, keeps only the vectors that looking up those words may find.

    Without `capitals`, entries that are not in lower case are left out.
    """
    source = one_file(path, "word vectors")
    if _BINARY.match(source.start):
        raise BertAttnError(
            f"{source.name} is in word2vec's binary format. Save it as text, with gensim's"
            " save_word2vec_format(binary=False), say"
        )
    keep = None if wanted is None else {*wanted, *map(str.lower, wanted)}
    rows: dict[str, int] = {}
    values = array.array("f")
    dim = repeats = 0
    for number, word, numbers in _entries(source, encoding):
        dim = dim or numbers.count(" ") + 1
        if word in rows:
            repeats += 1
        elif (keep is None or word in keep) and (capitals or word == word.lower()):
            rows[word] = len(rows)
            values.extend(_vector(numbers, f"{source.name}:{number}"))
    if not dim:
        raise BertAttnError(f"expected word vectors, but {source.name} has none")
    if repeats:
        _log.warning("%s repeats %d words; the first vector of each is used", source.name, repeats)
    return WordVectors(rows, np.frombuffer(values, np.float32).reshape(len(rows), dim))


def _entries(source: Source, encoding: str | None) -> Iterator[tuple[int, str, str]]:
    """Each line's number, its word, and its values, counted but not yet parsed."""
    promised, dim, count = None, 0, 0
    for number, line in enumerate(lines(source, encoding), 1):
        # Only ASCII spaces separate: a no-break space can be a word.
        line = line.replace("\t", " ").strip(" ")
        if not line:
            continue
        if "  " in line:
            line = " ".join(filter(None, line.split(" ")))
        if not dim and (header := _HEADER.fullmatch(line)):
            promised, dim = int(header[1]), int(header[2])
            continue
        spaces = line.count(" ")
        dim = dim or spaces
        # A few of GloVe's words have spaces in them, but none of those ends in a number.
        *parts, numbers = line.split(" ", max(spaces - dim, 0) + 1)
        too_many = len(parts) > 1 and _NUMBER.fullmatch(parts[-1])
        if spaces < dim or not dim or too_many:
            raise BertAttnError(
                f"{source.name}:{number}: expected a word and {dim or 'its'} numbers, but found"
                f" {spaces} after the word in {shown(line, 30)}. Give GloVe or word2vec text"
            )
        if not count:
            _vector(numbers, f"{source.name}:{number}")
        count += 1
        yield number, " ".join(parts), numbers
    if promised not in (None, count):
        raise BertAttnError(
            f"{source.name}:1: the header promises {promised:,} vectors, but the file has"
            f" {count:,}. Fetch it again, or remove the header if it was cut on purpose"
        )


def _vector(numbers: str, where: str) -> array.array:
    try:
        vector = array.array("f", map(float, numbers.split(" ")))
        if math.isfinite(sum(vector)):
            return vector
    except (ValueError, OverflowError):
        pass
    raise BertAttnError(
        f"{where}: expected finite numbers after the word, but found {shown(numbers)}."
        " Give GloVe or word2vec text"
    )
