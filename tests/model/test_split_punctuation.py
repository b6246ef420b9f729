import numpy as np
import pytest

import bert_attn_jax as ba

TEXT = '"Well," he said (twice): it isn\'t old.'


def test_punctuation_gets_rows_of_its_own_and_the_default_stays(small_model):
    def words(**settings):
        return ba.attend(TEXT, model=small_model, level="word", **settings).labels[1:-1]

    assert list(words()) == TEXT.split()
    # BERT's pieces are "isn", "'" and "t", so there is no cut before "n't".
    assert (
        " ".join(words(split_punctuation=True)) == '" Well , " he said ( twice ) : it isn\'t old .'
    )


@pytest.mark.parametrize("family", ["modernbert", "gpt2", "llama"])
def test_the_model_reads_the_same_pieces(architecture, family):
    model, text = architecture(family), "the cat, (she said) is old."
    plain, cut = (ba.attend(text, model=model, split_punctuation=flag) for flag in (False, True))
    np.testing.assert_array_equal(cut.attention, plain.attention)
    item = ba.attend(text, model=model, split_punctuation=True, level="word")
    assert (
        " ".join(item.labels[at] for at in item.word_positions) == "the cat , ( she said ) is old ."
    )


def test_given_words_are_never_cut(small_model):
    item = ba.attend(["etc.", "old."], model=small_model, level="word", split_punctuation=True)
    assert list(item.labels[1:-1]) == ["etc.", "old."]
