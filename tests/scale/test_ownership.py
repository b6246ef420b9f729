"""No file of a user's is replaced or removed, and none of ours outlives what it shows."""

import json
import os
import pickle
import shutil
from pathlib import Path

import pytest

from bert_attn_jax import BertAttnError, analyze, extract, make_report, open_store, view
from bert_attn_jax.files import Folder
from bert_attn_jax.runs.ownership import OutputFolder
from tests.report.runs import make_run

MINE = "text\nthe cat sat\n"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text("the cat sat\n" * 3)
    Path("b.txt").write_text("dogs bark\n" * 3)
    Path("out").mkdir()
    # Drawing takes seconds, and any bytes will do for a file that is only moved about.
    files = dict.fromkeys(("png", "svg", "pdf"), b'<svg width="1pt" height="1pt"/>')
    monkeypatch.setattr("bert_attn_jax.report.drawing.render", lambda _: files)


@pytest.fixture
def run(small_model):
    def call(command, corpus="a.txt", **settings):
        own = {"analyses": ["surface"], "examples": 0} if command is analyze else {"chunk_size": 1}
        return command(corpus, "out", **{"model": small_model, "progress": False} | own | settings)

    return call


def content(folder="out"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["surface.csv", "surface.json", "report.html", "analyze.flags"])
@pytest.mark.parametrize("after_another_command", [False, True])
def test_a_users_file_stops_the_run_before_any_work(run, name, after_another_command):
    if after_another_command:
        run(extract)
    Path("out", name).write_text(MINE)
    before = content()
    with pytest.raises(BertAttnError, match=f"{name} is in the way"):
        run(analyze, overwrite=not after_another_command)
    assert content() == before


def test_a_users_figure_stays_and_the_run_goes_on_once_it_is_moved(run):
    mine = Path("out/figures/figure4_entropy.svg")
    mine.parent.mkdir()
    mine.write_text(MINE)
    with pytest.raises(BertAttnError, match=r"figure4_entropy.svg is in the way"):
        run(analyze, overwrite=True)
    mine = mine.rename("out/figures/mine.svg")
    run(analyze)
    run(analyze, "b.txt", overwrite=True, report=False)
    assert list(mine.parent.iterdir()) == [mine] and mine.read_text() == MINE


@pytest.mark.parametrize("through_a_link", [False, True])
def test_an_input_is_never_replaced_even_if_we_wrote_it(run, through_a_link):
    run(analyze, report=False)
    corpus = Path("out/surface.csv")
    corpus.write_text(MINE)
    if through_a_link:
        (corpus := Path("link.csv")).symlink_to("out/surface.csv")
    with pytest.raises(BertAttnError, match="is an input of this run"):
        run(analyze, corpus, overwrite=True)
    assert corpus.read_text() == MINE


@pytest.mark.parametrize(
    "name", ["surface.csv", "analyze.flags", "report.html", "figures/figure4_entropy.svg"]
)
def test_a_file_of_ours_that_was_edited_is_set_aside(run, name, caplog):
    run(analyze)
    ours = Path("out", name)
    for kept, corpus in ((f"{ours}.kept", "a.txt"), (f"{ours}.kept-2", "b.txt")):
        ours.write_text(kept)
        run(analyze, corpus, overwrite=corpus == "b.txt")
        assert Path(kept).read_text() == kept != ours.read_text()
        assert f"kept as {kept.removeprefix('out/')}" in caplog.text


def test_a_users_files_among_the_shards_stay(run):
    run(extract)
    Path("out/shards/20240101.json").write_text("not even JSON")
    run(extract)
    assert run(extract, "b.txt", overwrite=True, chunk_size=999)[0].words == ["dogs", "bark"]
    assert Folder("out/shards").names() == ["000000.arrow", "000000.json", "20240101.json"]


@pytest.mark.parametrize("with_indexes", [True, False])
def test_a_report_goes_with_the_results_that_it_shows(run, with_indexes):
    run(analyze)
    run(extract)
    for index in [] if with_indexes else list(Path("out").glob(".*.files.json")):
        index.unlink()
    run(extract, "b.txt", overwrite=True)
    assert Path("out/report.html").exists()
    run(analyze, "b.txt", overwrite=True, report=False)
    assert not {"report.html", "figures"} & set(Folder("out").names())


