import numpy as np
import pytest
from scipy.spatial.distance import cosine

from bert_attn_jax.word_senses import concatenation
from bert_attn_jax.word_senses.centroids import CentroidSums, Marks, Sense

SENSES = [Sense("bank", pos, f"{pos}{n}") for pos in ("NOUN", "VERB") for n in range(3)]


def centroids_of(senses, vectors):
    sums = CentroidSums(*vectors.shape[1:])
    for sense, vector in zip(senses, vectors, strict=True):
        sums.add(sense, vector)
    return sums.centroids()


def test_nearest_sense_is_that_of_a_plain_loop():
    random = np.random.default_rng(0)
    labels = random.integers(6, size=80)
    train = random.normal(size=(80, 2, 5)).astype(np.float32) * (1 + labels[:, None, None])
    centroids = centroids_of([SENSES[label] for label in labels], train)
    words = [("bank", "NOUN"), ("bank", "VERB"), ("bank", "ADJ")] * 10
    test = random.normal(size=(30, 2, 5))
    chosen = centroids.nearest(words, test)
    for position, word in enumerate(words):
        for layer in range(2):
            distances = {
                sense: cosine(test[position, layer], train[labels == n, layer].mean(axis=0))
                for n, sense in enumerate(SENSES)
                if sense.word == word
            }
            row = chosen[position, layer]
            expected = min(distances, key=distances.get, default=None)
            assert (centroids.senses[row] if row >= 0 else None) == expected


def test_a_tie_goes_to_the_commoner_sense():
    centroids = centroids_of([SENSES[0], SENSES[1], SENSES[1]], np.ones((3, 1, 4)))
    ((row,),) = centroids.nearest([("bank", "NOUN")], np.zeros((1, 1, 4)))
    assert centroids.senses[row] == SENSES[1]


def test_projected_centroids_are_the_centroids_of_projected_vectors():
    random = np.random.default_rng(0)
    vectors, projection = random.normal(size=(12, 2, 5)), random.normal(size=(5, 3))
    np.testing.assert_allclose(
        centroids_of(SENSES * 2, vectors).projected(projection).vectors,
        centroids_of(SENSES * 2, vectors @ projection).vectors,
        atol=1e-6,
    )


def test_f1_counts_a_missing_answer_against_recall_alone():
    answered, sentences = np.array([True, True, True, False]), np.array([0, 0, 1, 1])
    marks = Marks(answered, np.array([1.0, 1, 0, 0]), sentences)
    worse = Marks(answered, np.eye(4)[2], sentences)
    # Precision 2/3 and recall 2/4, against 1/3 and 1/4. Two sentences leave any score possible.
    assert marks.f1() == {"mean": pytest.approx(4 / 7), "interval": [0, 1]}
    assert marks.gain_over(worse) == {"mean": pytest.approx(2 / 7), "interval": [-1, 1]}


def test_leaving_an_occurrence_out_gives_the_mean_of_the_others():
    vectors = np.random.default_rng(0).normal(size=(4, 1, 2, 3))
    counts = np.full((1, 2), 4)
    left = concatenation.without_occurrence(vectors.mean(axis=0), counts, vectors[0])
    np.testing.assert_allclose(left, vectors[1:].mean(axis=0))


def test_ratios_of_a_case_worked_on_paper():
    vectors = np.array([[[4.0, 3], [3, 4]], [[12, 5], [1, -1]]])
    own, other = np.broadcast_to([2.0, 0], (2, 2, 2)), np.broadcast_to([0, 7.0], (2, 2, 2))
    summary = concatenation.summarise(concatenation.cosines_to_senses(vectors, own, other))
    assert summary["ratio"]["mean"] == pytest.approx((4 / 3 + 3 / 4 + 12 / 5) / 3)
    assert summary["median_ratio"] == pytest.approx(4 / 3)
    assert summary["undefined_ratios"] == 1
    assert summary["nearer_wrong"]["mean"] == 0.25
    assert summary["nearer_wrong"]["interval"] == [0, 1]


@pytest.mark.parametrize("first", [("It", "ran", "."), ("It", "ran")])
def test_joining_drops_only_a_closing_mark(first):
    joined = concatenation.join(first, ("We", "sat", "."), "and")
    assert joined == (("It", "ran", "and", "We", "sat", "."), 3)
