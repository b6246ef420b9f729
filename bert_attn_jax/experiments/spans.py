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

_MISPLACED = "an offset does not point at its word"


class Unusable(Exception):
    """Of one row. `reason` is what such rows are counted under."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason, self.detail = reason, detail


class Span(NamedTuple):
    start: int
    end: int


def find_span(text: str, phrase: str, offset: int | None, column: str) -> tuple[Span, bool]:
    """Its place, and whether only letter case told it from another occurrence.

    A phrase must stand whole, and at its offset or else just once. With an offset and no phrase,
    it is the word that starts there.
    """
    if offset is not None and not phrase:
        return _word_at(text, offset, column), False
    if not phrase:
        raise Unusable(_MISSING, f"expected a word in {column}, but it is empty")
    found = _occurrences(text, phrase, re.IGNORECASE)
    if offset is not None:
        if there := [one for one in found if one.start == offset]:
            return there[0], False
        elsewhere = f". It starts at {', '.join(str(one.start) for one in found[:5])}" * bool(found)
        raise Unusable(
            _MISPLACED,
            f"expected {column} {shown(phrase)} as a whole word at character {offset}, counted from"
            f" 0, but found {shown(text[offset : offset + len(phrase) + 10])}{elsewhere}",
        )
    if not (best := _occurrences(text, phrase, re.NOFLAG) or found):
        raise Unusable(
            _MISSING, f"{column} {shown(phrase)} is not a whole word or phrase of the text"
        )
    if len(best) > 1:
        raise Unusable(
            "the source or the target occurs more than once",
            f"{column} {shown(phrase)} occurs {len(best)} times, first at characters"
            f" {best[0].start} and {best[1].start}. Give the one that is meant in a column named"
            f" {column}_offset",
        )
    return best[0], len(found) > 1


def _occurrences(text: str, phrase: str, flags: re.RegexFlag) -> list[Span]:
    """As whole words, with any spacing, either apostrophe and either form of an accent."""
    forms = dict.fromkeys([phrase, *(unicodedata.normalize(f, phrase) for f in ("NFC", "NFD"))])
    pattern = "|".join(r"\s+".join(map(re.escape, form.split())) for form in forms)
    pattern = re.sub("['’]", "['’]", pattern)
    spans = (Span(*match.span(1)) for match in re.finditer(f"(?=({pattern}))", text, flags))
    return [one for one in spans if not any(_is_inside_word(text, at) for at in one)]


def _word_at(text: str, offset: int, column: str) -> Span:
    if not text[offset : offset + 1].strip() or _is_inside_word(text, offset):
        raise Unusable(
            _MISPLACED,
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

    def __init__(
        self, row: Sentence, sequence: Encoded, backend: tokenizers.Tokenizer, space_mark: str
    ) -> None:
        self._sequence, self._backend, self._space_mark = sequence, backend, space_mark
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
        if not (places := self._without_blank_ends(places)):
            raise Unusable(_MISSING, f"{shown(self.text[slice(*span)])} gives the model no piece")
        return places, straddles

    def _without_blank_ends(self, places: list[int]) -> list[int]:
        """Line breaks and further spaces are no part of a word. The one space before it is."""
        ids, backend = self._sequence.ids, self._backend
        spoken = [at for at in places if backend.decode([ids[at]], False).strip()]
        if not spoken:
            return []
        first = spoken[0]
        before, own = (backend.id_to_token(ids[at]) or "" for at in (first - 1, first))
        first -= before == self._space_mark and not own.startswith(self._space_mark)
        return [at for at in places if first <= at <= spoken[-1]]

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
