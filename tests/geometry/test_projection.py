import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score

from bert_attn_jax.geometry.projection import (
    has_umap,
    principal_plane,
    turned_towards,
    umap_plane,
    within_unit_square,
)


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_principal_plane_is_scikit_learns(shape):
    points = np.random.default_rng(0).normal(size=shape) + 5
    reference = PCA(2)
    plane, share = principal_plane(points)
    np.testing.assert_allclose(np.abs(plane), np.abs(reference.fit_transform(points)), atol=1e-9)
    assert share == pytest.approx(reference.explained_variance_ratio_.sum())


@pytest.mark.parametrize("points", [np.ones((4, 3)), np.zeros((1, 0)), np.array([[0.0], [1]])])
def test_points_that_span_no_plane_keep_their_distances(points):
    plane, share = principal_plane(points)
    np.testing.assert_allclose(pdist(plane), pdist(points))
    assert share == pytest.approx(1)


def test_a_mirrored_layout_is_turned_back_and_fitted_without_stretching():
    target = np.random.default_rng(0).normal(size=(20, 2))
    turned = turned_towards(target @ np.array([[0.6, 0.8], [0.8, -0.6]]) + 3, target)
    np.testing.assert_allclose(turned, target - target.mean(axis=0), atol=1e-12)
    fitted = within_unit_square(turned)
    assert np.abs(fitted).max() == pytest.approx(1)
    assert np.ptp(pdist(fitted) / pdist(target)) < 1e-12


@pytest.mark.slow
@pytest.mark.skipif(not has_umap(), reason="needs the umap extra")
def test_umap_is_repeatable_and_keeps_clusters_apart(monkeypatch):
    # Compiling UMAP takes far longer than interpreting it on so few points.
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    random = np.random.default_rng(0)
    clusters = np.arange(16) % 2
    points = random.normal(size=(2, 20))[clusters] + random.normal(0, 0.2, (16, 20))
    assert silhouette_score(umap_plane(points, seed=1), clusters) > 0.7
    fewest = points[[0, 0, 0, 1, 2]]
    layout = umap_plane(fewest, seed=1)
    assert np.isfinite(layout).all()
    np.testing.assert_array_equal(layout, umap_plane(fewest, seed=1))
    assert not umap_plane(np.ones((9, 4)), seed=1).any()
