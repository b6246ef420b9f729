"""Every command on tiny models of the later families, against plain loops over `attend`."""

import json
import pickle
import shutil

import h5py
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import bert_attn_jax as ba
from bert_attn_jax import BertAttnError
from bert_attn_jax.geometry.occurrences import Occurrence, witnesses
from bert_attn_jax.report.viewer.maps import shown_map
from tests.geometry import tagged
from tests.model.architectures import FAMILIES, PIECES, write_architecture
from tests.probes.treebanks import conllu, read_csv, read_gold

TREES = conllu(
    "the/2/det cat/3/nsubj saw/0/root a/5/det dog/3/obj ./3/punct",
    "we/2/nsubj ran/0/root the/4/det way/2/obj",
    "a/2/det dog/3/nsubj had/0/root it/3/obj",
    "it/2/nsubj is/0/root a/4/det cat/2/obj ./2/punct",
    "go/0/root",
    "that/3/mark unquestionably/3/advmod works/0/root",
)
QUIET = {"progress": False}
SEEN_BEFORE = "has seen only the text before it"
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def treebank(tmp_path_factory):
    path = tmp_path_factory.mktemp("trees") / "trees.conllu"
    path.write_text(TREES)
    return path


@pytest.fixture(scope="module", params=["qwen2", "qwen2 unopened", "modernbert"])
def reading(request, architecture, tmp_path_factory):
    """Keywords that say what reads the text."""
    family, *unopened = request.param.split()
    return {"model": architecture(family), "opening_token": not unopened}


@pytest.fixture
def probing(reading, treebank, tmp_path):
    return reading | QUIET | {"train": treebank, "dev": treebank, "output_dir": tmp_path / "out"}


def states(words, reading):
    """[layer, word, dim]"""
    item = ba.attend(words, level="word", hidden_layers="all", **reading)
    return np.float64(item.hidden[:, item.word_rows])


def word_maps(words, reading):
    """[head, row, row]"""
    return np.concatenate(ba.attend(words, level="word", **reading).attention)


def test_a_decoders_atlas_knows_only_the_earlier_words():
    texts = ["The river bank fell", "The river bank rose", "A bank"]
    found = [Occurrence(None, 0, t, t.index("bank"), t.index("bank") + 4) for t in texts]
    assert found[0].context() == {"the", "river", "fell"}
    assert found[0].context(causal=True) == {"the", "river"}
    assert witnesses(found, causal=False) == texts
    assert witnesses(found, causal=True) == [texts[0], texts[0], texts[2]]


def test_what_has_no_meaning_for_a_decoder_is_refused_before_any_work(
    architecture, treebank, tmp_path
):
    model = architecture("gpt2")
    with pytest.raises(BertAttnError, match="is a decoder, but Clark et al"):
        ba.extract_attention(shutil.copy(treebank, tmp_path), model)
    with pytest.raises(BertAttnError, match=r"--noopening_token leaves random_init, .* the root"):
        splits = {"train": treebank, "dev": treebank, "output_dir": tmp_path / "out"}
        ba.probe_attention(**splits, model=model, opening_token=False)
    assert [path.name for path in tmp_path.iterdir()] == [treebank.name]


@slow
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_has_a_random_twin(architecture, family):
    model = architecture(family)
    words = model.encoder.embeddings.words[...]
    for keep in (False, True):
        twin = model.randomized(1, keep_embeddings=keep)
        assert np.array_equal(twin.encoder.embeddings.words[...], words) == keep
    ids = np.arange(5, 11)
    maps, hidden = twin.encoder(ids, ids * 0, ids > 0)
    assert (np.triu(maps, 1).sum() == 0) == model.config.causal
    # Weights of 0.02 give scores near 0, and so rows near uniform, unless a norm makes them large.
    assert np.abs(maps[0, :, -1] - 1 / 6).max() < (0.7 if family == "qwen3" else 0.02)
    assert np.sqrt(np.mean(hidden[-1] ** 2)) == pytest.approx(1, abs=0.05)


