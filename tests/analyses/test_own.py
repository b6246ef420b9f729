"""A user's own analysis that asks for hidden states, tags, trees and fields."""

import jax.numpy as jnp
import numpy as np
import pytest

import bert_attn_jax as ba
from bert_attn_jax.sample import SAMPLE_PATH
from tests.probes.treebanks import read_gold


@pytest.fixture
def run(small_model):
    def run(given, function, **more):
        settings = {"model": small_model, "analyses": [], "progress": False}
        return ba.analyze(given, custom=function, **settings, **more)

    return run


def own(seen: ba.Activations):
    attention, nouns = seen.word_attention()[1, 0], seen.tagged("upos", "NOUN", "PROPN")
    return {
        "to_parent": (attention * seen.arcs).sum(),
        "to_nouns": attention.sum(axis=0) @ nouns,
        "size": jnp.square(seen.word_hidden()[2]).sum(axis=-1) @ nouns,
    }


def test_each_inputs_value_is_that_of_a_plain_loop(run, small_model):
    gold = read_gold(SAMPLE_PATH)[:20]
    results = run(SAMPLE_PATH, own, max_inputs=20, per_input=True)
    items = ba.attend(
        ba.corpus([one.words for one in gold]), model=small_model, level="word", hidden_layers=2
    )
    frame = results.frame("custom_own_inputs")
    for one, item, row in zip(gold, items, frame.itertuples(), strict=True):
        weights, nouns = item.head("2-1"), 1 + np.flatnonzero(np.isin(one.tags, ["NOUN", "PROPN"]))
        to_parent = sum(weights[at, head] for at, head in enumerate(one.heads, 1) if head)
        expected = to_parent, weights[:, nouns].sum(), np.square(item.hidden[0, nouns]).sum()
        assert (row.to_parent, row.to_nouns, row.size) == pytest.approx(expected, rel=1e-4)
    assert results["custom_own"]["means"]["size"] == pytest.approx(frame["size"].mean(), rel=1e-4)


def test_fields_are_given_and_an_input_without_them_is_counted(run, caplog):
    def fields(seen):
        return {"sum": seen.field("stars") + seen.word_field("ms").sum() * seen.field_is("by", "b")}

    rows = [
        {"words": ["Unbelievably", "good"], "stars": 5, "ms": [10, 20], "by": "b"},
        {"words": ["Fine"], "ms": [7], "by": "b"},
        {"words": ["Bad", "film"], "stars": "1", "ms": [1, 2], "by": "a"},
    ]
    results = run(rows, fields, per_input=True)
    np.testing.assert_array_equal(results.frame("custom_fields_inputs")["sum"], [35, np.nan, 1])
    assert results["custom_fields"]["means"]["sum"] == 18
    assert "lacks the field stars" in caplog.text


def test_a_sentence_without_a_feature_counts_as_having_none(run, caplog):
    def negations(seen):
        return seen.tagged("Polarity", "Neg", "Negg").sum()

    rows = [
        {"words": ["Go"], "upos": ["VERB"]},
        {"words": ["It", "is"], "feats": ["Case=Nom", "_"]},
        {"words": ["Not", "so"], "feats": ["Polarity=Neg", "_"]},
        {"text": "Never tagged."},
    ]
    results = run(rows, negations)
    assert results["custom_negations"]["means"]["value"] == pytest.approx(1 / 3, abs=1e-5)
    assert "the inputs that count are: value 3" in results._repr_html_()
    assert "never Negg" in caplog.text


def test_a_pack_has_no_value_for_each_record(run):
    with pytest.raises(ba.BertAttnError, match="Leave out --pack"):
        run(SAMPLE_PATH, lambda seen: seen.length, per_input=True, pack=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda seen: seen.arcs.sum(), "asks for .*tree"),
        (lambda seen: seen.tagged("xpos", "NN").sum(), "xpos.* They have: upos, genre"),
        (lambda seen: seen.tagged("upos", "noun").sum(), "never noun. It is: NOUN"),
        (lambda seen: seen.field("stars"), "stars, but no input has that"),
        (lambda seen: seen.field("genre"), "expected genre to be a number"),
        (lambda seen: seen.upos, "no attribute 'upos'"),
    ],
)
def test_asking_for_what_is_not_there_is_an_error_that_names_it(run, function, message):
    with pytest.raises(ba.BertAttnError, match=message):
        run([{"words": ["Cats"], "upos": ["NOUN"], "genre": "news"}], function)
