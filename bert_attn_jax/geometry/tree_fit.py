"""How near a probe's points come to a tree's exact embedding: in numbers, and in pictures."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Real

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.geometry.means import GroupedMean
from bert_attn_jax.geometry.projection import principal_plane, turned_towards, within_unit_square
from bert_attn_jax.geometry.tree_embeddings import (
    has_power_embedding,
    lengths_embed,
    lowest_power,
    path_lengths,
    power_embedding,
    pythagorean_embedding,
    random_branch_embedding,
    squared_distances,
)
from bert_attn_jax.results import geometry

# A tree's embeddings differ in their dimensions.
Points = Float[np.ndarray, "word _dim"]

# Words with no edge between them are marked when their squared distance is below this.
NEAR = 1.5
_PANELS = ("model", "exact", "random_branches", "random_points")
_WORDS_THAT_DRAW_WELL = (10, 20)


class Tree(NamedTuple):
    # Its place in the input, from 1.
    number: int
    sentence: Sentence
    heads: tuple[int, ...]
    embeddings: dict[str, Points]


def procrustes_disparity(points: Points, exact: Points) -> float:
    """The share of `exact`'s variance that `points` miss after the best shift, turn and scaling.

    It is 1 − ‖XᵀY‖²_* / (‖X‖²·‖Y‖²) for centred X and Y, with the nuclear norm on top.
    """
    points, exact = points - points.mean(axis=0), exact - exact.mean(axis=0)
    variances = np.sum(points**2) * np.sum(exact**2)
    if variances == 0:
        return 1.0
    return float(max(1 - np.linalg.svdvals(points.T @ exact).sum() ** 2 / variances, 0))


def relative_error(points: Points, lengths: Real[np.ndarray, "word word"]) -> float:
    """The mean over pairs of words of |squared distance / path length − 1|."""
    pairs = lengths > 0
    return float(np.abs(squared_distances(points)[pairs] / lengths[pairs] - 1).mean())


def random_controls(
    heads: Sequence[int], dimensions: int, random: np.random.Generator
) -> dict[str, Points]:
    """Random branches, and Gaussian points whose mean squared distance is the tree's own."""
    size = len(heads)
    mean_length = path_lengths(heads).sum() / max(size * (size - 1), 1)
    scale = np.sqrt(mean_length / (2 * dimensions))
    return {
        "random_branches": random_branch_embedding(heads, dimensions, random),
        "random_points": random.normal(0, scale, (size, dimensions)),
    }


def with_controls(
    index: int, sentence: Sentence, points: Points | None, dimensions: int, seed: int
) -> Tree:
    # By sentence, so that a picture's controls don't depend on the other sentences.
    heads, random = sentence.heads or (), np.random.default_rng([seed, index])
    embeddings = random_controls(heads, dimensions, random)
    if points is not None:
        embeddings = {"model": points, **embeddings, "shuffled_words": random.permutation(points)}
    return Tree(index + 1, sentence, heads, embeddings)


