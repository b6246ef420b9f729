"""What the three commands share: shards, resuming, flagfiles and the report."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

from bert_attn_jax import ablate, compare, contrast, make_report
from bert_attn_jax.cli import flags
from bert_attn_jax.cli.main import load_command
from tests.browser import PHONE
from tests.conftest import ROOT, SMALL_MODEL
from tests.experiments.conftest import QUIET
from tests.report.pages import data_of
from tests.scale.processes import run_job

RESULTS = {"ablate": "ablation.json", "compare": "compare.json", "contrast": "contrast.json"}


@pytest.fixture
def arguments(treebank, stimuli, small_model, tuned, monkeypatch):
    def load(name):
        return tuned if name == "tuned" else small_model

    for module in (
        "pipelines.ablate",
        "pipelines.compare",
        "pipelines.contrast",
        "experiments.checkpoints",
    ):
        monkeypatch.setattr(f"bert_attn_jax.{module}.load_model", load)
    own = {
        "ablate": [f"--input={treebank}", f"--model={SMALL_MODEL}", "--method=mean", "--prune"],
        "compare": [f"--input={treebank}", f"--models={SMALL_MODEL},tuned,tuned"],
        "contrast": [f"--input={stimuli}", f"--model={SMALL_MODEL}"],
    }
    return {name: [name, *its, "--chunk_size=210", "--noreport"] for name, its in own.items()}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("ablate", marks=pytest.mark.slow),
        pytest.param("compare", marks=pytest.mark.slow),
        "contrast",
    ],
)
def test_shards_and_a_resumed_run_give_what_a_whole_run_does(cli, arguments, tmp_path, name):
    def run(folder, *more):
        status, printed, errors = cli(*arguments[name], f"--output_dir={tmp_path / folder}", *more)
        assert status == 0, errors
        return printed

    def result(folder):
        found = json.loads((tmp_path / folder / RESULTS[name]).read_text())
        return found | {"models": None}

    assert "95% interval" in run("whole")
    expected = result("whole")
    run("shards", "--shard=1/2")
    assert "--shard=0/2" in cli("merge", tmp_path / "shards")[2]
    run("shards", "--shard=0/2")
    status, _, errors = cli("merge", tmp_path / "shards")
    assert status == 0, errors
    assert result("shards") == expected

    first, second, *_ = sorted((tmp_path / "whole").glob("*.work/*/*.npz"))
    kept = first.stat().st_mtime_ns
    second.write_bytes(b"cut")
    (tmp_path / "whole" / RESULTS[name]).unlink()
    run("whole")
    assert result("whole") == expected and first.stat().st_mtime_ns == kept


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_worker_processes_give_the_same(cli, arguments, tmp_path, name):
    given = [one for one in arguments[name] if one not in ("--prune", "--method=mean")]
    for workers in (0, 1):
        status, _, errors = cli(
            *given, f"--output_dir={tmp_path}/{workers}", f"--workers={workers}"
        )
        assert status == 0, errors
    assert len({(tmp_path / folder / RESULTS[name]).read_text() for folder in "01"}) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("name", "key"), [("ablate", "change"), ("contrast", "p")])
def test_a_job_of_two_processes_gives_the_same(cli, arguments, tmp_path, name, key):
    assert cli(*arguments[name], f"--output_dir={tmp_path}/one")[0] == 0
    run_job(*arguments[name], f"--output_dir={tmp_path}/two", devices=1)
    one, two = (json.loads((tmp_path / its / RESULTS[name]).read_text()) for its in ("one", "two"))
    np.testing.assert_allclose(two[key], one[key], rtol=1e-2)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("ablate", "michel_heads"),
        ("ablate", "sst2_ablate"),
        ("compare", "sst2_compare"),
        ("contrast", "gap_contrast"),
    ],
)
def test_the_flagfiles(name, file):
    given = [f"--flagfile={ROOT}/configs/{file}.flags", "--input=in", "--output_dir=out"]
    assert load_command(name).settings(**flags.parse(name, load_command(name), given))


@pytest.fixture(scope="module")
def all_three(small_model, tuned, treebank, stimuli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    odd = stimuli.read_text().replace("near", "<script>$x$").replace("we ", "<i>&amp; ")
    (table := tmp_path_factory.mktemp("odd") / "odd.csv").write_text(odd.replace(",far,", ",=1+1,"))
    compare(treebank, folder, models=[small_model, small_model, tuned], min_count=10, **QUIET)
    # The map knows a model by its weights, whatever its name.
    tuned = dataclasses.replace(tuned, name="./tuned/")
    ablate(treebank, folder, model=tuned, remove="2-1", prune=True, min_count=2, **QUIET)
    return folder, contrast(table, folder, model=tuned, **QUIET)


@pytest.mark.usefixtures("drawn")
def test_their_numbers_join_the_map_of_heads(all_three, tmp_path):
    folder, result = all_three
    report = make_report(folder, output_dir=tmp_path, progress=False)
    shown = {(s["analysis"], s["name"]): s for s in data_of(report.html, "heads")["statistics"]}
    assert {("ablation", "change"), ("ablation", "relation:det"), ("compare", "divergence")} < {
        *shown
    }
    difference = shown["contrast", "difference:=1+1 − <script>$x$"]
    assert difference["significant"] == np.flatnonzero(np.array(result["q"]) < 0.05).tolist()
    assert "head 2-1 moved most" in report.findings["What changed between the models"]
    assert "not all of one model" not in report.html and "<script>$x$" not in report.html
    assert "&lt;i&gt;&amp;amp; saw, <b>ran</b>" in report.html
    assert "'=1+1" in (folder / "contrast_rows.csv").read_text()


@pytest.mark.usefixtures("drawn")
def test_two_such_folders_side_by_side(all_three, tmp_path):
    other = shutil.copytree(all_three[0], tmp_path / "other")
    ablation = json.loads((other / "ablation.json").read_text()) | {"loss_kind": "labels"}
    (other / "ablation.json").write_text(json.dumps(ablation))
    report = make_report(all_three[0], other, output_dir=tmp_path / "both", progress=False)
    # Changes in two different losses are not subtracted.
    analyses = {one["analysis"] for one in data_of(report.html, "comparison")["statistics"]}
    assert analyses == {"compare", "contrast"}
    assert report.findings["Which heads the model needs"] == "The two runs have no score in common."


@pytest.mark.slow
def test_every_figure_is_drawn(all_three, tmp_path):
    make_report(all_three[0], output_dir=tmp_path, progress=False)
    assert {path.stem for path in (tmp_path / "figures").glob("*.png")} == {
        *(
            f"ablation_{name}"
            for name in ("heads", "gradient", "divergence", "set", "relations", "pruning")
        ),
        *(f"compare_{name}" for name in ("divergence", "changes", "layers", "curves", "syntax")),
        *("contrast_difference", "contrast_means"),
    }


@pytest.mark.browser
@pytest.mark.usefixtures("drawn")
def test_the_map_signs_a_change_and_marks_the_significant_heads(all_three, open_page, tmp_path):
    folder, result = all_three
    page = open_page(make_report(folder, output_dir=tmp_path, progress=False).path)
    page.select_option("#statistic", label="=1+1 − <script>$x$")
    marked = page.locator(".significant").evaluate_all("all => all.map(cell => cell.dataset.cell)")
    assert marked == [
        f"{at[0] + 1}-{at[1] + 1}" for at in np.argwhere(np.array(result["q"]) < 0.05)
    ]
    shown = page.inner_text('[data-cell="1-1"]').replace("−", "-")
    assert marked and shown[0] in "+-"
    assert float(shown) == pytest.approx(100 * result["difference"][0][0], abs=0.06)
    page.select_option("#statistic", label="Head importance")
    assert not page.locator(".significant").count()
    assert "Loss on" not in page.inner_text("#map-profile")


@pytest.mark.browser
@pytest.mark.usefixtures("drawn")
def test_on_a_phone_values_line_up_and_text_has_room(all_three, open_page, tmp_path):
    page = open_page(make_report(all_three[0], output_dir=tmp_path, progress=False).path, PHONE)
    tables = page.locator("table.sortable:visible:has(.interval)").all()
    assert tables
    for table in tables:
        starts = table.locator(".interval").evaluate_all(
            "all => all.map(i => [i.parentNode.cellIndex, Math.round(i.getBoundingClientRect().x)])"
        )
        assert len({*map(tuple, starts)}) == len({column for column, _ in starts})
    cells = page.locator("table.sortable td:visible").filter(has=page.locator("mark")).all()
    assert cells and all(cell.bounding_box()["width"] > 140 for cell in cells)
