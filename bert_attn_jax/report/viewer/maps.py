"""One input's attention maps, at either level and with either weighting. NumPy only."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.numbering import parse_head
from bert_attn_jax.store.pooling import word_attention

# Array indices into `SentenceMaps.attention`, which need not hold all of a model's heads.
HeadIndex = tuple[int, int]


class Axis(NamedTuple):
    """What labels a map's rows and columns. `word` is each one's word, or -1 if it is special."""

    labels: tuple[str, ...]
    word: tuple[int, ...]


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
    tree: Tree | None = None
    source: str = ""
    notes: tuple[str, ...] = ()
    # What it takes to get the same numbers again.
    made_with: str = ""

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

    def parents_found(self, by_word: Float[np.ndarray, "row row"]) -> Bool[np.ndarray, " word"]:
        """Whether a word's most-attended other word is its gold parent. Ties go left."""
        assert self.tree is not None
        rows = np.flatnonzero(np.array(self.axes["word"].word) >= 0)
        among_words = by_word[np.ix_(rows, rows)]
        np.fill_diagonal(among_words, -np.inf)
        return among_words.argmax(axis=1) == np.array(self.tree.parents)

    def special_share(self, weights: Float[np.ndarray, "n n"], level: str) -> float:
        """The mean attention to special tokens, over the rows that are not special."""
        special = np.array(self.axes[level].word) < 0
        return 0.0 if special.all() else float(weights[:, special][~special].sum(axis=1).mean())

    def best_parser(self, weighting: str) -> HeadIndex:
        """The first of the heads that find the most gold parents in this input."""
        return max(
            self.head_indices,
            key=lambda head: int(self.parents_found(self.weights(head, weighting)["word"]).sum()),
        )
