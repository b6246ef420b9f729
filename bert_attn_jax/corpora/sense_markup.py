"""The elements of sense-tagged corpora, whether they come from SemCor's SGML or from XML."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from bert_attn_jax.corpora import stream
from bert_attn_jax.corpora.sentence import SenseTag, Sentence, Skipped
from bert_attn_jax.corpora.stream import EMPTY, Documents, Malformed, shown
from bert_attn_jax.corpora.wordnet import SENSE_KEY, part_of_speech, plain_key
from bert_attn_jax.errors import BertAttnError

WORD_ELEMENTS = frozenset({"wf", "punc", "instance"})
_SENTENCE_ELEMENTS = ("s", "sentence")
_DOCUMENT_ELEMENTS = ("context", "text", "document")

BAD_KEY = "sense tag left out: it has no lemma, or no valid sense key"

# Universal tags, Penn tags and WordNet's letters.
_PARTS_OF_SPEECH = (
    ("NOUN", re.compile(r"NOUN|PROPN|N|NN\w*")),
    ("VERB", re.compile(r"VERB|AUX|V|VB\w*")),
    ("ADJ", re.compile(r"ADJ|[AJS]|JJ\w*")),
    ("ADV", re.compile(r"ADV|R|RB\w*")),
)


class Word(NamedTuple):
    """A word apart from its place; its tag has no position yet."""

    text: str
    tag: SenseTag | None = None
    note: str = ""
    fault: str = ""


def read_word(element: str, attributes: Mapping[str, str], text: str) -> Word:
    """`_` joins the parts of a compound, and is read as a space unless it is the whole word."""
    text = " ".join(text.replace("_", " ").split()) or text.strip()
    if element == "word":
        return _ufsac_word(attributes, text)
    if element != "instance" and "lexsn" not in attributes:
        return Word(text)
    lemma = "_".join(attributes.get("lemma", "").lower().split())
    if element != "instance":
        keys = tuple(plain_key(f"{lemma}%{sense}") for sense in attributes["lexsn"].split(";"))
        if not SENSE_KEY.fullmatch(keys[0]):
            return Word(text, note=BAD_KEY)
        return Word(text, SenseTag(0, lemma, part_of_speech(keys[0]), keys))
    given = attributes.get("pos", "").strip().upper()
    pos = next((pos for pos, tags in _PARTS_OF_SPEECH if tags.fullmatch(given)), None)
    if pos and lemma and (name := attributes.get("id", "").strip()):
        return Word(text, SenseTag(0, lemma, pos, (), name))
    return Word(
        text,
        fault="expected an instance to have an id, a lemma, and NOUN, VERB, ADJ or ADV as its"
        f" pos, but found {shown(dict(attributes), 80)}",
    )


def _ufsac_word(attributes: Mapping[str, str], text: str) -> Word:
    keys = tuple(map(plain_key, attributes.get("wn30_key", "").split(";")))
    if not SENSE_KEY.fullmatch(keys[0]):
        is_tagged = any(name.endswith("_key") for name in attributes)
        return Word(text, note=BAD_KEY * is_tagged)
    lemma = keys[0].partition("%")[0]
    return Word(text, SenseTag(0, lemma, part_of_speech(keys[0]), keys, attributes.get("id", "")))


class SenseSentences:
    """Takes a file's elements in order, and collects the sentences that they complete."""

    def __init__(self, source: str, documents: Documents) -> None:
        self._source = source
        self._documents = documents
        self._document_name = ""
        self._finished: list[Sentence | Skipped] = []
        self._line = 0  # Where the open sentence starts; 0 between sentences.
        self._fault: Skipped | None
        self._begin("")

    def take(self) -> list[Sentence | Skipped]:
        finished, self._finished = self._finished, []
        return finished

    def start(self, name: str, attributes: Mapping[str, str], line: int) -> None:
        if name in _DOCUMENT_ELEMENTS:
            self.end_of_sentences()
            self._documents.end()
            self._document_name = attributes.get("id" if name == "document" else "filename", "")
        elif name in _SENTENCE_ELEMENTS:
            self.end_of_sentences()
            self._line = line
            number = attributes.get("snum", f"line{line}")
            self._begin(attributes.get("id") or f"{self._document_name}.s{number}")

    def end(self, name: str) -> None:
        if name in _SENTENCE_ELEMENTS and self._line:
            self._finished.append(self._sentence())
            self._line = 0

    def end_of_sentences(self) -> None:
        if self._line:
            self.fault("expected this sentence to be closed, but found no end tag", self._line)
            self.end("s")

    def word(self, word: Word, line: int) -> None:
        if not self._line:
            self.fault(f"expected a sentence around the word {shown(word.text)}", line)
            return
        if word.tag:
            _, lemma, pos, keys, name = word.tag
            name = name or f"{self._name}.t{len(self._tags):03d}"
            self._tags.append(SenseTag(len(self._words), lemma, pos, keys, name))
        elif word.fault:
            self.fault(word.fault, line)
        elif word.note:
            self._notes.append(word.note)
        self._words.append(word.text)
        self._size += len(word.text)
        if len(self._words) > stream.MAX_WORDS or self._size > stream.MAX_CHARACTERS:
            raise BertAttnError(
                f"{self._source}:{self._line}: this sentence is longer than the limit of"
                f" {stream.MAX_WORDS:,} words or {stream.MAX_CHARACTERS:,} characters. Split it"
            )

    def stray_text(self, text: str, line: int) -> None:
        self.fault(f"expected each word in an element such as <wf>, but found {shown(text)}", line)

    def fault(self, detail: str, line: int) -> None:
        skipped = Malformed(detail).skipped(self._source, line)
        if self._line:
            self._fault = self._fault or skipped
        else:
            self._finished.append(skipped)

    def _begin(self, name: str) -> None:
        self._name = name
        self._words: list[str] = []
        self._size = 0
        self._tags: list[SenseTag] = []
        self._notes: list[str] = []
        self._fault = None

    def _sentence(self) -> Sentence | Skipped:
        if self._fault or not self._words:
            return self._fault or Skipped(self._source, self._line, EMPTY)
        return Sentence(
            source=self._source,
            line=self._line,
            document=self._documents.current(),
            words=tuple(self._words),
            senses=tuple(self._tags),
            fields={"sent_id": self._name},
            notes=tuple(self._notes),
        )
