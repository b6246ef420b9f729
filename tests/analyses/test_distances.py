import jax
import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon, pdist, squareform

from bert_attn_jax.analyses.clustering import behaviours, head_map
from bert_attn_jax.analyses.distances import summed_divergences, unfold

kernel = jax.jit(summed_divergences, static_argnums=2)


# One part of a tile, an even number of tiles, and an odd one.
@pytest.mark.parametrize("heads", [3, 30, 40])
def test_tiled_divergences_equal_scipys(heads):
    for length in (1, 7, 12):
        maps = np.random.default_rng(length).dirichlet(np.full(length, 0.1), (heads, length))
        maps[0], maps[1], maps[-1] = np.eye(length), np.eye(length)[::-1], np.eye(length)
        padded = np.full((heads, 12, 12), np.nan, np.float32)
        padded[:, :length, :length] = maps
        found = unfold(np.asarray(kernel(padded, length, 32)), heads)
        rows = jensenshannon(maps[:, None], maps[None, :], axis=-1)
        np.testing.assert_allclose(found, np.square(rows).sum(axis=-1), atol=1e-5)
        assert found[0, -1] == 0


def test_scaling_recovers_points_in_a_plane():
    distances = squareform(pdist(np.random.default_rng(0).random((12, 2))))
    found = head_map(distances, heads=4, seed=0)
    np.testing.assert_allclose(squareform(pdist(found["coordinates"])), distances, atol=0.01)
    assert found == head_map(distances, heads=4, seed=0)
    assert found["stress"] < 0.01


def test_neighbours_and_layer_means():
    line = np.array([0.0, 1, 3, 7])
    found = head_map(abs(line[:, None] - line[None, :]), heads=2, seed=0)
    assert [near["head"] for near in found["nearest"]["2-1"]] == ["1-2", "1-1", "2-2"]
    assert (found["within_layer"], found["between_layers"]) == (2.5, 4.5)
    alone = head_map(np.zeros((1, 1)), heads=1, seed=0)
    assert (alone["coordinates"], alone["within_layer"]) == ([[0, 0]], None)


def test_behaviours_follow_the_papers_thresholds():
    none = [[0.0, 0.0]]
    surface = {"next": [[0.51, 0.5]], "sep": [[0.55, 0.61]], "entropy": [[3.81, 3.79]]}
    surface |= {"previous": none, "cls": none, "punctuation": none, "uniform_entropy": np.log(128)}
    rows = {
        "dobj": {"head": "1-2", "accuracy": 0.868, "baseline_accuracy": 0.4},
        "prt": {"head": "1-1", "accuracy": 0.991, "baseline_accuracy": 0.914},
        "ccomp": {"head": "1-1", "accuracy": 0.488, "baseline_accuracy": 0.124},
    }
    coreference = {"earlier_words": {"head": "1-1", "all": 0.65}, "nearest": {"all": 0.27}}
    results = {"surface": surface, "syntax": {"relations": rows}, "coreference": coreference}
    assert behaviours(results) == {"1-1": ["next", "broad", "coreference"], "1-2": ["sep", "dobj"]}
