"""What was stored with a release opens whole, and its unfinished runs go on where they were.

tests/releases/making.py says what the files are.
"""

import io
import json
import pickle
from pathlib import Path

import h5py
import jax
import numpy as np
import pyarrow as pa
import pytest
from safetensors.numpy import load_file
from scipy.spatial.distance import pdist

import bert_attn_jax as ba
from bert_attn_jax.analyses.analysis import NAMES, analysis_named
from bert_attn_jax.files import Folder
from bert_attn_jax.results import geometry, probes, senses
from bert_attn_jax.results.attention import MeansResult
from bert_attn_jax.results.common import Format
from bert_attn_jax.results.record import Record
from tests.conftest import require_type
from tests.releases import archive
from tests.releases.reading import READERS, describe_item, differences

ROUNDING = 1e-4
# A feature in float16 may be rounded the other way, and the examples' weights have three decimals.
COARSE_ROUNDING = 2e-3
MARK = "an earlier release's device"


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))


def read_results(folder):
    """A flagfile spells paths in full, and results repeat them."""
    paths = (p for p in Path(folder).glob("*.json") if not p.name.endswith(".run.json"))
    found = {p.name: json.loads(p.read_text("utf-8").replace(f"{Path.cwd()}/", "")) for p in paths}
    # Only their distances are defined: the axes of equal eigenvalues depend on the processor.
    for sentence in found.get("trees_embeddings.json", {}).get("sentences", ()):
        sentence["embeddings"] = {k: pdist(v).tolist() for k, v in sentence["embeddings"].items()}
    return found


def assert_same(old, new, tolerance=ROUNDING):
    assert old
    assert list(differences(old, new, tolerance))[:10] == []


def assert_same_results(old, new, tolerance=ROUNDING):
    assert old
    for name, result in old.items():
        coarse = name.endswith("_examples.json")
        assert_same({name: result}, new, COARSE_ROUNDING if coarse else tolerance)


def read_probes(folder):
    files = {path.name: load_file(path) for path in Path(folder).rglob("*.safetensors")}
    return {file: {k: v.tolist() for k, v in arrays.items()} for file, arrays in files.items()}


def states(paths):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


def mark_chunks(folder):
    """The run's record counts chunks by their device, which then tells which were used."""
    records = list(Path(folder).rglob("[0-9]" * 6 + ".json"))
    assert records
    for path in records:
        path.write_text(json.dumps(read_json(path) | {"device": MARK}))
    return len(records), states(f for path in records for f in path.parent.glob(f"{path.stem}.*"))


def assert_kept(marked, record):
    count, before = marked
    assert record["status"] == "complete"
    assert record["device"]["chunks_done_on"].get(MARK) == count
    assert states(before) == before


@pytest.fixture
def repeat(cli, stored):
    """Gives a stopped run's command again, and returns its record."""

    def run(name, *more):
        arguments = read_json("commands.json")[name]
        status, _, errors = cli(*arguments, f"--output_dir=stopped/{name}", *more)
        assert status == 0, errors
        return read_json(f"stopped/{name}/{arguments[0]}.run.json")

    return run


def test_the_files_name_no_folder_of_a_machine(release):
    files = archive.members((archive.HERE / release / archive.ARCHIVE).read_bytes())
    files["interface.json"] = (archive.HERE / release / "interface.json").read_bytes()
    assert {name: found for name in files if (found := archive.machine_paths(files[name]))} == {}


def test_a_path_is_found_in_compressed_files():
    path = b"/home/someone/" + b"model" * 40
    arrays = io.BytesIO()
    np.savez_compressed(arrays, np.frombuffer(b"\0" + path, np.uint8))
    frame = b"header" + pa.compress(path, "zstd", asbytes=True) + b"checksum"
    assert path in archive.machine_paths(arrays.getvalue())
    assert path in archive.machine_paths(frame)


@pytest.mark.parametrize(
    ("kind", "part", "tolerance"),
    [
        ("store", "", 0),
        ("report", "custom", 0),
        pytest.param("model", "", ROUNDING, marks=pytest.mark.slow),
        pytest.param("centroids", "", ROUNDING, marks=pytest.mark.slow),
        pytest.param("probe", "", COARSE_ROUNDING, marks=pytest.mark.slow),
        pytest.param("report", "", 0, marks=pytest.mark.slow),
    ],
)
def test_it_reads_what_the_release_read(stored, kind, part, tolerance):
    old = {path: one for path, one in read_json("readings.json")[kind].items() if part in path}
    new = {path: READERS[kind](path) for path in old}
    if kind == "report":
        # A later report may say and draw more.
        for path, report in new.items():
            for key, found in report.items():
                report[key] = [one for one in old[path][key] if one in found]
    assert_same(old, new, tolerance)


@pytest.mark.parametrize("name", ["words", "tokens"])
def test_a_store_exports_the_same_hdf5(stored, name):
    def read(path):
        with h5py.File(path) as file:
            attributes = {key: np.asarray(value).tolist() for key, value in file.attrs.items()}
            del attributes["format_version"]
            return attributes | {
                "sets": [[k, str(v.dtype), v[:].tolist()] for k, v in file.items()]
            }

    ba.export(f"finished/{name}", "new.hdf5", partial=name == "tokens")
    assert_same(read(f"exported/{name}.hdf5"), read("new.hdf5"), 1e-6)


@pytest.mark.parametrize(("name", "file"), [("words", "words"), ("analyses", "head_distances")])
def test_it_exports_the_same_pickle(stored, name, file):
    paths = f"exported/{file}.pkl", ba.export(f"finished/{name}", f"{file}.pkl")
    np.testing.assert_equal(*(pickle.loads(Path(path).read_bytes()) for path in paths))


