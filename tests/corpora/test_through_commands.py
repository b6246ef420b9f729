"""Awkward files and models, all the way from the command to its results."""

import csv
import dataclasses
import json
import os

import numpy as np
import pytest

import bert_attn_jax as attn
from bert_attn_jax import BertAttnError
from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.files import Folder
from bert_attn_jax.probes.saved import read_probe
from tests.corpora.samples import conllu

AWKWARD = ["don't", "U.S.", "10 000", "\u200b", "[SEP]", "#", "_", "-LRB-", "=1+1", "中文", "cat"]
QUIET = {"report": False, "progress": False}


def tree(words, heads, relation="dep", tag="NOUN"):
    rows = enumerate(zip(words, heads, strict=True), 1)
    return conllu(*(f"{n}|{w}|_|{tag}|_|_|{h}|{relation if h else 'root'}" for n, (w, h) in rows))


ORDINARY = tree(["the", "cat", "saw", "the", "cat"], [2, 3, 0, 5, 3])
ONE_WORD = tree(["Go"], [0])
PUNCTUATION = tree([".", "!"], [0, 1], "punct", "PUNCT")
TWO_ROOTS = tree(["Yes", "no", "maybe"], [0, 0, 2])
NO_HEADS = conllu("1|Cats", "2|sleep")


@pytest.fixture
def given(small_model, tmp_path):
    return {"model": small_model, "output_dir": tmp_path / "out"}


def test_each_word_of_a_windows_treebank_gets_its_own_row(write, given, small_model):
    text = tree(AWKWARD, range(len(AWKWARD))) + ORDINARY
    path = write("a.dat", text.rstrip().replace("\n", "\t\r\n").encode("utf-16"))
    store = attn.extract(path, level="word", dtype="float32", hidden_layers=0, **given)
    awkward, twice = store
    assert awkward.labels == ["[CLS]", *AWKWARD, "[SEP]"]
    assert awkward.sentence.heads == tuple(range(len(AWKWARD)))
    assert (awkward.tokens.count("[SEP]"), awkward.tokens.count("[UNK]")) == (1, 1)
    # One for the word without a piece, and one for [SEP].
    assert list(store.manifest["notes"].values()) == [1, 1]
    np.testing.assert_allclose(awkward.attention.sum(axis=-1), 1, atol=1e-5)
    pieces = attn.attend(twice.words, model=small_model, hidden_layers=0)
    np.testing.assert_allclose(twice.hidden, pieces.hidden, atol=1e-5)
    assert np.abs(twice.hidden[0, 2] - twice.hidden[0, 5]).max() > 0.1


def test_a_file_name_that_is_not_utf_8(write, given, tmp_path):
    path = write(os.fsdecode(b"corpus/caf\xe9.txt"), "The cat sat.\n" + "a " * 600)
    (item,) = attn.extract(path, **given)
    assert item.sentence.source == f"{tmp_path}/corpus/caf\\xe9.txt"
    assert "caf\\xe9.txt" in (given["output_dir"] / "extract.skipped.csv").read_text()
    corpus = open_corpus(tmp_path / "corpus")
    os.truncate(path, 3)
    with pytest.raises(BertAttnError, match="changed while"):
        corpus.watch.require_unchanged([item.sentence.source])


@pytest.mark.slow
def test_a_report_on_a_file_whose_name_is_not_utf_8(write, given):
    attn.analyze(write(os.fsdecode(b"caf\xe9.conllu"), ORDINARY), progress=False, **given)
    assert "e9.conllu" in (given["output_dir"] / "report.html").read_text()
    record = json.loads((given["output_dir"] / "analyze.run.json").read_text())
    assert record["inputs"]["input"][0]["path"].endswith("/caf\\xe9.conllu")


def test_a_text_that_ends_in_a_million_spaces(write, given):
    path = write("a.json", json.dumps([{"text": "The cat sat." + " " * 1_000_000}]))
    (item,) = attn.extract(path, level="word", **given)
    assert item.words == ["The", "cat", "sat."]


def test_words_under_the_name_of_tokens_are_told_their_flag(write, given, cli):
    path = write("ner.jsonl", '{"tokens": ["EU", "rejects"], "ner_tags": [3, 0]}\n')
    flags = [f"--input={path}", f"--output_dir={given['output_dir']}"]
    flags += [f"--model={given['model'].name}"]
    status, _, error = cli("extract", *flags)
    assert (status, error.count("\n")) == (1, 1)
    assert "ner.jsonl:1: the token 'EU'" in error
    assert "--text_column=tokens" in error
    assert cli("extract", *flags, "--text_column=tokens")[0] == 0
    (item,) = attn.open_store(given["output_dir"])
    assert (item.words, item.fields) == (["EU", "rejects"], {"ner_tags": [3, 0]})


@pytest.mark.parametrize("text", [ONE_WORD, PUNCTUATION], ids=["one word", "punctuation"])
def test_the_smallest_corpora_give_numbers(write, given, text):
    results = attn.analyze(write("a.conllu", text), **given, **QUIET)
    assert set(results) == {"surface", "distances", "syntax"}
    json.dumps(results, allow_nan=False)


