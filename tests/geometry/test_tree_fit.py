import numpy as np
import pytest
from scipy import stats
from scipy.spatial import procrustes
from scipy.spatial.distance import pdist

from bert_attn_jax.geometry.means import GroupedMean
from bert_attn_jax.geometry.tree_embeddings import path_lengths, pythagorean_embedding
from bert_attn_jax.geometry.tree_fit import (
    TreeFit,
    procrustes_disparity,
    random_controls,
    relative_error,
)

HEADS = [2, 3, 0, 5, 3, 3]


def test_disparity_is_scipys():
    points, exact = np.random.default_rng(0).normal(size=(6, 9)), pythagorean_embedding(HEADS)
    *_, expected = procrustes(np.pad(exact, [(0, 0), (0, 4)]), points)
    assert procrustes_disparity(points, exact) == pytest.approx(expected)


def test_a_turned_and_scaled_exact_embedding_has_no_disparity_but_a_relative_error():
    exact = pythagorean_embedding(HEADS)
    points = 2 * exact @ stats.ortho_group.rvs(12, random_state=0)[:5] + 7
    assert procrustes_disparity(points, exact) == pytest.approx(0, abs=1e-12)
    assert relative_error(points, path_lengths(HEADS)) == pytest.approx(3)
    assert procrustes_disparity(np.ones((6, 3)), exact) == 1


def test_random_points_are_as_far_apart_as_the_tree_on_average():
    points = random_controls(HEADS, 20_000, np.random.default_rng(0))["random_points"]
    expected = path_lengths(HEADS).sum() / 30
    assert pdist(points, "sqeuclidean").mean() == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("copies", [1, 5])
def test_interval_is_students_and_copies_within_a_group_do_not_narrow_it(copies):
    values, mean = np.random.default_rng(0).normal(size=12), GroupedMean()
    for value in values:
        mean.add(value * copies, copies)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    np.testing.assert_allclose(mean.summary()["interval"], expected)


def test_edge_lengths_are_pooled_by_the_dependents_relation():
    fit = TreeFit()
    fit.add_edges(np.array([[1.0], [0], [3]]), [2, 0, 2], ["det", "root", "obj"])
    fit.add_edges(np.array([[2.0], [3], [0]]), [3, 3, 0], ["det", "det", "root"])
    rows = fit.edge_lengths()
    assert [(row["relation"], row["edges"]) for row in rows] == [("det", 3), ("obj", 1)]
    assert [row["mean"] for row in rows] == pytest.approx([14 / 3, 9])
    assert rows[0]["interval"][0] == 0
    assert rows[1]["interval"] is None
    assert fit.all_edges()["mean"] == pytest.approx(23 / 4)
