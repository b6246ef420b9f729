import gzip
import struct

import numpy as np
import pytest

from bert_attn_jax.corpora.word_vectors import read_word_vectors
from bert_attn_jax.errors import BertAttnError

GLOVE = "the 0.5 -1 2e-1\n7 1 2 3\n. . . 4 5 6\n\xa0 7 8 9\n"


@pytest.mark.parametrize(
    "data",
    [
        GLOVE,
        "4 3\n" + GLOVE.replace("\n", " \n"),
        GLOVE.replace("the ", "the\t").replace("\n", "\r\n\r\n").encode("utf-16"),
        gzip.compress(GLOVE.encode()),
    ],
    ids=["glove", "word2vec", "windows", "gzip"],
)
def test_formats(write, data):
    found = read_word_vectors(write("v.txt", data))
    assert found.rows == {"the": 0, "7": 1, ". . .": 2, "\xa0": 3}
    expected = np.array([[0.5, -1, 0.2], [1, 2, 3], [4, 5, 6], [7, 8, 9]], np.float32)
    np.testing.assert_array_equal(found.vectors, expected, strict=True)


def test_only_wanted_words_are_kept_and_lookup_is_in_lower_case(write):
    path = write("v.txt", GLOVE + "7 0 0 0\n")
    found = read_word_vectors(path, {"The", "7", "absent"})
    assert found.rows == {"the": 0, "7": 1}
    np.testing.assert_allclose(found.lookup(["absent", "THE", "7"])[:, 0], [0, 0.5, 1])
    assert read_word_vectors(path, set()).lookup(["the"]).tolist() == [[0, 0, 0]]


def test_the_lower_case_entry_comes_first_and_then_the_word_as_written(write):
    path = write("v.txt", "Falken 1 1\nSie 2 2\nsie 3 3\n")
    words = ["Falken", "Sie", "sie", "falken"]
    assert read_word_vectors(path, words).lookup(words)[:, 0].tolist() == [1, 3, 3, 0]
    assert read_word_vectors(path, capitals=False).lookup(words)[:, 0].tolist() == [0, 3, 3, 0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (GLOVE + "cut 1 2\n", ":5: expected a word and 3 numbers, but found 2"),
        (GLOVE + "long 1 2 3 4\n", ":5: expected a word and 3 numbers, but found 4"),
        (GLOVE + "bad 1 nan 3\n", ":5: expected finite numbers"),
        (GLOVE + "big 1 1e60 3\n", ":5: expected finite numbers"),
        ("the 0,5 1,5\n", ":1: expected finite numbers"),
        ("Just a sentence.\n", ":1: expected finite numbers"),
        ("alone\n", ":1: expected a word and its numbers"),
        ("9 3\n" + GLOVE, "promises 9 vectors, but the file has 4"),
        (b"1 2\nthe " + struct.pack("2f", 0.5, 1.0), "binary format"),
        ("", "has none"),
    ],
    ids=range(10),
)
def test_refusals(write, data, cause):
    with pytest.raises(BertAttnError, match=cause):
        read_word_vectors(write("v.txt", data))
