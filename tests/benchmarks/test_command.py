import csv
import json

import pytest

from tests.conftest import SMALL_MODEL

QUICK = (f"--model={SMALL_MODEL}", "--repeats=1", "--tokens=512")


@pytest.mark.torch
def test_the_peers_agree_with_us(cli, tmp_path):
    cases = "--cases=extraction,analyses,ablation,distances,probe"
    status, printed, errors = cli("bench", *QUICK, cases, f"--output_dir={tmp_path}")
    assert status == 0, errors
    cases = json.loads((tmp_path / "bench.json").read_text())["cases"]
    compared = {
        (case, name): set(one["differences"])
        for case, found in cases.items()
        for name, one in found["contenders"].items()
        if name in ("PyTorch", "ONNX Runtime")
    }
    assert compared == {
        ("extraction", "PyTorch"): {"attention"},
        ("extraction", "ONNX Runtime"): {"attention"},
        ("analyses", "PyTorch"): {"surface", "syntax", "distances"},
        ("ablation", "PyTorch"): {"losses"},
        ("distances", "PyTorch"): {"distances"},
        ("probe", "PyTorch"): {"log_loss"},
    }
    assert "times the fastest peer" in printed
    assert (tmp_path / "bench.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_without_peers_or_trees(cli, tmp_path):
    (tmp_path / "in.txt").write_text("The cat sat.\nIt was unflappable.\n" + "word " * 600)
    flags = (f"--input={tmp_path}/in.txt", "--peers=", "--cases=process,probe,devices")
    status, printed, errors = cli("bench", *QUICK, *flags, f"--output_dir={tmp_path}/out")
    assert status == 0, errors
    assert "left out 1: longer than 512" in errors
    assert "Not measured: probe" in printed
    with (tmp_path / "out" / "bench.csv").open() as file:
        first, *by_devices = csv.DictReader(file)
    # [CLS] the cat sat . [SEP], and [CLS] it was un ##fl ##app ##able . [SEP]
    assert (first["case"], first["work"]) == ("process", "15")
    assert by_devices[0]["contender"] == "1 simulated device"
