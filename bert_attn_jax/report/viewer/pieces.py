"""The pieces of a byte-level vocabulary, such as Ġcaf and Ã©, as the text that they stand for."""

import codecs
import itertools
import unicodedata
from collections.abc import Sequence

_SPACE = "␣"
# GPT-2's spelling of bytes: the printable ones of Latin-1 as they are, and the rest from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = sorted(set(range(0x100)) - set(_PRINTABLE))
_BYTES = {chr(b): b for b in _PRINTABLE} | {chr(0x100 + at): b for at, b in enumerate(_OTHERS)}


def readable_input(pieces: Sequence[str]) -> list[str]:
    """A whole input's pieces, whose words are not known. Only bytes mark a space as Ġ."""
    if not any(piece.startswith("Ġ") for piece in pieces):
        return list(pieces)
    spelled = bytes(_BYTES.get(character, 0) for character in "".join(pieces))
    return readable_pieces(pieces, spelled.decode(errors="ignore"))


def readable_pieces(pieces: Sequence[str], word: str) -> list[str]:
    """One word's pieces. A character that is cut is shown in each piece, with … where it goes on.

    A store doesn't name its tokenizer, so pieces count as bytes only if those spell the word.
    """
    try:
        parts = [bytes(map(_BYTES.__getitem__, piece)) for piece in pieces]
        # A truncated input may end within a word, and even within a character.
        text = codecs.getincrementaldecoder("utf-8")().decode(b"".join(parts))
    except (KeyError, UnicodeDecodeError):
        return list(pieces)
    spelled, given = (unicodedata.normalize("NFD", one.strip()) for one in (text, word))
    if not (given.startswith(spelled) and (spelled or text.startswith(" "))):
        return list(pieces)
    owners = [at for at, character in enumerate(text) for _ in character.encode()]
    labels = []
    for start, end in itertools.pairwise([0, *itertools.accumulate(map(len, parts))]):
        own = owners[start:end]
        shown = text[own[0] : own[-1] + 1].replace(" ", _SPACE) if own else ""
        goes_back = bool(own) and owners.index(own[0]) < start
        goes_on = end > len(owners) or (bool(own) and own[-1] in owners[end : end + 1])
        labels.append("…" * goes_back + shown + "…" * goes_on)
    return labels
