import itertools

import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree

from bert_attn_jax.probes.trees import best_tree, heads_from_edges, spanning_trees


def test_spanning_trees_equal_scipys_on_the_kept_words():
    random = np.random.default_rng(0)
    distances = random.uniform(0.1, 9, (40, 12, 12)).astype(np.float32)
    distances += distances.transpose(0, 2, 1)
    keep = random.random((40, 12)) < np.linspace(0, 1, 40)[:, None]
    for edges, matrix, kept in zip(spanning_trees(distances, keep), distances, keep, strict=True):
        expected = np.zeros_like(edges)
        if kept.any():
            tree = minimum_spanning_tree(np.triu(matrix[kept][:, kept], 1)).toarray()
            expected[np.ix_(kept, kept)] = tree > 0
        np.testing.assert_array_equal(edges, expected | expected.T)


def test_ties_fall_as_in_kruskals_algorithm_on_pairs_in_order():
    distances = np.random.default_rng(1).integers(0, 3, (30, 7, 7))
    distances = distances + distances.transpose(0, 2, 1)
    found = spanning_trees(distances, np.ones((30, 7), bool))
    for edges, matrix in zip(found, distances, strict=True):
        part, expected = np.arange(7), set()
        for i, j in sorted(itertools.combinations(range(7), 2), key=matrix.__getitem__):
            if part[i] != part[j]:
                expected.add((i, j))
                part[part == part[j]] = part[i]
        assert set(zip(*np.nonzero(np.triu(edges)), strict=True)) == expected


def test_edges_hang_from_the_root():
    edges = np.zeros((5, 5), bool)
    edges[[0, 1, 1], [1, 2, 4]] = True
    assert heads_from_edges(edges | edges.T, 2).tolist() == [2, 3, 0, -1, 2]


def is_tree(heads):
    reached = {0}
    for _ in heads:
        reached |= {word for word, head in enumerate(heads, 1) if head in reached}
    return len(reached) == len(heads) + 1 and heads.count(0) == 1


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_the_best_tree_is_the_best_of_all_trees_with_one_root(size):
    trees = np.array([h for h in itertools.product(range(size + 1), repeat=size) if is_tree(h)])
    assert len(trees) == size ** (size - 1)
    random = np.random.default_rng(size)
    for pull_of_root in np.linspace(-3, 3, 60):
        scores = random.normal(size=(size, size + 1)).astype(np.float32)
        scores[:, 0] += pull_of_root
        best = trees[scores[np.arange(size), trees].sum(axis=1).argmax()]
        np.testing.assert_array_equal(best_tree(scores), best)


def test_equal_scores_and_long_sentences_still_give_trees():
    assert is_tree(best_tree(np.zeros((6, 7))).tolist())
    assert is_tree(best_tree(np.random.default_rng(0).normal(size=(150, 151))).tolist())
