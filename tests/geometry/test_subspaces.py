import numpy as np
import pytest
from scipy.linalg import subspace_angles

from bert_attn_jax.geometry.projection import compare_subspaces, principal_angles


def test_angles_are_scipys():
    random = np.random.default_rng(0)
    first, second = random.normal(size=(30, 4)), random.normal(size=(30, 7))
    expected = np.sort(np.degrees(subspace_angles(first, second)))
    np.testing.assert_allclose(principal_angles(first, second), expected, atol=1e-6)


def test_a_repeated_column_adds_no_direction():
    axes = np.eye(6)
    first = np.stack([axes[0], 3 * axes[0], axes[1]], axis=1)
    second = np.stack([axes[0] + axes[2], axes[3], axes[4]], axis=1)
    result = compare_subspaces(first, second, seed=0)
    assert result["ranks"] == [2, 3]
    assert result["angles"] == pytest.approx([45, 90])
    assert result["overlap"] == pytest.approx(0.25)


def test_random_subspaces_overlap_by_the_larger_rank_over_the_dimension():
    axes = np.eye(100)
    result = compare_subspaces(axes[:, :10], axes[:, :25], seed=0)
    assert result["overlap"] == pytest.approx(1)
    assert result["random"]["overlap"] == pytest.approx(0.25, abs=0.015)
