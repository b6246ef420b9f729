import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA

from bert_attn_jax import BertAttnError, atlas
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.geometry.occurrences import Finder, Reservoir
from tests.geometry.tagged import write_xml


@pytest.mark.parametrize(
    ("word", "text", "spans"),
    [
        ("cat", "The Cat saw the cat.", [(4, 7), (16, 19)]),
        ("cat", "cats concat cat5 cat\u0301", []),
        ("cat", "😀 (cat's)", [(3, 6)]),
        ("new york", "in New York-based", [(3, 11)]),
        ("行", "银行 abc行", [(1, 2), (6, 7)]),
        ("c++", "C++ or c", [(0, 3)]),
    ],
)
def test_whole_words_are_found_and_get_a_position_of_their_own(word, text, spans):
    found = [one for _, one in Finder([word], by_lemma=False).find(Sentence(text=text))]
    assert [(one.start, one.end) for one in found] == spans
    for one in found:
        assert one.sentence.words[one.position] == text[one.start : one.end]
        assert "".join(one.sentence.words).replace(" ", "") == text.replace(" ", "")


def test_the_sample_is_uniform_and_in_order():
    kept = np.zeros(20)
    for seed in range(1000):
        reservoir = Reservoir(5, np.random.default_rng(seed))
        for number in range(20):
            reservoir.offer(number)
        assert reservoir.sample() == sorted(reservoir.sample())
        kept[reservoir.sample()] += 1
    assert np.abs(kept / 1000 - 0.25).max() < 0.05


@pytest.fixture
def arguments(small_model, tmp_path):
    return {"model": small_model, "output_dir": tmp_path / "out", "projection": "pca"}


def test_points_are_the_principal_plane_of_each_occurrences_own_vector(arguments, corpus, tmp_path):
    lines = ["a bank by the bank", "Bank, $x$ </script>", "river bank.", "the bank", "an otter"]
    (tmp_path / "text.txt").write_text("\n".join(lines))
    result = atlas(**arguments, input=tmp_path / "text.txt", words=["bank", "otter"], layers="1-2")
    assert (result["projection"], result["missing"]) == ("PCA", ["otter"])
    places = [(lines[0], 1), (lines[0], 4), ("Bank , $x$ </script>", 0), ("river bank .", 1)]
    places.append(("the bank", 1))
    (word,) = result["words"]
    for layer in word["layers"]:
        vectors = [corpus.hidden(*text.split())[layer["layer"], place] for text, place in places]
        ours, expected = pdist(layer["points"]), pdist(PCA(2).fit_transform(vectors))
        np.testing.assert_allclose(ours / ours.max(), expected / expected.max(), atol=3e-3)
    assert "</script>" in word["occurrences"][2]["text"]
    assert {"atlas.html", "report.html"} <= {path.name for path in (tmp_path / "out").iterdir()}


def test_lemmas_bring_inflected_forms_and_their_senses(arguments, corpus, tmp_path):
    data, _ = write_xml(tmp_path, "semcor", corpus.train)
    result = atlas(
        **arguments, input=data, words="play", match="lemma", occurrences=30, report=False
    )
    (word,) = result["words"]
    assert (word["found"], len(word["occurrences"])) == (41, 30)
    forms = {one["text"][one["start"] : one["end"]] for one in word["occurrences"]}
    assert forms == {"play", "plays"}
    assert {one["sense"] for one in word["occurrences"]} == {"play%2:33:00::", "play%2:36:01::"}


def test_without_umap_the_map_says_pca(arguments, corpus, monkeypatch):
    monkeypatch.setattr("bert_attn_jax.geometry.projection.has_umap", lambda: False)
    arguments |= {"input": corpus.training["train"], "words": "play", "report": False}
    assert atlas(**arguments | {"projection": "auto"})["projection"] == "PCA"
    with pytest.raises(BertAttnError, match=r"\[umap\] extra"):
        atlas(**arguments | {"projection": "umap"})


def test_a_search_that_finds_nothing_says_why(arguments, tmp_path):
    (tmp_path / "text.txt").write_text("one bank\n")
    arguments |= {"input": tmp_path / "text.txt", "words": "bank"}
    with pytest.raises(BertAttnError, match="has 1 of 'bank'"):
        atlas(**arguments)
    with pytest.raises(BertAttnError, match="expected lemmas"):
        atlas(**arguments, match="lemma")
