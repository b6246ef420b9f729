"""The report of one folder."""

import hashlib
import shutil
import uuid

import jax
import numpy as np
import pytest

import bert_attn_jax
from bert_attn_jax import BertAttnError, make_report
from bert_attn_jax.report.build import write_report
from bert_attn_jax.report.drawing import FORMATS
from bert_attn_jax.results import wording
from bert_attn_jax.sample import SAMPLE_NOTICE, SAMPLE_PATH
from tests.report.pages import data_of, text_of
from tests.report.runs import ANALYSES, edit, make_run, replace_corpus

FIGURES = (
    *("figure1_example_heads", "figure2_special_tokens", "figure3_importance", "figure4_entropy"),
    *("figure5_relations", "figure6_head_clusters", "syntax_accuracy"),
)


def figure_files(folder):
    return [name for name in (folder / "figures").names() if not name.startswith(".")]


def test_all_six_figures_come_in_three_formats(tmp_path, drawn, cli):
    folder = make_run(tmp_path)
    status, out, _ = cli("report", tmp_path)
    assert status == 0 and out.endswith(f"Report: {tmp_path / 'report.html'}\n")
    assert figure_files(folder) == sorted(f"{n}.{format_}" for n in FIGURES for format_ in FORMATS)


@pytest.mark.parametrize("examples", [True, False])
@pytest.mark.parametrize("analysis", ANALYSES)
def test_each_analysis_stands_alone(analysis, examples, tmp_path, drawn):
    report = write_report(make_run(tmp_path, 4, 2, [analysis], examples=examples))
    assert len(report.findings) == 3 and all(report.findings.values())
    has_figure_five = examples and analysis in ("syntax", "coreference")
    assert ("Figure 5." in report.html) == has_figure_five


def test_the_words_follow_the_numbers(tmp_path, drawn):
    folder = make_run(tmp_path, 4, 2, ["surface", "importance"])
    edit(
        folder,
        "surface",
        sep=[[0.9, 0.3], [0.1, 0.1], [0.6, 0.6], [0.7, 0.7]],
        next=[[0.6, 0.9], [0.5, 0], [0, 0], [0, 0]],
        previous=np.zeros((4, 2)),
        entropy=[[1, 1], [2, 3], [0.5, 0.3], [1, 1]],
    )
    edit(folder, "importance", by_layer={"sep": [4, 1, 1, 3], "other": [4, 4, 4, 4]})
    text = text_of(write_report(folder).html)
    assert "</s> takes 50% of all attention, and over half in layers 1, 3–4." in text
    assert "goes to the next token in 2 heads, and to the previous one in 0 heads." in text
    assert "broadest in layer 2 (2.50 nats) and narrowest in layer 3 (0.40)" in text
    assert "less than half as much as attention to ordinary tokens in layers 2–3." in text
    assert "[SEP]" not in text


def test_spans():
    assert wording.spans([1, 3, 4, 5, 9, 10]) == "1, 3–5, 9–10"


def test_the_map_agrees_with_the_table_even_on_ties(tmp_path, drawn):
    folder = make_run(tmp_path, analyses=["syntax"])
    result = folder.read_json("syntax.json")
    # 13/16 lies halfway between two roundings. The first direction wins a tie, in whatever layer.
    result["table"]["det"]["dependent_to_head"]["accuracy"] = [[0.1, 0.86749 / 2], [0.2, 0.8125]]
    result["table"]["det"]["head_to_dependent"]["accuracy"] = [[0.8125, 0], [0.2, 0]]
    folder.write_json("syntax.json", result)
    statistics = data_of(write_report(folder).html, "heads")["statistics"]
    either = next(s for s in statistics if (s["name"], s["variant"]) == ("det", "either"))
    assert either["values"] == [81.2, 43.4, 20.0, 81.2]
    assert (either["backward"], either["highest"]) == ([0], 3)


def test_skips_and_provenance_are_shown(tmp_path, drawn):
    folder = make_run(
        tmp_path,
        analyses=["surface"],
        skipped={"sentences": {"too long": 1200, "<empty>": 3}},
        notes={"sentences": {"a word gave no piece": 5}},
        passed_over={"notes.pdf": "a PDF"},
        status="running",
    )
    replace_corpus(folder, "/private/place/corpus.conllu", "c" * 64)
    text = text_of(write_report(folder).html)
    for part in (
        "model-0</script> on corpus.conllu",
        "analyze skipped 1,203 inputs",
        "analyze had not finished",
        "sentences input skipped <empty> 3",
        "a word gave no piece 5",
        "notes.pdf: a PDF",
        "corpus.conllu (1.23 kB, cccccccccccc)",
        "--pooling mean",
        f"jax {jax.__version__}",
    ):
        assert part in text
    assert SAMPLE_NOTICE not in text and "norm-weighted" not in text


def test_a_copy_of_the_sample_is_still_called_model_labelled(tmp_path, drawn):
    folder = make_run(tmp_path, analyses=["surface"])
    replace_corpus(folder, "copy.conllu", hashlib.sha256(SAMPLE_PATH.read_bytes()).hexdigest())
    edit(folder, "surface", weighting="norm")
    text = text_of(write_report(folder).html)
    assert SAMPLE_NOTICE in text and "Attention is norm-weighted here" in text


