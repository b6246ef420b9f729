import jaxtyping
import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.geometry.tree_embeddings import (
    has_power_embedding,
    lowest_power,
    path_lengths,
    power_embedding,
    pythagorean_embedding,
    random_branch_embedding,
)


def random_tree(seed):
    """Heads in a shuffled order, so that the root is anywhere and parents may follow children."""
    random = np.random.default_rng(seed)
    order = random.permutation(random.integers(2, 40))
    heads = [0] * len(order)
    for age, node in enumerate(order[1:], start=1):
        heads[node] = int(order[random.integers(max(0, age - 1 - seed % 7 * 6), age)]) + 1
    return heads


def graph_distances(heads):
    edges = np.zeros((len(heads), len(heads)))
    for node, head in enumerate(heads):
        if head:
            edges[node, head - 1] = 1
    return shortest_path(edges, directed=False)


def star(leaves):
    return [0] + [1] * leaves


@pytest.mark.parametrize("seed", range(40))
def test_exact_embedding_has_the_trees_distances_squared(seed):
    heads = random_tree(seed)
    points = pythagorean_embedding(heads)
    assert points.shape == (len(heads), len(heads) - 1)
    np.testing.assert_array_equal(cdist(points, points, "sqeuclidean"), graph_distances(heads))
    np.testing.assert_array_equal(path_lengths(heads), graph_distances(heads))


@pytest.mark.parametrize("seed", range(15))
def test_power_embeddings_exist_from_the_lowest_power_up(seed):
    heads = random_tree(seed)
    lowest = lowest_power(path_lengths(heads))
    assert 1 <= lowest < 2
    for power in (lowest + 1e-4, 2, 2.5, 7):
        points = power_embedding(heads, power)
        np.testing.assert_allclose(
            cdist(points, points) ** power, graph_distances(heads), atol=1e-6
        )
        assert not points[heads.index(0)].any()
    if lowest > 1:
        with pytest.raises(BertAttnError, match="no power-"):
            power_embedding(heads, lowest - 1e-3)


@pytest.mark.parametrize(("power", "limit"), [(1, 2), (1.5, 4), (1.75, 10), (1.9, 27)])
def test_stars_embed_up_to_their_limit(power, limit):
    embeds = [has_power_embedding(star(leaves), power) for leaves in range(1, 40)]
    assert embeds == [leaves <= limit for leaves in range(1, 40)]


@pytest.mark.parametrize("leaves", [3, 4, 9, 30])
def test_lowest_power_of_a_star_is_that_of_a_simplex_around_its_centre(leaves):
    # Unit vectors to a regular simplex's corners are 2k/(k-1) apart, squared; we need 2^(2/p).
    expected = 2 / np.log2(2 * leaves / (leaves - 1))
    assert lowest_power(path_lengths(star(leaves))) == pytest.approx(expected, abs=1e-5)


def test_a_chain_embeds_in_a_line_but_at_no_lower_power():
    assert power_embedding(list(range(9)), 1).shape == (9, 1)
    assert not has_power_embedding([0, 1, 2], 0.999)
    assert not has_power_embedding(list(range(50)), 1e-3)
    assert has_power_embedding([0, 1], 0.5)


@pytest.mark.parametrize(("seed", "dimensions"), [(1, 8), (2, 50), (7, 128)])
def test_random_branches_have_mean_d_and_deviation_d_root_two_over_m(seed, dimensions):
    heads, random, draws = random_tree(seed), np.random.default_rng(seed), 1500
    samples = [random_branch_embedding(heads, dimensions, random) for _ in range(draws)]
    squared = np.stack([cdist(points, points, "sqeuclidean") for points in samples])
    distance = graph_distances(heads)
    deviation = distance * np.sqrt(2 / dimensions)
    assert np.all(np.abs(squared.mean(axis=0) - distance) <= 5 * deviation / np.sqrt(draws))
    np.testing.assert_allclose(squared.std(axis=0), deviation, rtol=0.12)


def test_one_node_is_a_tree():
    assert power_embedding([0], 1.5).shape == pythagorean_embedding([0]).shape == (1, 0)
    assert random_branch_embedding([0], 3).tolist() == [[0, 0, 0]]


@pytest.mark.parametrize(
    "heads", [[], [0, 0], [2, 1], [0, 3, 2], [0, 2], [0, 5], [0, -1], [0, 1.5]]
)
def test_what_is_no_tree_is_refused(heads, monkeypatch):
    # A user has no type checker to refuse these first.
    monkeypatch.setattr(jaxtyping.config, "jaxtyping_disable", True)
    with pytest.raises(BertAttnError, match="heads"):
        power_embedding(heads, 3)


@pytest.mark.parametrize("power", [0, -1, float("nan"), float("inf")])
def test_a_meaningless_power_is_refused(power):
    with pytest.raises(BertAttnError, match="power"):
        has_power_embedding([0, 1], power)
