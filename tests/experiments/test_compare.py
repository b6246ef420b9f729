import csv
import functools
import gc
import json
import weakref

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon

from bert_attn_jax import BertAttnError, analyze, compare, extract, load_model, make_report
from bert_attn_jax.experiments.checkpoints import expanded
from bert_attn_jax.files import Folder
from bert_attn_jax.results.comparison import short_names, steps_of
from tests.conftest import SMALL_MODEL
from tests.experiments.conftest import QUIET
from tests.model.architectures import TEXTS
from tests.model.tiny import VOCABULARY, write_model
from tests.report.pages import data_of


@pytest.fixture(scope="module")
def compared(small_model, tuned, treebank, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    return compare(treebank, folder, models=[small_model, tuned, small_model], **QUIET), folder


@pytest.fixture(scope="module")
def maps(small_model, tuned, treebank, tmp_path_factory):
    """[model, input, layer, head, from, to]. Each word is one piece."""
    stores = (
        extract(
            treebank, tmp_path_factory.mktemp("maps"), model=one, dtype="float32", progress=False
        )
        for one in (small_model, tuned)
    )
    return np.array([[item.attention for item in store] for store in stores], np.float64)


def score(result, *key):
    return next(s for s in result["scores"] if (s["analysis"], s["name"], s["variant"]) == key)


def divergence(first, second):
    """Of each row. SciPy gives the root."""
    return np.nan_to_num(jensenshannon(np.float64(first), np.float64(second), axis=-1)) ** 2


def test_only_the_head_that_was_changed_diverges(compared, maps):
    result, _ = compared
    moved, same = result["divergence"]
    np.testing.assert_allclose(moved, divergence(*maps).mean(axis=(0, 3)), atol=1e-6)
    assert (np.array(moved) > 0).tolist() == [[False, False], [True, False]]
    assert not np.any(same) and result["models"][1] == "tuned"
    assert all(np.all(np.array(one["later"][1]["p"]) == 1) for one in result["scores"])


@pytest.mark.filterwarnings("ignore:Precision loss")
def test_differences_against_scipy(compared, maps):
    result, _ = compared
    by_word = maps[..., 1:-1, 1:-1] - np.eye(6)
    for key, values in {
        ("surface", "sep", ""): maps[..., -1].mean(axis=-1),
        ("offsets", "−2", ""): np.trace(maps, -2, -2, -1) / 8,
        ("syntax", "det", "dependent_to_head"): (by_word.argmax(-1)[..., [0, 3]] == [1, 4]).mean(
            -1
        ),
        ("syntax", "all", "head_to_dependent"): (by_word.argmax(-2) == [1, 2, -1, 4, 2, 2]).mean(
            -1
        ),
    }.items():
        found, (before, after) = score(result, *key), values[:, :, 1, 0]
        change, test = found["later"][0], stats.ttest_rel(after, before)
        np.testing.assert_allclose(found["first"], values[0].mean(0), atol=1e-5)
        assert change["change"][1][0] == pytest.approx((after - before).mean(), abs=1e-5)
        assert change["p"][1][0] == pytest.approx(np.nan_to_num(test.pvalue, nan=1), rel=1e-2)
    p, q = (np.ravel([one["later"][0][key] for one in result["scores"]]) for key in "pq")
    np.testing.assert_allclose(q, stats.false_discovery_control(p), rtol=1e-4)


@pytest.mark.usefixtures("drawn")
def test_two_runs_on_the_same_inputs_are_paired(
    compared, small_model, tuned, treebank, maps, tmp_path
):
    run = functools.partial(analyze, treebank, analyses=["surface", "syntax"], examples=0, **QUIET)
    run(tmp_path / "a", model=small_model)
    run(tmp_path / "b", model=tuned)
    run(tmp_path / "c", model=tuned, seed=1)
    report = functools.partial(make_report, tmp_path / "a", progress=False)
    page = report(tmp_path / "b", output_dir=tmp_path / "ab").html
    with (tmp_path / "ab" / "comparison_heads.csv").open() as file:
        row = [one for one in csv.DictReader(file) if one["statistic"] == "sep"][2]
    expected = score(compared[0], "surface", "sep", "")["later"][0]
    assert float(row["low"]) == pytest.approx(expected["interval"]["low"][1][0], abs=1e-6)
    assert float(row["p"]) == pytest.approx(expected["p"][1][0], rel=1e-3)
    shown = next(one for one in data_of(page, "comparison")["statistics"] if one["name"] == "sep")
    assert shown["paired"]["significant"] == [2] and "no paired intervals" not in page

    scores = {
        s["score"]: s for s in json.loads((tmp_path / "ab/report.json").read_text())["scores"]
    }
    test = stats.ttest_rel(*maps[::-1, ..., -1].mean(axis=(2, 3, 4)))
    mean = scores["To the separator, mean of all heads"]
    np.testing.assert_allclose([mean["low"], mean["high"]], test.confidence_interval(), atol=1e-5)
    assert scores["all"]["low"] <= scores["all"]["change"] + 1e-6 <= scores["all"]["high"] + 2e-6

    unpaired = "no paired intervals: surface, syntax."
    assert unpaired in report(tmp_path / "c", output_dir=tmp_path / "ac").html
    Folder(tmp_path / "b").remove("analyze.work/sentences/000000.npz")
    assert unpaired in report(tmp_path / "b", output_dir=tmp_path / "ab").html


def test_checkpoints_are_in_the_order_of_their_steps(tmp_path):
    for name in ("checkpoint-1000", "checkpoint-500", "checkpoint-90"):
        (tmp_path / name).mkdir()
    found = expanded(["org/base", f"{tmp_path}/checkpoint-*"])
    assert short_names(found) == ["base", "checkpoint-90", "checkpoint-500", "checkpoint-1000"]
    assert (steps_of(found), steps_of(found[1:])) == (None, [90, 500, 1000])
    assert steps_of(["a/b@step8", "a/b@step64"]) == [8, 64]
    assert steps_of(["a", "bert-12"]) is steps_of(["step2", "step1"]) is None
    assert short_names(["a/last", "b/last/", "a/last"]) == ["a/last (1)", "b/last", "a/last (3)"]
    with pytest.raises(BertAttnError, match="no folder matches"):
        expanded(["a", f"{tmp_path}/step*"])
    with pytest.raises(BertAttnError, match="two or more"):
        expanded(["a"])


def test_models_that_cannot_be_matched_are_refused_before_any_work(small_model, tmp_path):
    (tmp_path / "in.txt").write_text("a rose\nsaw a rose\n")
    first = write_model(tmp_path / "first", {"vocab.txt": VOCABULARY})
    other = write_model(tmp_path / "other", {"vocab.txt": VOCABULARY.replace("saw", "was")})
    run = functools.partial(compare, tmp_path / "in.txt", tmp_path / "out", **QUIET)
    with pytest.raises(BertAttnError, match=r"layers × heads \(1 × 1 and 2 × 2\)"):
        run(models=[first, first, small_model])
    with pytest.raises(BertAttnError, match=r"in\.txt:2: .* into different pieces"):
        run(models=[first, other])
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_checkpoint_leaves_memory_before_the_next_is_loaded(treebank, tmp_path, monkeypatch):
    def load(source):
        assert not any(array() is not None for array in loaded)
        model = load_model(source)
        loaded.append(weakref.ref(model.encoder.blocks[0].query.weight.get_value()))
        return model

    loaded, before = [], gc.get_threshold()
    monkeypatch.setattr("bert_attn_jax.experiments.checkpoints.load_model", load)
    gc.set_threshold(0)
    try:
        compare(treebank, tmp_path, models=[SMALL_MODEL] * 3, **QUIET)
    finally:
        gc.set_threshold(*before)
    assert len(loaded) == 4


def test_other_checkpoints_are_another_run(compared, small_model, tuned, treebank):
    renamed = small_model._remade("tuned", small_model.encoder, None)
    with pytest.raises(BertAttnError, match="other models after the first"):
        compare(treebank, compared[1], models=[small_model, renamed, small_model], **QUIET)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["modernbert", "deberta-v2", "albert", "qwen2"])
def test_other_families_on_inputs_of_several_lengths(architecture, family, tmp_path):
    models = [architecture(family), architecture(family).randomized(1)]
    (text := tmp_path / "in.txt").write_text("\n".join(TEXTS[:2]), "utf-8")
    result = compare(text, tmp_path / "out", models=models, **QUIET)
    stores = [
        extract(text, tmp_path / str(at), model=one, dtype="float32", progress=False)
        for at, one in enumerate(models)
    ]
    rows = [divergence(a.attention, b.attention) for a, b in zip(*stores, strict=True)]
    np.testing.assert_allclose(
        result["divergence"][0], np.concatenate(rows, -1).mean(-1), atol=1e-5
    )
