import itertools
import json
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

from bert_attn_jax import BertAttnError, attend, export, extract
from bert_attn_jax.compat.pickles import StreamedList, write_pickle

WORDS = ["The", "unflappable", "cat", "slept"]
RECORDS = [
    {"words": WORDS, "heads": [3, 3, 4, 0], "relns": ["det", "amod", "nsubj", "root"], "id": 1},
    {"text": "Who  sat?"},
    {"words": ["a", "b"], "words_pair": ["unflappable"]},
]


@pytest.fixture(scope="module")
def stored(tmp_path_factory, small_model):
    def stored(records=RECORDS, **settings):
        folder = tmp_path_factory.mktemp("store")
        (folder / "in.json").write_text(json.dumps(records))
        settings = {"hidden_layers": "1-2", "dtype": "float32"} | settings
        return extract(folder / "in.json", folder / "out", model=small_model, **settings)

    return stored


@pytest.fixture(scope="module")
def stores(stored):
    return {level: stored(level=level) for level in ("token", "word")}


@pytest.mark.parametrize("level", ["token", "word"])
def test_the_pickle_has_each_input_with_its_tokens_and_maps(stores, tmp_path, load, level):
    found = load(export(stores[level].path, tmp_path / "dev_attn.pkl"))
    for example, record, item in zip(found, RECORDS, stores[level], strict=True):
        maps = example.pop("attns")
        assert maps.dtype == np.float16
        np.testing.assert_array_equal(maps, item.attention.astype(np.float16))
        assert example == {"words": ["Who", "sat?"], **record, "tokens": item.tokens}


def test_a_treebank_gives_heads_and_relns(small_model, tmp_path, load, cli):
    rows = ["1\tCats\t_\tNOUN\t_\t_\t2\tnsubj\t_\t_", "2\tsleep\t_\tVERB\t_\t_\t0\troot\t_\t_"]
    (tmp_path / "a.conllu").write_text("\n".join(rows))
    extract(tmp_path / "a.conllu", tmp_path / "out", model=small_model, level="word", heads="2-1")
    status, _, warnings = cli("export", tmp_path / "out", tmp_path / "a.pkl")
    assert status == 0
    assert "Only layers [2] and heads [1] were extracted" in warnings
    (example,) = load(tmp_path / "a.pkl")
    assert (example["heads"], example["relns"]) == ([2, 0], ["nsubj", "root"])
    assert example["attns"].shape == (1, 1, 4, 4)


def test_a_pickle_is_never_held_whole(tmp_path):
    examples = ({"attns": np.zeros(100_000, np.float16)} for _ in range(100))
    tracemalloc.start()
    with open(tmp_path / "a.pkl", "wb") as file:
        write_pickle(StreamedList(examples), file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "a.pkl").stat().st_size / 5


@pytest.mark.parametrize("smoothed_sum", [False, True])
def test_distances_equal_a_loop(stores, tmp_path, load, smoothed_sum):
    expected, rows = np.zeros((4, 4)), 0
    for item in stores["token"]:
        length = len(item.tokens)
        maps = item.attention.reshape(4, length, length).astype(np.float64)
        maps = 0.999 * maps + 0.001 / length if smoothed_sum else maps
        rows += length
        for a, b in itertools.permutations(range(4), 2):
            expected[a, b] += np.square(jensenshannon(maps[a], maps[b], axis=1)).sum()
    path = export(stores["token"].path, tmp_path / "head_distances.pkl", smoothed_sum=smoothed_sum)
    np.testing.assert_allclose(load(path), expected / (1 if smoothed_sum else rows), rtol=1e-5)


def test_distances_from_an_analysis(tmp_path, load):
    square = [[0.0, 0.25], [0.25, 0.0]]
    (tmp_path / "distances.json").write_text(
        json.dumps({"format_version": 1, "divergence": square})
    )
    assert load(export(tmp_path, tmp_path / "a.pkl", format="distances")).tolist() == square
    with pytest.raises(BertAttnError, match="--smoothed_sum needs the maps"):
        export(tmp_path, tmp_path / "b.pkl", format="distances", smoothed_sum=True)


