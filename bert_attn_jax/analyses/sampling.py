"""Picks the inputs that a report shows: by a seeded hash of their position, never by score."""

import bisect
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from bert_attn_jax.analyses.antecedents import anaphors
from bert_attn_jax.analyses.resampling import seeded_hash
from bert_attn_jax.analyses.windows import CountPieces, Item
from bert_attn_jax.corpora.sentence import Sentence

# Examples come from this many inputs at the start, so that no host reads a huge corpus for them.
HORIZON = 50_000
IN_A_PANEL = 2
# Words in a sentence that fits a figure, and in one that fits a page.
_FIGURE_WORDS = range(6, 17)
_PAGE_WORDS = range(2, 61)


class Drawn(NamedTuple):
    # How far the input is from the size wanted, and then its hash: the lowest is drawn.
    rank: tuple[int, int]
    position: int
    sentence: Sentence


class TreeSample(NamedTuple):
    general: list[Drawn]
    by_relation: dict[str, list[Drawn]]

    @property
    def positions(self) -> frozenset[int]:
        lists = (self.general, *self.by_relation.values())
        return frozenset(drawn.position for kept in lists for drawn in kept)


def sample_trees(items: Iterable[Item], size: int, seed: int) -> TreeSample:
    """`size` sentences of any kind, and a few short ones for each relation."""
    general: list[Drawn] = []
    by_relation: dict[str, list[Drawn]] = defaultdict(list)
    for position, sentence in _numbered(items if size else ()):
        if not sentence.heads:
            continue
        words, draw = len(sentence.heads), seeded_hash(seed, "example", position)
        _keep(general, Drawn((_misfit(words, _PAGE_WORDS), draw), position, sentence), size)
        if words <= _PAGE_WORDS[-1]:
            short = Drawn((_misfit(words, _FIGURE_WORDS), draw), position, sentence)
            for relation in set(sentence.relations or ()):
                _keep(by_relation[relation], short, IN_A_PANEL)
    return TreeSample(general, dict(by_relation))


def sample_windows(
    items: Iterable[Item], count: CountPieces, room: int, size: int, seed: int
) -> list[Drawn]:
    """Coreference windows of at most `room` pieces, so that none of them is cut."""
    kept: list[Drawn] = []
    # A window has about five sentences.
    for position, window in _numbered(items if size else (), HORIZON // 5):
        if anaphors(window.fields["mentions"]) and count(window) <= room:
            _keep(kept, Drawn((0, seeded_hash(seed, "example", position)), position, window), size)
    return kept


def sample_short(items: Iterable[Item], count: CountPieces, size: int, seed: int) -> list[Drawn]:
    """Inputs whose pieces fit a figure, from the first few thousand."""
    kept: list[Drawn] = []
    for position, sentence in _numbered(items if size else (), HORIZON // 10):
        rank = _misfit(count(sentence), range(10, 15)), seeded_hash(seed, "example", position)
        _keep(kept, Drawn(rank, position, sentence), size)
    # A long input's maps run to megabytes, so a corpus with no short ones gives a single example.
    return kept[:1] + [drawn for drawn in kept[1:] if count(drawn.sentence) <= _PAGE_WORDS[-1]]


def _numbered(items: Iterable[Item], horizon: int = HORIZON) -> Iterable[tuple[int, Sentence]]:
    for position, item in enumerate(islice(items, horizon)):
        if isinstance(item, Sentence):
            yield position, item


def _misfit(size: int, wanted: range) -> int:
    return max(wanted[0] - size, size - wanted[-1], 0)


def _keep(kept: list[Drawn], drawn: Drawn, size: int) -> None:
    if len(kept) < size or drawn.rank < kept[-1].rank:
        bisect.insort(kept, drawn, key=lambda other: other.rank)
        del kept[size:]
