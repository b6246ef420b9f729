"""One input's attention maps, and the cut, colours, labels and arcs that show them. NumPy only."""

import functools
import unicodedata
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.numbering import parse_head
from bert_attn_jax.report import palette
from bert_attn_jax.report.viewer.pieces import readable_pieces
from bert_attn_jax.results.wording import counted
from bert_attn_jax.store.item import word_attention
from bert_attn_jax.store.masks import permitted_rows

# Array indices into `SentenceMaps.attention`, which need not hold all of a model's heads.
HeadIndex = tuple[int, int]


class Axis(NamedTuple):
    """What labels a map's rows and columns. `word` is each one's word, or -1 if it is special."""

    labels: tuple[str, ...]
    word: tuple[int, ...]
    # How many pieces each one has, unless all have one.
    sizes: tuple[int, ...] = ()


class Mask(NamedTuple):
    """Which pairs the model lets attend. By default, all."""

    causal: bool = False
    # The greatest distance in each of the model's layers, or None for any.
    windows: tuple[int | None, ...] = ()


class Tree(NamedTuple):
    """Each word's gold parent, counted from 0. A root's is -1."""

    parents: tuple[int, ...]
    relations: tuple[str, ...]


class Display(NamedTuple):
    """What a figure shows, and what a page shows first."""

    head: HeadIndex
    level: str
    weighting: str
    special_tokens: bool
    arcs: bool
    # "lines", "heat_map" or "both".
    figure: str = "both"


@dataclass(frozen=True, eq=False)
class SentenceMaps:
    """`attention` is on the axis "token" if there is one, and else on "word"."""

    model: str
    segments: tuple[str, ...]
    axes: dict[str, Axis]
    # The numbers, from 1, of the layers and heads that `attention` holds.
    layers: tuple[int, ...]
    heads: tuple[int, ...]
    attention: Float[np.ndarray, "layer head piece piece"]
    value_norms: Float[np.ndarray, "layer head piece"] | None = None
    pooling: str = "mean"
    mask: Mask = field(default=Mask())
    tree: Tree | None = None
    source: str = ""
    notes: tuple[str, ...] = ()
    # What it takes to get the same numbers again.
    made_with: str = ""
    # Of a pair: the second segment's first word.
    second_segment: int | None = None

    @property
    def weightings(self) -> tuple[str, ...]:
        return ("attention",) if self.value_norms is None else ("attention", "norm")

    @property
    def head_indices(self) -> list[HeadIndex]:
        return [(i, j) for i in range(len(self.layers)) for j in range(len(self.heads))]

    def name_of(self, head: HeadIndex) -> str:
        return f"{self.layers[head[0]]}-{self.heads[head[1]]}"

    def index_of(self, name: str) -> HeadIndex:
        if self.layers[-1] == len(self.layers) and self.heads[-1] == len(self.heads):
            return parse_head(name, len(self.layers), len(self.heads))
        for head in self.head_indices:
            if self.name_of(head) == name.strip():
                return head
        raise BertAttnError(
            f"there is no head {name} here, only layers {', '.join(map(str, self.layers))}"
            f" and heads {', '.join(map(str, self.heads))}. Name one as LAYER-HEAD"
        )

    @functools.cached_property
    def row_starts(self) -> Int[np.ndarray, " row"]:
        """The first piece of each word and special token."""
        word = np.array(self.axes["token"].word)
        return np.flatnonzero((word < 0) | (word != np.r_[-1, word[:-1]]))

    @functools.cached_property
    def row_sizes(self) -> Int[np.ndarray, " row"]:
        return np.diff(self.row_starts, append=self.attention.shape[-1])

    def shown_labels(self, level: str) -> list[str]:
        axis = self.axes[level]
        if level == "word":
            return list(axis.labels)
        rows = zip(self.row_starts, self.row_sizes, self.axes["word"].labels, strict=True)
        return [one for at, n, word in rows for one in readable_pieces(axis.labels[at:][:n], word)]

    def window_of(self, head: HeadIndex) -> int | None:
        return self.mask.windows[self.layers[head[0]] - 1] if self.mask.windows else None

    def permitted(self, head: HeadIndex, level: str) -> Bool[np.ndarray, "n n"]:
        """Elsewhere a weight is zero by construction, and was not measured."""
        axis, window = self.axes[level], self.window_of(head)
        sizes = np.array(axis.sizes or (1,) * len(axis.word))
        return permitted_rows(sizes, causal=self.mask.causal, window=window, pooling=self.pooling)

    def about_mask(self, head: HeadIndex, level: str) -> str:
        """A sentence, if the mask hides any pair of this input."""
        if self.permitted(head, level).all():
            return ""
        axis, window = self.axes[level], self.window_of(head)
        limits = ["to a later one"] * self.mask.causal
        if window is not None and window + 1 < sum(axis.sizes or (len(axis.word),)):
            limits.append(f"more than {counted(window, 'piece')} away")
        return f"Masked pairs were not measured: no piece may attend {', or '.join(limits)}."

    def weights(self, head: HeadIndex, weighting: str) -> dict[str, Float[np.ndarray, "_n _n"]]:
        """One head's map at each level, special tokens included; rows sum to 1.

        Norm weighting is a[i,j]·‖W_O v_j‖, renormalised on pieces.
        """
        pieces = self.attention[head].astype(np.float64)
        if weighting == "norm" and self.value_norms is not None:
            pieces *= self.value_norms[head]
            total = pieces.sum(axis=1, keepdims=True)
            pieces /= np.where(total > 0, total, 1)
        if "token" not in self.axes:
            return {"word": pieces}
        return {"token": pieces, "word": word_attention(pieces, self.row_sizes, self.pooling)}

    def parents_found(
        self, head: HeadIndex, by_word: Float[np.ndarray, "row row"]
    ) -> Bool[np.ndarray, " word"]:
        """Whether a word's most-attended other word is its gold parent. Ties go left."""
        assert self.tree is not None
        among_words = np.where(self.permitted(head, "word"), by_word, -np.inf)[self._word_cells]
        np.fill_diagonal(among_words, -np.inf)
        return (among_words.argmax(axis=1) == self.tree.parents) & ~self.parents_masked(head)

    def parents_masked(self, head: HeadIndex) -> Bool[np.ndarray, " word"]:
        """Whether a word can't attend to its gold parent at all."""
        assert self.tree is not None
        parents, permitted = np.array(self.tree.parents), self.permitted(head, "word")
        return (parents >= 0) & ~permitted[self._word_cells][range(len(parents)), parents]

    @functools.cached_property
    def _word_cells(self) -> tuple[np.ndarray, ...]:
        rows = np.flatnonzero(np.array(self.axes["word"].word) >= 0)
        return np.ix_(rows, rows)

    @property
    def has_special_tokens(self) -> bool:
        return -1 in self.axes["word"].word

    def special_share(self, weights: Float[np.ndarray, "n n"], level: str) -> float:
        """The mean attention to special tokens, over the rows that are not special."""
        special = np.array(self.axes[level].word) < 0
        return 0.0 if special.all() else float(weights[:, special][~special].sum(axis=1).mean())

    def best_parser(self, weighting: str) -> HeadIndex:
        """The first of the heads that find the most gold parents in this input."""

        def found(head: HeadIndex) -> int:
            return int(self.parents_found(head, self.weights(head, weighting)["word"]).sum())

        return max(self.head_indices, key=found)


