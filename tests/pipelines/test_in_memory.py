"""Corpora and models that are no files, and results that need no folder."""

import gc
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bert_attn_jax as ba
from bert_attn_jax.sample import SAMPLE_PATH
from tests.model.architectures import FAMILIES, network_class, write_architecture
from tests.probes.treebanks import read_gold

TEXTS = ["The cat sat.", "NA", "It was old, they said.", '=1+1 <b>&amp; "so"']


@pytest.fixture(scope="module")
def surface(small_model):
    return lambda given, **more: ba.analyze(
        given, model=small_model, analyses="surface", progress=False, **more
    )


@pytest.fixture(scope="module")
def from_file(surface, tmp_path_factory):
    folder = tmp_path_factory.mktemp("file")
    (folder / "a.txt").write_text("\n".join(TEXTS))
    return surface(folder / "a.txt", output_dir=folder / "out", report=False)


@pytest.mark.parametrize(
    "given",
    [
        pd.DataFrame({"features": [7, 8, None, 9], "Sentence": TEXTS}, index=list("dcba")),
        pd.Series(TEXTS, name="anything"),
        pd.Series([text.split() for text in TEXTS]),
        [{"text": text, "when": pd.Timestamp(0), "score": np.float32(1)} for text in TEXTS],
        ba.corpus(text for text in TEXTS),
        ba.corpus([text.split() for text in TEXTS]),
    ],
    ids=["frame", "series", "series of words", "dicts", "strings", "word lists"],
)
def test_a_corpus_in_memory_gives_what_its_file_gives(surface, from_file, given):
    assert surface(given)["surface"]["sep"] == from_file["surface"]["sep"]


@pytest.mark.slow
def test_a_dataset_has_the_names_of_its_tags(surface, from_file, small_model):
    import datasets

    given = datasets.Dataset.from_dict({"text": TEXTS}).with_format("numpy")
    assert surface(given)["surface"]["sep"] == from_file["surface"]["sep"]
    assert surface(given["text"])["surface"]["sep"] == from_file["surface"]["sep"]
    tags = datasets.List(datasets.ClassLabel(names=["O", "B-PER"]))
    tagged = datasets.Dataset.from_dict(
        {"tokens": [["Ann", "ran", "off"]], "ner_tags": [[1, 0, 0]]}
    )
    tagged = tagged.cast_column("ner_tags", tags)
    found = ba.probe_labels(train=tagged, dev=tagged, labels="ner", layers=0, model=small_model)
    assert found["labels"]["ner"]["classes"] == ["O", "B-PER"]


def test_an_empty_cell_is_counted(surface):
    found = surface(pd.DataFrame({"text": ["A cat.", None, "A dog."], "id": [1, 2, 3]}))["surface"]
    assert (found["inputs"], sum(map(sum, map(dict.values, found["skipped_inputs"].values())))) == (
        2,
        1,
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["The cat sat.", "It was old."], r"corpus\("),
        (pd.DataFrame({"a": ["One cat."], "b": ["One dog."]}), "text_column"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), "two columns of the same name"),
        (pd.DataFrame({"text": []}), "<input in memory>"),
        ({"train": [], "test": []}, "Choose one of its entries"),
        (7, "a DataFrame"),
        ([SAMPLE_PATH, [{"text": "One."}]], "mixes paths with rows"),
    ],
)
def test_what_is_no_corpus_is_refused_by_its_cause(surface, given, message):
    with pytest.raises(ba.BertAttnError, match=message):
        surface(given)


def test_a_run_is_not_taken_for_that_of_other_rows(surface, tmp_path):
    surface(ba.corpus(TEXTS), output_dir=tmp_path, report=False)
    with pytest.raises(ba.BertAttnError, match="overwrite"):
        surface(ba.corpus(TEXTS[:2]), output_dir=tmp_path, report=False)


def test_a_frame_is_its_csv_file(from_file):
    frame = from_file.frame("surface")
    pd.testing.assert_frame_equal(frame, pd.read_csv(f"{from_file.output_dir}/surface.csv"))
    assert frame["sep"].tolist() == pytest.approx(np.ravel(from_file["surface"]["sep"]))
    with pytest.raises(ba.BertAttnError, match=r"They have: .*surface"):
        from_file.frame("syntax")


def test_names_that_look_like_numbers_stay_apart():
    results = ba.Results()
    results._csv = {"rows": b"item,weight\n1.1,0.5\n1.10,10.0\n01,\n"}
    frame = results.frame("rows")
    assert (frame["item"].tolist(), frame["weight"].sum()) == (["1.1", "1.10", "01"], 10.5)


