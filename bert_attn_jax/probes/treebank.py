"""A store's annotated sentences, as fields for the training loop."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.files import Folder
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.probes.examples import Field
from bert_attn_jax.probes.trees import Tree
from bert_attn_jax.store.item import Item
from bert_attn_jax.store.masks import permitted_rows
from bert_attn_jax.store.store import Store

NO_TREE = "no tree"
SEVERAL_ROOTS = "several roots, where one tree is needed"
# Up to this many numbers, views of a mapped store are kept from one epoch to the next.
_MOST_KEPT_NUMBERS = 2**28


def why_unusable(sentence: Sentence, *, one_root: bool, needs_tree: bool = True) -> str | None:
    if needs_tree and sentence.heads is None:
        return NO_TREE
    if sentence.words_pair:
        return "two segments"
    return SEVERAL_ROOTS if one_root and (sentence.heads or ()).count(0) != 1 else None


class Treebank:
    """Words and labels are held in memory. Features stay in the store until a batch needs them."""

    def __init__(self, store: Store, *, one_root: bool, needs_trees: bool = True) -> None:
        self.store = store
        self.sentences: list[Sentence] = []
        self.skipped: list[Skipped] = []
        # Each sentence's place in the store, and the row of each of its words.
        self._positions: list[int] = []
        self.rows: list[list[int]] = []
        # Its place in the corpus, and where it starts if it is a part of a split input.
        self.indices: list[int] = []
        self.first_words: list[int] = []
        for position, item in enumerate(store):
            sentence = item.sentence
            if reason := why_unusable(sentence, one_root=one_root, needs_tree=needs_trees):
                # The parts of a split sentence count once.
                self.skipped += [sentence.skipped(reason)] * (item.first_word == 0)
                continue
            self._positions.append(position)
            self.rows.append(item.word_positions)
            self.indices.append(item.index)
            self.first_words.append(item.first_word)
            self.sentences.append(
                dataclasses.replace(sentence, lemmas=None, features=None, mentions=(), fields={})
            )
        self.trees = [Tree.of(sentence) for sentence in self.sentences if needs_trees]
        self.sizes = np.array([len(rows) for rows in self.rows], int)

    def __len__(self) -> int:
        return len(self.sentences)

    def states(self, store: Store | None = None) -> Callable[[int], np.ndarray]:
        """Reads a sentence's [layer, word, dim]. `store` is another model's, of the same corpus."""
        store, positions = self.store if store is None else store, self._positions
        numbers = self.sizes.sum() * len(store.hidden_layers) * store.manifest["layout"]["dim"]
        keeps_all = numbers <= _MOST_KEPT_NUMBERS and not Folder(store.path).is_remote

        # A batch's layers are read one after another, and should find each sentence just once.
        @functools.lru_cache(maxsize=None if keeps_all else 64)
        def layers(index: int) -> np.ndarray:
            return word_states(store[positions[index]], self.rows[index])

        return layers

    def hidden(self, store: Store | None = None) -> dict[int, Field]:
        """Each hidden layer's [word, dim]."""
        layers, store = self.states(store), self.store if store is None else store

        def reader(place: int) -> Callable[[int], np.ndarray]:
            return lambda index: layers(index)[place]

        return {layer: Field(reader(place)) for place, layer in enumerate(store.hidden_layers)}

    def item(self, index: int) -> Item:
        return self.store[self._positions[index]]

    def attention(self, store: Store | None = None) -> Field:
        """The maps of `framed_maps`."""
        store, positions = self.store if store is None else store, self._positions
        return Field(lambda index: framed_maps(store[positions[index]], self.rows[index]), (1, 2))


def word_states(item: Item, rows: list[int]) -> Float[np.ndarray, "layer word dim"]:
    """A view, where the words' rows lie side by side."""
    together = rows[-1] - rows[0] + 1 == len(rows)
    return item.hidden[:, rows[0] : rows[-1] + 1] if together else item.hidden[:, rows]


def framed_maps(item: Item, rows: list[int]) -> Float[np.ndarray, "head row row"]:
    """Every head's map, in layer order, between the token before the words, the words, and the
    token after them. Where the model adds no such token, its row and column are zero.
    """
    maps = item.attention
    maps = maps.reshape(-1, *maps.shape[2:])
    order = [rows[0] - 1, *rows, rows[-1] + 1]
    if order == list(range(maps.shape[-1])):
        return maps
    # An index just outside the map, on either side, finds these zeros.
    return np.pad(maps, ((0, 0), (0, 1), (0, 1)))[:, order][:, :, order]


def widest_window(config: EncoderConfig) -> int | None:
    """None unless every layer has a window, since only then is any pair hidden from all heads."""
    limited = [window for window in config.windows if window is not None]
    return max(limited) if len(limited) == config.layers else None


def candidates(item: Item, window: int) -> Bool[np.ndarray, "word candidate"]:
    """For each word, which of the root and the words lie within `window` of it, either way.

    The root stands for the tokens around the words.
    """
    seen = permitted_rows(np.array(item.row_sizes), causal=False, window=window)[item.word_rows]
    to_root = np.delete(seen, item.word_rows, axis=1).any(axis=1)
    return np.column_stack([to_root, seen[:, item.word_rows]])