def test_heads_are_scored_on_several_roots_and_a_relation_is_inert_in_csv(write, given):
    path = write("a.conllu", TWO_ROOTS.replace("dep", "=1+1") + ORDINARY)
    attn.analyze(path, analyses="syntax", min_count=1, **given, **QUIET)
    with open(given["output_dir"] / "syntax.csv", encoding="utf-8-sig") as file:
        counts = {row["relation"]: row["count"] for row in csv.DictReader(file)}
    assert (counts["all"], counts["'=1+1"]) == ("8", "1")


@pytest.mark.slow
def test_a_probe_takes_the_smallest_sentences_and_counts_those_with_several_roots(write, given):
    path = write("a.conllu", ONE_WORD + PUNCTUATION + TWO_ROOTS + ORDINARY)
    settings = {"layers": 1, "ranks": 4, "epochs": 1, "baselines": "chain"}
    attn.probe_structure(train=path, dev=path, **settings, **given, **QUIET)
    record = json.loads((given["output_dir"] / "probe_structure.run.json").read_text())
    counts = [n for step in record["skipped"].values() for why, n in step.items() if "root" in why]
    assert counts == [1, 1]


@pytest.mark.slow
def test_a_saved_probe_looks_capitals_up_as_it_did_in_training(write, given, tmp_path):
    """Only the vectors tell these trees apart."""
    gold = {("Falken", "Mäuse"): (2, 0), ("Mäuse", "Falken"): (0, 1)}
    path = write("a.conllu", "".join(tree(*pair) for pair in gold.items()) * 4)
    settings = {"probes": "distances_words", "epochs": 40, "learning_rate": 0.05}
    settings["word_vectors"] = write("v.vec", "2 2\nFalken 1 0\nMäuse 0 1\n")
    result = attn.probe_attention(train=path, dev=path, **settings, **given, **QUIET)
    assert result["word_vectors"]["coverage"] == {"train": 1, "dev": 1}
    file = given["output_dir"] / result["probes"][0]["file"]
    parses = attn.load_probe(file, given["model"]).parse_all(map(list, gold))
    assert [parse.heads for parse in parses] == list(gold.values())

    # An earlier probe had zeros for such words.
    saved = read_probe(file)
    del saved.details["word_vectors"]["capitals"]
    saved.write(Folder(tmp_path), "earlier.safetensors")
    earlier = attn.load_probe(tmp_path / "earlier.safetensors", given["model"])
    assert len({parse.heads for parse in earlier.parse_all(map(list, gold))}) == 1


@pytest.mark.parametrize("text", [NO_HEADS, "Cats sleep.\n"], ids=["underscores", "plain text"])
@pytest.mark.parametrize(
    "command", ["analyze", "trees", "probe_attention", "probe_edges", "probe_structure"]
)
def test_a_syntax_command_says_that_a_file_has_no_trees(write, given, command, text):
    path = write("corpus", text)
    inputs = {"train": path, "dev": path} if command.startswith("probe") else {"input": path}
    if command == "analyze":
        inputs["analyses"] = "syntax"
    with pytest.raises(BertAttnError, match=r"corpus .*no (dependency )?trees"):
        getattr(attn, command)(**inputs, **given)


def test_a_fault_is_two_lines_and_leaves_earlier_output_whole(write, given, cli):
    good, folder = write("a.conllu", ORDINARY), given["output_dir"]
    attn.extract(good, **given)
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    bad = write("b.conllu", ORDINARY + tree(["a", "b"], [2, 1]))
    flags = [f"--input={bad}", f"--output_dir={folder}", f"--model={given['model'].name}"]
    status, _, error = cli("extract", *flags, "--overwrite")
    assert (status, error.count("\n")) == (1, 2)
    assert "b.conllu:7: expected a tree" in error
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert cli("extract", *flags, "--overwrite", "--malformed=skip")[0] == 0
    assert attn.open_store(folder).manifest["skipped"] == {"malformed": 1}


def test_a_tokenizer_that_declares_no_limit_has_the_models(write, given, small_model):
    # This model's repository has no tokenizer_config.json.
    path = write("a.txt", "a\n" + "a " * 511)
    assert attn.extract(path, **given).manifest["skipped"] == {
        "longer than 512 pieces (see --long_inputs)": 1
    }


@pytest.mark.slow
def test_nothing_assumes_twelve_by_twelve(write, given, small_model):
    layers, heads = 24, 16
    shape = {"layers": layers, "heads": heads, "dim": 2 * heads, "feed_forward_dim": 8}
    config = dataclasses.replace(small_model.config, **shape)
    given["model"] = dataclasses.replace(small_model, config=config).randomized()
    path = write("a.conllu", ORDINARY)
    results = attn.analyze(path, **given, **QUIET)
    assert np.shape(results["distances"]["divergence"]) == (layers * heads,) * 2
    (item,) = attn.extract(path, heads=f"{layers}-{heads}", **given)
    assert item.head(f"{layers}-{heads}").shape == (7, 7)
    with pytest.raises(BertAttnError, match=f"valid range is 1 to {layers}"):
        attn.extract(path, layers=layers + 1, **given)
