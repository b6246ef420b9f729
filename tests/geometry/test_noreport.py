"""Each command from the command line, without its report."""

import pytest


@pytest.mark.parametrize("command", ["senses", "probe_senses", "concatenation", "trees", "atlas"])
def test_noreport_writes_the_results_but_draws_nothing(command, cli, corpus, treebank, tmp_path):
    training = {"held_out": 0.25, "epochs": 1, "clamp": "one_sided"}
    own, file = {
        "senses": (corpus.testing, "senses.json"),
        "probe_senses": (
            corpus.testing | training | {"ranks": 8, "layers": "none"},
            "semantic_probe.json",
        ),
        "concatenation": (
            corpus.training | training | {"rank": 8, "layers": 2, "pairs": 2},
            "concatenation.json",
        ),
        "trees": ({"input": treebank}, "trees.json"),
        "atlas": (
            {"input": corpus.training["train"], "words": "play", "projection": "pca"},
            "atlas.html",
        ),
    }[command]
    given = own | {"model": corpus.training["model"].name, "output_dir": tmp_path}
    status, printed, _ = cli(command, "--noreport", *(f"--{k}={v}" for k, v in given.items()))
    written = {path.name for path in tmp_path.iterdir()}
    assert status == 0 and printed
    assert file in written
    assert not written & {"report.html", "figures"}
