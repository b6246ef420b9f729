"""What every reader yields. Sentences stream one by one, so a document may be of any length."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Mention(NamedTuple):
    """Words `start` to `end - 1` of a sentence. `entity` is unique within a document."""

    start: int
    end: int
    entity: str


class SenseTag(NamedTuple):
    """A word whose sense is given or asked for."""

    word: int
    lemma: str
    pos: str  # NOUN, VERB, ADJ or ADV
    keys: tuple[str, ...] = ()  # WordNet sense keys; empty until a gold file supplies them
    instance: str = ""  # its name in a key file


# Never changed, but not frozen: that made building one take longer than all the rest of reading it.
@dataclass(slots=True)
class Sentence:
    """One input to the model. Exactly one of `text`, `words` and `tokens` is set.

    Annotations have one entry for each word, and are None where the file has none.
    """

    source: str = ""
    line: int = 0
    # Counts up from 0 through the whole corpus; a new file always starts a new document.
    document: int = 0

    text: str | None = None
    words: tuple[str, ...] | None = None
    tokens: tuple[str, ...] | None = None
    # The second segment, in the same form as the first.
    text_pair: str | None = None
    words_pair: tuple[str, ...] | None = None

    # As in CoNLL: 0 is the root and 1 the first word. No cycles, but there may be several roots.
    heads: tuple[int, ...] | None = None
    relations: tuple[str, ...] | None = None
    upos: tuple[str, ...] | None = None
    xpos: tuple[str, ...] | None = None
    lemmas: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None
    mentions: tuple[Mention, ...] = ()
    senses: tuple[SenseTag, ...] = ()

    # The input's other fields, as JSON values.
    fields: Mapping[str, Any] = field(default_factory=dict)
    # One fixed phrase for each thing that was mended or left out here; a run counts them.
    notes: tuple[str, ...] = ()

    @property
    def where(self) -> str:
        return f"{self.source}:{self.line}" if self.source else "the input"

    @property
    def characters(self) -> int:
        """A measure of size that needs no tokenizer."""
        if self.text is not None:
            return len(self.text) + len(self.text_pair or "") + 1
        parts = (self.words or self.tokens or ()) + (self.words_pair or ())
        return sum(map(len, parts)) + len(parts)

    def skipped(self, reason: str, detail: str = "") -> "Skipped":
        return Skipped(self.source, self.line, reason, detail)


class Skipped(NamedTuple):
    """Stands in the stream where an input was left out. Runs count these by `reason`."""

    source: str
    line: int
    reason: str
    detail: str = ""
