"""Finds where words occur in a corpus, and keeps a seeded sample of each word's occurrences."""

import dataclasses
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.model.tokenization.alignment import split_text

_CONTEXT_WORD = re.compile(r"[^\W\d_][\w\u0300-\u036f\u064b-\u065f\u0900-\u0dff]*")


class Occurrence(NamedTuple):
    """Word `position` of `sentence`, shown to people as `text[start:end]`."""

    sentence: Sentence
    position: int
    text: str
    start: int
    end: int
    sense: str | None = None
    pos: str | None = None

    def context(self) -> set[str]:
        """The sentence's other words, in lower case."""
        around = f"{self.text[: self.start]} {self.text[self.end :]}".lower()
        return set(_CONTEXT_WORD.findall(around)) - {self.text[self.start : self.end].lower()}


class Finder:
    """Matches whole words, whatever their case: by form, or by the corpus's own lemmas."""

    def __init__(self, words: Sequence[str], by_lemma: bool) -> None:
        self._by_lemma = by_lemma
        self._numbers = {plain(word): number for number, word in enumerate(words)}
        self._patterns = [re.compile(re.escape(word), re.IGNORECASE) for word in words]
        # A sentence that could be searched: one with lemmas, if those are asked for.
        self.searched = False

    def find(self, sentence: Sentence) -> Iterator[tuple[int, Occurrence]]:
        """Each occurrence, with the number of its word. A pair's segments are searched singly."""
        for text in (sentence.text, sentence.text_pair):
            if text and not self._by_lemma:
                self.searched = True
                yield from self._in_text(sentence, text)
        if sentence.words:
            yield from self._in_words(sentence)
        if sentence.words_pair:
            second = Sentence(sentence.source, sentence.line, words=sentence.words_pair)
            yield from self._in_words(second)

    def _in_text(self, sentence: Sentence, text: str) -> Iterator[tuple[int, Occurrence]]:
        for number, pattern in enumerate(self._patterns):
            for match in pattern.finditer(text):
                start, end = match.span()
                if _is_boundary(text, start) and _is_boundary(text, end):
                    # The word gets a row of its own, apart from any punctuation that touches it.
                    before = split_text(text[:start])
                    words = (*before, match[0], *split_text(text[end:]))
                    own = Sentence(sentence.source, sentence.line, words=words)
                    yield number, Occurrence(own, len(before), text, start, end)

    def _in_words(self, sentence: Sentence) -> Iterator[tuple[int, Occurrence]]:
        words = sentence.words or ()
        tags = {tag.word: tag for tag in sentence.senses}
        names = dict(enumerate(words))
        if self._by_lemma:
            names = dict(enumerate(sentence.lemmas or ())) | {n: t.lemma for n, t in tags.items()}
        self.searched |= bool(names)
        for position, name in names.items():
            if (number := self._numbers.get(plain(name))) is None:
                continue
            tag, parts_of_speech = tags.get(position), sentence.upos or sentence.xpos
            start = sum(len(word) + 1 for word in words[:position])
            yield (
                number,
                Occurrence(
                    Sentence(sentence.source, sentence.line, words=words),
                    position,
                    " ".join(words),
                    start,
                    start + len(words[position]),
                    sense=tag.keys[0] if tag and tag.keys else None,
                    pos=tag.pos if tag else parts_of_speech[position] if parts_of_speech else None,
                ),
            )


def plain(word: str) -> str:
    """How words are compared. WordNet writes the spaces of a lemma as underscores."""
    return word.lower().replace("_", " ")


def _is_boundary(text: str, at: int) -> bool:
    return at in (0, len(text)) or not all(map(_joins_neighbours, text[at - 1 : at + 1]))


def _joins_neighbours(character: str) -> bool:
    # Chinese is written without spaces, and BERT takes each of its characters for a word.
    is_ideograph = unicodedata.name(character, "").startswith("CJK ")
    return unicodedata.category(character)[0] in "LMN" and not is_ideograph


@dataclasses.dataclass
class Reservoir:
    """A uniform sample of at most `size` of the occurrences that it is offered."""

    size: int
    random: np.random.Generator
    found: int = 0
    _kept: list[tuple[int, Occurrence]] = dataclasses.field(default_factory=list)

    def offer(self, occurrence: Occurrence) -> None:
        self.found += 1
        if len(self._kept) < self.size:
            self._kept.append((self.found, occurrence))
        elif (slot := self.random.integers(self.found)) < self.size:
            self._kept[slot] = (self.found, occurrence)

    def sample(self) -> list[Occurrence]:
        """In the corpus's order."""
        return [occurrence for _, occurrence in sorted(self._kept, key=lambda kept: kept[0])]