@slow
def test_stores_exports_and_views(reading, treebank, tmp_path):
    model, opened = reading["model"], int(reading["opening_token"])
    causal, gold = model.config.causal, read_gold(treebank)
    arrays = {"hidden_layers": "all", "dtype": "float32", "level": "word"}
    store = ba.extract(treebank, tmp_path / "store", **reading, **arrays, **QUIET)
    ba.export(store.path, tmp_path / "vectors.h5")
    for number, (item, one) in enumerate(zip(store, gold, strict=True)):
        assert item.labels == ["<s>"] * opened + one.words + ["</s>"] * (not causal)
        pieces = [
            model.tokenizer.backend.encode(f" {w}", add_special_tokens=False) for w in one.words
        ]
        rows = [[0]] * opened + [piece.ids for piece in pieces] + [[2]] * (not causal)
        ids = np.concatenate(rows)
        maps, hidden = model.encoder(
            *(np.pad(x, (0, 32 - len(x))) for x in (ids, ids * 0, ids >= 0))
        )
        member = np.repeat(np.eye(len(rows)), list(map(len, rows)), axis=1)
        member = np.pad(member, ((0, 0), (0, 32 - len(ids))))
        mean = member / member.sum(axis=1, keepdims=True)
        np.testing.assert_allclose(item.attention, mean @ np.asarray(maps) @ member.T, atol=1e-4)
        with h5py.File(tmp_path / "vectors.h5") as file:
            expected = (mean @ np.asarray(hidden))[:, opened : opened + len(one.words)]
            np.testing.assert_allclose(file[str(number)], expected, rtol=1e-3, atol=1e-3)

    # The second layer of each has a window.
    for source in ({"input": store}, {"input": treebank, **reading}):
        view = ba.view(**source, head="2-1", output=tmp_path / "head.svg", overwrite=True)
        shown = shown_map(view._maps, view._display)
        assert not shown.permitted.all()
        assert shown.permitted.tolist() == (view.weights("2-1") > 0).tolist()
        assert ("--noopening_token" in view.html) == (not opened)
        assert "masked" in (tmp_path / "head.svg").read_text()
    view = ba.view("é", **reading, special_tokens=False)
    assert shown_map(view._maps, view._display).labels == ["é…", "…é"]

    distances = ba.export(store.path, tmp_path / "distances.pkl")
    assert np.load(distances, allow_pickle=True).shape == (3 * model.config.heads,) * 2
    with pytest.raises(BertAttnError, match="--smoothed_sum would give weight"):
        ba.export(store.path, distances, smoothed_sum=True, overwrite=True)
    if causal:
        with pytest.raises(BertAttnError, match="is a decoder, but Clark et al"):
            ba.export(store.path, tmp_path / "attn.pkl")
        return
    ba.export(store.path, tmp_path / "attn.pkl")
    ba.extract_attention(shutil.copy(treebank, tmp_path), model, word_level=True)
    for name, pooling in (("attn.pkl", "mean"), ("trees_attn.pkl", "first")):
        first = pickle.loads((tmp_path / name).read_bytes())[0]
        expected = word_maps(gold[0].words, reading | {"pooling": pooling})
        np.testing.assert_allclose(np.concatenate(first["attns"]), expected, atol=1e-3)


@slow
@pytest.mark.parametrize(
    ("family", "config"),
    [("gpt2", {}), ("albert", {}), ("qwen2", {"max_window_layers": 0, "sliding_window": 6})],
)
def test_attention_probes(family, config, treebank, tmp_path, drawn):
    model = ba.load_model(write_architecture(family, tmp_path / "model", **config))
    folder, gold = tmp_path / "out", read_gold(treebank)
    splits = {"train": treebank, "dev": treebank, "output_dir": folder, "model": model} | QUIET
    names = ["attention", "random_init"]
    _, entry = ba.probe_attention(**splits, probes=names, epochs=8)["probes"]
    saved, hits, out_of_reach = load_file(folder / entry["file"]), [], 0
    parses = ba.load_probe(folder / entry["file"], model).parse_all(one.words for one in gold)
    for one, parse in zip(gold, parses, strict=True):
        maps, count = word_maps(one.words, {"model": model}), len(one.words)
        forward, back = np.einsum("dk,kij->dij", saved["weights"], maps)
        scores = (forward + back.T)[1 : count + 1]
        scores[:, 0] *= saved["root"][0]
        scores[:, 0] += 0 if model.config.causal else saved["root"][1] * scores[:, -1]
        seen = (maps + maps.swapaxes(1, 2)).any(axis=0)[1 : count + 1, : count + 1]
        chosen = np.where(seen, scores[:, : count + 1], -np.inf).argmax(axis=1)
        hits += (chosen == one.heads)[one.relations != "punct"].tolist()
        out_of_reach += (~seen[range(count), one.heads]).sum()
        assert seen[range(count), parse.heads].all()
    assert entry["dev"]["uas"] == pytest.approx(np.mean(hits))
    assert entry["training"]["train_loss"][-1] < entry["training"]["train_loss"][0] < 20
    notes = json.loads((folder / "probe_attention.run.json").read_text())["notes"]
    assert sum(notes.get("dev", {}).values()) == out_of_reach
    assert bool(out_of_reach) == bool(config)
    assert ("is a decoder" in (folder / "report.html").read_text()) == model.config.causal

    _, entry = ba.probe_edges(**splits, relations=3, epochs=8)["probes"]
    saved, hits = load_file(folder / entry["file"]), []
    classes = [one["name"] for one in entry["dev"]["classes"]]
    for one in gold:
        maps = word_maps(one.words, {"model": model})
        for word, (head, relation) in enumerate(zip(one.heads, one.relations, strict=True), 1):
            ways = [maps[:, word, head], maps[:, head, word]][: 1 + model.config.causal]
            answer = classes[(np.ravel(ways) @ saved["weights"] + saved["bias"]).argmax()]
            hits += [np.any(ways) and answer == relation] * (relation in classes)
    assert entry["dev"]["accuracy"] == pytest.approx(np.mean(hits))
    # Five of det and four of nsubj precede their heads, and four of obj follow theirs.
    assert entry["dev"].get("by_order") == (pytest.approx(9 / 13) if model.config.causal else None)
    assert ("Word order" in (folder / "report.html").read_text()) == model.config.causal


