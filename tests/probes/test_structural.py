import jax
import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path
from scipy.stats import spearmanr

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.probes.devices import Predictor
from bert_attn_jax.probes.examples import Examples, Field
from bert_attn_jax.probes.schedule import Schedule
from bert_attn_jax.probes.structural import (
    TASKS,
    Gold,
    Structural,
    StructuralLoss,
    Tally,
    gold_fields,
    initial_parameters,
    score_chain,
    score_probes,
    squared_distances,
)
from bert_attn_jax.probes.training import Loop, Trainee, train
from bert_attn_jax.probes.trees import Tree, punctuation
from bert_attn_jax.results.scores import values


def tree(heads, punctuation=()):
    return Tree(tuple(heads), np.isin(np.arange(len(heads)), punctuation))


def random_tree(random, size):
    order = random.permutation(size)
    heads = np.zeros(size, int)
    for place in range(1, size):
        heads[order[place]] = order[random.integers(place)] + 1
    return tree(heads.tolist())


def scored(trees, predicted):
    gold, tally = Gold(trees), Tally(len(trees))
    # Padding must be ignored, whatever it holds.
    padded = [np.pad(p, (0, gold.width + 1 - len(p)), constant_values=-5) for p in predicted]
    tally.add(np.arange(len(trees)), gold, np.array(padded, np.float32))
    return values(tally.metrics())


def test_distances_and_depths_equal_scipys_shortest_paths():
    one = random_tree(np.random.default_rng(0), 30)
    graph = np.zeros((31, 31))
    graph[np.arange(1, 31), one.heads] = 1
    paths = shortest_path(graph, directed=False)
    np.testing.assert_array_equal(one.distances, paths[1:, 1:])
    np.testing.assert_array_equal(one.depths, paths[0, 1:] - 1)


def test_the_gradient_of_distances_equals_that_of_a_vector_for_each_pair():
    random = np.random.default_rng(0)
    points, weights = (random.standard_normal((6, n), np.float32) for n in (4, 6))
    points = jax.device_put(points)
    found = jax.grad(lambda p: (weights * squared_distances(p)).sum())(points)
    expected = jax.grad(lambda p: (weights * ((p[:, None] - p[None]) ** 2).sum(-1)).sum())(points)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"upos": ("SYM", "PUNCT", "X"), "xpos": (".", "HYPH", ",")}, [False, True, False]),
        ({"xpos": ("-LRB-", "HYPH", "``")}, [True, False, True]),
        ({"relations": ("punct", "root", "dep")}, [True, False, False]),
        ({}, [False, True, True]),
    ],
)
def test_punctuation_comes_from_the_best_column_there_is(tags, expected):
    assert punctuation(Sentence(words=("a.", "-", "。"), **tags)).tolist() == expected


def test_the_chain_on_paper():
    # "The cat , sat down": edges The-cat, cat-sat, sat-down, all in the chain without the comma.
    # "a b c" under c: edges a-c and b-c, of which the chain has b-c. Then a lone full stop.
    trees = [tree([2, 4, 4, 0, 4], [2]), tree([3, 3, 0]), tree([0], [0])]
    assert values(score_chain("distance", trees))["uuas"] == 4 / 5
    # Depths 2 1 1 0 1 have centred ranks 2 0 0 -2 0, and the chain has -2 -1 0 1 2.
    assert values(score_chain("depth", trees)) == {
        "root_accuracy": 0.0,
        "spearman": pytest.approx(-6 / np.sqrt(8 * 10)),
    }


def test_root_accuracy_passes_over_punctuation_and_sentences_without_words():
    trees = [tree([2, 0, 2], [2]), tree([0, 1]), tree([0, 1], [0, 1]), tree([0, 1], [0])]
    predicted = [[3, 2, 1], [2, 1], [1, 2], [1, 2]]
    assert scored(trees, predicted) == {"root_accuracy": 1 / 3, "spearman": None}
    assert scored([tree([0])], [[[0]]]) == {"uuas": None, "spearman": None}


