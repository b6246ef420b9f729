import fcntl
import json
from unittest import mock

import numpy as np
import pytest

from bert_attn_jax import BertAttnError
from bert_attn_jax.benchmarks.gpu_check import check
from bert_attn_jax.benchmarks.gpu_check.__main__ import main
from bert_attn_jax.benchmarks.worker import Worker

TINY = ("--shape=tiny", "--tokens=512", "--repeats=2")
GPU = {"platform": "gpu", "kind": "H100", "count": 1}
CPU = {"platform": "cpu", "kind": "cpu", "count": 1}


def run(folder, *flags):
    status = main([*TINY, f"--output_dir={folder}", *flags])
    return status, json.loads((folder / "gpu_check.json").read_text())


def answering(*replies):
    """Workers that give these replies in turn."""
    worker = mock.MagicMock()
    worker.return_value.__enter__.return_value.run.side_effect = replies
    worker.return_value.__exit__.return_value = False
    return mock.patch.object(check, "Worker", worker)


@pytest.mark.torch
def test_a_rehearsal_on_the_cpu(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "no-models"))
    # The float32 stage differs from that for bfloat16 in one argument.
    stages = ("--stages", "parity", "bfloat16", "profile")
    status, result = run(tmp_path / "out", "--allow_cpu", "--seconds=1800", *stages)
    assert (status, result["faults"]) == (0, {})
    assert "Passed on the CPU, NOT A GPU" in capsys.readouterr().out
    assert {part for parts in result["parity"].values() for part in parts} == set(check.TOLERANCES)
    assert result["bfloat16"]["times_pytorch"]["to"] == "PyTorch"
    assert result["profile"]["longest_operations"]


def test_a_cpu_is_refused(tmp_path, capsys):
    with answering(CPU):
        assert main([f"--output_dir={tmp_path}"]) == 1
    assert "JAX found no GPU" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_stage_that_fails_or_falls_back_to_the_cpu_leaves_the_others(tmp_path):
    profile = {"longest_operations": {}, "operation_seconds": 1, "run_seconds": 2}
    with answering(GPU, BertAttnError("no memory"), {"device": CPU}, profile | {"device": GPU}):
        status, result = run(tmp_path, "--stages", "bfloat16", "float32", "profile")
    assert (status, result["passed"], result["profile"]["run_seconds"]) == (1, False, 2)
    assert result["faults"] == {
        "bfloat16": "no memory",
        "float32": "it ran on the CPU, not on 1 × H100",
    }


@pytest.mark.parametrize(("found", "agrees"), [(0.50005, True), (0.5002, False), (np.nan, False)])
def test_parity(found, agrees):
    parts = check.parity_of({"attention": np.array([0.5])}, {"attention": np.array([found])})
    assert parts["attention"]["agrees"] is agrees


def test_a_worker_is_held_to_its_time():
    with Worker({}, seconds=0) as worker, pytest.raises(BertAttnError, match="ran out of time"):
        worker.run("gpu_check.jobs:device")


def test_what_a_worker_started_ends_with_it(tmp_path, monkeypatch):
    (tmp_path / "linger.py").write_text(
        "import fcntl, os, time\n"
        "fcntl.flock(held := open('lock', 'w'), fcntl.LOCK_EX)\n"
        "if not os.fork(): time.sleep(20); open('survived', 'w')"
    )
    monkeypatch.chdir(tmp_path)
    with Worker({}, seconds=600) as worker:
        worker.make("job", "processes:Process", {"arguments": ["linger"], "output": tmp_path})
        worker.call("job", "run")
    with (tmp_path / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
    assert not (tmp_path / "survived").exists()
