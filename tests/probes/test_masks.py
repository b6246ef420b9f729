"""What the probes make of a decoder's mask and of windows, and of very large hidden states."""

from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from bert_attn_jax.model.config import EncoderConfig, LayerKind
from bert_attn_jax.probes import attention, edges, rescaling
from bert_attn_jax.probes.attention_parsers import embedding_vectors
from bert_attn_jax.probes.edge_pairs import Pairs
from bert_attn_jax.probes.examples import Examples, Field
from bert_attn_jax.probes.structural import decayed
from bert_attn_jax.probes.treebank import Treebank, candidates, widest_window
from bert_attn_jax.probes.trees import FORBIDDEN, best_tree
from bert_attn_jax.store.masks import permitted_rows


def config_with(*windows, causal=True):
    kinds = tuple(map(LayerKind, windows))
    return EncoderConfig("made-up", len(kinds), 1, 1, 1, 1, 99, "gelu", causal=causal, kinds=kinds)


@pytest.mark.parametrize("pooling", ["mean", "first"])
@pytest.mark.parametrize("window", [None, 0, 1, 3])
@pytest.mark.parametrize("causal", [False, True])
def test_a_row_sees_a_column_if_any_of_its_pieces_does(causal, window, pooling):
    sizes = np.array([1, 3, 1, 2, 4, 1])
    rows = np.split(np.arange(sizes.sum()), sizes.cumsum()[:-1])

    def may(i, j):
        return not (causal and j > i) and (window is None or abs(i - j) <= window)

    sources = rows if pooling == "mean" else [row[:1] for row in rows]
    expected = [[any(may(i, j) for i in a for j in b) for b in rows] for a in sources]
    found = permitted_rows(sizes, causal=causal, window=window, pooling=pooling)
    assert found.tolist() == expected


def test_candidates_on_paper():
    assert widest_window(config_with(2, None)) is None
    assert widest_window(config_with(2, 1)) == 2
    # Pieces: <s> | a | b b | c | d, and then </s> in the encoder.
    decoder = SimpleNamespace(row_sizes=[1, 1, 2, 1, 1], word_rows=[1, 2, 3, 4])
    encoder = SimpleNamespace(row_sizes=[1, 1, 2, 1, 1, 1], word_rows=[1, 2, 3, 4])
    expected = [[1, 1, 1, 0, 0], [1, 1, 1, 1, 1], [0, 0, 1, 1, 1], [0, 0, 1, 1, 1]]
    assert candidates(decoder, 2).tolist() == expected
    assert candidates(encoder, 2)[:, 0].all()


def test_a_forbidden_head_is_neither_chosen_nor_learned():
    maps = np.random.default_rng(0).random((2, 5, 5))
    allowed = np.array([[1, 1, 1, 0], [0, 1, 1, 1], [0, 0, 1, 1]], bool)
    example = {"attention": maps, "heads": np.array([3, 1, 2]), "mask": np.ones(3, bool)}
    parameters = {"weights": -np.ones((2, 2)), "root": np.full(2, 0.5)}
    free = np.asarray(jax.jit(attention.attention_scores)(parameters, example))
    example["candidates"] = allowed
    loss = jax.jit(attention.HeadLoss(attention.attention_scores))(parameters, example)
    expected = log_softmax(np.where(allowed, free, -np.inf), axis=1)
    assert loss == pytest.approx(-expected[1, 1] - expected[2, 2], rel=1e-5)
    chosen = np.asarray(jax.jit(attention.heads_without_each)(parameters, example))
    assert allowed[range(3), chosen].all()


def test_the_best_tree_avoids_forbidden_arcs_and_still_weighs_the_others():
    # Every word would be the root, the second by the widest margin that the mask allows.
    scores = np.array([[5, 0, 1, FORBIDDEN], [7, 1, 0, 1], [FORBIDDEN, FORBIDDEN, 1, 0]])
    assert best_tree(scores.astype(np.float32)).tolist() == [2, 0, 2]


