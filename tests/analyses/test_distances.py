import jax
import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon, pdist, squareform
from scipy.special import xlogy

from bert_attn_jax.analyses.clustering import behaviours, head_map
from bert_attn_jax.analyses.divergence import (
    entries_at_once,
    packed_divergences,
    summed_divergences,
    unfold,
    x_log_x,
)

kernel = jax.jit(summed_divergences)


def test_x_log_x_is_as_exact_as_it_says():
    x = np.concatenate([np.linspace(0, 2, 100_001), np.logspace(-45, 0, 10_000)], dtype=np.float32)
    np.testing.assert_allclose(x_log_x(x), xlogy(np.float64(x), np.float64(x)), rtol=0, atol=3e-7)
    assert x_log_x(np.float32([0, 1])).tolist() == [0, 0]
    assert np.isnan(x_log_x(np.float32("nan")))


# An even number of tiles, the last one part empty, and an odd number.
@pytest.mark.parametrize("heads", [30, 40])
def test_tiled_divergences_equal_scipys(heads):
    for length in (1, 7, 12):
        maps = np.random.default_rng(length).dirichlet(np.full(length, 0.1), (heads, length))
        maps[0], maps[1], maps[-1] = np.eye(length), np.eye(length)[::-1], np.eye(length)
        padded = np.full((heads, 12, 12), np.nan, np.float32)
        padded[:, :length, :length] = maps
        found = unfold(np.asarray(kernel(padded, length)), heads)
        rows = jensenshannon(maps[:, None], maps[None, :], axis=-1)
        np.testing.assert_allclose(found, np.square(rows).sum(axis=-1), atol=1e-5)
        assert found[0, -1] == 0


@pytest.mark.slow
def test_both_forms_find_each_input_of_a_packed_batch():
    """Empty slots, an empty bin, and more runs than one step takes, with an input across steps."""
    heads, size, random = 100, 96, np.random.default_rng(0)
    lengths = np.array([[90, 3, 0], [0, 0, 0], [96, 0, 0], [70, 1, 25], [96, 0, 0], [50, 45, 0]])
    maps, expected = np.full((heads, len(lengths), size, size), 7, np.float32), {}
    some, starts = np.array([0, 7, 8, 55, 99]), lengths.cumsum(axis=1) - lengths
    for place in zip(*np.nonzero(lengths), strict=True):
        length, span = lengths[place], slice(starts[place], starts[place] + lengths[place])
        own = random.dirichlet(np.full(length, 0.3), (heads, length))
        maps[:, place[0], span, span] = own
        rows = jensenshannon(own[some, None], own[None, some], axis=-1)
        expected[place] = np.square(rows).mean(axis=-1)
    assert np.square(lengths).sum() > entries_at_once(heads)
    packed = np.asarray(jax.jit(packed_divergences)(maps, lengths))
    for place, means in expected.items():
        for sums in (packed[place], kernel(maps[:, place[0]], lengths[place], starts[place])):
            found = unfold(np.asarray(sums), heads)[np.ix_(some, some)] / lengths[place]
            np.testing.assert_allclose(found, means, rtol=0, atol=2e-6)


def test_no_digits_are_lost_on_a_long_input_with_many_heads():
    """As many heads as BERT-base has, so as few lanes, from very sharp heads to a uniform one."""
    random, length = np.random.default_rng(0), 250
    kinds = [random.dirichlet(np.full(length, spread), length) for spread in (0.002, 0.05, 5)]
    kinds = np.array([*kinds, np.full((length, length), 1 / length)])
    padded = np.zeros((144, 256, 256), np.float32)
    padded[::40, :length, :length] = kinds
    found = unfold(np.asarray(kernel(padded, length)), 144)[::40, ::40] / length
    rows = jensenshannon(kinds[:, None], kinds[None, :], axis=-1)
    np.testing.assert_allclose(found, np.square(rows).mean(axis=-1), rtol=0, atol=2e-6)


def test_scaling_recovers_points_in_a_plane():
    distances = squareform(pdist(np.random.default_rng(0).random((12, 2))))
    found = head_map(distances, heads=4, seed=0)
    np.testing.assert_allclose(squareform(pdist(found["coordinates"])), distances, atol=0.01)
    assert found == head_map(distances, heads=4, seed=0)
    assert found["stress"] < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_twin_heads_far_from_all_others_are_drawn_together(seed):
    cloud = np.random.default_rng(0).normal(0, 0.1, (40, 8)) * [2, 2, 1, 1, 1, 1, 1, 1]
    twins = np.eye(8)[2:].repeat(2, axis=0) + np.random.default_rng(1).normal(0, 0.005, (12, 8))
    distances = squareform(pdist(np.concatenate([twins, cloud])))
    points = np.array(head_map(distances, heads=4, seed=seed)["coordinates"])
    assert np.linalg.norm(points[0:12:2] - points[1:12:2], axis=1).max() < 0.2


def test_two_heads_lie_their_divergence_apart():
    points = head_map(np.array([[0, 0.3], [0.3, 0]]), heads=2, seed=0)["coordinates"]
    assert pdist(points) == pytest.approx([0.3], abs=1e-5)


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


def test_a_decoders_behaviours_go_by_its_sinks_and_each_layers_baseline():
    none = [[0.0], [0.0]]
    surface = {"causal": True, "cls": [[0.7], [0.55]], "sink": [[0.5], [0.51]], "sep": None}
    surface |= {"sink_threshold": 0.5, "previous": none, "next": none, "punctuation": none}
    surface |= {"entropy": [[1.6], [1.6]], "uniform_by_layer": {"entropy": [2, 3]}}
    assert behaviours({"surface": surface}) == {"1-1": ["broad"], "2-1": ["cls"]}
