"""How near a probe's points come to a tree's exact embedding, and how long its edges are."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from bert_attn_jax.geometry.means import GroupedMean
from bert_attn_jax.geometry.tree_embeddings import (
    path_lengths,
    pythagorean_embedding,
    random_branch_embedding,
    squared_distances,
)

Points = Float[np.ndarray, "word dim"]


def procrustes_disparity(points: Points, exact: Points) -> float:
    """The share of `exact`'s variance that `points` miss after the best shift, turn and scaling.

    It is 1 − ‖XᵀY‖²_* / (‖X‖²·‖Y‖²) for centred X and Y, with the nuclear norm on top.
    """
    points, exact = points - points.mean(axis=0), exact - exact.mean(axis=0)
    variances = np.sum(points**2) * np.sum(exact**2)
    if variances == 0:
        return 1.0
    return float(max(1 - np.linalg.svdvals(points.T @ exact).sum() ** 2 / variances, 0))


def relative_error(points: Points, lengths: np.ndarray) -> float:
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


class TreeFit:
    """Running totals over sentences of two words or more, punctuation included."""

    def __init__(self) -> None:
        self._edges: dict[str, GroupedMean] = defaultdict(GroupedMean)
        self._all_edges = GroupedMean()
        self._disparity: dict[str, GroupedMean] = defaultdict(GroupedMean)
        self._error: dict[str, GroupedMean] = defaultdict(GroupedMean)

    def add_edges(self, points: Points, heads: Sequence[int], relations: Sequence[str]) -> None:
        lengths = defaultdict(list)
        for word, (head, relation) in enumerate(zip(heads, relations, strict=True)):
            if head:
                lengths[relation].append(float(np.sum((points[word] - points[head - 1]) ** 2)))
        for relation, own in lengths.items():
            self._edges[relation].add(sum(own), len(own))
        self._all_edges.add(sum(map(sum, lengths.values())), len(heads) - 1)

    def add_embeddings(self, embeddings: dict[str, Points], heads: Sequence[int]) -> None:
        exact = pythagorean_embedding(heads)
        lengths = squared_distances(exact)
        for name, points in embeddings.items():
            self._disparity[name].add(procrustes_disparity(points, exact))
            self._error[name].add(relative_error(points, lengths))

    def all_edges(self) -> dict[str, Any]:
        return {"edges": self._all_edges.count, **self._all_edges.summary(0.0)}

    def edge_lengths(self) -> list[dict[str, Any]]:
        """Mean squared length by relation, shortest first."""
        rows = [
            {"relation": relation, "edges": mean.count, **mean.summary(0.0)}
            for relation, mean in self._edges.items()
        ]
        return sorted(rows, key=lambda row: (row["mean"], row["relation"]))

    def closeness(self) -> list[dict[str, Any]]:
        """Both measures for each kind of embedding. Sentences weigh equally."""
        return [
            {
                "embedding": name,
                "disparity": self._disparity[name].summary(0.0, 1.0),
                "relative_error": self._error[name].summary(0.0),
            }
            for name in self._disparity
        ]
