"""Test sets with names, and saved probes that are scored without training."""

import shutil
from pathlib import Path

import pytest

import bert_attn_jax as ba
from bert_attn_jax.probes.splits import open_splits
from bert_attn_jax.settings.probes import ProbeSettings

COMMANDS = {
    "structure": (ba.probe_structure, {"layers": 1, "ranks": 8, "baselines": "chain"}),
    "attention": (ba.probe_attention, {"probes": "right_branching,attention_words"}),
    "edges": (ba.probe_edges, {"cross_check": False}),
}


@pytest.fixture(
    scope="module",
    params=[
        "structure",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("attention", "edges")),
    ],
)
def trained(request, common):
    command, settings = COMMANDS[request.param]
    tests = {"again": common["dev"], "held & out": common["test"]}
    return command(**common | {"test": tests}, **settings, epochs=2)


def saved(result):
    return sorted((one for one in result["probes"] if "file" in one), key=lambda one: one["file"])


def numbers(scores):
    return {key: one for key, one in scores.items() if isinstance(one, float)}


def test_each_set_is_scored_by_itself_and_all_together(trained):
    sizes = {name: one["sentences"] for name, one in trained["data"].items()}
    assert sizes["test"] == sizes["again"] + sizes["held & out"]
    assert sizes["again"] == sizes["dev"]
    for probe in saved(trained):
        assert set(probe["intervals"]) == {"dev", "test", "again", "held & out"}
        # Its negative pairs are drawn for each split.
        if "binary" not in probe["file"]:
            assert numbers(probe["tests"]["again"]) == pytest.approx(
                numbers(probe["dev"]), abs=1e-3
            )
        assert probe["tests"]["again"] != probe["tests"]["held & out"]


def test_a_saved_probe_scores_as_in_training(trained, common):
    tests = {"again": common["dev"], "held & out": common["test"]}
    found = ba.score_probe(
        probe=trained.output_dir, test=tests, cache_dir=common["cache_dir"], progress=False
    )
    for old, new in zip(saved(trained), saved(found), strict=True):
        assert new["intervals"]["test"] == old["intervals"]["test"]
        for name, scores in new["tests"].items():
            assert scores.items() <= old["tests"][name].items()
    assert r"held \& out" in found.latex(f"probe_scores_{found['probes'][0]['task']}")


def test_two_runs_probes_and_long_names_stay_apart(trained, common, tmp_path):
    first = Path(trained.output_dir, saved(trained)[0]["file"])
    second = shutil.copy(first, tmp_path)
    tests = {f"_{'long' * 8}{end}": common["test"] for end in "ab"}
    found = ba.score_probe(probe=[first, second], test=tests, progress=False)
    assert len({one["name"] for one in found["probes"]}) == 2
    (legend,) = found.figure(f"probe_scores_{found['probes'][0]['task']}").legends
    assert [text.get_text().strip() for text in legend.get_texts()] == list(tests)


def test_another_model_is_refused(trained, common, miniature):
    with pytest.raises(ba.BertAttnError, match="weights"):
        ba.score_probe(probe=trained.output_dir, test=common["test"], model=miniature("bert"))


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ("fr.txt", []),
        ("fr.txt,de.txt", ["fr", "de"]),
        ("french=fr.txt,german=de.txt,french=a/test.txt", ["french", "german", "french"]),
        ("a/test.txt,b/test.txt", ["a/test", "b/test"]),
        ("lang=fr/test.txt", []),
    ],
)
def test_a_set_is_named_as_given_or_after_its_file(tmp_path, monkeypatch, given, names):
    monkeypatch.chdir(tmp_path)
    for name in ("fr", "de", "a/test", "b/test", "lang=fr/test"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.txt").write_text("One sentence here.\n")
    splits = open_splits(ProbeSettings(train="fr.txt", dev="fr.txt", test=given, output_dir="out"))
    assert [name for name, _ in splits.parts] == names


def test_a_set_may_not_take_a_splits_name(common):
    with pytest.raises(ba.BertAttnError, match="dev names a split"):
        ba.probe_structure(**common | {"test": {"dev": common["test"]}})
