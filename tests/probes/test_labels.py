import gzip
import itertools
import json
from collections import Counter

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bert_attn_jax as ba
from bert_attn_jax.probes import labels
from bert_attn_jax.sample import SAMPLE_PATH
from tests.probes.treebanks import as_flags, read_csv, read_gold

PLAIN = {"control": False, "code_length": False, "progress": False}


def vectors(model, sentences):
    """[layer, word, dim], rounded as a probe's features are."""
    items = ba.attend(ba.corpus(sentences), model=model, level="word", hidden_layers="all")
    return (
        np.concatenate([one.hidden[:, 1:-1] for one in items], 1).astype(np.float16).astype(float)
    )


def tags_of(gold):
    return np.concatenate([one.tags for one in gold])


@pytest.fixture(scope="module")
def sweep(common, tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    settings = {"labels": "upos,Relation", "random_layers": "all", "code_length": False}
    return folder, ba.probe_labels(**common, **settings, batch_size=64, epochs=3, output_dir=folder)


def assert_near_scikit_learn(result, model, train, dev):
    seen, held = (vectors(model, [one.words for one in gold]) for gold in (train, dev))
    probes = [one for one in result["probes"] if one["label"] == "upos"]
    assert [one["layer"] for one in probes] == [0, 1, 2]
    for layer, probe in enumerate(probes):
        theirs = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        expected = theirs.fit(seen[layer], tags_of(train)).score(held[layer], tags_of(dev))
        assert probe["dev"]["accuracy"] == pytest.approx(expected, abs=0.01)


@pytest.mark.reference
def test_upos_is_within_a_point_of_scikit_learn(small_model, shared, tmp_path):
    paths = [tmp_path / name for name in ("dev.conllu", "test.conllu")]
    for path in paths:
        path.write_bytes(gzip.decompress((shared / f"data/ewt/{path.name}.gz").read_bytes()))
    result = ba.probe_labels(train=paths[0], dev=paths[1], model=small_model, **PLAIN)
    assert_near_scikit_learn(result, small_model, *map(read_gold, paths))


def test_upos_is_within_a_point_of_scikit_learn_on_the_sample(small_model):
    gold = read_gold(SAMPLE_PATH)
    halves = gold[::2], gold[1::2]
    train, dev = ([{"words": one.words, "upos": one.tags} for one in half] for half in halves)
    result = ba.probe_labels(train=train, dev=dev, model=small_model, **PLAIN)
    assert_near_scikit_learn(result, small_model, *halves)


def test_the_code_length_is_that_of_a_plain_loop(small_model):
    gold = read_gold(SAMPLE_PATH)[:8]
    rows = [{"words": one.words, "tag": np.char.startswith(one.tags, "P") * 1} for one in gold]
    settings = {"labels": "tag", "layers": 1, "control": False, "batch_size": 256}
    result = ba.probe_labels(train=rows, dev=rows, model=small_model, **settings, progress=False)

    order = np.argsort(np.random.default_rng(0).permutation(len(rows)))
    x = vectors(small_model, [rows[at]["words"] for at in order])[1]
    x = np.column_stack([(x - x.mean(axis=0)) / x.std(axis=0), np.ones(len(x))])
    y = np.eye(2)[np.concatenate([rows[at]["tag"] for at in order])]

    def loss(flat, end):
        weights = flat.reshape(-1, 2)
        logs = log_softmax(x[:end] @ weights, axis=1)
        gradient = x[:end].T @ (np.exp(logs) - y[:end]) + weights
        return -(logs * y[:end]).sum() + flat @ flat / 2, gradient.ravel()

    percents = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.25, 12.5, 25, 50, 100)
    cuts = sorted({max(1, int(len(x) * one / 100)) for one in percents})
    bits = [cuts[0] * 1.0]
    for start, end in itertools.pairwise(cuts):
        best = minimize(loss, np.zeros(2 * x.shape[1]), (start,), "L-BFGS-B", True).x
        logs = log_softmax(x[start:end] @ best.reshape(-1, 2), axis=1)
        bits.append(-(logs * y[start:end]).sum() / np.log(2))

    code = result["probes"][0]["code"]
    assert [block["words"] for block in code["blocks"]] == np.diff([0, *cuts]).tolist()
    assert [block["bits"] for block in code["blocks"]] == pytest.approx(bits, rel=0.01, abs=0.01)
    assert code["compression"] == pytest.approx(len(x) / sum(bits), rel=0.005)
    assert result.frame("label_probe_code")["bits"].sum() == pytest.approx(code["bits"])


def test_the_baselines_and_selectivity_by_counting(sweep, splits):
    result, train, test = sweep[1], read_gold(splits["train"]), read_gold(splits["test"])
    seen, held = (
        [p for one in g for p in zip(one.words, one.tags, strict=True)] for g in (train, test)
    )
    counts = Counter(tag for _, tag in seen)
    ranked = sorted(counts, key=lambda tag: (-counts[tag], tag))
    by_word = [max(ranked, key=lambda tag: seen.count((word, tag))) == gold for word, gold in held]
    found = {b["name"]: b["test"]["accuracy"] for b in result["baselines"] if b["label"] == "upos"}
    assert found["commonest"] == pytest.approx(np.mean(tags_of(test) == ranked[0]))
    assert found["by_word"] == pytest.approx(np.mean(by_word))

    probe = result["probes"][2]
    scores, gains = probe["test"], probe["gains"]["test"]
    assert scores["selectivity"] == pytest.approx(scores["accuracy"] - scores["control_accuracy"])
    assert scores["selectivity"] > 0.1
    for name, theirs in found.items():
        assert gains[name]["accuracy"]["change"] == pytest.approx(scores["accuracy"] - theirs)


