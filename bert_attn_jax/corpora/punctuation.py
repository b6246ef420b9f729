"""Text → words as a treebank has them, apart from their punctuation."""

import re
import unicodedata
from collections.abc import Collection

_CLITIC = re.compile(r"(.+?)(n['’]t|['’](?:s|m|d|re|ve|ll))", re.IGNORECASE)
_INITIALS = re.compile(r"(?:[^\W\d_]\.){2,}")
_RUN = re.compile(r"((.)\2*)")


def is_all_punctuation(word: str) -> bool:
    return bool(word) and all(unicodedata.category(c)[0] == "P" or c == "`" for c in word)


def treebank_words(text: str, whole: Collection[str] = ()) -> tuple[str, ...]:
    """Cuts at spaces, then parts punctuation and English clitics from the edges of each word.

    In a treebank, "mat." and "don't" are two words each. Each of
    `whole`, such as [MASK], is a word wherever it stands.
    """
    if present := sorted((one for one in whole if one in text), key=len, reverse=True):
        parts = re.split(f"({'|'.join(map(re.escape, present))})", text)
        cut = ((part,) if at % 2 else treebank_words(part) for at, part in enumerate(parts))
        return tuple(word for words in cut for word in words)
    words: list[str] = []
    for chunk in text.split():
        start, end = 0, len(chunk)
        while start < end and is_all_punctuation(chunk[start]):
            start += 1
        while start < end and is_all_punctuation(chunk[end - 1]):
            end -= 1
        if _CLITIC.fullmatch(f"x{chunk}") and start == 1:
            start = 0
        if _INITIALS.fullmatch(chunk[start : end + 1]):
            end += 1
        clitic = _CLITIC.fullmatch(chunk[start:end])
        words += [run for run, _ in _RUN.findall(chunk[:start])]
        words += clitic.groups() if clitic else [chunk[start:end]] * (start < end)
        words += [run for run, _ in _RUN.findall(chunk[end:])]
    return tuple(words)