def test_what_must_be_a_file_says_so():
    with pytest.raises(ba.BertAttnError, match="--train takes a path, not a DataFrame"):
        ba.senses(train=pd.DataFrame({"text": TEXTS}), test="a.xml", sense_index="index.sense")


def test_models_of_one_name_are_told_apart(small_model):
    models = [small_model, small_model.randomized(0), small_model.randomized(1)]
    results = ba.compare(ba.corpus(TEXTS), models=models, progress=False)
    assert len(set(results["models"])) == 3


def test_the_temporary_folder_goes_with_its_results_and_a_copy_needs_none(surface):
    results = surface(ba.corpus(TEXTS))
    folder, copy = Path(results.output_dir), pickle.loads(pickle.dumps(results))
    assert json.loads((folder / "surface.json").read_text()) == results["surface"]
    del results
    gc.collect()
    assert not folder.exists()
    assert len(copy.frame("surface")) == 4
    shown = copy._repr_html_()
    assert "<table" in shown
    assert "<img" in shown


def test_attend_takes_many_sentences(small_model):
    items = ba.attend(ba.corpus(TEXTS), model=small_model)
    assert len(items) == len(TEXTS)
    for item, text in zip(items, TEXTS, strict=True):
        np.testing.assert_allclose(
            item.attention, ba.attend(text, model=small_model).attention, atol=1e-5
        )


def test_attend_warns_of_a_word_that_looks_like_a_sentence(small_model, caplog):
    assert len(ba.attend(pd.Series(["New York", "sleeps"]), model=small_model).word_positions) > 1
    assert not caplog.text
    ba.attend(["The cat sat down.", "It was old."], model=small_model)
    assert "corpus(" in caplog.text


def test_a_fixed_heads_score_on_a_rare_relation(small_model):
    results = ba.analyze(SAMPLE_PATH, model=small_model, analyses="syntax", progress=False)
    hits = {}
    for item in ba.attend(ba.corpus(_sentences()), model=small_model, level="word"):
        weights = item.head("2-1")[1:-1, 1:-1] * (1 - np.eye(len(item.labels) - 2))
        for word, (head, relation) in enumerate(item.sentence.fields["arcs"]):
            hits.setdefault(relation, []).append(weights[word].argmax() + 1 == head)
    for relation in ("obj", "det", "xcomp"):
        score = ba.head_score(results, "2-1", relation)
        assert score.words == len(hits[relation])
        assert score.accuracy == pytest.approx(np.mean(hits[relation]), abs=1e-5)
    assert "xcomp" not in results["syntax"]["relations"]
    with pytest.raises(ba.BertAttnError, match=r"Some have .*obj"):
        ba.head_score(results, "2-1", "dobj")


def _sentences():
    return [
        {"words": one.words, "arcs": list(zip(one.heads, one.relations, strict=True))}
        for one in read_gold(SAMPLE_PATH)
    ]


@pytest.mark.torch
@pytest.mark.parametrize("family", FAMILIES)
def test_a_transformers_model_is_the_model_of_its_folder(family, tmp_path):
    folder = write_architecture(family, tmp_path)
    network = network_class(family).from_pretrained(folder)
    assert ba.load_model(network).identity() == ba.load_model(folder).identity()


@pytest.mark.torch
def test_a_wrapped_subclass_keeps_its_head(small_model):
    import torch
    from transformers import BertForSequenceClassification

    class Mine(BertForSequenceClassification):
        pass

    network = torch.compile(torch.nn.DataParallel(Mine.from_pretrained(small_model.name)))
    assert ba.load_model(network).classifier is not None


@pytest.mark.torch
def test_a_transformers_model_is_taken_as_it_is_now(small_model):
    import torch
    from transformers import AutoModel, AutoTokenizer

    network = AutoModel.from_pretrained(small_model.name, attn_implementation="eager")
    with torch.no_grad():
        network.encoder.layer[0].attention.self.query.weight *= 2
        tokenizer = AutoTokenizer.from_pretrained(small_model.name)
        theirs = network(**tokenizer(TEXTS[2], return_tensors="pt"), output_attentions=True)
    expected = torch.cat(theirs.attentions).numpy()
    np.testing.assert_allclose(ba.attend(TEXTS[2], model=network).attention, expected, atol=1e-5)

    unnamed = type(network)(
        type(network.config)(**network.config.to_dict() | {"_name_or_path": ""})
    )
    with pytest.raises(ba.BertAttnError, match="tokenizer=tokenizer"):
        ba.load_model(unnamed)
    unnamed.load_state_dict(network.state_dict())
    found = ba.attend(TEXTS[2], model=ba.load_model(unnamed, tokenizer=tokenizer))
    np.testing.assert_allclose(found.attention, expected, atol=1e-5)
