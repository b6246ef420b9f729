import csv

import numpy as np
import pytest

from bert_attn_jax import BertAttnError, make_report
from bert_attn_jax.files import Folder
from tests.report.pages import data_of, text_of
from tests.report.runs import edit, make_run, replace_corpus

pytestmark = pytest.mark.usefixtures("drawn")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_changes_are_the_second_run_less_the_first(cli):
    a, b = make_run("before", 4, 2), make_run("after", 4, 2, seed=1)
    status, out, _ = cli("report", "before", "after/")
    assert status == 0 and out.endswith("Report: before_vs_after/report.html\n")
    assert " pts" in out and "\\x" not in out

    output = Folder("before_vs_after")
    rows = csv.DictReader(output.read_bytes("comparison.csv").decode().splitlines())
    row = next(row for row in rows if (row["result"], row["score"]) == ("syntax", "det"))
    first, second = (run.read_json("syntax.json")["relations"]["det"] for run in (a, b))
    assert float(row["change"]) == pytest.approx(second["accuracy"] - first["accuracy"])
    assert (row["a_at"], row["b_at"]) == (first["head"], second["head"])

    page = output.read_bytes("report.html").decode()
    shown = next(s for s in data_of(page, "comparison")["statistics"] if s["name"] == "next")
    moved = np.subtract(*(run.read_json("surface.json")["next"] for run in (b, a)))
    np.testing.assert_allclose(shown["change"], 100 * moved.ravel(), atol=0.05)
    assert "Heads are matched by number" in page and "The runs differ in the model." in page


def test_the_head_that_changed_is_found():
    make_run("a", 4, 2)
    b = make_run("b", 4, 2)
    assert make_report("a", "b").findings["Maps of heads"] == "No head has changed."
    surface = b.read_json("surface.json")
    surface["next"][2][1] -= 0.04
    b.write_json("surface.json", surface)
    findings = make_report("a", "b").findings
    expected = "Head 3-2 changed most: −4.0\xa0pts in attention to the next token."
    assert findings["Maps of heads"] == expected
    assert findings["Heads as parsers"] == "No score has changed."


def test_a_change_too_small_to_show_is_not_called_the_largest():
    make_run("a", analyses=["distances"])
    b = make_run("b", analyses=["distances"])
    edit(b, "distances", within_layer=b.read_json("distances.json")["within_layer"] - 1e-7)
    assert make_report("a", "b").findings["Which heads are alike"] == "Every change rounds to zero."


def test_models_of_different_sizes_are_not_matched_head_by_head():
    make_run("a", 2, 2)
    make_run("b", 4, 2, seed=1)
    report = make_report("a", "b")
    assert all(s["change"] is None for s in data_of(report.html, "comparison")["statistics"])
    assert report.findings["Maps of heads"].startswith("A has 2 × 2 heads and B has 4 × 2")


def test_a_relation_that_is_rare_in_one_run_is_still_compared():
    make_run("a", analyses=["syntax"])
    b = make_run("b", analyses=["syntax"])
    result = b.read_json("syntax.json")
    result["other_relations"]["obj"] = result["relations"].pop("obj")
    del result["relations"]["det"]
    b.write_json("syntax.json", result)
    assert "by chance alone: obj." in make_report("a", "b").html
    scores = Folder("a_vs_b").read_json("report.json")["scores"]
    assert {s["score"]: s["change"] for s in scores} == {
        "all": 0,
        "det": None,
        "obj": 0,
        "<b>$y$": 0,
    }


def test_a_rare_relation_is_never_the_largest_change():
    make_run("a", analyses=["syntax"])
    b = make_run("b", analyses=["syntax"])
    result = b.read_json("syntax.json")
    result["other_relations"]["obj"] = result["relations"].pop("obj") | {"accuracy": 0.0}
    result["relations"]["det"]["accuracy"] -= 0.02
    b.write_json("syntax.json", result)
    assert make_report("a", "b").findings["Heads as parsers"].startswith("Largest change: det,")


def test_what_makes_a_comparison_unfair_is_said():
    make_run("a", analyses=["surface", "syntax"], skipped={"sentences": {"too long": 2}})
    b = make_run("b", 4, 2, ["surface"], seed=1)
    replace_corpus(b, "other.txt", "d" * 64)
    record = b.read_json("analyze.run.json")
    record["settings"]["pooling"] = record["identity"]["settings"]["pooling"] = "first"
    b.write_json("analyze.run.json", record)
    text = text_of(make_report("a", "b").html)
    assert "more than one way (the model, the corpus, --pooling)" in text
    assert "--pooling mean first" in text and "A: bert-attn analyze skipped 2" in text
    assert "Only in A, and so not compared: syntax." in text


def test_runs_with_nothing_in_common_are_refused():
    make_run("a", analyses=["surface"])
    make_run("b", analyses=["syntax"])
    with pytest.raises(BertAttnError, match="nothing to compare"):
        make_report("a", "b")
    assert not Folder("a_vs_b").exists()


def test_nothing_is_overwritten_unasked():
    for name in "abc":
        make_run(name, analyses=["distances"])
    Folder("mine").write_text("report.html", "my own")
    with pytest.raises(BertAttnError, match="holds other files"):
        make_report("a", "b", output_dir="mine")
    assert Folder("mine").read_bytes("report.html") == b"my own"

    make_report("a", "b", output_dir="out")
    with pytest.raises(BertAttnError, match="holds the report of"):
        make_report("a", "c", output_dir="out")
    assert "B: c" in make_report("a", "c", output_dir="out", overwrite=True).html
    with pytest.raises(BertAttnError, match="holds a run"):
        make_report("a", "b", output_dir="b", overwrite=True)


def test_a_heads_accuracy_is_compared_in_one_direction_at_a_time():
    # Head 1-2 swaps its directions, so its better one stays at 0.9. Head 2-1 gains a little.
    for name, forward, backward, other in (("a", 0.9, 0.1, 0.5), ("b", 0.2, 0.9, 0.6)):
        folder = make_run(name, analyses=["syntax"])
        result = folder.read_json("syntax.json")
        table = result["table"]["det"]
        table["dependent_to_head"]["accuracy"] = [[0, forward], [other, 0]]
        table["head_to_dependent"]["accuracy"] = [[0, backward], [0, 0]]
        folder.write_json("syntax.json", result)
    report = make_report("a", "b")
    expected = "Head 1-2 changed most: +80.0\xa0pts in accuracy on det (determiner), parent → word."
    assert report.findings["Maps of heads"] == expected
    assert "either" not in {s["variant"] for s in data_of(report.html, "comparison")["statistics"]}
    text = Folder("a_vs_b").read_bytes("comparison_heads.csv").decode()
    rows = list(csv.DictReader(text.splitlines()))
    assert len(rows) == len(result["table"]) * 2 * 4
    changed = [
        (r["variant"], f"{r['layer']}-{r['head']}", float(r["change"]))
        for r in rows
        if float(r["change"])
    ]
    assert changed == [
        ("dependent_to_head", "1-2", -0.7),
        ("dependent_to_head", "2-1", 0.1),
        ("head_to_dependent", "1-2", 0.8),
    ]
