"""The corpora of a probe's run, and the sets that are scored: dev, test, and each part of test."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from bert_attn_jax.corpora.corpus import Corpus, open_corpus, open_part
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.probes.treebank import NO_TREE, why_unusable
from bert_attn_jax.settings.common import ReadSettings
from bert_attn_jax.settings.corpora import InMemory, Named

SPLITS = ("train", "dev", "test")


class ScoredSet(NamedTuple):
    name: str
    split: str
    # Which of the split's sentences it has.
    chosen: Bool[np.ndarray, " sentence"]


@dataclass(frozen=True)
class Splits:
    """All test sets are one corpus, and so share an extraction."""

    corpora: Mapping[str, Corpus]
    # If the test sets have names: each part's name, and how many inputs it has.
    parts: Sequence[tuple[str, int]] = ()

    def sets(self, split: str, indices: Int[np.ndarray, " sentence"]) -> list[ScoredSet]:
        """Of sentences with these places in the split's corpus."""
        sets = [ScoredSet(split, split, np.ones(len(indices), bool))]
        if split == "test" and self.parts:
            names, sizes = zip(*self.parts, strict=True)
            of_each = np.array(names)[np.searchsorted(list(accumulate(sizes)), indices, "right")]
            sets += [ScoredSet(name, split, of_each == name) for name in dict.fromkeys(names)]
        return sets


def open_splits(
    settings: ReadSettings, require: Callable[[str, Corpus], None] = lambda flag, corpus: None
) -> Splits:
    """`require` refuses a corpus before any work. It also gets each set that was given a name."""
    given: dict[str, Any] = {split: getattr(settings, split, None) for split in SPLITS}
    corpora = {s: open_corpus(given[s], settings) for s in SPLITS[:2] if given[s] is not None}
    parts = []
    if (tests := given["test"]) is not None:
        if not tests:
            raise BertAttnError("--test names no file, folder or glob")
        opened = [open_part(getattr(one, "corpus", one), settings) for one in tests]
        corpora["test"] = Corpus.joined(opened)
        for one, corpus in zip(tests, opened, strict=True):
            if isinstance(one, Named):
                require("test", corpus)
        if len(tests) > 1 or isinstance(tests[0], Named):
            parts = list(zip(_names(tests), (sum(1 for _ in c) for c in opened), strict=True))
    for split, corpus in corpora.items():
        require(split, corpus)
    return Splits(corpora, parts)


def _names(tests: Sequence[str | InMemory | Named]) -> list[str]:
    """A path is named after its file, with its folder if need be, or else by its number."""
    labels = [one.label for one in tests if isinstance(one, Named)]
    if taken := {label for label in labels if label.lower() in SPLITS}:
        raise BertAttnError(f"--test: {min(taken)} names a split. Give that set another name")
    names = [one.label if isinstance(one, Named) else "" for one in tests]
    for depth in (1, 2):
        tried = [_ending(one, depth) if isinstance(one, str) else "" for one in tests]
        others = [*SPLITS, *map(str.capitalize, SPLITS), *names, *tried]
        names = [
            old or new * (others.count(new) == 1) for old, new in zip(names, tried, strict=True)
        ]
    return [name or f"test:{number}" for number, name in enumerate(names, 1)]


def _ending(path: str, depth: int) -> str:
    ending = "/".join(path.rstrip("/").split("/")[-depth:])
    readable = os.fsencode(ending).decode(errors="backslashreplace")
    return re.sub(r"(\.[A-Za-z]\w*)?(\.(gz|bz2|xz))?$", "", readable, count=1)


def open_treebanks(
    settings: ReadSettings, *, one_root: bool = False, relations: bool = False
) -> Splits:
    def require_trees(flag: str, corpus: Corpus) -> None:
        problem = NO_TREE
        for item in corpus:
            if isinstance(item, Sentence) and item.heads is not None:
                unlabelled = "no relation labels" if relations and not item.relations else ""
                if not (problem := why_unusable(item, one_root=one_root) or unlabelled):
                    return
        found = "no trees" if problem == NO_TREE else f"only sentences with {problem}"
        raise BertAttnError(
            f"--{flag}: {corpus.files[0]} has {found}. Give a dependency treebank, such as a"
            " CoNLL-U file with its HEAD and DEPREL columns filled"
        )

    return open_splits(settings, require_trees)
