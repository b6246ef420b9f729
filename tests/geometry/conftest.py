import numpy as np
import pytest

from bert_attn_jax.probes.saved import SavedProbe
from tests.geometry.tagged import make_corpus

TREES = [
    ("The cat saw $x$ near 中文 .", [2, 3, 0, 3, 6, 3, 3], "det nsubj root obj case obl punct"),
    ("Dogs chase the ball", [2, 0, 4, 2], "nsubj root det obj"),
    ("Hello", [0], "root"),
    ("Two roots here", [0, 0, 2], "root root advmod"),
    ("We ran home", [2, 0, 2], "nsubj root advmod"),
]


@pytest.fixture(scope="package")
def corpus(tmp_path_factory, small_model):
    return make_corpus(tmp_path_factory.mktemp("tagged"), small_model)


@pytest.fixture(scope="package")
def treebank(tmp_path_factory):
    path = tmp_path_factory.mktemp("treebank") / "dev.conllu"
    with path.open("w", encoding="utf-8") as file:
        for text, heads, relations in TREES:
            rows = zip(text.split(), heads, relations.split(), strict=True)
            for number, (word, head, relation) in enumerate(rows, 1):
                tag = "PUNCT" if relation == "punct" else "X"
                file.write(f"{number}\t{word}\t_\t{tag}\t_\t_\t{head}\t{relation}\t_\t_\n")
            file.write("\n")
    return path


@pytest.fixture(scope="package")
def distance_probe(tmp_path_factory, small_model):
    """An untrained one, of layer 1 and rank 8. Returns its path and its projection."""
    from bert_attn_jax.files import Folder

    folder = tmp_path_factory.mktemp("probe")
    arrays = {"projection": np.random.default_rng(1).normal(0, 0.03, (128, 8)).astype(np.float32)}
    identity, settings = small_model.identity(), {"segment_ids": "pairs"}
    probe = SavedProbe("distance", arrays, small_model.name, identity, 1, settings)
    probe.write(Folder(folder), "distance.safetensors")
    return folder / "distance.safetensors", arrays["projection"]
