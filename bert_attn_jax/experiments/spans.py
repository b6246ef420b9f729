"""From a word, a phrase or a character offset to its place in a text, and then to its pieces."""

import re
import unicodedata
from itertools import accumulate
from typing import NamedTuple

import tokenizers

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.stream import shown
from bert_attn_jax.model.tokenization.encoded import TRUNCATED, Encoded
from bert_attn_jax.model.tokenization.notes import UNSPACED_LETTER
from bert_attn_jax.model.tokenization.tokenizer import own_space

CUT_OFF = "the source or the target was cut off at --max_length"
_MISSING = "the source or the target is not in the text"


class Unusable(Exception):
    """Of one row. `reason` is what such rows are counted under."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason, self.detail = reason, detail


class Span(NamedTuple):
    start: int
    end: int


def find_span(text: str, phrase: str, offset: int | None, column: str) -> Span:
    """With an offset and no phrase, the word that starts there.

    A phrase must stand whole, and just once. Letter case counts only where it tells two apart.
    """
    if offset is not None and not phrase:
        return _word_at(text, offset, column)
    if not phrase:
        raise Unusable(_MISSING, f"expected a word in {column}, but it is empty")
    pattern = r"\s+".join(map(re.escape, phrase.split()))
    if offset is not None:
        if match := re.compile(pattern, re.IGNORECASE).match(text, offset):
            return Span(*match.span())
        raise Unusable(
            "an offset does not point at its word",
            f"expected {column} {shown(phrase)} at character {offset}, counted from 0, but found"
            f" {shown(text[offset : offset + len(phrase) + 10])}",
        )
    for flags in (re.NOFLAG, re.IGNORECASE):
        spans = (Span(*match.span(1)) for match in re.finditer(f"(?=({pattern}))", text, flags))
        whole = [one for one in spans if not any(_is_inside_word(text, at) for at in one)]
        if len(whole) > 1:
            raise Unusable(
                "the source or the target occurs more than once",
                f"{column} {shown(phrase)} occurs {len(whole)} times, first at characters"
                f" {whole[0].start} and {whole[1].start}. Give the one that is meant in a column"
                f" named {column}_offset",
            )
        if whole:
            return whole[0]
    raise Unusable(_MISSING, f"{column} {shown(phrase)} is not a whole word or phrase of the text")


def _word_at(text: str, offset: int, column: str) -> Span:
    if not text[offset : offset + 1].strip() or _is_inside_word(text, offset):
        raise Unusable(
            "an offset does not point at its word",
            f"expected {column} to start at character {offset}, counted from 0, but no word does",
        )
    end = offset + 1
    while _is_inside_word(text, end):
        end += 1
    return Span(offset, end)


def _is_inside_word(text: str, at: int) -> bool:
    """In a script without spaces, a word may end anywhere."""
    around = text[max(at - 1, 0) : at + 1]
    are_letters = len(around) == 2 and all(unicodedata.category(c)[0] in "LMN" for c in around)
    return are_letters and not UNSPACED_LETTER.search(around)


class AlignedText:
    """An input as one text, and where its pieces lie in that.

    Words are joined with spaces, and the segments of a pair with a line break.
    """

    def __init__(self, row: Sentence, sequence: Encoded, backend: tokenizers.Tokenizer) -> None:
        self._sequence, self._backend = sequence, backend
        cut = sequence.first_segment_words
        words = sequence.words[:cut], sequence.words[cut:]
        segments = [
            row.text or " ".join(row.words or words[0]),
            row.text_pair or " ".join(row.words_pair or words[1]),
        ]
        self.text = "\n".join(filter(None, segments))
        self._words: list[Span] = []
        for at, its in zip((0, len(segments[0]) + 1), words, strict=True):
            for word in its:
                start = self.text.index(word, at)
                self._words.append(Span(start, at := start + len(word)))

    def pieces(self, span: Span) -> tuple[list[int], bool]:
        """Their places in the input, and whether one of them also has text outside the span."""
        sequence, places, covered, straddles = self._sequence, [], span.start, False
        firsts = [0, *accumulate(sequence.row_sizes)]
        is_cut = TRUNCATED in sequence.sentence.notes
        for word, row in zip(self._words, sequence.word_rows, strict=True):
            if word.end <= span.start or span.end <= word.start:
                continue
            own = range(firsts[row], firsts[row + 1])
            is_whole = span.start <= word.start and word.end <= span.end and not is_cut
            extents = [word] * len(own) if is_whole else self._extents(word, own)
            for place, (start, end) in zip(own, extents, strict=False):
                # A bare space belongs to the word after it.
                if start < span.end and (span.start < end or span.start <= start):
                    straddles |= start < span.start or span.end < end
                    # Whatever lies between two words that are both here is blank.
                    if not is_cut or not self.text[covered:start].strip():
                        covered = max(covered, end)
                    places.append(place)
        if is_cut and covered < span.end:
            raise Unusable(CUT_OFF, shown(self.text[slice(*span)]))
        if not places:
            raise Unusable(_MISSING, f"{shown(self.text[slice(*span)])} gives the model no piece")
        return places, straddles

    def _extents(self, word: Span, places: range) -> list[Span]:
        """Of each piece. The word is tokenized again, with the space that gives the same pieces."""
        ids, spelled = self._sequence.ids[places.start : places.stop], self.text[slice(*word)]
        before = self.text[len(self.text[: word.start].rstrip()) : word.start]
        for space in (before, " ", ""):
            space = space.removeprefix(own_space(self._backend))
            found = self._backend.encode(space + spelled, add_special_tokens=False)
            if found.ids and found.ids[: len(ids)] == ids[: len(found.ids)]:
                shift = word.start - len(space)
                return [Span(*(max(at + shift, word.start) for at in one)) for one in found.offsets]
        return [word] * len(ids)
