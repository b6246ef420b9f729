"""What each kind of cluster would be joined with. The environments are made up; none is joined."""

import os
import subprocess
import sys

import jax
import pytest

from bert_attn_jax import BertAttnError
from bert_attn_jax.distributed import cluster
from bert_attn_jax.settings.launch import ShardedLaunchSettings
from tests.conftest import ROOT

ORTE = {"OMPI_MCA_orte_hnp_uri": "1531576320.0;tcp://127.0.0.1:34911"}
POD = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "JOB_COMPLETION_INDEX": "1"}


def srun(task, per_node="4(x2)", tasks=8, node=0, cards=None, **more):
    """For the task of this number on its node."""
    slurm = {"STEP_NUM_TASKS": tasks, "STEP_NUM_NODES": 2, "STEP_TASKS_PER_NODE": per_node}
    slurm |= {"NODEID": node, "LOCALID": task, "PROCID": 4 * node + task, "NTASKS": tasks}
    slurm |= {"JOB_ID": 7, "STEP_NODELIST": "127.0.0.1", **more}
    visible = {} if cards is None else {"CUDA_VISIBLE_DEVICES": cards}
    return {f"SLURM_{name}": value for name, value in slurm.items()} | visible


def mpirun(rank, on_host=2):
    ompi = {"SIZE": 4, "RANK": rank, "LOCAL_SIZE": on_host, "LOCAL_RANK": rank % on_host}
    return {f"OMPI_COMM_WORLD_{name}": value for name, value in ompi.items()}


