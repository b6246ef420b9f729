import json

import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.stats import spearmanr

from bert_attn_jax import BertAttnError, attend, load_probe, parse, probe_structure
from bert_attn_jax.corpora.punctuation import treebank_words
from tests.probes.treebanks import as_flags, conllu, read_csv, read_gold

TRAINING = {"epochs": 3, "learning_rate": 0.005}
FILE = "probes/distance-layer1-rank8-seed1.safetensors"


@pytest.fixture(scope="module")
def sweep(common, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    grid = {"layers": "1-2", "ranks": [4, 8], "seeds": [0, 1]}
    return folder, probe_structure(**common, **TRAINING, **grid, output_dir=folder)


def entry(result, task):
    wanted = (task, 1, 8, 1)
    (found,) = (
        p for p in result["probes"] if (p["task"], p["layer"], p["rank"], p["seed"]) == wanted
    )
    return found


def test_a_sweep_writes_its_scores_tables_and_figures(sweep, splits):
    folder, result = sweep
    assert json.loads((folder / "structural_probe.json").read_text()) == result
    assert len(result["probes"]) == len(list((folder / "probes").iterdir())) == 16
    assert {one["name"] for one in result["baselines"]} == {"chain", "layer0", "decay", "random"}
    losses = [one["training"]["dev_loss"][-1] for one in result["probes"] + result["baselines"][2:]]
    assert len(set(losses)) == len(losses) == 16 + 12
    rows = read_csv(folder / "structural_probe.csv")
    assert len(rows) == 2 * (16 + 14)
    assert float(rows[1]["uuas"]) == result["probes"][0]["test"]["uuas"]
    assert {path.stem for path in folder.glob("figures/*.png")} == {
        f"structural_probe_{name}" for name in ("layers", "ranks", "sets", "trees", "curves")
    }
    assert result["data"]["dev"]["sentences"] == len(read_gold(splits["dev"])) - 1
    skipped = read_csv(folder / "probe_structure.skipped.csv")
    assert [(row["step"], row["reason"][:13]) for row in skipped] == [
        (split, "several roots") for split in ("train", "dev")
    ]


def tree_edges(distances):
    return set(map(frozenset, np.argwhere(minimum_spanning_tree(np.triu(distances + 1, 1)))))


def by_length(values):
    lengths = {length for length, _ in values if length >= 5}
    return np.mean([np.mean([v for n, v in values if n == length]) for length in lengths])


def test_the_scores_are_those_of_the_saved_probe_by_a_plain_loop(sweep, splits, small_model):
    folder, result = sweep
    probe = load_probe(folder / FILE, small_model)
    gold = read_gold(splits["test"], one_root=True)
    shared, roots, by_row, by_depth = [], [], [], []
    for sentence, parsed in zip(gold, probe.parse_all(one.words for one in gold), strict=True):
        hidden = attend(sentence.words, model=small_model, level="word", hidden_layers=1).hidden
        points = hidden[0, 1:-1] @ probe.arrays["projection"]
        distances = np.square(points[:, None] - points[None]).sum(axis=-1)
        depths = np.square(hidden[0, 1:-1] @ probe.arrays["depth_projection"]).sum(axis=-1)
        np.testing.assert_allclose(parsed.distances, distances, atol=0.02)
        np.testing.assert_allclose(parsed.depths, depths, atol=0.02)

        # From here on with the features in float16, as in training, so that no near tie flips.
        distances, depths, paths = parsed.distances, parsed.depths, sentence.paths
        keep = np.flatnonzero(sentence.tags != "PUNCT")
        found = tree_edges(distances[np.ix_(keep, keep)])
        shared += [edge in found for edge in tree_edges(paths[1:, 1:][np.ix_(keep, keep)])]
        roots.append(sentence.heads[keep[depths[keep].argmin()]] == 0)
        rows = [spearmanr(*pair).statistic for pair in zip(distances, paths[1:, 1:], strict=True)]
        by_row.append((len(depths), np.mean(rows)))
        by_depth.append((len(depths), spearmanr(depths, paths[0, 1:]).statistic))

        assert parsed.heads.index(0) == keep[depths[keep].argmin()]
        assert {frozenset((w, parsed.heads[w] - 1)) for w in keep if parsed.heads[w]} == {
            frozenset(keep[list(edge)]) for edge in found
        }
    assert entry(result, "distance")["test"] == pytest.approx(
        {"uuas": np.mean(shared), "spearman": by_length(by_row)}, abs=1e-3
    )
    assert entry(result, "depth")["test"] == pytest.approx(
        {"root_accuracy": np.mean(roots), "spearman": by_length(by_depth)}, abs=1e-3
    )


def test_one_probe_alone_reuses_the_features_and_equals_its_twin(sweep, common, cli, tmp_path):
    flags = ["--tasks=distance", "--layers=1", "--ranks=8", "--seeds=1", "--baselines=none"]
    flags += [*as_flags(common | TRAINING), f"--output_dir={tmp_path}", "--noreport"]
    status, printed, log = cli("probe_structure", *flags)
    assert status == 0
    assert log.count("reusing") == 3
    (alone,) = json.loads((tmp_path / "structural_probe.json").read_text())["probes"]
    assert alone == {k: v for k, v in entry(sweep[1], "distance").items() if k != "gains"}
    assert f"{alone['test']['uuas']:.3f}" in printed
    assert cli("probe_structure", f"--flagfile={tmp_path}/probe_structure.flags")[:2] == (
        0,
        printed,
    )
    assert "--ranks is" in cli("probe_structure", *flags, "--ranks=4")[2]


def test_the_command_line_parses_as_python_does(sweep, splits, cli, tmp_path):
    path = sweep[0] / FILE
    text = "The chef, who ran, wasn't out of food."
    status, printed, _ = cli("parse", path, text)
    assert (status, printed) == (0, load_probe(path).parse(text).conllu())
    assert printed.startswith("# text = The chef , who ran , was n't out of food .\n1\tThe\t")

    assert cli("parse", path, f"--input={splits['dev']}", f"--output_dir={tmp_path}")[0] == 0
    written = read_gold(tmp_path / "parsed.conllu", one_root=True)
    assert [one.words for one in written] == [one.words for one in read_gold(splits["dev"])]
    assert all(np.isfinite(one.paths).all() for one in written)


def test_parsing_names_what_it_skips(sweep, small_model, tmp_path, caplog):
    (tmp_path / "in.txt").write_text("It ran.\n" + "word " * 30 + "\nSo did we.\n")
    parses = parse(
        probe=sweep[0] / FILE, input=tmp_path / "in.txt", model=small_model, max_length=16
    )
    assert [one.words[0] for one in parses] == ["It", "So"]
    assert "in.txt:2: skipped" in caplog.text


def test_a_probe_is_refused_for_what_it_was_not_made_for(sweep, small_model, tmp_path):
    path = sweep[0] / FILE
    (tmp_path / "cut.safetensors").write_bytes(path.read_bytes()[:-9])
    for changes, message in [
        ({"model": small_model.randomized()}, "another model.*differs in its weights"),
        ({"layer": 2}, "trained on layer 1, not on layer 2"),
        ({"segment_ids": "ones"}, "trained with --segment_ids=pairs"),
        ({"word_vectors": path}, "uses no file of word vectors"),
        ({"probe": path.parent}, "is a folder"),
        ({"probe": tmp_path / "absent"}, "no probe at"),
        ({"probe": tmp_path / "cut.safetensors"}, "damaged"),
        ({"text": " "}, "nothing could be parsed"),
        ({"text": None}, "either a sentence"),
    ]:
        with pytest.raises(BertAttnError, match=message):
            parse(**{"probe": path, "text": "It ran.", "model": small_model} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layers": 3}, "0 to 2"),
        ({"ranks": 129}, "1 to 128"),
        ({"ranks": "all"}, "too many"),
        ({"tasks": []}, "--tasks"),
        ({"train": "Plain text has no trees.\n"}, "--train.*no trees"),
        ({"dev": conllu("a/0/root b/0/root")}, "--dev.*several roots"),
    ],
)
def test_what_cannot_be_probed_is_refused_before_any_work(common, tmp_path, changes, message):
    for split in changes.keys() & {"train", "dev"}:
        (tmp_path / split).write_text(changes[split])
        changes = {split: tmp_path / split}
    with pytest.raises(BertAttnError, match=message):
        probe_structure(**common | changes, output_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('"Don\'t," she said...', '" Do n\'t , " she said ...'),
        ("The U.S. isn't (well-known) at 3.5%.", "The U.S. is n't ( well-known ) at 3.5 % ."),
        ("Mary 's dogs' -- 東京。", "Mary 's dogs ' -- 東京 。"),
    ],
)
def test_text_is_cut_into_words_as_treebanks_cut_it(text, words):
    assert treebank_words(text) == tuple(words.split())
