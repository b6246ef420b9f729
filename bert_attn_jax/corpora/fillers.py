"""What treebanks write in the place of a word: an escape, or a filler for withheld text."""

import dataclasses
import re

from bert_attn_jax.corpora.sentence import Sentence

UNESCAPED = "Penn escapes read as characters"

_CHARACTERS = {
    "-LRB-": "(",
    "-RRB-": ")",
    "-LSB-": "[",
    "-RSB-": "]",
    "-LCB-": "{",
    "-RCB-": "}",
    "``": '"',
    "''": '"',
    "`": "'",
    "\\/": "/",
    "\\*": "*",
}
# A single backtick is a quote only as a word of its own.
_ESCAPE = re.compile(r"-[LR][RSC]B-|-[lr][rsc]b-|``|''|(?<!\S)`(?!\S)|\\[/*]")


def unescaped(sentence: Sentence) -> Sentence:
    """Reads the Penn Treebank's escapes. Pieces are left alone, as they are the model's own."""
    changes: dict = {}
    for name in ("text", "text_pair", "words", "words_pair"):
        if (old := getattr(sentence, name)) is not None:
            new = _unescape(old) if isinstance(old, str) else tuple(map(_unescape, old))
            if new != old:
                changes[name] = new
    if not changes:
        return sentence
    return dataclasses.replace(sentence, notes=(*sentence.notes, UNESCAPED), **changes)


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: _CHARACTERS[match[0].upper()], text)


WITHHELD = "the text is withheld: every word is a filler such as _"
RESTORE = "Fill in the words as the corpus's README says"

# OntoNotes' skeleton files have [WORD].
_FILLER = re.compile(r"_+|\[WORD]")
_SYMBOL_TAGS = frozenset({"PUNCT", "SYM", "NFP", "X"})


def is_withheld(sentence: Sentence, *, after_withheld: bool) -> bool:
    """A sentence that really is a rule of underscores is tagged as symbols, or is one word."""
    words = sentence.words
    if not words or not all(map(_FILLER.fullmatch, words)):
        return False
    if tags := sentence.upos or sentence.xpos:
        return after_withheld or not _SYMBOL_TAGS.issuperset(tags)
    return after_withheld or len(words) > 1
