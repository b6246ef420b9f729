import json
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import precision_recall_fscore_support

from bert_attn_jax import BertAttnError, attend, load_probe, probe_attention, probe_edges
from bert_attn_jax.probes import edges
from tests.probes.treebanks import as_flags, conllu, read_csv, read_gold


@pytest.fixture(scope="module")
def vectors(splits, tmp_path_factory):
    """In word2vec's text format, for two words in three."""
    words = sorted({word.lower() for one in read_gold(splits["train"]) for word in one.words})
    known = [word for number, word in enumerate(words) if number % 3]
    values = np.random.default_rng(0).normal(size=(len(known), 6)).round(3)
    lines = [
        f"{len(known)} 6",
        *(" ".join([w, *map(str, v)]) for w, v in zip(known, values, strict=True)),
    ]
    path = tmp_path_factory.mktemp("vectors") / "vectors.txt"
    path.write_text("\n".join(lines), "utf-8")
    return path


@pytest.fixture(scope="module")
def table3(common, vectors, tmp_path_factory):
    folder = tmp_path_factory.mktemp("table3")
    result = probe_attention(**common, word_vectors=vectors, epochs=4, output_dir=folder)
    return folder, {entry["name"]: entry for entry in result["probes"]}


@pytest.fixture(scope="module")
def maps(splits, small_model):
    """Each test sentence with its word-level attention, as [head, from, to]."""
    return [
        (one, np.concatenate(attend(one.words, model=small_model, level="word").attention))
        for one in read_gold(splits["test"])
    ]


def uas(gold, predicted):
    hits = [
        (one.heads == heads)[one.relations != "punct"]
        for one, heads in zip(gold, predicted, strict=True)
    ]
    return np.concatenate(hits).mean()


def test_all_five_rows_are_trained_scored_and_drawn(table3, splits):
    folder, entries = table3
    names = ["right_branching", "distances_words", "random_init", "attention", "attention_words"]
    assert list(entries) == names
    assert [row["name"] for row in read_csv(folder / "attention_probe.csv")[::2]] == names
    # A sentence with several roots is usable here.
    gold = read_gold(splits["dev"])
    following = [[*range(2, len(one.words) + 1), 0] for one in gold]
    assert entries["right_branching"]["dev"]["uas"] == pytest.approx(uas(gold, following))
    losses = {name: entries[name]["training"]["train_loss"] for name in names[1:]}
    assert all(loss[-1] < loss[0] for loss in losses.values())
    assert losses["attention_words"][-1] < losses["random_init"][-1]
    assert sorted(one["head"] for one in entries["attention"]["heads"]) == [
        "1-1",
        "1-2",
        "2-1",
        "2-2",
    ]
    assert len(list(folder.glob("figures/attention_probe_*.png"))) == 3


def test_the_attention_probes_uas_is_that_of_a_plain_loop(table3, maps):
    folder, entries = table3
    saved, predicted = load_file(folder / entries["attention"]["file"]), []
    for _, attention in maps:
        forward, back = np.einsum("dk,kij->dij", saved["weights"], attention)
        scores = (forward + back.T)[1:-1]
        scores[:, 0] = scores[:, [0, -1]] @ saved["root"]
        predicted.append(scores[:, :-1].argmax(axis=1))
    expected = uas([gold for gold, _ in maps], predicted)
    assert entries["attention"]["test"]["uas"] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["distances_words", "attention", "attention_words"])
def test_a_saved_parser_gives_the_trees_that_were_scored(table3, splits, small_model, name):
    folder, entries = table3
    gold = read_gold(splits["dev"])
    parses = load_probe(folder / entries[name]["file"], small_model).parse_all(
        one.words for one in gold
    )
    assert uas(gold, [one.heads for one in parses]) == pytest.approx(
        entries[name]["dev"]["tree_uas"]
    )