@slow
def test_structural_probes_parses_and_trees(reading, probing, treebank, tmp_path, drawn, cli):
    model, folder = reading["model"], probing["output_dir"]
    result = ba.probe_structure(**probing, layers=2, tasks="distance", ranks=8, epochs=3)
    (entry,) = result["probes"]
    assert any("attention sink" in one for one in result["cautions"]) != reading["opening_token"]
    assert (SEEN_BEFORE in (folder / "report.html").read_text()) == model.config.causal

    path, errors, lengths = folder / entry["file"], [], []
    projection, probe = load_file(path)["projection"], ba.load_probe(path, model)
    for one in read_gold(treebank):
        points = states(one.words, reading)[2] @ projection
        squares = np.square(points[:, None] - points[None]).sum(axis=-1)
        np.testing.assert_allclose(probe.parse(one.words).distances, squares, 1e-3, 1e-4)
        errors.append(np.abs(squares - one.paths[1:, 1:]).mean())
        lengths += [squares[word, head - 1] for word, head in enumerate(one.heads) if head]
    # So the saved probe does on the model's own vectors what it learned on rescaled ones.
    assert min(entry["training"]["dev_loss"]) == pytest.approx(np.mean(errors), rel=1e-3)
    assert cli("parse", path, "we ran")[1] == probe.parse("we ran").conllu()

    asked = {"input": treebank, "probe": path, "output_dir": tmp_path / "trees"} | QUIET
    trees = ba.trees(**asked, **reading)
    assert trees["all_edges"]["mean"] == pytest.approx(np.mean(lengths), rel=1e-3)
    assert (SEEN_BEFORE in (tmp_path / "trees/report.html").read_text()) == model.config.causal
    other = not reading["opening_token"]
    with pytest.raises(BertAttnError, match=r"trained with --(no)?opening_token\. Drop"):
        ba.parse(probe=path, text="we ran", model=model, opening_token=other)
    if model.config.causal:
        with pytest.raises(BertAttnError, match=f"Pass --{'no' * other}opening_token"):
            ba.trees(**asked, model=model, opening_token=other)


@pytest.fixture(scope="module")
def senses(reading, tmp_path_factory):
    folder = tmp_path_factory.mktemp("senses")
    corpus = tagged.make_corpus(folder, reading["model"])
    known = {}
    corpus.hidden = lambda *w: known[w] if w in known else known.setdefault(w, states(w, reading))
    corpus.training |= reading
    corpus.testing |= reading
    return corpus


