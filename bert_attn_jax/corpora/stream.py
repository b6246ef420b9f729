"""What readers share: the limits, the count of documents, the check of a tree, and bad input."""

from collections.abc import Iterator, Sequence

from bert_attn_jax.corpora.sentence import Sentence, Skipped

# Sizes past which a file is taken to be broken. Each lies far above real use.
# Of a line, a JSON record, a CSV row, a CoNLL sentence, or the text between two XML tags.
MAX_CHARACTERS = 16_000_000
MAX_WORDS = 100_000
# Of JSON values and XML elements.
MAX_NESTING = 100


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


def checked_heads(values: Sequence[object], lines: Sequence[int] | None = None) -> tuple[int, ...]:
    """Heads as numbers, 0 being the root. Several roots pass; a cycle does not.

    `lines` has each word's line, in formats that give a word a line of its own.
    """
    count = len(values)
    heads = tuple(map(_as_number, values))
    for word, head in enumerate(heads):
        if not 0 <= head <= count:
            raise Malformed(
                f"expected the head of word {word + 1} to be a number from 0 (the root) to"
                f" {count}, but found {shown(values[word])}",
                lines[word] if lines else None,
            )
    # Each walk towards the root stops at the first word that any walk has passed.
    walk_through = [0] * (count + 1)
    walk_through[0] = -1
    for start in range(1, count + 1):
        word = start
        while not walk_through[word]:
            walk_through[word] = start
            word = heads[word - 1]
        if walk_through[word] == start:
            raise Malformed(
                f"expected a tree, but the heads form a cycle through word {word}",
                lines[word - 1] if lines else None,
            )
    return heads


def _as_number(value: object) -> int:
    """-1 for anything that is not a whole number."""
    if isinstance(value, str):
        return int(value) if value.isdecimal() and len(value) < 10 else -1
    if isinstance(value, float):
        return int(value) if value.is_integer() else -1
    return value if type(value) is int else -1
