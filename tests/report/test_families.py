"""Reports follow the model: a decoder's says nothing that holds only for an encoder."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest

from bert_attn_jax import make_report
from bert_attn_jax.cli.commands import COMMANDS
from bert_attn_jax.files import Folder
from bert_attn_jax.report.viewer import corpus
from bert_attn_jax.settings.attention import AnalyzeSettings
from tests.report.pages import data_of, text_of
from tests.report.runs import edit, make_run

OF_ENCODERS = re.compile(r"\[SEP]|\[CLS]|separator|masked|BERT|two-segment|next token|classifiers")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_decoders_report_terminal_and_profile(drawn, capsys):
    folder = make_run("a", decoder=True)
    report = make_report("a")
    statistics = data_of(report.html, "heads")["statistics"]
    results = {
        name: folder.read_json(f"{name}.json") for name in ("surface", "importance", "syntax")
    }
    COMMANDS["analyze"].show(results, AnalyzeSettings("", "a"))
    printed, text = capsys.readouterr().out, text_of(report.html)
    viewed = corpus.Corpus("a", results)
    for shown in (text, printed, str(statistics), f"{viewed.profile(1, 1)} {viewed.best_heads()}"):
        assert not OF_ENCODERS.search(shown)
        assert "first position" in shown
    for shown in (text, printed):
        assert all(part in shown for part in ("next-token loss", "ceiling", "Sinks: ", "a decoder"))
    names = {one["name"] for one in statistics if one["analysis"] in ("surface", "offsets")}
    assert names == {"previous", "self", "cls", "sink", "punctuation", "entropy", "0"} | {
        f"−{back}" for back in range(1, 6)
    }


def test_the_words_follow_the_sinks_and_the_windows(drawn):
    folder = make_run("a", decoder=True, analyses=["surface"])
    sinks = {"sink": [[0.1, 0.3], [0.9, 0.7]], "sink_heads": 2}
    edit(folder, "surface", **sinks, special_tokens={}, attention_windows=[None, 64])
    text = text_of(make_report("a").html)
    assert "takes 50% of the later tokens' attention, and over half in layer 2." in text
    assert "Sinks: 2 of 4 heads" in text and "No token was put before the text" in text
    assert "at most 64 tokens away in layer 2." in text


def test_beside_an_encoder_only_accuracies_are_subtracted(drawn):
    make_run("a")
    make_run("b", decoder=True)
    report, output = make_report("a", "b"), Folder("a_vs_b")
    assert report.findings["Maps of heads"].startswith("A is an encoder and B is a decoder")
    assert all(one["change"] is None for one in data_of(report.html, "comparison")["statistics"])
    assert not output.exists("comparison_heads.csv")
    rows = list(csv.DictReader(output.read_bytes("comparison.csv").decode().splitlines()))
    assert {row["result"] for row in rows if row["change"]} == {"syntax", "coreference"}
    assert any(row["result"] == "surface" and row["a"] and row["b"] for row in rows)


def test_two_decoders_are_compared_head_by_head(drawn):
    make_run("a", decoder=True)
    b = make_run("b", decoder=True)
    edit(b, "surface", sink=np.add(b.read_json("surface.json")["sink"], [[0, 0], [0.1, 0]]))
    report = make_report("a", "b")
    assert report.findings["Maps of heads"].startswith("Head 2-1 changed most: +10.0")
    assert not OF_ENCODERS.search(text_of(report.html))


@pytest.mark.slow
def test_a_decoders_figures_are_drawn():
    make_run("a", decoder=True)
    make_report("a")
    figures = [one.read_text("utf-8") for one in Path("a/figures").glob("*.svg")]
    assert len(figures) == 7 and not OF_ENCODERS.search("".join(figures))