@pytest.fixture
def joining(monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", lambda **_: pytest.fail("must not join"))
    monkeypatch.setattr(cluster, "_is_on_cloud_tpu", lambda: False)

    def arguments(environment, **flags):
        monkeypatch.setattr(os, "environ", {k: str(v) for k, v in environment.items()})
        return cluster.how_to_join(ShardedLaunchSettings(**flags))

    return arguments


@pytest.fixture
def four_cards(tmp_path, monkeypatch):
    for name in ("nvidia0", "nvidia1", "nvidia2", "nvidia3", "nvidiactl", "nvidia-uvm"):
        (tmp_path / name).touch()
    monkeypatch.setattr("bert_attn_jax.distributed.cluster._DEVICE_FILES", tmp_path)
    monkeypatch.setattr("bert_attn_jax.distributed.cluster._jax_can_use_gpus", lambda: True)


def as_jax_completes(arguments):
    """The address, count, index and cards, by JAX's own reading of SLURM's or Open MPI's names."""
    from jax._src.clusters import ClusterEnv

    assert arguments["cluster_detection_method"] in ("slurm", "ompi")
    names = ("coordinator_address", "num_processes", "process_id", "local_device_ids")
    return ClusterEnv.auto_detect_unset_distributed_params(
        *map(arguments.get, names), arguments["cluster_detection_method"], 1
    )


@pytest.mark.parametrize(
    ("environment", "cards"),
    [
        (srun(3, cards="0,1,2,3", GPUS_ON_NODE=4), [3]),
        (srun(3, cards="3"), [0]),
        (srun(3, cards="0", GPUS_ON_NODE=4), [0]),
        (srun(0, "1(x2)", 2, cards="4,5,6"), [0, 1, 2]),
        (srun(3, cards="0,1", GPUS_PER_TASK=2), [0, 1]),
        (srun(3, cards="6,7", GPUS_PER_TASK="a100:2", GPUS_ON_NODE=2), [0, 1]),
        (srun(3, cards="0,1", TRES_PER_TASK="cpu=4,gres/gpu:a100=2"), [0, 1]),
        (srun(3, cards="GPU-a1,GPU-b2", GPUS_ON_NODE=8), [0, 1]),
        (srun(3, cards="0,1,2,3,4,5,6,7", GPUS_PER_TASK=2, GPUS_ON_NODE=8), [6, 7]),
        (srun(1, "4,2", 6, node=1, cards="0,1,2,3", GPUS_ON_NODE=4), [2, 3]),
        (srun(3, GPUS_PER_TASK=2) | {"ROCR_VISIBLE_DEVICES": "0,1"}, [0, 1]),
        (mpirun(3) | ORTE | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [2, 3]),
        (mpirun(3) | ORTE | {"CUDA_VISIBLE_DEVICES": "1"}, [0]),
    ],
)
def test_each_process_takes_cards_of_its_own_that_it_can_see(joining, environment, cards):
    assert as_jax_completes(joining(environment))[3] == cards


@pytest.mark.parametrize(
    "environment",
    [
        srun(0, cards="0,1", GPUS_ON_NODE=2),
        srun(3, cards="0,1"),
        srun(1, cards="0", GPUS_ON_NODE=1),
        srun(1, cards="0,1,2,3", GPUS_ON_NODE=8),
        mpirun(3, 4) | ORTE | {"CUDA_VISIBLE_DEVICES": "0,1"},
    ],
)
def test_processes_that_would_share_a_card_are_refused_unless_told_to(joining, environment):
    with pytest.raises(BertAttnError, match=r"4 processes on this host .* JAX_LOCAL_DEVICE_IDS"):
        joining(environment)
    assert joining(environment | {"JAX_LOCAL_DEVICE_IDS": "0"})["local_device_ids"] is None


@pytest.mark.parametrize("cards", [None, "", "-1", "NoDevFiles"])
def test_srun_without_cards(joining, cards):
    assert as_jax_completes(joining(srun(2, node=1, cards=cards)))[1:3] == (8, 6)


def test_processes_on_loopback_divide_the_cards_unless_the_user_has(joining, four_cards):
    def cards(environment, number, address="127.0.0.1:9"):
        flags = {"coordinator_address": address, "num_processes": 2, "process_id": number}
        return joining(environment, **flags)["local_device_ids"]

    assert [cards({}, 0), cards({}, 1)] == [[0, 1], [2, 3]]
    assert cards({"CUDA_VISIBLE_DEVICES": "1,2"}, 1) is None
    assert cards({}, 1, "elsewhere:9") is None


def test_open_mpi_4_is_joined_even_within_a_slurm_job(joining):
    address, *place, _ = as_jax_completes(joining(srun(0) | mpirun(3) | ORTE))
    assert (address.partition(":")[0], place) == ("127.0.0.1", [4, 3])
    assert joining(srun(0) | mpirun(0) | ORTE | {"OMPI_COMM_WORLD_SIZE": 1}) is None


def test_open_mpi_5_on_one_host_meets_on_loopback(joining):
    first, last, other = (
        joining(mpirun(rank, 4) | {"PMIX_NAMESPACE": f"prterun-host-{job}@1"})
        for rank, job in ((0, 71), (3, 71), (0, 72))
    )
    assert first["coordinator_bind_address"].startswith("127.0.0.1:")
    assert last == first | {"process_id": 3}
    assert other["coordinator_address"] != first["coordinator_address"]


@pytest.mark.parametrize(
    "environment",
    [mpirun(3), {"PMI_SIZE": 4, "PMI_RANK": 3, "MPI_LOCALNRANKS": 2, "MPI_LOCALRANKID": 1}],
)
def test_any_other_mpirun_needs_only_the_address(joining, environment):
    with pytest.raises(BertAttnError, match="Pass --coordinator_address"):
        joining(environment)
    found = joining(environment, coordinator_address="127.0.0.1:9")
    assert (found["num_processes"], found["process_id"]) == (4, 3)
    assert joining(environment | {"JAX_COORDINATOR_ADDRESS": "127.0.0.1:9"}) == found


def test_an_indexed_kubernetes_job_is_left_to_jax_and_another_pod_is_alone(joining):
    assert joining(POD) == {}
    assert joining({"KUBERNETES_SERVICE_HOST": "127.0.0.1"}) is None


@pytest.mark.parametrize("environment", [POD, mpirun(1) | ORTE])
def test_the_shards_of_a_job_array_stay_apart(joining, environment):
    assert joining(environment, shard="1/4") is None


def test_a_pod_that_cannot_join_says_so(monkeypatch, caplog):
    def initialize(**_):
        raise fault

    for name, value in POD.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    fault = ValueError("coordinator_address should be defined.")
    cluster.join(ShardedLaunchSettings())
    assert "[k8s] extra" in caplog.text
    fault = Exception("Service token file does not exist.")
    with pytest.raises(BertAttnError, match=r"can't join .* Service token .* --nodistributed"):
        cluster.join(ShardedLaunchSettings())


def test_jax_is_told_to_take_gpu_memory_as_it_needs_it_unless_the_user_says_otherwise():
    code = (
        "import bert_attn_jax; from jaxlib import xla_client;"
        " print(xla_client.generate_pjrt_gpu_plugin_options().get('preallocate'))"
    )
    plain = {k: v for k, v in os.environ.items() if not k.startswith("XLA_")}
    for more, expected in (({}, b"False"), ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, b"True")):
        said = subprocess.check_output([sys.executable, "-c", code], env=plain | more, cwd=ROOT)
        assert said.strip() == expected