# From no weight to the largest, ever darker, so that it reads in grey too.
RAMP = ("#ffffff", "#d3e6f3", "#7db6dc", palette.BLUE, "#08274a")
# Dark enough for small text, and apart from the blues for every kind of colour vision.
GOLD = "#c25400"
# Of the cells that a mask forbids. It is warm, so that it can't pass for a small weight.
MASKED = "#e9e4dc"
COLOURS = {
    "INK": palette.INK,
    "MUTED": palette.MUTED,
    "GREY": palette.GREY,
    "BLUE": palette.BLUE,
    "GOLD": GOLD,
    "MASKED": MASKED,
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
    masked: bool
    height: int = 1

    @property
    def ends(self) -> list[int]:
        return sorted((self.dependent.start, self.parent.start))


class Shown(NamedTuple):
    labels: list[str]
    is_special: Bool[np.ndarray, " n"]
    weights: Float[np.ndarray, "n n"]
    permitted: Bool[np.ndarray, "n n"]
    # The weight that gets the darkest colour.
    top: float
    arcs: list[Arc]
    description: str
    # The row with which a pair's second segment starts.
    boundary: int | None


def shown_map(maps: SentenceMaps, display: Display) -> Shown:
    """Hiding special tokens drops their rows and columns, and rescales nothing."""
    levels = maps.weights(display.head, display.weighting)
    axis, whole = maps.axes[display.level], levels[display.level]
    kept = np.flatnonzero((np.array(axis.word) >= 0) | display.special_tokens)
    word, weights = np.array(axis.word)[kept], whole[np.ix_(kept, kept)]

    name = "Norm-weighted attention" if display.weighting == "norm" else "Attention"
    description = f"{name} between {'words' if display.level == 'word' else 'pieces'}."
    share = f"{maps.special_share(whole, display.level):.3f} of it on average"
    if maps.has_special_tokens and not display.special_tokens:
        description += f" Special tokens, which get {share}, are hidden; the rest is not rescaled."
    boundary = next((row for row, one in enumerate(word) if one == maps.second_segment), None)
    description += " A dashed line parts the two segments." * bool(boundary)
    description = f"{description} {maps.about_mask(display.head, display.level)}".strip()
    arcs = []
    if display.arcs and maps.tree:
        found = maps.parents_found(display.head, levels["word"])
        arcs = _arcs(maps.tree, word, found, maps.parents_masked(display.head))
    if arcs:
        description += (
            f" For {sum(arc.found for arc in arcs)} of {len(arcs)} dependents, the most-attended"
            " other word is the gold parent (solid orange; dashed if not)."
        )
    if masked := sum(arc.masked for arc in arcs):
        description += f" The mask hides the parent from {masked} of them (grey)."
    labels, top = maps.shown_labels(display.level), max(weights.max(), 0.001)
    permitted = maps.permitted(display.head, display.level)[np.ix_(kept, kept)]
    shown = [labels[i] for i in kept]
    return Shown(shown, word < 0, weights, permitted, top, arcs, description, boundary)


def _arcs(tree: Tree, word: np.ndarray, found: np.ndarray, masked: np.ndarray) -> list[Arc]:
    def rows(index: int) -> range:
        places = np.flatnonzero(word == index)
        return range(places[0], places[-1] + 1)

    flat = [
        Arc(rows(at), rows(parent), tree.relations[at], bool(found[at]), bool(masked[at]))
        for at, parent in enumerate(tree.parents)
        if parent >= 0
    ]
    stacked: list[Arc] = []
    for arc in sorted(flat, key=lambda arc: arc.ends[1] - arc.ends[0]):
        low, high = arc.ends
        inside = [other.height for other in stacked if low <= other.ends[0] < other.ends[1] <= high]
        stacked.append(arc._replace(height=1 + max(inside, default=0)))
    return stacked
