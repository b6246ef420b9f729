"""What the probes learn from a gold dependency tree."""

import functools
import unicodedata
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.geometry.tree_embeddings import path_lengths

# Quotes, comma, period, colon and brackets, the last in each of their spellings.
_PENN_PUNCTUATION = frozenset(
    {"``", "''", ",", ".", ":", "(", ")", "-LRB-", "-RRB-", "-LSB-", "-RSB-", "-LCB-", "-RCB-"}
)
PUNCTUATION_RELATION = "punct"


@dataclass(frozen=True, eq=False)
class Tree:
    """`heads` are as in CoNLL. Distances and depths need exactly one root."""

    heads: tuple[int, ...]
    is_punctuation: Bool[np.ndarray, " word"]

    @classmethod
    def of(cls, sentence: Sentence) -> "Tree":
        assert sentence.heads is not None
        return cls(sentence.heads, punctuation(sentence))

    @functools.cached_property
    def distances(self) -> Int[np.ndarray, "word word"]:
        return path_lengths(self.heads).astype(np.int16)

    @property
    def depths(self) -> Int[np.ndarray, " word"]:
        return self.distances[self.heads.index(0)]


def punctuation(sentence: Sentence) -> Bool[np.ndarray, " word"]:
    """By UPOS; without it, by Penn tags; without any tags, by relation, or else by characters."""
    if sentence.upos is not None:
        return np.array([tag == "PUNCT" for tag in sentence.upos])
    if sentence.xpos is not None:
        return np.array([tag in _PENN_PUNCTUATION for tag in sentence.xpos])
    if sentence.relations is not None:
        return attached_as_punctuation(sentence)
    return np.array([is_all_punctuation(word) for word in sentence.words or ()])


def attached_as_punctuation(sentence: Sentence) -> Bool[np.ndarray, " word"]:
    relations = sentence.relations or ("",) * len(sentence.words or ())
    return np.array([name.partition(":")[0].lower() == PUNCTUATION_RELATION for name in relations])


def is_all_punctuation(word: str) -> bool:
    return bool(word) and all(unicodedata.category(c)[0] == "P" or c == "`" for c in word)
