from types import SimpleNamespace

import numpy as np
import pytest

from bert_attn_jax.probes.treebank import framed_maps, word_states

RANDOM = np.random.default_rng(0)
ITEM = SimpleNamespace(attention=RANDOM.random((2, 3, 5, 5)), hidden=RANDOM.random((2, 5, 4)))


@pytest.mark.parametrize(
    ("rows", "framed"),
    [
        ([1, 2, 3], [0, 1, 2, 3, 4]),
        ([0, 1, 2, 3, 4], [None, 0, 1, 2, 3, 4, None]),
        ([1, 2, 3, 4], [0, 1, 2, 3, 4, None]),
        ([0, 1, 2, 3], [None, 0, 1, 2, 3, 4]),
        ([1, 3], [0, 1, 3, 4]),
    ],
)
def test_features_follow_the_words_rows_wherever_the_special_tokens_are(rows, framed):
    np.testing.assert_array_equal(word_states(ITEM, rows), ITEM.hidden[:, rows])
    maps, stored = framed_maps(ITEM, rows), ITEM.attention.reshape(6, 5, 5)
    assert maps.shape == (6, len(framed), len(framed))
    for i, j in np.ndindex(maps.shape[1:]):
        expected = 0 if None in (framed[i], framed[j]) else stored[:, framed[i], framed[j]]
        np.testing.assert_array_equal(maps[:, i, j], expected)


def test_berts_rows_are_not_copied():
    assert np.shares_memory(word_states(ITEM, [1, 2, 3]), ITEM.hidden)
    assert np.shares_memory(framed_maps(ITEM, [1, 2, 3]), ITEM.attention)
