import pytest

from bert_attn_jax.sample import SAMPLE_PATH
from tests.probes.treebanks import AWKWARD


@pytest.fixture(scope="session")
def splits(tmp_path_factory):
    """The bundled sample's short sentences, in three files. Train and dev also get awkward ones."""
    folder = tmp_path_factory.mktemp("treebank")
    blocks = SAMPLE_PATH.read_text("utf-8").strip().split("\n\n")
    lines = [[line for line in block.split("\n") if line[0] != "#"] for block in blocks]
    # Without MISC, whose coreference brackets these tests have no use for.
    short = [
        "".join(x.rpartition("\t")[0] + "\t_\n" for x in one) + "\n"
        for one in lines
        if len(one) <= 14
    ]
    parts = {"train": [*short[20:], AWKWARD], "dev": [*short[:10], AWKWARD], "test": short[10:20]}
    for name, part in parts.items():
        (folder / f"{name}.conllu").write_text("".join(part), "utf-8")
    return {name: folder / f"{name}.conllu" for name in parts}


@pytest.fixture(scope="session")
def common(splits, small_model, tmp_path_factory):
    """Keywords for any of the three commands. All tests share one cache of features."""
    cache = tmp_path_factory.mktemp("features")
    return {**splits, "model": small_model, "cache_dir": cache, "progress": False}