@pytest.mark.parametrize("with_indexes", [True, False])
def test_a_report_goes_when_an_edited_function_changes_a_result(run, with_indexes, caplog):
    run(analyze, analyses=[], custom=lambda seen: seen.length)
    run(analyze, analyses=[], custom=lambda seen: seen.length, report=False)
    assert Path("out/report.html").exists()
    for index in [] if with_indexes else list(Path("out").glob(".*.files.json")):
        index.unlink()
    run(analyze, analyses=[], custom=lambda seen: -seen.length, report=False)
    assert not Path("out/report.html").exists()
    assert "so the report in out is removed" in caplog.text


def test_a_users_json_with_a_results_name_is_not_read_as_one(run):
    run(analyze)
    Path("out/trees.json").write_text("[1, 2]")
    assert len(make_report("out").findings) == 3


def test_a_report_in_its_own_folder_replaces_only_its_own_files():
    for name in "ab":
        make_run(name, analyses=["surface"])
    Path("out/comparison.csv").write_text(MINE)
    with pytest.raises(BertAttnError, match=r"comparison.csv is in the way"):
        make_report("a", "b", output_dir="out", overwrite=True)
    Path("out/comparison.csv").rename("out/mine.csv")
    make_report("a", "b", output_dir="out", overwrite=True)
    make_report("a", output_dir="out", overwrite=True)
    assert [path.name for path in Path("out").glob("*.csv")] == ["mine.csv"]
    assert not list(Path("out/figures").glob("compared*"))


def test_view_replaces_a_users_page_only_by_name(small_model):
    Path("out/view.html").write_text(MINE)
    for _ in range(2):
        view("the cat", model=small_model, output_dir="out", overwrite=True)
    assert Folder("out").names() == ["view-2.html", "view.html"]
    assert Path("out/view.html").read_text() == MINE


@pytest.mark.parametrize("with_index", [True, False])
def test_overwrite_gets_past_a_truncated_record(run, with_index):
    run(extract)
    Path("out/extract.run.json").write_text('{"format_version": 1, "com')
    if not with_index:
        Path("out/.extract.files.json").write_text("")
    with pytest.raises(BertAttnError, match=r"(?s)extract.run.json is damaged.*--overwrite"):
        run(extract)
    assert [item.words for item in run(extract, "b.txt", overwrite=True)] == [["dogs", "bark"]] * 3


def test_an_open_store_notices_that_it_was_replaced(run):
    store = run(extract)
    sent, going = pickle.dumps(store), iter(store)
    assert store[0].words == next(going).words
    run(extract)
    assert store[1].words == ["the", "cat", "sat"]
    run(extract, "b.txt", overwrite=True)
    for read in (store.__getitem__, pickle.loads(sent).__getitem__, lambda _: next(going)):
        with pytest.raises(BertAttnError, match="since it was opened"):
            read(0)
    assert open_store("out")[2].words == ["dogs", "bark"]
    shutil.rmtree("out")
    with pytest.raises(BertAttnError, match="since it was opened"):
        store[2]


@pytest.mark.parametrize("name", ["../a.txt", "figures/../../a.txt", "..\\a.txt", "", "."])
def test_an_index_has_no_say_outside_its_folder(name):
    index = {"format_version": 1, "files": {name: None, str(Path("a.txt").absolute()): None}}
    Path("out/.report.files.json").write_text(json.dumps(index))
    assert OutputFolder(Folder("out"), "report").recorded == []


def test_an_object_store_has_the_same_rules(tmp_path):
    folder = Folder(f"memory://{tmp_path.name}")
    folder.write_text("mine.csv", MINE)
    OutputFolder(folder, "test").write_text("ours.csv", "ours")
    folder.write_text("ours.csv", "edited")
    output = OutputFolder(folder, "test")
    with pytest.raises(BertAttnError, match="is in the way"):
        output.write_text("mine.csv", "ours")
    output.remove("mine.csv")
    output.remove_stale()
    assert folder.names() == [".test.files.json", "mine.csv", "ours.csv.kept"]
    assert folder.read_bytes("ours.csv.kept") == b"edited"


def test_a_folder_whose_name_is_not_utf8(small_model):
    folder = os.fsdecode(b"caf\xe9")
    for _ in range(2):
        assert len(list(extract("a.txt", folder, model=small_model, progress=False))) == 3
