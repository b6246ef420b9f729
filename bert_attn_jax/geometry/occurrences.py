"""Finds where words occur in a corpus, and encodes a seeded sample of each one's occurrences."""

import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bert_attn_jax.corpora.sentence import SenseTag, Sentence, Skipped
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.geometry.outliers import caution_of_outliers
from bert_attn_jax.geometry.projection import FEWEST_POINTS
from bert_attn_jax.model.tokenization.alignment import split_text
from bert_attn_jax.progress import Progress
from bert_attn_jax.results.geometry import Context
from bert_attn_jax.runs.features import features
from bert_attn_jax.runs.run import Run
from bert_attn_jax.settings.geometry import AtlasSettings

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

    def context(self, *, causal: bool = False) -> set[str]:
        """The sentence's other words, in lower case. A decoder has seen only the earlier ones."""
        around = f"{self.text[: self.start]} {'' if causal else self.text[self.end :]}".lower()
        return set(_CONTEXT_WORD.findall(around)) - {self.text[self.start : self.end].lower()}

    def described(self) -> Context:
        return {
            "text": self.text,
            "start": self.start,
            "end": self.end,
            "position": self.position,
            "sense": self.sense,
            "pos": self.pos,
            "source": self.sentence.source,
            "line": self.sentence.line,
        }


def witnesses(occurrences: Sequence[Occurrence], *, causal: bool) -> list[str]:
    """Each one's sentence. To a decoder, those that are alike up to the word are one sentence."""
    if not causal:
        return [one.text for one in occurrences]
    first: dict[str, str] = {}
    return [first.setdefault(one.text[: one.end], one.text) for one in occurrences]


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
            own = Sentence(sentence.source, sentence.line, words=words)
            sense = tag.keys[0] if tag and tag.keys else None
            pos = tag.pos if tag else parts_of_speech[position] if parts_of_speech else None
            end = start + len(words[position])
            yield number, Occurrence(own, position, " ".join(words), start, end, sense, pos)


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


def search(
    settings: AtlasSettings, items: Iterable[Sentence | Skipped], first_file: str
) -> tuple[dict[str, Reservoir], list[Skipped]]:
    words = list({plain(w): w for w in (str(one).strip() for one in settings.words) if w}.values())
    if not words:
        raise BertAttnError("--words names no word. Give some, as in --words=bank,light")
    finder, skipped = Finder(words, settings.match == "lemma"), []
    # Seeded by the word, so that its sample is the same whatever other words are asked for.
    reservoirs = [
        Reservoir(settings.occurrences, np.random.default_rng([settings.seed, *map(ord, plain(w))]))
        for w in words
    ]
    with Progress("searching", None, unit="inputs", enabled=settings.progress, delay=3) as progress:
        for item in items:
            progress.advance()
            if isinstance(item, Skipped):
                skipped.append(item)
            elif item.tokens is not None:
                skipped.append(item.skipped("it has pieces, but no words or text to search"))
            else:
                for number, occurrence in finder.find(item):
                    reservoirs[number].offer(occurrence)
    if not finder.searched:
        needed = "lemmas, for --match=lemma" if settings.match == "lemma" else "words or text"
        raise BertAttnError(f"expected {needed}, but {first_file} has none")
    return dict(zip(words, reservoirs, strict=True)), skipped


def encode_sample(
    run: Run, word: str, sample: Sequence[Occurrence], layers: Sequence[int]
) -> tuple[list[Occurrence], list[Float[np.ndarray, "layer dim"]]]:
    """Those of the occurrences that the model can reach, with their vectors."""
    if len(sample) < FEWEST_POINTS:
        return list(sample), []
    # A tag marks the one position whose vectors are stored.
    inputs: list[Sentence] = [
        dataclasses.replace(one.sentence, senses=(SenseTag(one.position, "", ""),))
        for one in sample
    ]
    store = features(run, word, inputs, hidden_layers=layers, tagged_only=True)
    caution_of_outliers(run, repr(word), store)
    vectors = {item.index: item.hidden[:, 0].copy() for item in store if item.hidden.shape[1]}
    cut_off = len({item.index for item in store}) - len(vectors)
    run.account.note(word, {"an occurrence lies past the end of its truncated input": cut_off})
    return [sample[index] for index in vectors], list(vectors.values())