class TreeFit:
    """Running totals over sentences of two words or more, punctuation included."""

    def __init__(self, powers: Sequence[float] = ()) -> None:
        self.trees, self._embeddable = 0, dict.fromkeys(sorted(powers), 0)
        self._edges: dict[str, GroupedMean] = defaultdict(GroupedMean)
        self._all_edges = GroupedMean()
        self._disparity: dict[str, GroupedMean] = defaultdict(GroupedMean)
        self._error: dict[str, GroupedMean] = defaultdict(GroupedMean)

    def add(self, tree: Tree) -> None:
        self.trees += 1
        exact, lengths = pythagorean_embedding(tree.heads), path_lengths(tree.heads)
        for name, points in tree.embeddings.items():
            self._disparity[name].add(procrustes_disparity(points, exact))
            self._error[name].add(relative_error(points, lengths))
        for power in self._embeddable:
            self._embeddable[power] += power >= 2 or lengths_embed(lengths, power)
        if "model" in tree.embeddings:
            relations = tree.sentence.relations or ("(unlabelled)",) * len(tree.heads)
            self.add_edges(tree.embeddings["model"], tree.heads, relations)

    def add_edges(self, points: Points, heads: Sequence[int], relations: Sequence[str]) -> None:
        lengths = defaultdict(list)
        for word, (head, relation) in enumerate(zip(heads, relations, strict=True)):
            if head:
                lengths[relation].append(float(np.sum((points[word] - points[head - 1]) ** 2)))
        for relation, own in lengths.items():
            self._edges[relation].add(sum(own), len(own))
        self._all_edges.add(sum(map(sum, lengths.values())), len(heads) - 1)

    def all_edges(self) -> geometry.AllEdges:
        if not (edges := self._all_edges.count):
            return {"edges": 0, "mean": None, "interval": None}
        mean = self._all_edges.summary(0.0)
        return {"edges": edges, "mean": mean["mean"], "interval": mean["interval"]}

    def edge_lengths(self) -> list[geometry.EdgeLength]:
        """Mean squared length by relation, shortest first."""
        rows: list[geometry.EdgeLength] = [
            {"relation": relation, "edges": mean.count, **mean.summary(0.0)}
            for relation, mean in self._edges.items()
        ]
        return sorted(rows, key=lambda row: (row["mean"], row["relation"]))

    def closeness(self) -> list[geometry.Closeness]:
        """Both measures for each kind of embedding. Sentences weigh equally."""
        return [
            {
                "embedding": name,
                "disparity": self._disparity[name].summary(0.0, 1.0),
                "relative_error": self._error[name].summary(0.0),
            }
            for name in self._disparity
        ]

    def powers(self) -> list[geometry.Power]:
        counts = self._embeddable.items()
        return [{"power": power, "trees": n, "share": n / self.trees} for power, n in counts]


def drawing_lot(tree: Tree, seed: int) -> tuple[int, int]:
    """The lowest are drawn. By length and chance alone, so that the pictures flatter no model."""
    size, (fewest, most) = len(tree.heads), _WORDS_THAT_DRAW_WELL
    chance = np.random.SeedSequence([seed, tree.number]).generate_state(1)[0]
    return max(fewest - size, size - most, 0), int(chance)


def picture(tree: Tree) -> geometry.Picture:
    """Each embedding's principal plane, turned to match the first's, with its true distances."""
    lengths = path_lengths(tree.heads)
    every = tree.embeddings | {"exact": pythagorean_embedding(tree.heads)}
    panels: list[geometry.Panel] = []
    first = None
    for name in (name for name in _PANELS if name in every):
        (plane, share), squared = principal_plane(every[name]), squared_distances(every[name])
        first = plane if first is None else first
        panels.append(
            {
                "embedding": name,
                "points": within_unit_square(turned_towards(plane, first)).round(4).tolist(),
                "variance_shown": share,
                "edges": _pairs(lengths == 1, squared, lengths),
                "near": _pairs((lengths > 1) & (squared < NEAR), squared, lengths),
            }
        )
    return {
        "sentence": tree.number,
        "words": list(tree.sentence.words or ()),
        "heads": list(tree.heads),
        "lowest_power": lowest_power(lengths),
        "panels": panels,
    }


def _pairs(chosen: np.ndarray, squared: np.ndarray, lengths: np.ndarray) -> list[geometry.WordPair]:
    return [
        geometry.WordPair(
            words=[i, j], squared_distance=squared.item(i, j), tree_distance=lengths.item(i, j)
        )
        for i, j in np.argwhere(np.triu(chosen)).tolist()
    ]


def coordinates(tree: Tree, powers: Sequence[float]) -> geometry.EmbeddedSentence:
    possible = (power for power in powers if has_power_embedding(tree.heads, power))
    exact = {f"power_{power:g}": power_embedding(tree.heads, power) for power in possible}
    every = {name: points.tolist() for name, points in (exact | tree.embeddings).items()}
    return {"sentence": tree.number, "words": list(tree.sentence.words or ()), "embeddings": every}
