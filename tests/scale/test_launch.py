import logging
import re
from types import SimpleNamespace

import jax
import pytest

from bert_attn_jax import progress
from bert_attn_jax.distributed import cluster
from bert_attn_jax.engine import devices
from bert_attn_jax.settings.launch import LaunchSettings
from tests.scale.runs import arguments


@pytest.fixture(autouse=True)
def _plain_machine(monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "JAX_LOCAL_DEVICE_IDS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(jax.distributed, "initialize", lambda **_: pytest.fail("must not join"))
    monkeypatch.setattr(cluster, "_is_on_cloud_tpu", lambda: False)


def test_nodistributed_runs_alone_under_srun(cli, corpus, uninterrupted, monkeypatch):
    folder = uninterrupted("extract")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    assert cli(*arguments("extract", corpus, folder, "--nodistributed"))[0] == 0


def test_a_batch_script_without_srun_is_alone_and_a_tpu_is_not(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "8")
    assert cluster.how_to_join(LaunchSettings()) is None
    monkeypatch.setattr(cluster, "_is_on_cloud_tpu", lambda: True)
    assert cluster.how_to_join(LaunchSettings()) == {}


def test_a_coordinator_on_loopback_listens_only_there():
    for address, bound in (("127.0.0.1:9", "127.0.0.1:9"), ("[::1]:9", "[::1]:9"), ("a:9", None)):
        settings = LaunchSettings(coordinator_address=address, num_processes=2, process_id=0)
        assert cluster.how_to_join(settings)["coordinator_bind_address"] == bound


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--num_processes=2", "give all of"),
        ("--coordinator_address=127.0.0.1:9", "give all of"),
        ("--coordinator_address=127.0.0.1 --num_processes=2 --process_id=0", "HOST:PORT"),
        ("--coordinator_address=127.0.0.1:9 --num_processes=2 --process_id=2", "from 0 to 1"),
        ("--coordinator_address=127.0.0.1:9 --num_processes=2 --process_id=0 --level=x", "level"),
    ],
)
def test_bad_flags_are_refused_before_joining(cli, corpus, tmp_path, flags, message):
    status, _, error = cli(*arguments("extract", corpus, tmp_path, *flags.split()))
    assert (status, error.count("\n"), message in error) == (1, 1, True)


def test_an_unused_gpu_is_the_first_thing_said(cli, corpus, uninterrupted, tmp_path, monkeypatch):
    folder = uninterrupted("extract")
    for present in (True, False):
        monkeypatch.setattr(devices, "_GPU_FILES", [tmp_path if present else tmp_path / "none"])
        devices.warn_of_unused_gpu.cache_clear()
        error = cli(*arguments("extract", corpus, folder))[2]
        assert error.startswith("This machine has a GPU, but JAX is running on the CPU") == present
        assert error.count("GPU") == present


def test_an_accelerators_budget_follows_its_free_memory(caplog):
    stats = {"bytes_limit": 60 * 10**9, "bytes_in_use": 20 * 10**9}
    gpu = SimpleNamespace(platform="gpu", memory_stats=lambda: stats)
    assert devices.default_memory_bytes(gpu) == 10 * 10**9
    with caplog.at_level(logging.WARNING):
        devices.warn_of_small_chunks([gpu], 16384, 500_000)
        assert not caplog.text
        devices.warn_of_small_chunks([gpu] * 8, 16384, 500_000)
    assert "--chunk_size=8000000" in caplog.text


def test_profile_writes_a_trace_of_the_compiled_steps(cli, corpus, uninterrupted, tmp_path):
    uninterrupted("extract")
    assert cli(*arguments("extract", corpus, tmp_path, "--profile"))[0] == 0
    (trace,) = tmp_path.glob("extract.profile/plugins/profile/*/*.xplane.pb")
    assert b"jit_layer" in trace.read_bytes()


def test_a_log_gets_plain_lines_with_the_rate_and_the_time_left(capsys, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with progress.Progress("pass", 1000, unit="tokens") as shown:
        # Work of an earlier run counts as done, but says nothing of the pace.
        shown.pass_over(500)
        for _ in range(20):
            clock.now += 1
            shown.advance(10, units=2000)
    lines = capsys.readouterr().err.split("\n")
    assert lines[:2] == ["pass: 0%", "pass: 65%, 2,000 tokens/s, 0:00:35 left"]
    assert len(lines) == 4
    assert not re.search("[\r\x1b]", "".join(lines))
