"""What readers share: the count of documents, and the way to report a malformed sentence."""

from collections.abc import Iterator

from bert_attn_jax.corpora.sentence import Sentence, Skipped

Stream = Iterator[Sentence | Skipped]

# A reader yields a Skipped with this reason; the corpus decides whether that stops the run.
MALFORMED = "malformed"
EMPTY = "empty input"


class Malformed(Exception):
    """A fault that spoils one sentence, and leaves the rest of its file readable."""

    def __init__(self, detail: str, line: int | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.line = line

    def skipped(self, source: str, line: int) -> Skipped:
        return Skipped(source, self.line or line, MALFORMED, self.detail)


class Documents:
    """Numbers documents without gaps, however many boundaries stand in a row."""

    def __init__(self) -> None:
        self._number = -1
        self._ended = True

    def end(self) -> None:
        self._ended = True

    def current(self) -> int:
        if self._ended:
            self._number += 1
            self._ended = False
        return self._number


def shown(value: object, width: int = 50) -> str:
    """A user's value as it stands in a message: short, on one line, with no control characters."""
    text = repr(value[: width + 1] if isinstance(value, str) else value)
    return text if len(text) <= width + 2 else text[:width] + "…"
