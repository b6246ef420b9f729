"""Gives the punctuation of plain text rows of its own. The pieces stay as they are."""

import bisect
import itertools
from collections.abc import Collection

import tokenizers

from bert_attn_jax.corpora.punctuation import treebank_words
from bert_attn_jax.model.tokenization.encoded import Pieces, Segments
from bert_attn_jax.model.tokenization.word_pieces import MOST_CHARACTERS, SPACES

_MOST_REMEMBERED = 60_000

# A word and its pieces.
Part = tuple[str, Pieces]


class PunctuationCutter:
    def __init__(self, backend: tokenizers.Tokenizer, whole: Collection[str]) -> None:
        self._backend, self._whole = backend, whole
        self._known: dict[tuple[str, Pieces], list[Part]] = {}

    def cut(self, segments: Segments, spaced: list[str]) -> Segments:
        """`spaced` are its words with the spaces that they have in the text."""
        if len(self._known) > _MOST_REMEMBERED:
            self._known.clear()
        parts = []
        for key in zip(spaced, segments.pieces, strict=True):
            if key not in self._known:
                self._known[key] = self._parts(*key)
            parts.append(self._known[key])
        first = sum(map(len, parts[: segments.first_segment_words]))
        flat = list(itertools.chain.from_iterable(parts))
        words, pieces = tuple(word for word, _ in flat), [ids for _, ids in flat]
        return segments._replace(words=words, pieces=pieces, first_segment_words=first)

    def _parts(self, spaced: str, ids: Pieces) -> list[Part]:
        """A cut that would fall inside a piece is not made."""
        word = spaced.strip(SPACES)
        cut = treebank_words(word, self._whole) if len(word) <= MOST_CHARACTERS else ()
        if len(cut) < 2 or "".join(cut) != word or not (spans := self._spans(spaced, word, ids)):
            return [(word, ids)]
        places = [(0, 0)]
        for at in itertools.accumulate(map(len, cut[:-1])):
            piece = bisect.bisect_left([start for start, _ in spans], at)
            if places[-1][1] < piece < len(ids) and 0 < spans[piece - 1][1] <= at < spans[piece][1]:
                places.append((at, piece))
        pairs = itertools.pairwise([*places, (len(word), len(ids))])
        return [(word[a:b], ids[i:j]) for (a, i), (b, j) in pairs]

    def _spans(self, spaced: str, word: str, ids: Pieces) -> list[tuple[int, int]]:
        """Where in the word each piece lies. A space before it is at 0 or less."""
        for text in (spaced, f" {word}", word):
            found = self._backend.encode(text, add_special_tokens=False)
            if tuple(found.ids) == ids:
                shift = text.index(word)
                # SentencePiece gives its own mark of a space the place of the first character.
                return [
                    (0, 0) if token == "▁" and start <= shift else (start - shift, end - shift)
                    for token, (start, end) in zip(found.tokens, found.offsets, strict=True)
                ]
        return []
