"""An analysis is one module and one line in the list. `reach` has nothing else."""

import csv
import importlib.util

import numpy as np
import pytest

from bert_attn_jax import analyze, make_report
from bert_attn_jax.analyses.analysis import NAMES, Analysis, analysis_named
from bert_attn_jax.cli.commands import COMMANDS
from bert_attn_jax.files import Folder
from bert_attn_jax.settings.attention import AnalyzeSettings
from tests.report.pages import data_of
from tests.report.runs import make_run

pytestmark = pytest.mark.usefixtures("drawn")


def rows(folder, name):
    return list(csv.DictReader(Folder(folder).read_bytes(name).decode().splitlines()))


@pytest.mark.parametrize("name", NAMES)
def test_each_listed_analysis_keeps_the_contract(name, cli):
    analysis = analysis_named(name)
    assert not analysis.__abstractmethods__ and analysis.title
    assert analysis.format.name == name
    assert set(analysis.builds_on) <= {
        other for other in NAMES if not analysis_named(other).builds_on
    }
    listed = cli("analyze", "--help")[1].partition("\n  --analyses=")[2]
    assert name in listed.split(",")[0].split("|")


def test_the_defaults_are_those_of_the_first_release():
    defaults = {name for name in NAMES if analysis_named(name).is_default}
    assert defaults == {"surface", "syntax", "coreference", "distances"}


@pytest.mark.slow
def test_results_come_in_the_order_of_the_first_release(small_model, treebank, tmp_path):
    names, given = ["syntax", "distances", "surface"], {"report": False, "max_inputs": 3}
    results = analyze(treebank, tmp_path, model=small_model, analyses=names, custom=length, **given)
    assert list(results) == ["surface", "distances", "custom_length", "syntax"]


def length(activations):
    return activations.length


def test_a_forgotten_method_is_an_error_before_any_pass(
    monkeypatch, small_model, treebank, tmp_path
):
    reach = analysis_named("reach")
    forgetful = type("Forgetful", (reach,), {"statistics": Analysis.__dict__["statistics"]})
    monkeypatch.setattr("bert_attn_jax.analyses.reach.ANALYSIS", forgetful)
    with pytest.raises(TypeError, match="statistics"):
        analyze(treebank, tmp_path / "out", model=small_model, analyses="reach")
    assert not (tmp_path / "out").exists()


def test_reach_is_in_the_terminal_and_the_csv(analyzed, capsys):
    results, folder = analyzed()
    grid, band = results["reach"]["means"]["distance"], results["reach"]["intervals"]["distance"]
    COMMANDS["analyze"].show({"reach": results["reach"]}, AnalyzeSettings("", folder))
    layer, head = np.unravel_index(np.argmax(grid), (2, 2))
    line = f"Mean distance, in pieces {np.mean(grid):.3f} {layer + 1}-{head + 1} {np.max(grid):.3f}"
    assert line in " ".join(capsys.readouterr().out.split())
    assert {key: float(value) for key, value in rows(folder, "reach.csv")[2].items()} == {
        **{"layer": 2, "head": 1, "distance": grid[1][0]},
        **{"distance_low": band["low"][1][0], "distance_high": band["high"][1][0]},
    }


def test_reach_has_a_default_section_and_is_on_the_map_and_in_the_comparison(tmp_path):
    assert not importlib.util.find_spec("bert_attn_jax.report.attention.reach")
    a, b = (make_run(tmp_path / str(seed), analyses=["reach"], seed=seed) for seed in (0, 1))
    first, second = (np.array(run.read_json("reach.json")["means"]["distance"]) for run in (a, b))

    report = make_report(a.path)
    assert f"{first.max():.1f} in head" in report.findings["How far heads look"]
    (on_map,) = data_of(report.html, "heads")["statistics"]
    np.testing.assert_allclose(on_map["values"], first.ravel(), atol=0.05)

    both = make_report(a.path, b.path, output_dir=tmp_path / "both")
    (compared,) = data_of(both.html, "comparison")["statistics"]
    np.testing.assert_allclose(compared["change"], (second - first).ravel(), atol=0.05)
    changes = [float(row["change"]) for row in rows(tmp_path / "both", "comparison_heads.csv")]
    np.testing.assert_allclose(changes, (second - first).ravel(), atol=1e-8)
    mean = rows(tmp_path / "both", "comparison.csv")[0]
    assert float(mean["change"]) == pytest.approx(second.mean() - first.mean())