def test_a_sweep_writes_its_files(sweep):
    folder, result = sweep
    assert json.loads((folder / "label_probe.json").read_text()) == result
    assert len(result["probes"]) == len(list((folder / "probes").iterdir())) == 6
    row = read_csv(folder / "label_probe.csv")[1]
    assert [float(row[f"accuracy_{end}"]) for end in ("low", "high")] == (
        result["probes"][0]["intervals"]["test"]["accuracy"]
    )
    assert (folder / "figures/label_probe_upos.pdf").exists()
    assert (folder / "tables/label_probe_upos_test.tex").read_text() == result.latex(
        "label_probe_upos_test"
    )


def test_saved_probes_score_as_in_training(sweep, common, cli, drawn, tmp_path):
    flags = as_flags({key: common[key] for key in ("test", "cache_dir")})
    status, printed, _ = cli(
        "score_probe", f"--probe={sweep[0]}", *flags, f"--output_dir={tmp_path}"
    )
    assert status == 0
    found = json.loads((tmp_path / "probe_scores.json").read_text())["probes"]
    assert {(one["task"], one["layer"]): one["test"]["accuracy"] for one in found} == {
        (one["label"], one["layer"]): one["test"]["accuracy"] for one in sweep[1]["probes"]
    }
    assert f"{found[0]['test']['accuracy']:.3f}" in printed


def test_a_control_label_belongs_to_its_word_and_has_the_labels_frequencies():
    forms, frequencies = [f"word{n}" for n in range(5000)], np.array([6, 3, 1])
    drawn = labels.control_labels(forms, frequencies, 0)
    np.testing.assert_allclose(np.bincount(drawn) / 5000, frequencies / 10, atol=0.02)
    assert (labels.control_labels(forms[::-7] * 2, frequencies, 0) == np.tile(drawn[::-7], 2)).all()
    assert (labels.control_labels(forms, frequencies, 1) != drawn).mean() > 0.4


@pytest.mark.parametrize(
    "tags",
    [
        "B-X I-X B-X O B-Y B-X B-X I-X",
        "I-X I-X B-X O I-Y I-X I-X I-X",
        "B-X E-X S-X O S-Y S-X B-X E-X",
        "B-X L-X U-X O U-Y U-X B-X L-X",
    ],
)
def test_every_scheme_marks_the_same_spans(tags):
    classes, numbers = np.unique(tags.split(), return_inverse=True)
    found = labels.spans(numbers, classes.tolist(), np.array([0] * 6 + [1] * 2))
    assert found == {(0, 1, "X"), (2, 2, "X"), (4, 4, "Y"), (5, 5, "X"), (6, 7, "X")}


def test_entities_are_scored_as_spans(small_model, tmp_path):
    (tmp_path / "train").write_text("Ann B-PER\nLee I-PER\nran O\n\nin O\nOslo B-LOC\n\n" * 6)
    (tmp_path / "dev").write_text("Ann B-PER\nLee O\nran O\n\nin O\nOslo B-LOC\nran B-MISC\n\n")
    paths = {name: tmp_path / name for name in ("train", "dev")}
    result = ba.probe_labels(**paths, labels="NER", layers=0, model=small_model, **PLAIN)
    # It finds "Ann Lee" and "Oslo", of which one is among the three true spans.
    assert result["probes"][0]["dev"] == pytest.approx({"accuracy": 4 / 6, "f1": 2 / (2 + 3)})


def test_an_input_that_is_split_is_still_one_sentence(small_model):
    def rows(last):
        return [{"words": list("abcdefgh"), "ner": ["B-X", *["I-X"] * 6, last]}] * 5

    settings = {"labels": "ner", "layers": 0, "max_length": 7, "long_inputs": "split"}
    result = ba.probe_labels(
        train=rows("I-X"), dev=rows("O"), model=small_model, **settings, **PLAIN
    )
    by_word = result["baselines"][1]
    assert (by_word["dev"]["f1"], by_word["intervals"]["dev"]["f1"]) == (0, None)
    assert result["data"]["dev"]["sentences"] == 5


def test_words_without_the_label_are_left_out_and_counted(small_model, caplog):
    rows = [
        {"tokens": ["we", "ran", "and", "run"], "feats": ["_", "Tense=Past", "_", "Tense=Pres"]}
    ]
    result = ba.probe_labels(train=rows, dev=rows, labels="tense", model=small_model, **PLAIN)
    assert result["labels"]["tense"]["words"] == {"train": 2, "dev": 2}
    assert "2 × a word has no tense" in caplog.text


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"words": ["a", "b"], "kind": ["x", "y"]}, "has the label tag. It has: kind"),
        ({"words": ["a", "b"], "tag": ["x"]}, ":1: expected 2 tag, one for each word, but found 1"),
        ({"words": ["a", "b"], "tag": ["x", "x"]}, "2 to 5,000 classes, but tag has 1"),
        ({"words": ["a", "b"], "tag": [0.5, 1.5]}, "names or whole numbers"),
        ({"tokens": ["a", "##b"], "tag": ["x", "y"]}, "looks like a model's pieces"),
    ],
)
def test_refusals(row, message):
    with pytest.raises(ba.BertAttnError, match=message):
        ba.probe_labels(train=[row], dev=[row], labels="tag", model="never loaded")