def test_a_benchmark_is_not_written_over(stored, cli):
    before = states(Path("finished/bench").iterdir())
    status, _, errors = cli("bench", "--flagfile=finished/bench/bench.flags")
    assert (status, "--overwrite" in errors) == (1, True), errors
    assert states(before) == before


def test_extract_resumes(repeat):
    with pytest.raises(ba.BertAttnError, match="unfinished"):
        ba.open_store("stopped/words")
    marked = mark_chunks("stopped/words")
    assert_kept(marked, repeat("words"))
    whole, resumed = ba.open_store("finished/words"), ba.open_store("stopped/words")
    assert len(whole.manifest["shards"]) > marked[0]
    for old, new in zip(whole, resumed, strict=True):
        assert describe_item(new) == describe_item(old)
        for name in ("attention", "hidden"):
            arrays = getattr(new, name), getattr(old, name)
            np.testing.assert_allclose(*arrays, COARSE_ROUNDING, 1e-5, strict=True)


@pytest.mark.parametrize("name", ["analyses", pytest.param("all_analyses", marks=pytest.mark.slow)])
def test_analyze_resumes(repeat, name):
    marked = mark_chunks(f"stopped/{name}")
    record = repeat(name)
    assert_kept(marked, record)
    assert sum(record["device"]["chunks_done_on"].values()) > marked[0]
    assert_same_results(read_results(f"finished/{name}"), read_results(f"stopped/{name}"))


@pytest.mark.slow
def test_an_analysis_of_ones_own_resumes(repeat, request):
    # A user's function may promote ranks, as this one does.
    request.addfinalizer(lambda: jax.config.update("jax_numpy_rank_promotion", "raise"))
    jax.config.update("jax_numpy_rank_promotion", "allow")
    mark_chunks("stopped/custom")
    record = repeat("custom")
    assert_same_results(read_results("finished/custom"), read_results("stopped/custom"))
    # That release knew a function by its program for 16 pieces, which an edited one may share.
    assert MARK not in record["device"]["chunks_done_on"]


@pytest.mark.slow
def test_shards_of_two_releases_merge(repeat, cli):
    marked = mark_chunks("stopped/all_analyses")
    repeat("all_analyses", "--shard=1/2")
    status, _, errors = cli("merge", "stopped/all_analyses")
    assert status == 0, errors
    assert_kept(marked, read_json("stopped/all_analyses/analyze.run.json"))
    assert_same_results(read_results("finished/all_analyses"), read_results("stopped/all_analyses"))


def test_training_resumes_within_an_epoch(repeat):
    # A loss that training would never give, and that decides nothing, shows which epochs stayed.
    (path,) = Path("stopped/training").rglob("latest.json")
    latest = read_json(path)
    assert (latest["record"]["epoch"], latest["record"]["batch"]) == (1, 1)
    (losses,) = (probe["history"]["train_loss"] for probe in latest["record"]["probes"])
    true_loss, losses[0] = losses[0], 1234.5
    path.write_text(json.dumps(latest))

    marked = mark_chunks("stopped/training")
    assert_kept(marked, repeat("training", "--checkpoint_seconds=60"))
    results = json.dumps(read_results("stopped/training"))
    assert "1234.5" in results
    resumed = json.loads(results.replace("1234.5", repr(true_loss)))
    assert_same_results(read_results("finished/training"), resumed)
    assert_same(read_probes("finished/training"), read_probes("stopped/training"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("all_analyses", "structure", "attention", "edges", "parsed"),
        *("trees", "senses", "semantic", "joined", "atlas"),
    ],
)
def test_a_finished_runs_flagfile_gives_its_results_again(stored, cli, name):
    """From its chunks, features and checkpoints, and from the probes that other runs saved."""
    folder, command = Path("finished", name), read_json("commands.json")[name][0]
    results, probes = read_results(folder), read_probes(folder)
    kept = states(path for kind in ("arrow", "npz") for path in Path().rglob(f"*.{kind}"))
    parsed = folder / "parsed.conllu"
    trees = parsed.exists() and [line.split("\t")[:8] for line in parsed.read_text().splitlines()]
    for path in (parsed, *(folder / file for file in results), *folder.rglob("*.safetensors")):
        path.unlink(missing_ok=True)

    status, _, errors = cli(command, f"--flagfile={folder}/{command}.flags")
    assert status == 0, errors
    assert states(path for kind in ("arrow", "npz") for path in Path().rglob(f"*.{kind}")) == kept
    if trees:
        assert [line.split("\t")[:8] for line in parsed.read_text().splitlines()] == trees
    else:
        assert_same_results(results, read_results(folder), COARSE_ROUNDING)
    assert list(differences(probes, read_probes(folder), ROUNDING)) == []


def test_every_stored_result_has_its_type(stored):
    analyses = [analysis_named(name) for name in NAMES]
    formats = {one.format.file: one.format for a in analyses for one in (a, a.examples) if one}
    for module in (geometry, probes, senses):
        formats |= {one.file: one for one in vars(module).values() if isinstance(one, Format)}
    checked = set()
    for path in stored.rglob("*.json"):
        if path.name.startswith("custom_"):
            require_type(read_json(path), MeansResult)
        elif path.name.endswith(".run.json"):
            require_type(read_json(path), Record)
        elif path.name in formats:
            require_type(formats[path.name].read(Folder(path.parent)), formats[path.name].type)
            checked.add(path.name)
    assert set(formats) - checked == {
        f"{name}.json" for name in ("reach", "patterns", "label_probe", "probe_scores")
    }