def test_a_decoders_pairs_are_read_both_ways_and_within_its_window():
    heads, relations = (2, 0, 2, 3, 1), ("a", "root", "b", "b", "a")
    maps = np.tril(np.random.default_rng(0).random((1, 2, 6, 6)))
    treebank = mock.Mock(
        Treebank,
        trees=[SimpleNamespace(heads=heads)],
        sentences=[SimpleNamespace(relations=relations)],
        rows=[[1, 2, 3, 4, 5]],
        item=lambda _: SimpleNamespace(attention=maps, row_sizes=[1] * 6),
    )
    for seed in range(5):
        pairs = Pairs(treebank, ["a", "b"], np.random.default_rng(seed), config_with(2), "mean")
        # The first word's head follows it. The third is its only unconnected word within reach.
        expected = [[0, 0, *maps[0, :, 2, 1]], [0, 0, *maps[0, :, 3, 1]]]
        np.testing.assert_allclose(pairs.features(0)[0], expected, 1e-6)
        np.testing.assert_allclose(pairs.features(0)[2, 0], [*maps[0, :, 3, 2], 0, 0], 1e-6)
    assert pairs.unseen == 1
    assert pairs.gold["multiclass"][0][:, 0].tolist() == [0, -1, 1, 1, 0]
    assert pairs.labels["multiclass"][0][:, 0].tolist() == [0, -1, 1, 1, -1]
    # The one later head is an "a", and two of the three earlier ones are "b".
    assert pairs.by_order("multiclass", np.ones(1, bool)).tolist() == [0, 1, 1, 1]


def test_a_pair_with_no_answer_is_a_miss():
    scores = edges.class_scores(np.array([[2, 0, 1], [1, 1, 0]]), ["a", "b"])
    assert (scores["accuracy"], scores["pairs"]) == (3 / 5, 5)
    assert (scores["classes"][0]["precision"], scores["classes"][0]["recall"]) == (2 / 3, 2 / 3)


def test_a_decoders_decay_baseline_sees_no_later_word():
    vectors = jax.numpy.array([[1.0], [4.0], [11.0], [99.0]])
    found = jax.jit(decayed, static_argnums=2)(vectors, np.arange(4) < 3, True)
    np.testing.assert_allclose(found[:3, 0], [1, 4.5 / 1.5, 13.25 / 1.75], 1e-6)


@pytest.mark.parametrize("is_constant", [False, True])
def test_rescaling_shrinks_the_largest_direction_and_a_probe_absorbs_it(is_constant):
    random = np.random.default_rng(0)
    turn = np.linalg.qr(random.normal(size=(8, 8)))[0]
    # Along each axis, one word lies either way. So an axis's root mean square is its size over √8.
    sizes = np.diag([3e4 * (not is_constant), 5, 3, 3, 3, 1, 1, 1])
    points = np.vstack([sizes, -sizes])
    points[:, 0] += 3e4 * is_constant
    vectors = (points @ turn).astype(np.float32).reshape(8, 2, 8)
    examples = Examples(np.full(8, 2), {"hidden": Field(vectors.__getitem__)})
    maps = rescaling.fit_rescalings(examples, ["hidden"])
    read = rescaling.rescaled_examples(examples, maps).fields["hidden"].read
    found = np.concatenate([read(index) for index in range(8)])
    points[:, 0] *= 5 / 3e4
    factor = rescaling.SIZE * 8 / np.linalg.norm([5, 5, 3, 3, 3, 1, 1, 1])
    np.testing.assert_allclose(found, factor * points @ turn, atol=1e-3)
    matrix = random.normal(size=(3, 8)).astype(np.float32)
    on_raw = vectors.reshape(16, 8) @ maps["hidden"](matrix).T
    np.testing.assert_allclose(on_raw, found @ matrix.T, atol=5e-3)


def test_word_vectors_from_narrow_embeddings(architecture):
    model = architecture("electra")
    ids = model.tokenizer.backend.encode(" cat", add_special_tokens=False).ids
    expected = np.asarray(model.encoder.embeddings.words[...])[ids].mean(axis=0)
    np.testing.assert_allclose(embedding_vectors(model, ["Cat"]).lookup(["cat"]), [expected], 1e-6)
