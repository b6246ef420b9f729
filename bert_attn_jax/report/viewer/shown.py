"""How a map is shown: the colours and labels of page and figure, and a figure's cut and arcs."""

import unicodedata
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from bert_attn_jax.report import palette
from bert_attn_jax.report.viewer.maps import Display, SentenceMaps, Tree

# From no weight to the largest, ever darker, so that it reads in grey too.
RAMP = ("#ffffff", "#d3e6f3", "#7db6dc", palette.BLUE, "#08274a")
# Dark enough for small text, and apart from the blues for every kind of colour vision.
GOLD = "#c25400"
COLOURS = {
    "INK": palette.INK,
    "MUTED": palette.MUTED,
    "GREY": palette.GREY,
    "BLUE": palette.BLUE,
    "GOLD": GOLD,
    "RAMP": RAMP,
}
# More lines than this only blur, and slow down scrolling.
MOST_LINES = 3000


def label(text: str, limit: int = 200) -> str:
    """Text that XML allows and that shows: an empty or invisible word gets its code points."""
    if all(unicodedata.category(c)[0] in "CZ" or c == "\ufe0f" for c in text):
        text = " ".join(f"U+{ord(c):04X}" for c in text) or "(empty)"
    shown = "".join(map(_allowed, text))
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


def _allowed(character: str) -> str:
    # Persian and Indic words are spelled with the two joiners.
    if character.isprintable() or character in "\u200c\u200d":
        return character
    return " " if character.isspace() else "\ufffd"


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
