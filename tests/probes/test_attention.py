import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from bert_attn_jax.probes import attention

WORDS, WIDTH, HEADS, DIM = 4, 6, 3, 2
RANDOM = np.random.default_rng(0)
MAPS = RANDOM.random((HEADS, WORDS + 2, WORDS + 2))
VECTORS = RANDOM.normal(size=(WORDS, DIM))
EXTRA = (0, WIDTH - WORDS)
EXAMPLE = {
    "attention": np.pad(MAPS, ((0, 0), EXTRA, EXTRA)),
    "vectors": np.pad(VECTORS, (EXTRA, (0, 0))),
    "heads": np.pad([2, 0, 4, 2], EXTRA),
    "mask": np.arange(WIDTH) < WORDS,
}


def drawn(parameters):
    random = np.random.default_rng(1)
    return {name: random.normal(size=value.shape) for name, value in parameters.items()}


def by_definition(parameters, maps):
    """One pair at a time, with the whole feature vector and the whole affine map."""
    both = np.concatenate([maps, maps.transpose(0, 2, 1)])
    word = parameters.get("word_weights", np.zeros((2, 2, HEADS, DIM)))
    affine = np.block([[word[0, 0], word[0, 1]], [word[1, 1], word[1, 0]]])
    scores = np.zeros((WORDS, WORDS + 1))
    for d, h in np.ndindex(scores.shape):
        row = both[:, d + 1]
        features = row[:, h] if h else row[:, [0, -1]] @ parameters["root"]
        pair = np.concatenate([VECTORS[d], VECTORS[h - 1] if h else np.zeros(DIM)])
        scores[d, h] = (affine @ pair + parameters["weights"].ravel()) @ features
    return scores


@pytest.mark.parametrize("dim", [None, DIM])
def test_attention_scores_loss_and_ablation_follow_the_definition(dim):
    parameters = drawn(attention.attention_parameters(HEADS, dim))
    expected = by_definition(parameters, MAPS)
    scores = jax.jit(attention.attention_scores)(parameters, EXAMPLE)
    np.testing.assert_allclose(np.asarray(scores)[:WORDS, : WORDS + 1], expected, atol=1e-5)

    loss = jax.jit(attention.HeadLoss(attention.attention_scores))(parameters, EXAMPLE)
    gold = log_softmax(expected, axis=1)[np.arange(WORDS), [2, 0, 4, 2]]
    assert loss == pytest.approx(-gold.sum(), rel=1e-5)

    without = np.asarray(jax.jit(attention.heads_without_each)(parameters, EXAMPLE))
    for head in range(HEADS):
        maps = MAPS * (np.arange(HEADS) != head)[:, None, None]
        assert without[head, :WORDS].tolist() == by_definition(parameters, maps).argmax(1).tolist()


def test_distance_scores_follow_the_definition():
    p = drawn(attention.distance_parameters(DIM, 0))
    weights = np.vstack([p["dependent"], p["candidate"], p["position"]])
    expected = np.zeros((WORDS, WORDS + 1))
    for d, h in np.ndindex(expected.shape):
        offset = h - 1 - d
        position = [max(offset, 0) / WORDS, max(-offset, 0) / WORDS]
        position += [offset == k for k in range(-2, 3)] + [0]
        candidate = [*VECTORS[h - 1], *position] if h else [0] * (DIM + 7) + [1]
        expected[d, h] = np.tanh([*VECTORS[d], *candidate] @ weights + p["bias"]) @ p["output"]
    scores = np.asarray(jax.jit(attention.distance_scores)(p, EXAMPLE))
    np.testing.assert_allclose(scores[:WORDS, : WORDS + 1], expected, atol=1e-4)
    assert scores.argmax(axis=1).max() <= WORDS


def test_right_branching_ends_at_the_root():
    assert attention.right_branching(3).tolist() == [2, 3, 0]
    assert attention.right_branching(1).tolist() == [0]