def test_other_word_vectors_are_refused(table3, small_model, common, tmp_path):
    (tmp_path / "other.txt").write_text("zzz 1 2 3 4 5 6\n")
    with pytest.raises(BertAttnError, match="has other content"):
        path = table3[0] / "probes/attention_words.safetensors"
        load_probe(path, small_model, word_vectors=tmp_path / "other.txt")
    with pytest.raises(BertAttnError, match="no word of --train"):
        probe_attention(**common, word_vectors=tmp_path / "other.txt", output_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_without_a_file_the_models_embeddings_serve(common, splits, small_model, cli, tmp_path):
    flags = ["--probes=attention_words", "--epochs=2", "--noreport", f"--output_dir={tmp_path}"]
    status, printed, _ = cli("probe_attention", *as_flags(common), *flags)
    assert status == 0
    assert "the model's own embeddings" in printed
    result = json.loads((tmp_path / "attention_probe.json").read_text())
    assert result["word_vectors"]["source"] == "model embeddings"
    (entry,), gold = result["probes"], read_gold(splits["test"])
    parses = load_probe(tmp_path / entry["file"], small_model).parse_all(one.words for one in gold)
    assert uas(gold, [one.heads for one in parses]) == pytest.approx(entry["test"]["tree_uas"])


@pytest.mark.slow
def test_edge_probes_agree_with_scikit_learn(common, splits, maps, cli, tmp_path):
    # One batch, a steady rate and dev = train: the minimum that scikit-learn finds is ours too.
    training = {"batch_size": 200, "learning_rate": 0.1, "rate_decay": 1, "patience": 30}
    training |= {"epochs": 300, "dev": splits["train"], "relations": 5, "l2": 0.01}
    flags = as_flags(common | training)
    status, printed, log = cli("probe_edges", *flags, f"--output_dir={tmp_path}")
    assert status == 0
    assert "which of 5 relations" in printed
    assert "--dev are also in --train" in log
    assert "stopped short" not in log
    assert (tmp_path / "figures/edge_probe_relations.png").exists()
    result = json.loads((tmp_path / "edge_probe.json").read_text())
    binary, multiclass = result["probes"]
    assert binary["dev"]["majority"] == 0.5
    for entry in (binary, multiclass):
        loss = min(entry["training"]["dev_loss"])
        assert loss == pytest.approx(entry["scikit_learn"]["dev_loss"], abs=2e-3)
        assert entry["dev"]["accuracy"] == pytest.approx(
            entry["scikit_learn"]["dev_accuracy"], abs=0.02
        )
        assert entry["dev"]["accuracy"] > entry["dev"]["majority"] + 0.1

    train = read_gold(splits["train"])
    counts = Counter(name for one in train for name in one.relations[one.heads > 0])
    relations = result["relations"]
    assert [counts[name] for name in relations] == [count for _, count in counts.most_common(5)]
    saved, gold, predicted = load_file(tmp_path / multiclass["file"]), [], []
    for sentence, attention in maps:
        for word in np.flatnonzero(np.isin(sentence.relations, relations)):
            scores = attention[:, word + 1, sentence.heads[word]] @ saved["weights"] + saved["bias"]
            gold.append(sentence.relations[word])
            predicted.append(relations[scores.argmax()])
    expected = precision_recall_fscore_support(
        gold, predicted, labels=relations, zero_division=np.nan
    )
    keys = ("precision", "recall", "f1", "pairs")
    found = [[one[key] for one in multiclass["test"]["classes"]] for key in keys]
    np.testing.assert_allclose(np.array(found, float), expected)


def test_an_edge_probe_that_is_short_of_its_minimum_says_so(common, cli, tmp_path):
    training = {"batch_size": 200, "epochs": 1, "dev": common["train"], "relations": 5, "l2": 0.01}
    flags = [*as_flags(common | training), "--noreport", f"--output_dir={tmp_path}"]
    assert "the multiclass probe stopped short" in cli("probe_edges", *flags)[2]


def test_a_negative_is_any_word_without_an_edge_to_the_dependent():
    random = np.random.default_rng(0)
    drawn = np.array([edges.partners([2, 0, 2, 3], random) for _ in range(50)])
    assert (drawn[:, :, 0] == [1, -1, 1, 2]).all()
    assert [set(column) for column in drawn[:, :, 1].T] == [{2, 3}, {3}, {0}, {0, 1}]
    # The middle word of a chain of three has no negative, so its edge is left out too.
    labels = edges.edge_labels(edges.partners([0, 1, 2], random))
    assert labels.tolist() == [[-1, -1], [-1, -1], [1, 0]]


@pytest.mark.parametrize(
    ("split", "sentence", "message"),
    [
        ("train", "a/2/_ b/0/_ c/2/_", "no relation labels"),
        ("train", "a/2/dep b/0/root c/2/dep", "fewer than two kinds"),
        ("dev", "a/2/SB b/0/root c/2/OA", "none of --train's relations"),
    ],
)
def test_edges_that_cannot_be_classified_are_refused(common, tmp_path, split, sentence, message):
    (tmp_path / "bad.conllu").write_text(conllu(sentence))
    with pytest.raises(BertAttnError, match=message):
        probe_edges(**common | {split: tmp_path / "bad.conllu"}, output_dir=tmp_path / "out")
