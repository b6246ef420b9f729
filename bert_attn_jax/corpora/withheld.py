"""Treebanks whose licence keeps the words out, and leaves a filler in the place of each."""

import re

from bert_attn_jax.corpora.sentence import Sentence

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
