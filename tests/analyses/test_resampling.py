import numpy as np
import pytest
from scipy import stats

from bert_attn_jax.results import resampling
from bert_attn_jax.results.resampling import GROUPS, bootstrap, groups_of, sum_by


def test_groups_are_of_equal_size_and_depend_on_the_position_alone():
    groups = groups_of(range(3 * GROUPS), seed=1)
    assert np.bincount(groups).tolist() == [3] * GROUPS
    assert groups_of([250, 7], seed=1).tolist() == [groups[250], groups[7]]
    assert (groups != groups_of(range(3 * GROUPS), seed=2)).any()


def test_sum_by_adds_in_64_bits():
    values = np.array([[True, False]] * 300 + [[True, True]])
    assert sum_by(np.array([2] * 300 + [0]), values, 3).tolist() == [[1, 1], [0, 0], [300, 0]]
    assert sum_by(np.array([0, 0]), np.array([2**31 - 1] * 2, np.int32), 1)[0] == 2**32 - 2
    assert sum_by(np.array([0, 0]), np.array([2**24, 1], np.float32), 1)[0] == 2**24 + 1


def test_interval_is_that_of_scipys_bootstrap_over_sentences():
    random = np.random.default_rng(0)
    words = random.integers(1, 30, 2000)
    hits = random.binomial(words, random.beta(2, 2, len(words)))
    expected = stats.bootstrap(
        (hits, words),
        lambda hits, words, axis: hits.sum(axis) / words.sum(axis),
        paired=True,
        method="percentile",
        n_resamples=1000,
        random_state=0,
    ).confidence_interval
    groups = groups_of(range(len(words)), seed=0)
    found = bootstrap(sum_by(groups, hits), sum_by(groups, words), seed=0)
    np.testing.assert_allclose(found, expected, atol=0.1 * (expected.high - expected.low))


def test_intervals_cover_the_truth_about_95_times_in_100():
    trials = np.random.default_rng(0).random((500, 1000)) < 0.3
    groups = groups_of(range(500), seed=0)
    low, high = bootstrap(sum_by(groups, trials), sum_by(groups, np.ones(500, int)), seed=0)
    assert 0.92 < np.mean((low <= 0.3) & (high >= 0.3)) < 0.97


def test_a_corpus_of_alternating_templates_does_not_widen_the_interval():
    hits = np.arange(10_000) % 2
    groups = groups_of(range(len(hits)), seed=0)
    low, high = bootstrap(sum_by(groups, hits), sum_by(groups, np.ones_like(hits)), seed=0)
    assert high - low == pytest.approx(2 * 1.96 * 0.005, rel=0.25)


def test_too_few_units_give_no_interval():
    counts = np.zeros(GROUPS, int)
    counts[:9] = 5
    assert bootstrap(counts, counts, seed=0) is None


def test_the_best_of_many_coin_tossers_is_only_fair_when_held_out():
    counts = np.full(GROUPS, 4)
    hits = np.random.default_rng(0).binomial(4, 0.5, (GROUPS, 288))
    held_out = resampling.held_out_hits(hits, resampling.choose_held_out(hits, counts))
    assert hits.sum(axis=0).max() / 400 > 0.56
    assert held_out.sum() / 400 == pytest.approx(0.5, abs=0.05)


def test_a_fold_never_votes_for_itself():
    hits, counts = np.zeros((GROUPS, 2), int), np.zeros(GROUPS, int)
    hits[0], hits[1], counts[:2] = [9, 0], [0, 1], 9
    chosen = resampling.choose_held_out(hits, counts)
    assert chosen.tolist() == [1, 0, -1, -1, -1]
    assert resampling.held_out_hits(hits, chosen).sum() == 0
    assert resampling.times_chosen(chosen) == [(0, 1), (1, 1)]
    counts[1] = 0
    assert resampling.choose_held_out(hits, counts) is None


@pytest.mark.parametrize("units", [255, 256, 65_535, 65_536])
def test_counts_never_overflow(units):
    counts = sum_by(np.zeros(units, int), np.ones((units, 2), bool), 1)
    assert (counts.tolist(), counts.dtype) == ([[units, units]], np.int64)
