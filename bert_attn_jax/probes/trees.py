"""Dependency trees: what the probes learn from a gold one, and how scores become one."""

import functools
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int, Real

from bert_attn_jax.corpora.punctuation import is_all_punctuation
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.geometry.tree_embeddings import path_lengths

# Quotes, comma, period, colon and brackets, the last in each of their spellings.
_PENN_PUNCTUATION = frozenset(
    {"``", "''", ",", ".", ":", "(", ")", "-LRB-", "-RRB-", "-LSB-", "-RSB-", "-LCB-", "-RCB-"}
)
PUNCTUATION_RELATION = "punct"
# The score of a candidate that is not to be chosen.
FORBIDDEN = -1e30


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


_NEVER = np.iinfo(np.int64).max


def spanning_trees(
    distances: Real[np.ndarray, "sentence word word"], keep: Bool[np.ndarray, "sentence word"]
) -> Bool[np.ndarray, "sentence word word"]:
    """Each sentence's minimum spanning tree over its kept words, as a symmetric matrix.

    Prim's algorithm, on the whole batch at once. Of equal distances the earlier pair (i, j) with
    i < j wins, which gives the tree that Hewitt's Kruskal gives.
    """
    count, width = keep.shape
    # The bits of a float that is not negative sort as its value does. The pair breaks ties.
    bits = np.where(distances > 0, distances, 0).astype(np.float32).view(np.int32)
    keys = np.triu(bits.astype(np.int64) << 32 | np.arange(width**2).reshape(width, width), 1)
    keys += keys.transpose(0, 2, 1)

    rows = np.arange(count)
    edges = np.zeros((count, width, width), bool)
    outside, cheapest = keep.copy(), np.full((count, width), _NEVER)
    newest = keep.argmax(axis=1)
    for _ in range(int(keep.sum(axis=1).max()) - 1):
        outside[rows, newest] = False
        cheapest = np.where(outside, np.minimum(cheapest, keys[rows, newest]), _NEVER)
        newest = cheapest.argmin(axis=1)
        growing = outside.any(axis=1)
        first, second = np.divmod(cheapest[rows, newest][growing] & 0xFFFFFFFF, width)
        edges[rows[growing], first, second] = True
    return edges | edges.transpose(0, 2, 1)


def heads_from_edges(edges: Bool[np.ndarray, "word word"], root: int) -> Int[np.ndarray, " word"]:
    """CoNLL heads for an undirected tree hung from `root`; -1 for words that it doesn't reach."""
    heads = np.full(len(edges), -1)
    heads[root], waiting = 0, [root]
    while waiting:
        word = waiting.pop()
        children = np.flatnonzero(edges[word] & (heads < 0))
        heads[children] = word + 1
        waiting.extend(children.tolist())
    return heads


def best_tree(scores: Float[np.ndarray, "word candidate"]) -> Int[np.ndarray, " word"]:
    """The CoNLL heads with the highest total score that form a tree with one root.

    Candidate 0 is the root, and candidate k is word k, counted from 1. A `FORBIDDEN` one is taken
    only if there is no tree without.
    """
    size = len(scores) + 1
    if (is_forbidden := scores <= FORBIDDEN / 2).any():
        # Low enough to outweigh all else, but not so low that sums would lose the other scores.
        allowed = np.where(is_forbidden, 0, scores).astype(np.float64)
        scores = np.where(is_forbidden, allowed.min() - size * np.ptp(allowed) - 1, allowed)
    arcs = np.full((size, size), -np.inf)
    arcs[1:] = scores
    np.fill_diagonal(arcs, -np.inf)
    heads = _best_arborescence(arcs)[1:]
    if np.count_nonzero(heads == 0) > 1:
        # Every tree pays this once, and nothing can make up for paying it twice.
        arcs[:, 0] -= size * float(np.ptp(scores)) + 1
        heads = _best_arborescence(arcs)[1:]
    return heads


def _best_arborescence(arcs: Float[np.ndarray, "dependent head"]) -> Int[np.ndarray, " node"]:
    """Chu-Liu-Edmonds, from node 0: contract cycles of best heads, then undo that in reverse."""
    contractions = []
    while cycle := _cycle(heads := arcs.argmax(axis=1)):
        rest = np.delete(np.arange(len(arcs)), cycle)
        into = arcs[cycle][:, rest] - arcs[cycle, heads[cycle]][:, None]
        out_of = arcs[rest][:, cycle]
        contractions.append((heads, np.array(cycle), rest, into.argmax(0), out_of.argmax(1)))
        smaller = np.full((len(rest) + 1,) * 2, -np.inf)
        smaller[:-1, :-1] = arcs[rest][:, rest]
        smaller[-1, :-1], smaller[:-1, -1] = into.max(axis=0), out_of.max(axis=1)
        arcs = smaller
    for expanded, members, rest, entered, left in reversed(contractions):
        from_cycle = heads[:-1] == len(rest)
        expanded[rest] = np.where(from_cycle, members[left], rest[heads[:-1] * ~from_cycle])
        expanded[members[entered[heads[-1]]]] = rest[heads[-1]]
        heads = expanded
    return heads


def _cycle(heads: Int[np.ndarray, " node"]) -> list[int]:
    """The nodes of some cycle, or none. Node 0 is the root, whatever its entry."""
    parents = heads.tolist()
    reached_from = [0] + [-1] * (len(parents) - 1)
    for start in range(1, len(parents)):
        node, path = start, []
        while reached_from[node] < 0:
            reached_from[node] = start
            path.append(node)
            node = parents[node]
        if reached_from[node] == start:
            return path[path.index(node) :]
    return []
