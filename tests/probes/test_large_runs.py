"""Training as a job of two real processes, and with its files in an object store."""

import json
import signal

import numpy as np
import pytest
from safetensors.numpy import load_file

from bert_attn_jax import load_probe, probe_structure
from tests.probes.treebanks import as_flags
from tests.scale.processes import job, run_job

pytestmark = pytest.mark.slow

# Five sentences don't divide among four devices. The rate stays, and so does the number of epochs.
SETTINGS = {"layers": 1, "ranks": 4, "baselines": "none", "batch_size": 5, "report": False}
SETTINGS |= {"epochs": 16, "patience": 16, "rate_decay": 1, "learning_rate": 1e-4}
FILE = "probes/distance-layer1-rank4-seed0.safetensors"
LATEST = "probe_structure.work/checkpoints/latest.json"


@pytest.fixture(scope="module")
def alone(common, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    return probe_structure(**common, **SETTINGS, output_dir=folder), load_file(folder / FILE)


def test_two_hosts_that_are_stopped_and_killed_train_the_same_probe(alone, common, tmp_path):
    command = ["probe_structure", *as_flags(common | SETTINGS), f"--output_dir={tmp_path}"]
    # Frequent checkpoints show how far the job is, and make it slow enough to catch.
    watched = [*command, "--checkpoint_seconds=0.05", "--lost_after=20"]

    def position():
        if not (tmp_path / LATEST).exists():
            return 0, 0
        record = json.loads((tmp_path / LATEST).read_text())["record"]
        return record["epoch"], record["batch"]

    with job(*watched) as (first, second):
        first.wait_until(lambda: position() > (0, 0))
        second.popen.send_signal(signal.SIGTERM)
        assert (first.wait(), second.wait()) == (143, 143), first.output + second.output
        assert "Run the same command again" in first.output
    stopped_at = position()
    assert (0, 0) < stopped_at < (SETTINGS["epochs"], 0)

    with job(*watched) as (first, second):
        first.wait_until(lambda: position() > stopped_at)
        second.popen.kill()
        assert first.wait() != 0
        first.wait_until(lambda: "run the same command again" in first.output)
    assert not (tmp_path / "structural_probe.json").exists()

    run_job(*command)
    result, arrays = alone
    together = json.loads((tmp_path / "structural_probe.json").read_text())
    for ours, theirs in zip(together["probes"], result["probes"], strict=True):
        for curve in ("train_loss", "dev_loss"):
            assert ours["training"][curve] == pytest.approx(theirs["training"][curve], rel=1e-5)
    for name, values in load_file(tmp_path / FILE).items():
        np.testing.assert_allclose(values, arrays[name], atol=1e-5)


def test_features_checkpoints_and_probes_live_in_a_bucket(alone, common, bucket, object_store):
    remote = common | SETTINGS | {"cache_dir": f"{bucket}/features", "output_dir": f"{bucket}/out"}
    assert probe_structure(**remote) == alone[0]
    latest = object_store.cat(f"{bucket}/out/{LATEST}")
    # A second run finds the finished checkpoint there, so it trains and saves nothing.
    assert probe_structure(**remote) == alone[0]
    assert object_store.cat(f"{bucket}/out/{LATEST}") == latest
    probe = load_probe(f"{bucket}/out/{FILE}", common["model"])
    np.testing.assert_array_equal(probe.arrays["projection"], alone[1]["projection"])
