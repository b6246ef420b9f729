"""Jobs of two real processes on loopback, each with two devices."""

import json
import signal

import pytest

from tests.conftest import SMALL_MODEL
from tests.scale.object_store import free_port
from tests.scale.processes import job, run_job, started
from tests.scale.runs import arguments, assert_same, committed

pytestmark = pytest.mark.slow


def test_two_processes_give_what_one_does(corpus, uninterrupted, tmp_path):
    command = "analyze"
    first, second = run_job(*arguments(command, corpus, tmp_path))
    assert_same(command, tmp_path, uninterrupted(command), tolerance=1e-6)
    device = json.loads((tmp_path / f"{command}.run.json").read_text())["device"]
    assert (device["processes"], device["count"]) == (2, 4)
    assert "tokens/s" in first
    assert "tokens" not in second
    assert "error" not in first + second


@pytest.mark.parametrize(
    ("name", "victim", "message"),
    [
        ("SIGKILL", 0, "error: a process of this job was killed"),
        ("SIGKILL", 1, "error: a process of this job was killed"),
        ("SIGTERM", 0, "error: process 0 of 2 was told to stop"),
    ],
)
def test_losing_one_ends_the_job_and_a_rerun_on_other_hosts_finishes_it(
    cli, corpus, uninterrupted, tmp_path, name, victim, message
):
    command = arguments("extract", corpus, tmp_path)
    joining = [f"--coordinator_address=127.0.0.1:{free_port()}", "--num_processes=2"]
    joining += ["--lost_after=10"] if name == "SIGKILL" else []
    program = ("-m", "tests.scale.victim", name, "commit", "0")
    with (
        started(*command, *joining, f"--process_id={victim}", program=program) as lost,
        started(*command, *joining, f"--process_id={1 - victim}") as other,
    ):
        assert lost.wait() == {"SIGKILL": -signal.SIGKILL, "SIGTERM": 143}[name], lost.output
        assert other.wait() != 0
        other.wait_for_text(message)
        assert "Traceback" not in lost.output + other.output
    assert 0 < committed("extract", tmp_path) < committed("extract", uninterrupted("extract"))
    assert cli(*command)[0] == 0
    assert_same("extract", tmp_path, uninterrupted("extract"), tolerance=1e-6)


FROM_PYTHON = """
import sys, jax, bert_attn_jax
address, number, corpus, folder, model = sys.argv[1:]
jax.distributed.initialize(
    address, 2, int(number), cluster_detection_method="deactivate", coordinator_bind_address=address
)
settings = dict(model=model, max_length=16, chunk_size=160, level="word", dtype="float32")
print("together", len(bert_attn_jax.extract(corpus, f"{folder}/together", **settings)))
if number == "1":
    bert_attn_jax.extract(corpus, f"{folder}/alone", distributed=False, **settings)
"""


def test_from_python_all_return_the_result_and_one_may_work_alone(corpus, uninterrupted, tmp_path):
    address, program = f"127.0.0.1:{free_port()}", ("-c", FROM_PYTHON)
    with (
        started(address, 0, corpus, tmp_path, SMALL_MODEL, program=program) as first,
        started(address, 1, corpus, tmp_path, SMALL_MODEL, program=program) as second,
    ):
        for process in (first, second):
            assert (process.wait(), "together 47" in process.output) == (0, True), process.output
    for name in ("together", "alone"):
        assert_same("extract", tmp_path / name, uninterrupted("extract"), tolerance=1e-6)


TRAINING = """
import sys, jax, bert_attn_jax
address, number, corpus, folder, model = sys.argv[1:]
jax.distributed.initialize(
    address, 2, int(number), cluster_detection_method="deactivate", coordinator_bind_address=address
)
jax.devices()
settings = dict(train=corpus, dev=corpus, model=model, max_length=16, report=False, epochs=2)
settings |= dict(tasks="depth", layers=1, ranks=2, baselines="none", cache_dir=f"{folder}/features")
bert_attn_jax.probe_structure(**settings, output_dir=f"{folder}/together")
if number == "1":
    settings |= dict(output_dir=f"{folder}/alone", distributed=False)
    trained = bert_attn_jax.probe_structure(**settings)
    sys.modules["bert_attn_jax.probes.training"].Training.run_epoch = None
    assert bert_attn_jax.probe_structure(**settings) == trained, "from its checkpoint"
else:
    jax.jit(lambda x: x + 1)(1)
"""


def test_a_later_process_trains_alone_and_shared_steps_are_never_cached(corpus, tmp_path):
    address, program = f"127.0.0.1:{free_port()}", ("-c", TRAINING)
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "xla")}
    cache["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    given = (corpus, tmp_path, SMALL_MODEL)
    # The processes of a job need not have equally many devices.
    with (
        started(address, 0, *given, program=program, **cache) as first,
        started(address, 1, *given, program=program, devices=1) as second,
    ):
        assert (second.wait(), first.wait()) == (0, 0), first.output + second.output
    together, alone = (
        json.loads((tmp_path / name / "structural_probe.json").read_text())["probes"][0]["training"]
        for name in ("together", "alone")
    )
    assert alone["dev_loss"] == pytest.approx(together["dev_loss"], rel=1e-5)
    # Only the first process could have had a hit. What it compiles by itself is still kept.
    cached = {path.name.partition("-")[0] for path in (tmp_path / "xla").iterdir()}
    assert {"jit_layer", "jit__lambda"} <= cached
    assert not [name for name in cached if "step" in name or "mean_loss" in name]


def test_one_process_with_bad_input_tells_the_other(corpus, tmp_path):
    command = [flag for flag in arguments("extract", corpus, tmp_path) if "--input" not in flag]
    with job(*command, each=lambda n: [f"--input={corpus}{'.lost' * n}"]) as members:
        assert [member.wait() for member in members] == [1, 1]
        assert "error: process 1 of 2 failed: there is no file" in members[0].output
        assert "killed" not in members[0].output + members[1].output


def test_processes_with_different_settings_are_refused(corpus, tmp_path):
    with job(*arguments("extract", corpus, tmp_path), each=lambda n: [f"--seed={n}"]) as members:
        for member in members:
            assert (member.wait(), "processes of this job differ" in member.output) == (1, True)
    assert not list(tmp_path.iterdir())
