import numpy as np
import pytest
from scipy import stats

from bert_attn_jax.experiments import conditions, head_sets
from bert_attn_jax.experiments.conditions import Moments
from bert_attn_jax.results import significance
from bert_attn_jax.results.resampling import groups_of, sum_by
from bert_attn_jax.results.significance import Difference, Grouped, paired_difference


def grouped(values, counts=None):
    groups = groups_of(range(len(values)), 0)
    return Grouped(
        sum_by(groups, values), sum_by(groups, counts if counts is not None else groups >= 0)
    )


def paired(weights):
    moments = Moments(weights.shape[1], weights.shape[2:], paired=True)
    for part in np.array_split(weights, 3):
        moments.add_items(part)
    return moments


def unpaired(samples):
    moments = Moments(len(samples), samples[0].shape[1:], paired=False)
    for number, sample in enumerate(samples):
        moments.add_rows(number, sample)
    return moments


def assert_as_scipy(found, expected):
    np.testing.assert_allclose(found.p, expected.pvalue, rtol=1e-7)
    np.testing.assert_allclose(found.bounds, expected.confidence_interval(), rtol=1e-7)


def test_up_to_a_hundred_inputs_it_is_the_paired_t_test():
    a, b = np.random.default_rng(0).random((2, 40, 3, 2))
    assert_as_scipy(paired_difference(grouped(a), grouped(b)), stats.ttest_rel(b, a))


def test_pooled_accuracies_are_calibrated_on_sentences_of_any_length():
    random = np.random.default_rng(1)
    words = random.integers(0, 9, 700)
    # Words of one sentence go right or wrong together, in both models.
    chance = random.beta(2, 2, (700, 4000))
    a, b = (
        random.binomial(words[:, None], (chance + random.random(chance.shape)) / 2) for _ in "ab"
    )
    found = paired_difference(grouped(a, words), grouped(b, words))
    assert np.mean(found.p < 0.05) == pytest.approx(0.05, abs=0.012)
    assert ((found.bounds[0] > 0) | (found.bounds[1] < 0)).tolist() == (found.p < 0.05).tolist()


def test_few_inputs_get_no_test_and_rounding_is_no_difference():
    a = np.random.default_rng(0).random((40, 2))
    assert paired_difference(grouped(a[:9]), grouped(a[:9] + 1))[1:] == (None, None)
    assert paired_difference(grouped(a), grouped(a * [1, 1 + 1e-7])).p.tolist() == [1, 1]
    assert conditions.difference(paired(np.stack([a, a * [1, 1 + 1e-7]], 1)), 0, 1).p.tolist() == [
        1,
        1,
    ]
    assert conditions.overall(paired(np.zeros((5, 3, 2)))).p.tolist() == [1, 1]
    assert conditions.overall(unpaired([np.zeros((5, 2))] * 3)).p.tolist() == [1, 1]
    assert conditions.difference(unpaired([np.zeros((5, 2))] * 2), 0, 1).p.tolist() == [1, 1]


def test_q_is_over_all_the_tests_together():
    # By hand: the sorted p-values times 4 / rank, and then the least from the right.
    given = {"a": [0.04, 0.01], "none": None, "b": 0.5, "c": [0.03]}
    differences = {
        name: Difference(np.zeros(1), None, None if p is None else np.array(p))
        for name, p in given.items()
    }
    q = {name: one["q"] for name, one in significance.tested_together(differences).items()}
    assert q == {"a": [0.0533333, 0.04], "none": None, "b": 0.5, "c": [0.0533333]}


def test_two_conditions():
    random = np.random.default_rng(2)
    weights, other = random.random((17, 2, 3, 2)), random.random((9, 3, 2)) ** 3
    a, b = weights.swapaxes(0, 1)
    assert_as_scipy(conditions.difference(paired(weights), 0, 1), stats.ttest_rel(b, a))
    welch = stats.ttest_ind(other, a, equal_var=False)
    assert_as_scipy(conditions.difference(unpaired([a, other]), 0, 1), welch)
    np.testing.assert_allclose(
        paired(weights).bounds(1), stats.ttest_1samp(b, 0).confidence_interval()
    )


def test_welchs_anova():
    random = np.random.default_rng(3)
    samples = [random.random((size, 4)) ** power for size, power in ((8, 1), (20, 2), (13, 5))]
    expected = stats.f_oneway(*samples, equal_var=False).pvalue
    np.testing.assert_allclose(conditions.overall(unpaired(samples)).p, expected)
    # A condition without variance is the limit of one with very little.
    samples[0] *= 1e-7
    expected = stats.f_oneway(*samples, equal_var=False).pvalue
    samples[0] *= 0
    np.testing.assert_allclose(conditions.overall(unpaired(samples)).p, expected, rtol=1e-3)


def test_the_repeated_measures_anova_against_its_sums_of_squares():
    x = np.random.default_rng(4).random((11, 4)) * [1, 2, 3, 1]
    residuals = x - x.mean(0) - x.mean(1, keepdims=True) + x.mean()
    ratio = (11 * ((x.mean(0) - x.mean()) ** 2).sum() / 3) / ((residuals**2).sum() / 30)
    spectrum = np.linalg.eigvalsh(np.cov(residuals.T))
    epsilon = spectrum.sum() ** 2 / (3 * (spectrum**2).sum())
    found = conditions.overall(paired(x[..., None]))
    assert found.p == pytest.approx(stats.f.sf(ratio, 3 * epsilon, 30 * epsilon))
    assert found.values == pytest.approx(np.ptp(x.mean(0)))


def test_random_sets_are_distinct_and_have_the_named_sets_layers():
    named = head_sets.named_set("2-1, 2-3,4-6", 5, 6)
    others = head_sets.random_sets(named, 20, 0)
    assert (others.sum(axis=2) == [0, 2, 0, 1, 0]).all()
    assert len({one.tobytes() for one in [named, *others]}) == 21
    assert len(head_sets.random_sets(named, 1000, 0)) == 15 * 6 - 1
    assert len(head_sets.random_sets(np.ones((1, 3), bool), 20, 0)) == 0


def test_pruning_goes_by_tenths_and_never_takes_a_head_back():
    assert head_sets.pruning_sizes(144) == [0, 14, 29, 43, 58, 72, 86, 101, 115, 130, 144]
    assert head_sets.pruning_sizes(4) == [0, 1, 2, 3, 4]
    removed = np.array([[True, False], [False, False]])
    further = head_sets.pruned_further(removed, np.array([[9.0, 3], [1, 2]]), 2)
    assert head_sets.names_of(further) == ["1-1", "2-1"]
    fewer, more = (head_sets.pruned_at_random(4, 4, size, 0) for size in (3, 9))
    assert (fewer <= more).all() and (more.sum(axis=(1, 2)) == 9).all()
