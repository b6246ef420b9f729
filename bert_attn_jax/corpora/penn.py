"""The Penn Treebank's escapes, read as the characters that they stand for."""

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
    """Pieces are left alone, since they are the model's own."""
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
