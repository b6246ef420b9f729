import json

import numpy as np
import pytest

from bert_attn_jax import BertAttnError, load_centroids, senses
from tests.geometry.tagged import (
    cosine,
    lemma_and_pos,
    plain_answers,
    plain_f1,
    plain_vectors,
    write_xml,
)


@pytest.fixture(scope="module")
def output(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("senses")
    senses(**corpus.testing, output_dir=folder)
    return folder


@pytest.fixture(scope="module")
def result(output):
    return json.loads((output / "senses.json").read_text())


def test_f1_at_every_layer_is_that_of_plain_loops(corpus, result):
    expected = [plain_f1(plain_answers(corpus, layer)) for layer in range(3)]
    assert result["f1_by_layer"] == pytest.approx(expected)
    assert len(set(expected)) > 1
    assert (result["instances"], result["fallbacks"], result["unanswered"]) == (46, 3, 1)
    assert (result["training"]["tags"], result["training"]["tags_not_in_wordnet"]) == (143, 1)


def test_parts_are_scored_on_their_own_instances(corpus, result):
    answers = plain_answers(corpus, 2)
    for part in result["by_pos"]:
        own = [one for one in answers if lemma_and_pos(one[1][0])[1] == part["name"]]
        assert (part["instances"], part["f1"]) == (len(own), pytest.approx(plain_f1(own)))
    first, second = result["by_data_set"]
    assert (first["name"], second["name"]) == ("first", "second")
    assert first["f1"] == pytest.approx(plain_f1(answers[:42:2] + answers[42:44]))


def test_predictions_are_a_key_file_and_the_report_is_drawn(corpus, output):
    lines = [line.split() for line in (output / "senses.key.txt").read_text().splitlines()]
    assert [key for _, key in lines] == [key for key, _ in plain_answers(corpus, 2) if key]
    assert lines[-1][0] == "second.d000.s043.t000"
    assert "Word senses" in (output / "report.html").read_text()


def test_training_on_xml_finds_its_keys_and_scores_the_same(corpus, result, tmp_path):
    data, keys = write_xml(tmp_path, "semcor", corpus.train)
    arguments = corpus.testing | {"train": data, "gold": None, "report": False}
    assert senses(**arguments, output_dir=tmp_path / "a")["f1_by_layer"] == result["f1_by_layer"]
    keys.unlink()
    with pytest.raises(BertAttnError, match=r"semcor.data.xml:3: .* --train_gold"):
        senses(**arguments, output_dir=tmp_path / "b")


@pytest.mark.parametrize("long_inputs", ["skip", "truncate", "split"])
def test_instances_of_long_sentences_are_still_scored(corpus, tmp_path, long_inputs):
    short = [(words, tags) for words, tags in corpus.train if len(words) < 5]
    train, _ = write_xml(tmp_path, "train", short + corpus.train[:14])
    # Four pieces fit. Only the last sentence is that short, and it has two tags.
    test, gold = write_xml(tmp_path, "test", corpus.test[:43])
    arguments = corpus.testing | {"train": train, "test": test, "gold": gold, "report": False}
    result = senses(**arguments, max_length=6, long_inputs=long_inputs, output_dir=tmp_path / "out")
    past_the_cut = sum(4 in tags for _, tags in corpus.test[:42])
    assert past_the_cut
    assert result["not_encoded"] == {"skip": 42, "truncate": past_the_cut, "split": 0}[long_inputs]
    names = [line.split()[0] for line in (tmp_path / "out/senses.key.txt").read_text().splitlines()]
    assert len(set(names)) == result["instances"] == 44


def test_another_data_sets_keys_are_refused(corpus, tmp_path):
    shifted = [(words, dict.fromkeys(tags, ("otter%1:05:00::",))) for words, tags in corpus.test]
    _, gold = write_xml(tmp_path, "other", shifted, ("first.", "second."))
    with pytest.raises(BertAttnError, match="senses of other words"):
        senses(**corpus.testing | {"gold": gold}, output_dir=tmp_path / "out")


def test_a_corpus_without_tags_and_a_missing_layer_are_refused(corpus, treebank, tmp_path):
    with pytest.raises(BertAttnError, match="--train has no sense tags"):
        senses(**corpus.testing | {"train": treebank}, output_dir=tmp_path)
    with pytest.raises(BertAttnError, match="0 to 2"):
        senses(**corpus.testing, layer=3, output_dir=tmp_path)


def test_saved_centroids_rank_the_senses_of_a_new_word(corpus, output, small_model):
    labeller = load_centroids(output, model=small_model)
    vector = corpus.hidden("the", "muddy", "river", "banks", ".")[2, 3]
    expected = {
        key: cosine(vector, own[:, 2].mean(axis=0))
        for key, own in plain_vectors(corpus).items()
        if key.startswith("bank%")
    }
    for word in ("banks", 3):
        ranked = labeller.rank("The muddy river banks.", word)
        assert [label.key for label in ranked] == sorted(expected, key=expected.get, reverse=True)
        cosines = [label.cosine for label in ranked]
        np.testing.assert_allclose(cosines, sorted(expected.values())[::-1], atol=1e-3)
    assert labeller.label("The muddy river banks.", 3, pos="VERB").key == "bank%2:40:00::"
    assert labeller.label(["an", "otter"], 1) == ("otter%1:05:00::", "otter", "NOUN", None, 0)
    for sentence, word, message in [
        ("a bank and a bank", "bank", "2 times"),
        ("two otters", "otters", "give its lemma"),
        ("a bank", 2, "0 to 1"),
    ]:
        with pytest.raises(BertAttnError, match=message):
            labeller.label(sentence, word)


def test_centroids_of_another_model_or_none_are_refused(output, small_model, distance_probe):
    with pytest.raises(BertAttnError, match="weights"):
        load_centroids(output, model=small_model.randomized())
    with pytest.raises(BertAttnError, match="needs centroids"):
        load_centroids(distance_probe[0])
    with pytest.raises(BertAttnError, match="has no centroids"):
        load_centroids(output / "figures")


@pytest.mark.reference
def test_bert_base_on_semcor_and_all_scores_as_the_reference(shared, tmp_path):
    data = shared / "data"
    result = senses(
        train=data / "semcor",
        test=data / "wsd_eval/ALL.data.xml.gz",
        sense_index=data / "wordnet",
        output_dir=tmp_path,
        report=False,
    )
    reference = json.loads((shared / "reference/senses.json").read_text())
    assert result["model"] == reference.pop("model")
    for key, expected in reference.items():
        assert result[key] == pytest.approx(expected, abs=0.002)
    assert result["training"]["tags"] == 226_005
