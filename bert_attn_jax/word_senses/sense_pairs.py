"""Draws pairs of sentences that share a word in different senses."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

ByTag = Int[np.ndarray, " tag"]


class SensePair(NamedTuple):
    """Two tags of one word, and a sentence without that word, to join them to instead."""

    first: int
    second: int
    control: int


def draw_pairs(
    words: ByTag,
    senses: ByTag,
    sentences: ByTag,
    allowed: Bool[np.ndarray, " tag"],
    most: int,
    seed: int,
) -> list[SensePair]:
    """Words take turns, so that common ones don't crowd out the others. No tag is used twice.

    A tag qualifies if it is `allowed`, if its sense has another tag anywhere to make a centroid
    of, and if it is the only tag of its word in its sentence. A sense of -1 marks no tag.
    """
    random = np.random.default_rng([seed, 0xC0CA7])
    _, cell, in_cell = np.unique(
        sentences.astype(np.int64) * (words.max() + 2) + words + 1,
        return_inverse=True,
        return_counts=True,
    )
    repeated = np.bincount(senses + 1)[senses + 1] >= 2
    qualified = np.flatnonzero(allowed & (senses >= 0) & repeated & (in_cell[cell] == 1))
    by_word: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for tag in random.permutation(qualified).tolist():
        by_word[words[tag]][senses[tag]].append(tag)
    turns = [_pairs_of(by_word[word], random) for word in random.permutation(sorted(by_word))]
    in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*turns)))
    candidates = np.unique(sentences[allowed])
    pairs: list[SensePair] = []
    for first, second in in_turn:
        others = np.setdiff1d(candidates, sentences[words == words[first]])
        if len(others):
            pairs.append(SensePair(first, second, int(random.choice(others))))
        if len(pairs) == most:
            break
    return pairs


def _pairs_of(
    tags_of_sense: dict[int, list[int]], random: np.random.Generator
) -> Iterator[tuple[int, int]]:
    while len(left := [tags for tags in tags_of_sense.values() if tags]) >= 2:
        first, second = random.choice(len(left), 2, replace=False)
        yield left[first].pop(), left[second].pop()
