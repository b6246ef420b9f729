"""A sentence as the encoder takes it: its words' pieces, cut to fit, among the special tokens."""

import dataclasses
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from bert_attn_jax.corpora.sentence import Mention, Sentence

Pieces = tuple[int, ...]

TRUNCATED = "truncated to --max_length"
SPLIT = "split at --max_length"


class Segments(NamedTuple):
    """An input's words with their pieces, before the outer special tokens are added."""

    sentence: Sentence
    words: tuple[str, ...]
    pieces: list[Pieces]
    first_segment_words: int
    separators: Pieces
    first_word: int = 0

    @property
    def is_pair(self) -> bool:
        return bool(self.separators) or self.first_segment_words < len(self.words)


@dataclass(slots=True)
class Encoded:
    """Piece ids, and how they group into rows: one for each word and each special token.

    The rows are `opening` special tokens, the first segment's words, `separators` special tokens,
    the second segment's words, and the special tokens that close the input.
    """

    sentence: Sentence
    ids: list[int]
    row_sizes: list[int]
    # Both segments' words. If the input was cut, only those that are here.
    words: tuple[str, ...]
    opening: int
    first_segment_words: int
    separators: int
    # Segment ids are 1 from this piece on.
    ones_from: int
    # The input's position in its corpus, counting skipped inputs too.
    index: int = 0
    # Where a part of a split input starts.
    first_word: int = 0
    # For gradients: the id to predict at each piece, or -1.
    targets: list[int] | None = None

    @property
    def word_rows(self) -> list[int]:
        middle, end = self.opening + self.first_segment_words, self._closing_row
        return [*range(self.opening, middle), *range(middle + self.separators, end)]

    @property
    def special_rows(self) -> list[int]:
        middle = self.opening + self.first_segment_words
        closing = range(self._closing_row, len(self.row_sizes))
        return [*range(self.opening), *range(middle, middle + self.separators), *closing]

    @property
    def _closing_row(self) -> int:
        return self.opening + len(self.words) + self.separators


class SpecialTokens(NamedTuple):
    """The ids that a tokenizer adds to an input: `opening A separating B closing`.

    BERT has `[CLS] A [SEP] B [SEP]`, and RoBERTa `<s> A </s> </s> B </s>`. Any of the three may be
    empty, as in a decoder. An input of one segment has nothing to separate.
    """

    opening: Pieces = ()
    separating: Pieces = ()
    closing: Pieces = ()

    def frame(self, segments: Segments, index: int = 0, segment_ids: str = "zeros") -> Encoded:
        """With `segment_ids="pairs"`, they are 1 for the second segment and all that follows it."""
        sentence, words, pieces, first, separators, first_word = segments
        before = [*zip(self.opening), *pieces[:first], *zip(separators)]
        rows = [*before, *pieces[first:], *zip(self.closing)]
        ids = list(chain.from_iterable(rows))
        ones_from = 0 if segment_ids == "ones" else len(ids)
        if segment_ids == "pairs" and segments.is_pair:
            ones_from = sum(map(len, before))
        layout = len(self.opening), first, len(separators), ones_from
        return Encoded(sentence, ids, list(map(len, rows)), words, *layout, index, first_word)

    def inside(self, ids: Pieces) -> range:
        """Where the words lie among ids that may have the opening and the closing tokens."""
        start, end = len(self.opening), len(ids) - len(self.closing)
        return range(
            start if ids[:start] == self.opening else 0,
            end if ids[end:] == self.closing else len(ids),
        )


def truncate(segments: Segments, room: int) -> Segments:
    """Keeps `room` pieces, so the last word may be cut. A pair loses from its longer segment."""
    cut = segments.first_segment_words
    first, second = segments.pieces[:cut], segments.pieces[cut:]
    first_size, second_size = sum(map(len, first)), sum(map(len, second))
    shorter = min(first_size, second_size, room // 2)
    first_room = room - shorter if first_size > second_size else shorter
    first, second = _leading(first, first_room), _leading(second, room - first_room)
    words = segments.words[: len(first)] + segments.words[cut : cut + len(second)]
    sentence = _part(segments.sentence, words[: len(first)], 0, (TRUNCATED,))
    sentence = dataclasses.replace(sentence, words_pair=words[len(first) :] or None)
    return Segments(sentence, words, first + second, len(first), segments.separators)


def split(segments: Segments, room: int) -> list[Segments]:
    """Consecutive parts, cut between words. Only a word too long for a part loses pieces."""
    starts, used = [0], 0
    for position, pieces in enumerate(segments.pieces):
        if used and used + len(pieces) > room:
            starts.append(position)
            used = 0
        used += len(pieces)
    parts = []
    for start, end in zip(starts, [*starts[1:], len(segments.words)], strict=True):
        words = segments.words[start:end]
        notes = (SPLIT,) * (start == 0) + (TRUNCATED,) * (len(segments.pieces[start]) > room)
        sentence = _part(segments.sentence, words, start, notes)
        kept = _leading(segments.pieces[start:end], room)
        parts.append(Segments(sentence, words, kept, len(words), (), start))
    return parts


def _leading(words: list[Pieces], room: int) -> list[Pieces]:
    kept = []
    for pieces in words:
        if room <= 0:
            break
        kept.append(pieces[:room])
        room -= len(pieces)
    return kept


def _part(
    sentence: Sentence, words: tuple[str, ...], start: int, notes: tuple[str, ...]
) -> Sentence:
    """Words from `start` on, with the annotations that still hold. A tree does not."""
    end = start + len(words)
    tags: dict[str, Any] = {
        name: values[start:end]
        for name in ("upos", "xpos", "lemmas", "features")
        if (values := getattr(sentence, name)) is not None
    }
    return Sentence(
        source=sentence.source,
        line=sentence.line,
        document=sentence.document,
        words=words,
        mentions=tuple(
            Mention(mention.start - start, mention.end - start, mention.entity)
            for mention in sentence.mentions
            if start <= mention.start and mention.end <= end
        ),
        senses=tuple(
            tag._replace(word=tag.word - start)
            for tag in sentence.senses
            if start <= tag.word < end
        ),
        fields=sentence.fields,
        notes=(sentence.notes if start == 0 else ()) + notes,
        **tags,
    )