def test_results_of_another_model_stay_off_the_map(tmp_path, drawn):
    folder = make_run(tmp_path / "a", 2, 2, ["surface"])
    other = make_run(tmp_path / "b", 4, 2, ["syntax"], seed=1)
    for name in ("syntax.json", "syntax_examples.json"):
        shutil.copy(other.path_of(name), folder.path)
    page = write_report(folder).html
    data = data_of(page, "heads")
    assert {s["analysis"] for s in data["statistics"]} == {"surface", "offsets"}
    assert not data["sentences"] and "It leaves out syntax" in text_of(page)
    assert "not all of one model: model-0</script>, model-1</script>." in text_of(page)


def test_a_users_own_analysis_joins_the_report(tmp_path, drawn):
    folder = make_run(tmp_path, analyses=["distances"])
    means = {"lean": [[-1.5, 0], [2, 0.25]], "length": 17.26, "curve": [1, 2, 3], "never": None}
    intervals = {"length": {"low": 16, "high": 18}}
    own = {"name": "mine", "means": means, "counts": {}, "intervals": intervals}
    folder.write_json("custom_mine.json", folder.read_json("distances.json") | own)
    page = write_report(folder).html
    assert data_of(page, "heads")["statistics"][-1]["values"] == [-1.5, 0, 2, 0.25]
    text = text_of(page)
    assert "length 17.3 16.0–18.0 never –" in text and "only in custom_mine.json: curve." in text


def test_only_figures_whose_sources_changed_are_drawn_again(tmp_path, drawn):
    folder = make_run(tmp_path)

    def redrawn():
        drawn.clear()
        write_report(folder)
        return len(drawn)

    assert (redrawn(), redrawn()) == (7, 0)
    edit(folder, "importance", inputs=41)
    assert redrawn() == 1
    # The section on syntax shows a panel of these.
    edit(folder, "coreference_examples", edited=True)
    assert redrawn() == 2
    folder.remove("figures/figure4_entropy.pdf")
    assert redrawn() == 1
    folder.write_text("figures/.sources.json", "{")
    assert redrawn() == 7
    make_report(tmp_path)
    assert len(drawn) == 14


def test_the_figures_of_a_removed_result_go_but_a_users_stay(tmp_path, drawn):
    folder = make_run(tmp_path, analyses=["importance", "distances"])
    write_report(folder)
    folder.write_text("figures/mine.png", "")
    folder.remove("distances.json")
    write_report(folder)
    assert {name[:-4] for name in figure_files(folder)} == {"figure3_importance", "mine"}


def test_a_remote_folder(drawn):
    folder = make_run(f"memory://{uuid.uuid4().hex}/run", analyses=["importance"])
    assert make_report(folder.path).html.encode() == folder.read_bytes("report.html")


@pytest.mark.parametrize(
    ("name", "entries", "message"),
    [
        ("syntax", {"format_version": 99}, r"syntax.json has format version 99"),
        ("syntax_examples", {"format_version": 99}, r"syntax_examples.json has format version 99"),
        ("analyze.run", {"format_version": 99}, r"analyze.run.json has format version 99"),
        ("syntax", {"format_version": None}, r"syntax.json has no format version"),
        ("syntax", {"relations": {}}, r"syntax.json lacks the entry 'all'"),
    ],
)
def test_a_file_that_cannot_be_read_leaves_the_report_whole(
    name, entries, message, tmp_path, drawn
):
    folder = make_run(tmp_path, analyses=["syntax"])
    before = make_report(tmp_path).html.encode()
    edit(folder, name, **entries)
    with pytest.raises(BertAttnError, match=message):
        make_report(tmp_path)
    assert folder.read_bytes("report.html") == before


@pytest.mark.parametrize(
    ("name", "message"), [("absent", "does not exist"), ("file", "is a file"), ("", "no results")]
)
def test_a_path_without_results_is_refused(name, message, tmp_path, cli):
    (tmp_path / "file").touch()
    status, _, error = cli("report", tmp_path / name)
    assert status == 1 and message in error
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_another_output_dir_leaves_the_run_alone(tmp_path, drawn):
    folder = make_run(tmp_path / "run", analyses=["importance"])
    before = folder.names()
    report = make_report(folder.path, output_dir=tmp_path / "elsewhere")
    assert folder.names() == before and report.path == str(tmp_path / "elsewhere" / "report.html")


@pytest.mark.slow
def test_the_sentences_of_a_real_run_add_up_to_its_scores(tmp_path, small_model):
    """With every sentence kept, counting the examples must give each head's accuracy."""
    bert_attn_jax.analyze(
        SAMPLE_PATH, tmp_path, model=small_model, analyses="syntax", max_inputs=12, min_count=5
    )
    data = data_of((tmp_path / "report.html").read_text("utf-8"), "heads")
    assert len(data["sentences"]) == 12
    for statistic in data["statistics"]:
        if statistic["variant"] != "either":
            hits = [
                [
                    parent >= 0 and row[word] == parent
                    for row in s["predictions"][statistic["variant"]]
                ]
                for s in data["sentences"]
                for word, parent in enumerate(s["heads"])
                if statistic["name"] in ("all", s["relations"][word])
            ]
            np.testing.assert_allclose(statistic["values"], 100 * np.mean(hits, 0), atol=0.0501)
