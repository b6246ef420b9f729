"""One head's map as a figure shows it: cut to the tokens asked for, with its gold arcs."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from bert_attn_jax.report.viewer.maps import Display, SentenceMaps, Tree


class Arc(NamedTuple):
    """A gold edge between the rows of two words. It is higher than every arc inside it."""

    dependent: range
    parent: range
    relation: str
    found: bool
    height: int = 1

    @property
    def ends(self) -> list[int]:
        return sorted((self.dependent.start, self.parent.start))


class Shown(NamedTuple):
    labels: list[str]
    is_special: Bool[np.ndarray, " n"]
    weights: Float[np.ndarray, "n n"]
    # The weight that gets the darkest colour.
    top: float
    arcs: list[Arc]
    description: str


def shown_map(maps: SentenceMaps, display: Display) -> Shown:
    """Hiding special tokens drops their rows and columns, and rescales nothing."""
    levels = maps.weights(display.head, display.weighting)
    axis, whole = maps.axes[display.level], levels[display.level]
    kept = np.flatnonzero((np.array(axis.word) >= 0) | display.special_tokens)
    word, weights = np.array(axis.word)[kept], whole[np.ix_(kept, kept)]

    name = "Norm-weighted attention" if display.weighting == "norm" else "Attention"
    description = f"{name} between {'words' if display.level == 'word' else 'pieces'}."
    share = f"{maps.special_share(whole, display.level):.3f} of it on average"
    if not display.special_tokens:
        description += f" Special tokens, which get {share}, are hidden; the rest is not rescaled."
    arcs = []
    if display.arcs and maps.tree:
        arcs = _arcs(maps.tree, word, maps.parents_found(levels["word"]))
    if arcs:
        description += (
            f" For {sum(arc.found for arc in arcs)} of {len(arcs)} dependents, the most-attended"
            " other word is the gold parent (solid orange; dashed if not)."
        )
    labels = [axis.labels[row] for row in kept]
    return Shown(labels, word < 0, weights, max(weights.max(), 0.001), arcs, description)


def _arcs(tree: Tree, word: np.ndarray, found: np.ndarray) -> list[Arc]:
    def rows(index: int) -> range:
        places = np.flatnonzero(word == index)
        return range(places[0], places[-1] + 1)

    flat = [
        Arc(rows(index), rows(parent), tree.relations[index], bool(found[index]))
        for index, parent in enumerate(tree.parents)
        if parent >= 0
    ]
    stacked: list[Arc] = []
    for arc in sorted(flat, key=lambda arc: arc.ends[1] - arc.ends[0]):
        low, high = arc.ends
        inside = [other.height for other in stacked if low <= other.ends[0] < other.ends[1] <= high]
        stacked.append(arc._replace(height=1 + max(inside, default=0)))
    return stacked
