import io
import json
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest

from bert_attn_jax import BertAttnError, attend, extract, open_store
from bert_attn_jax.files import Folder
from tests.conftest import SMALL_MODEL

RECORDS = [
    {"text": "Hello", "label": 1},
    {"words": ["the", "cat", "saw", "the", "cat"], "heads": [2, 3, 0, 5, 3], "meta": {"a": [1]}},
    {"text": "far " * 30},
    {"tokens": ["[CLS]", "un", "##able", "[SEP]"]},
    {"text": "Who won?", "text_pair": "Nobody"},
    {"words": ["10 000", "\u200b", "."]},
]
SETTINGS = {"level": "word", "hidden_layers": [0, 2], "max_length": 16, "chunk_size": 40}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "in.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in RECORDS))
    return path


@pytest.fixture(scope="module")
def store(corpus, small_model, tmp_path_factory):
    return extract(corpus, tmp_path_factory.mktemp("store"), model=small_model, **SETTINGS)


@pytest.fixture
def copy(store, tmp_path):
    return shutil.copytree(store.path, tmp_path / "copy")


def test_items_keep_their_order_words_and_fields(store):
    assert len(store.manifest["shards"]) > 1
    assert [item.index for item in store] == [0, 1, 3, 4, 5]
    assert store[0].fields == {"label": 1}
    assert store[1].fields["meta"] == {"a": [1]}
    assert store[1].sentence.heads == (2, 3, 0, 5, 3)
    assert (store[2].words, store[2].word_of_token) == (["unable"], [-1, 0, 0, -1])
    assert store[3].labels == ["[CLS]", "Who", "won?", "[SEP]", "Nobody", "[SEP]"]
    assert (store[3].text, store[3].word_positions) == ("Who won?", [1, 2, 4])
    assert store[-1].tokens == ["[CLS]", "10", "000", "[UNK]", ".", "[SEP]"]
    assert [item.index for item in store[::-2]] == [5, 3, 0]
    with pytest.raises(IndexError):
        store[5]


def test_arrays_equal_those_of_the_sentence_alone(store, small_model):
    item = store[1]
    alone = attend(item.words, model=small_model, level="word", hidden_layers=[0, 2])
    assert (item.attention.shape, item.hidden.shape) == ((2, 2, 7, 7), (2, 7, 128))
    np.testing.assert_allclose(item.attention, alone.attention, atol=1e-3)
    np.testing.assert_allclose(item.hidden, alone.hidden, rtol=1e-3, atol=1e-4)
    assert not np.allclose(item.hidden[1, 2], item.hidden[1, 5], atol=0.1), "two cats, not one"
    for item in store:
        np.testing.assert_allclose(item.attention.astype(float).sum(axis=-1), 1, atol=2e-3)


def test_selecting_heads_never_renumbers_them(store, corpus, small_model, tmp_path):
    chosen = extract(corpus, tmp_path, model=small_model, heads="2-1", **SETTINGS)
    assert (chosen.layers, chosen.heads, chosen[0].attention.shape) == ((2,), (1,), (1, 1, 3, 3))
    np.testing.assert_allclose(chosen[1].head("2-1"), store[1].attention[1, 0], atol=1e-3)
    with pytest.raises(BertAttnError, match="head 1-1 was not extracted"):
        chosen[1].head("1-1")


def test_what_was_skipped_or_mended_is_counted_and_listed(store, corpus):
    folder = Folder(store.path)
    record = folder.read_json("extract.run.json")
    assert list(record["skipped"]["extract"].values()) == [1]
    assert list(record["notes"]["extract"].values()) == [1]
    assert f"{corpus},3,longer than 16" in folder.read_bytes("extract.skipped.csv").decode()
    assert store.manifest["settings"]["precision"] == "float32"
    assert len(store.manifest["model"]["revision"]) == 40


def test_shards_are_plain_arrow(store):
    with pa.ipc.open_file(f"{store.path}/shards/000000.arrow") as reader:
        row = reader.read_all().sort_by("index").to_pylist()[0]
    assert row["tokens"] == ["[CLS]", "hello", "[SEP]"]
    np.testing.assert_array_equal(np.reshape(row["attention"], (2, 2, 3, 3)), store[0].attention)


def test_stores_and_items_can_go_to_other_processes(store):
    for item in (pickle.loads(pickle.dumps(store))[1], pickle.loads(pickle.dumps(store[1]))):
        np.testing.assert_array_equal(item.attention, store[1].attention)


