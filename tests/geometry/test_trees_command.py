import json

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from bert_attn_jax import BertAttnError, trees
from bert_attn_jax.geometry.tree_embeddings import path_lengths
from tests.geometry.conftest import TREES


@pytest.fixture
def arguments(small_model, treebank, distance_probe, tmp_path):
    probe = distance_probe[0]
    return {"model": small_model, "input": treebank, "probe": probe, "output_dir": tmp_path}


def test_edge_lengths_are_those_of_the_probes_points(arguments, corpus, distance_probe, tmp_path):
    result = trees(**arguments, sentences="1,3")
    lengths = {}
    for text, heads, relations in (TREES[0], TREES[1], TREES[4]):
        points = corpus.hidden(*text.split())[1] @ distance_probe[1]
        for point, head, relation in zip(points, heads, relations.split(), strict=True):
            if head:
                lengths.setdefault(relation, []).append(np.sum((point - points[head - 1]) ** 2))
    found = {row["relation"]: row["mean"] for row in result["edge_lengths"]}
    assert found == pytest.approx({name: np.mean(own) for name, own in lengths.items()}, rel=3e-3)
    assert result["sentences"] == 3

    (picture,) = result["pictures"]
    names = [panel["embedding"] for panel in picture["panels"]]
    assert names == ["model", "exact", "random_branches", "random_points"]
    assert [edge["squared_distance"] for edge in picture["panels"][1]["edges"]] == [1] * 6
    assert "$x$" in (tmp_path / "figures/trees_sentence_1.svg").read_text()
    record = json.loads((tmp_path / "trees.run.json").read_text())
    assert sum(record["skipped"]["input"].values()) == 2
    assert list(record["notes"]["input"].values()) == [1]


def test_without_a_probe_trees_are_embedded_at_the_powers_they_allow(arguments, tmp_path):
    result = trees(**arguments | {"probe": None}, powers=[1, 1.9, 3], report=False)
    # The second and third trees are chains, and the first has a node with four edges.
    assert [row["trees"] for row in result["powers"]] == [2, 3, 3]
    assert [picture["sentence"] for picture in result["pictures"]] == [1, 2, 5]
    saved = json.loads((tmp_path / "trees_embeddings.json").read_text())["sentences"][0]
    assert "power_1" not in saved["embeddings"]
    points = saved["embeddings"]["power_1.9"]
    np.testing.assert_allclose(cdist(points, points) ** 1.9, path_lengths(TREES[0][1]), atol=1e-9)


def test_what_does_not_fit_is_refused_before_any_work(arguments, corpus, small_model, tmp_path):
    for wrong, message in [
        ({"model": small_model.randomized()}, "weights"),
        ({"segment_ids": "ones"}, "--segment_ids=pairs"),
        ({"input": corpus.training["train"]}, "has no trees"),
        ({"sentences": 6}, "1 to 5"),
    ]:
        with pytest.raises(BertAttnError, match=message):
            trees(**arguments | wrong)
    assert not list(tmp_path.iterdir())