def test_spearman_equals_scipys_averaged_by_length():
    random = np.random.default_rng(0)
    trees = [random_tree(random, size) for size in (4, 5, 5, 5, 9, 50, 51)]
    # Rounded, so that there are ties.
    noisy = [np.round(t.distances + random.normal(0, 2, t.distances.shape)) for t in trees]

    def by_length(values):
        return np.mean([np.mean(values[1:4]), values[4], values[5]])

    rows = [
        np.mean([spearmanr(p, g).statistic for p, g in zip(matrix, t.distances, strict=True)])
        for matrix, t in zip(noisy, trees, strict=True)
    ]
    assert scored(trees, noisy)["spearman"] == pytest.approx(by_length(rows))
    depths = [spearmanr(m[0], t.depths).statistic for m, t in zip(noisy, trees, strict=True)]
    assert scored(trees, [m[0] for m in noisy])["spearman"] == pytest.approx(by_length(depths))
    assert scored(trees[1:2], [np.ones(5)])["spearman"] == 0


@pytest.mark.parametrize("decay", [False, True])
@pytest.mark.parametrize("task", TASKS)
def test_the_loss_equals_a_loop_over_the_real_words(task, decay):
    random = np.random.default_rng(0)
    one, matrix = random_tree(random, 5), random.normal(size=(3, 4))
    padded = random.normal(size=(8, 4))
    hidden = padded[:5]
    if decay:
        weights = [[0.5 ** abs(i - j) for j in range(5)] for i in range(5)]
        hidden = np.array([np.average(hidden, axis=0, weights=row) for row in weights])
    if task == "distance":
        predicted = [[np.sum((matrix @ (a - b)) ** 2) for b in hidden] for a in hidden]
    else:
        predicted = [np.sum((matrix @ a) ** 2) for a in hidden]
    gold = gold_fields([one])[task].read(0)
    example = {"hidden": padded, "gold": np.pad(gold, (0, 3)), "mask": np.arange(8) < 5}
    loss = jax.jit(StructuralLoss(Structural(task, decay)))({"matrix": matrix}, example)
    assert loss == pytest.approx(np.abs(predicted - gold).mean(), rel=1e-5)


def planted(count, seed, mixing):
    """Trees embedded exactly in 8 of 16 dimensions, with louder noise in the rest, then mixed."""
    random = np.random.default_rng(seed)
    trees = [random_tree(random, size) for size in random.integers(5, 9, count)]
    hidden = []
    for one in trees:
        points, steps = np.zeros((len(one.heads), 8)), np.linalg.qr(random.normal(size=(8, 8)))[0]
        for word in np.argsort(one.depths)[1:]:
            points[word] = points[one.heads[word] - 1] + steps[word]
        both = np.hstack([points, random.normal(0, 2, points.shape)])
        hidden.append((both @ mixing).astype(np.float32))
    sizes = np.array([len(one.heads) for one in trees])
    return Examples(sizes, {"h": Field(hidden.__getitem__), **gold_fields(trees)}), trees


def test_a_planted_tree_metric_is_recovered():
    mixing = np.linalg.qr(np.random.default_rng(0).normal(size=(16, 16)))[0]
    (examples, _), (dev, _), (test, trees) = (planted(n, n, mixing) for n in (600, 40, 41))
    start = initial_parameters(16, 8, 0)
    trainees = [
        Trainee(t, StructuralLoss(Structural(t)), start, {"hidden": "h", "gold": t}, Schedule(0.02))
        for t in TASKS
    ]
    trained = train(trainees, examples, dev, Loop(devices=1, progress=False))
    predictors = [Predictor(Structural(t), trained[t].parameters, {"hidden": "h"}) for t in TASKS]
    predictors.append(Predictor(Structural("distance"), start, {"hidden": "h"}))
    distance, depth, untrained = map(values, score_probes(predictors, test, trees))

    assert distance["uuas"] == depth["root_accuracy"] == 1
    assert untrained["uuas"] < 0.6
    for task in TASKS:
        matrix = trained[task].parameters["matrix"]
        np.testing.assert_allclose(matrix.T @ matrix, mixing[:8].T @ mixing[:8], atol=0.02)