def test_an_unfinished_store_is_refused_and_its_flagfile_finishes_it(store, copy, cli):
    kept = (copy / "shards/000000.arrow").stat().st_mtime_ns
    for name in ("manifest.json", "shards/000001.json"):
        (copy / name).unlink()
    with pytest.raises(BertAttnError, match="unfinished"):
        open_store(copy)
    assert cli("extract", f"--flagfile={copy}/extract.flags", f"--output_dir={copy}")[0] == 0
    assert (copy / "shards/000000.arrow").stat().st_mtime_ns == kept
    for ours, theirs in zip(open_store(copy), store, strict=True):
        np.testing.assert_array_equal(ours.attention, theirs.attention)


def test_a_cut_shard_and_a_newer_format_are_refused(copy):
    (copy / "shards/000000.arrow").write_bytes(b"ARROW1")
    assert open_store(copy)[-1].index == 5, "other shards are not touched"
    with pytest.raises(BertAttnError, match="damaged"):
        open_store(copy)[0]
    (copy / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(BertAttnError, match="format version 99"):
        open_store(copy)


def test_another_run_is_refused_by_its_difference(copy, corpus, small_model, tmp_path):
    other = tmp_path / "other.txt"
    other.write_text("Hello")
    for source, changes, message in (
        (corpus, {"level": "token"}, "--level is word there and token here"),
        (corpus, {"model": small_model.randomized()}, "differs in its weights"),
        (other, {}, "--input differs"),
    ):
        with pytest.raises(BertAttnError, match=message):
            extract(source, copy, **{"model": small_model, **SETTINGS, **changes})
    assert len(open_store(copy)) == 5
    (copy / "notes.txt").write_text("mine")
    assert len(extract(other, copy, model=small_model, overwrite=True, **SETTINGS)) == 1
    assert (copy / "notes.txt").exists()
    assert not (copy / "extract.skipped.csv").exists()


def test_someone_elses_folder_is_left_alone(corpus, small_model, tmp_path):
    (tmp_path / "manifest.json").write_text("mine")
    for overwrite, message in ((False, "holds other files"), (True, "in the way")):
        with pytest.raises(BertAttnError, match=message):
            extract(corpus, tmp_path, model=small_model, overwrite=overwrite)
    assert (tmp_path / "manifest.json").read_text() == "mine"


def test_too_little_disk_stops_it_before_it_starts(corpus, small_model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "free_bytes", lambda _: 1000)
        with pytest.raises(BertAttnError, match=r"needs about .* kB .* 1 kB free"):
            extract(corpus, tmp_path, model=small_model)
    assert len(extract(corpus, tmp_path, model=small_model, **SETTINGS)) == 5


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--layers=3", "valid range is 1 to 2"),
        ("--layers=0", "valid range is 1 to 2"),
        ("--heads=8-10", "no head 8-10"),
        ("--hidden_layers=x", "takes numbers"),
        ("--layers=none", "nothing to extract"),
        ("--level=words", "one of token, word"),
        ("--levle=word", "Did you mean --level?"),
        ("--max_length=600", "3 to 512"),
        ("--input=again.txt", "given twice"),
        ("stray.txt", "unexpected argument"),
    ],
)
def test_a_bad_flag_gets_one_line_and_leaves_no_folder(cli, corpus, tmp_path, flag, message):
    out = tmp_path / "out"
    status, _, error = cli(
        "extract", f"--input={corpus}", f"--output_dir={out}", f"--model={SMALL_MODEL}", flag
    )
    assert (status, error.count("\n"), out.exists()) == (1, 1, False)
    assert message in error


def test_one_sentence_that_is_too_long_is_an_error(small_model):
    with pytest.raises(BertAttnError, match="longer than 4 pieces"):
        attend("one two three", model=small_model, max_length=4)


def test_a_remote_store_is_fetched_once_when_iterated(corpus, small_model, tmp_path, monkeypatch):
    settings = SETTINGS | {"model": small_model, "chunk_size": 1000}
    store = extract(corpus, f"memory://{tmp_path.name}", **settings)
    expected = [store[position].attention for position in range(len(store))]
    opened, open_file = [], Folder.open

    def recording(folder, name):
        with open_file(folder, name) as file:
            opened.append(io.BytesIO(file.read()))
        return opened[-1]

    monkeypatch.setattr(Folder, "open", recording)
    for item, attention in zip(store, expected, strict=True):
        assert all(file.closed for file in opened)
        np.testing.assert_array_equal(item.attention, attention)