@slow
def test_senses_and_the_atlas(reading, senses, tmp_path, drawn):
    model, identity = reading["model"], np.eye(reading["model"].config.dim)
    result = ba.senses(**senses.testing, output_dir=tmp_path)
    assert result["f1"] == pytest.approx(tagged.plain_f1(tagged.plain_answers(senses, 3, identity)))
    assert (SEEN_BEFORE in (tmp_path / "report.html").read_text()) == model.config.causal
    words = ("bank", "by", "the", "river")
    label = ba.load_centroids(tmp_path, model).label(words, 0)
    centroid = tagged.plain_vectors(senses)[label.key][:, 3].mean(axis=0)
    expected = tagged.cosine(senses.hidden(*words)[3, 0], centroid)
    assert label.cosine == pytest.approx(expected, abs=1e-4)

    asked = {"words": "bank", "input": senses.training["train"], "layers": 2, "projection": "pca"}
    (word,) = ba.atlas(**asked, **reading, **QUIET, output_dir=tmp_path / "atlas")["words"]
    vectors = np.array(
        [senses.hidden(*one["text"].split())[2, one["position"]] for one in word["occurrences"]]
    )
    first = np.linalg.svd(vectors - vectors.mean(axis=0))[0][:, 0]
    assert abs(np.corrcoef(first, np.array(word["layers"][0]["points"])[:, 0])[0, 1]) > 0.999
    assert (SEEN_BEFORE in (tmp_path / "atlas/atlas.html").read_text()) == model.config.causal


@slow
def test_semantic_probes_and_joined_sentences(reading, senses, tmp_path, drawn):
    causal, training = reading["model"].config.causal, {"held_out": 0.25, "epochs": 2}
    sizes = {"ranks": 8, "layers": "none", "layer": 2}
    (probe,) = ba.probe_senses(**senses.testing, **training, **sizes, output_dir=tmp_path)[
        "by_rank"
    ]
    projection = load_file(tmp_path / probe["file"])["projection"]
    assert probe["f1"] == pytest.approx(
        tagged.plain_f1(tagged.plain_answers(senses, 2, projection))
    )

    folder, asked = tmp_path / "joined", {"pairs": 5, "layers": 2, "rank": 8}
    result = ba.concatenation(
        **senses.training, **asked, semantic_probes=tmp_path, output_dir=folder
    )
    assert result.get("other_sentence") == ("before" if causal else None)
    assert ("joined in both orders" in (folder / "report.html").read_text()) == causal
    sums = {key: own[:, 2].sum(axis=0) for key, own in tagged.plain_vectors(senses).items()}
    ratios = {"joined": [], "control": []}
    rows = read_csv(folder / "concatenation_pairs.csv")
    for row, example in zip(rows, result["examples"], strict=True):
        together, keys = example["joined"].split(), example["senses"]
        link = together.index("and")
        sentences = [*together[:link], "."], together[link + 1 :]
        places = example["positions"][0], example["positions"][1] - link - 1
        for side, (own, place) in enumerate(zip(sentences, places, strict=True)):
            seen = {"joined": together, "control": list(row.values())[side - 2].split()}
            if causal:
                seen["joined"] = [*sentences[1 - side][:-1], "and", *own]
            centroid = sums[keys[side]] - senses.hidden(*own)[2, place]
            for condition, words in seen.items():
                vector = senses.hidden(*words)[2, place - len(own) * (causal or side)]
                cosines = [tagged.cosine(vector, c) for c in (centroid, sums[keys[1 - side]])]
                ratios[condition] += [cosines[0] / cosines[1]] if cosines[1] > 0 else []
    for row in result["scores"][1:3]:
        assert row["ratio"]["mean"] == pytest.approx(np.mean(ratios[row["condition"]]), rel=1e-3)


@slow
def test_states_beyond_float16_are_refused_or_kept_whole(treebank, tmp_path):
    folder = write_architecture("gpt2", tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    tensors["transformer.wte.weight"][PIECES.index("g"), 3] = 5e5
    save_file(tensors, folder / "model.safetensors")
    shared = {"model": ba.load_model(folder), "progress": False}
    with pytest.raises(BertAttnError, match="too large for float16"):
        ba.extract(treebank, tmp_path / "store", hidden_layers=1, **shared)

    shared |= {"report": False, "output_dir": tmp_path / "out", "epochs": 3}
    sweep = {"layers": 1, "tasks": "distance", "baselines": "none"}
    (entry,) = ba.probe_structure(train=treebank, dev=treebank, **sweep, **shared)["probes"]
    assert entry["training"]["dev_loss"][-1] < entry["training"]["dev_loss"][0] < 3
    corpus = tagged.make_corpus(tmp_path, shared["model"])
    sweep = {"layer": 1, "layers": "none", "ranks": 4, "clamp": "one_sided"}
    result = ba.probe_senses(**corpus.testing | sweep | shared)
    assert np.isfinite(result["by_rank"][0]["trials"][0]["train_loss"]).all()
    assert any(one.startswith("in layers 0–2, some vectors") for one in result["cautions"])
