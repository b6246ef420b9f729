"""A score's interval, held to a plain jackknife and to its coverage in simulations."""

import numpy as np
import pytest
from scipy import stats

from bert_attn_jax.results.scores import BySentence

TRIALS = 1500


def covered(truth, draw):
    random = np.random.default_rng(0)
    return np.mean([low <= truth <= high for low, high in (draw(random) for _ in range(TRIALS))])


def sentences(random, count, accuracy):
    """Their lengths, and each one's own chance of a right word: some are harder than others."""
    return 1 + random.poisson(random.gamma(2, 6, count)), random.beta(
        6 * accuracy, 6 * (1 - accuracy), count
    )


@pytest.mark.parametrize(("count", "accuracy"), [(30, 0.6), (100, 0.8), (300, 0.97)])
def test_an_accuracy_is_covered_though_a_sentences_words_err_together(count, accuracy):
    def draw(random):
        lengths, chances = sentences(random, count, accuracy)
        return BySentence(random.binomial(lengths, chances), lengths).interval

    assert 0.93 <= covered(accuracy, draw) <= 0.97


def test_a_paired_gain_is_covered():
    def draw(random):
        lengths, chances = sentences(random, 100, 0.8)
        own = random.binomial(lengths, chances)
        theirs = BySentence(random.binomial(own, 0.95), lengths)
        return BySentence(own, lengths).gain_over(theirs)["interval"]

    assert 0.93 <= covered(0.8 * 0.05, draw) <= 0.97


def test_a_mean_over_lengths_is_covered():
    lengths = np.arange(5, 31)

    def draw(random):
        drawn = random.choice(lengths, 300, p=1 / lengths / np.sum(1 / lengths))
        correlations = random.normal(0.9 - drawn / 200, 0.05)
        return BySentence(correlations, np.ones(300, int), drawn, is_share=False).interval

    assert 0.93 <= covered(np.mean(0.9 - lengths / 200), draw) <= 0.97


def test_each_sentence_is_left_out_as_by_a_loop():
    random = np.random.default_rng(0)
    counts, strata = random.integers(0, 3, 40), random.integers(0, 15, 40)
    sums = counts * random.random(40)

    def score(kept):
        groups = [kept & (strata == one) for one in set(strata[kept & (counts > 0)])]
        return np.mean([sums[group].sum() / counts[group].sum() for group in groups])

    scores = BySentence(sums, counts, strata)
    assert scores.score == pytest.approx(score(np.ones(40, bool)))
    np.testing.assert_allclose(
        scores.without_each(), [score(np.arange(40) != n) for n in range(40)]
    )


def test_one_number_a_sentence_has_students_paired_interval():
    own, theirs = np.random.default_rng(0).random((2, 25))
    gain = BySentence(own, np.ones(25)).gain_over(BySentence(theirs, np.ones(25)))
    assert gain["interval"] == pytest.approx(
        stats.ttest_rel(own, theirs).confidence_interval(), 1e-5
    )


def test_a_perfect_score_has_some_doubt_and_a_few_sentences_no_interval():
    low, high = BySentence(np.full(20, 5), np.full(20, 5)).interval
    assert (0.8 < low < 0.85, high) == (True, 1)
    assert BySentence(np.ones(9), np.full(9, 2)).interval is None
    assert BySentence(np.zeros(20), np.zeros(20)).score is None