@pytest.mark.parametrize("level", ["token", "word"])
def test_hdf5_has_the_mean_of_each_words_pieces(stores, small_model, tmp_path, level):
    pieces = attend(WORDS, model=small_model, hidden_layers="1-2").hidden
    expected = np.stack([pieces[:, 1], pieces[:, 2:6].mean(1), pieces[:, 6], pieces[:, 7]], axis=1)
    with h5py.File(export(stores[level].path, tmp_path / "dev.hdf5")) as file:
        shapes = {name: file[name].shape for name in file}
        assert shapes == {"0": (2, 4, 128), "1": (2, 2, 128), "2": (2, 3, 128)}
        assert file["0"].dtype == np.float32
        assert file.attrs["hidden_layers"].tolist() == [1, 2]
        np.testing.assert_allclose(file["0"], expected, atol=1e-5)


def test_a_split_input_is_joined_in_hdf5_and_has_no_tree_in_the_pickle(stored, tmp_path, load):
    store = stored(RECORDS[:2], max_length=7, long_inputs="split")
    with h5py.File(export(store.path, tmp_path / "a.h5")) as file:
        assert {name: file[name].shape[1] for name in file} == {"0": 4, "1": 2}
    first, second, _ = load(export(store.path, tmp_path / "a.pkl"))
    assert (first["words"], second["words"]) == (WORDS[:2], WORDS[2:])
    assert set(first) == set(second) == {"id", "words", "tokens", "attns"}


@pytest.mark.parametrize(("long_inputs", "names"), [("skip", ["1"]), ("truncate", ["0", "1"])])
def test_hdf5_that_would_not_match_its_treebank_is_refused(stored, tmp_path, long_inputs, names):
    store = stored(RECORDS[:2], max_length=7, long_inputs=long_inputs)
    with pytest.raises(BertAttnError, match="pairs vectors with trees by their order"):
        export(store.path, tmp_path / "a.h5")
    assert not list(tmp_path.iterdir())
    with h5py.File(export(store.path, tmp_path / "a.h5", partial=True)) as file:
        assert list(file) == names


def test_refusals(stores, stored, tmp_path, monkeypatch):
    whole, mine = stores["token"].path, tmp_path / "mine.pkl"
    mine.write_text("mine")
    cache = stored(RECORDS[1:2])
    cache.manifest["layout"]["tagged_only"] = True
    Path(cache.path, "manifest.json").write_text(json.dumps(cache.manifest))
    for folder, output, settings, message in [
        (whole, mine, {}, "exists. Choose another --output, or pass --overwrite"),
        (whole, tmp_path, {}, "is a folder"),
        (whole, "a.pkl", {"smoothed_sum": True}, "goes with --format=distances"),
        (tmp_path, mine, {"overwrite": True}, "is not a store"),
        (stored(layers="none").path, "a.pkl", {}, "no attention maps"),
        (stored(hidden_layers="none").path, "a.h5", {}, "no hidden states"),
        (cache.path, "a.h5", {}, "sense-tagged words alone"),
    ]:
        with pytest.raises(BertAttnError, match=message):
            export(folder, tmp_path / output, **settings)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(BertAttnError, match=r"\[hdf5\] extra"):
        export(whole, tmp_path / "a.h5")
    assert mine.read_text() == "mine"
    assert list(tmp_path.iterdir()) == [mine]


def test_hdf5_comes_with_a_treebank_of_one_row_for_each_vector(small_model, stored, tmp_path):
    words = ["1\tcan\tcan\tAUX\tMD\t_\t3\taux", "2\tnot\tnot\tPART\tRB\t_\t3\tadvmod"]
    words += ["3\t# 1\t# 1\tVERB\tVB\tA=B\t0\troot"]
    rows = ["1-2\tcannot" + "\t_" * 6, *words, "3.1\tswim" + "\t_" * 6]
    corpus = tmp_path / "dev.conllu"
    corpus.write_text("# text = cannot\n" + "".join(f"{row}\t_\t_\n" for row in rows))
    store = extract(corpus, tmp_path / "out", model=small_model, hidden_layers=[1])
    treebank = tmp_path / "dev.hdf5.conllu"
    treebank.write_text("mine")
    with h5py.File(export(store.path, tmp_path / "dev.hdf5")) as file:
        assert file["0"].shape[1] == 3
    assert treebank.read_text() == "".join(f"{row}\t_\t_\n" for row in words) + "\n"
    assert Path(f"{treebank}.kept").read_text() == "mine"
    # Not all of these have trees, and the earlier treebank would not match.
    export(stored().path, tmp_path / "dev.hdf5", overwrite=True)
    assert not treebank.exists()
