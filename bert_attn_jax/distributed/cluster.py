"""Joins and leaves a `jax.distributed` job, with the place and the GPUs that its launcher gives."""

import atexit
import contextlib
import importlib.util
import ipaddress
import logging
import os
import re
import subprocess
import sys
import time
import warnings
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import jax

from bert_attn_jax.distributed import hosts, stopping
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.launch import ALL_THREE, LaunchSettings

logger = logging.getLogger(__name__)

# When a process is lost, JAX ends the others from C++, and no Python of ours runs again. So a
# companion, which outlives us by a moment, says what happened unless we have said goodbye.
_COMPANION = "import sys; sys.stdin.read() or print(sys.argv[1], file=sys.stderr)"
_LAST_WORDS = (
    "error: a process of this job was killed, has stopped or can't be reached, so the job ends. "
    + hosts.AGAIN
)

_companion: subprocess.Popen[bytes] | None = None
_lost_after = LaunchSettings.lost_after


def join(settings: LaunchSettings) -> None:
    """Must come before JAX first uses a device. Does nothing for a process that is alone."""
    global _companion, _lost_after
    if jax.distributed.is_initialized() or (arguments := how_to_join(settings)) is None:
        return
    _lost_after = settings.lost_after
    # It would swallow SIGTERM.
    jax.config.update("jax_enable_preemption_service", False)
    _companion = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _COMPANION, _LAST_WORDS],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    atexit.register(_say_goodbye)
    try:
        with stopping.by_force(), warnings.catch_warnings():
            # We say that below, in one line.
            warnings.filterwarnings("ignore", "Kubernetes environment detected")
            jax.distributed.initialize(heartbeat_timeout_seconds=_lost_after, **arguments)
            jax.devices()
    # Each kind of cluster has errors of its own, Kubernetes' client above all.
    except Exception as error:
        _say_goodbye()
        # A lone TPU, as in a hosted notebook, has no cluster for JAX to find.
        if not arguments and "coordinator_address should be defined" in str(error):
            if is_in_indexed_kubernetes_job():
                logger.warning(
                    "This pod runs alone. To join the others of its Job, install this project with"
                    " its [k8s] extra"
                )
            return
        cause = str(error).partition("\n")[0]
        raise BertAttnError(
            f"can't join the other processes: {cause}. Pass --nodistributed to run alone"
        ) from error


def how_to_join(settings: LaunchSettings) -> dict[str, Any] | None:
    """Arguments for `jax.distributed.initialize`, or None if this process is alone."""
    address = settings.coordinator_address
    place = find_place()
    if address is not None and settings.num_processes and settings.process_id is not None:
        count, index = settings.num_processes, settings.process_id
        if place is not None and place.processes == count:
            cards = cards_for(place)
        elif _is_local(address) and not names_cards():
            cards = cards_for(Place("hand", count, index, count, index))
        else:
            cards = None
        return _joining_at(address, count, index, cards)
    if address is not None:
        if place is None:
            raise BertAttnError(ALL_THREE)
        return _joining_at(address, place.processes, place.rank, cards_for(place))
    # mpirun and Kubernetes are also how one starts a job array, whose shards work alone.
    is_shard = getattr(settings, "shard", None) is not None
    if place is None or (is_shard and place.launcher != "slurm"):
        is_pod_of_job = is_in_indexed_kubernetes_job() and not is_shard
        return {} if is_pod_of_job or _is_on_cloud_tpu() else None
    cards = cards_for(place)
    if place.launcher != "slurm" and (
        address := os.environ.get("JAX_COORDINATOR_ADDRESS") or mpi_coordinator(place)
    ):
        return _joining_at(address, place.processes, place.rank, cards)
    return {
        "cluster_detection_method": place.launcher,
        "num_processes": place.processes,
        "local_device_ids": cards,
    }


def _joining_at(address: str, count: int, index: int, cards: list[int] | None) -> dict[str, Any]:
    return {
        "coordinator_address": address,
        "num_processes": count,
        "process_id": index,
        "local_device_ids": cards,
        "cluster_detection_method": "deactivate",
        # Otherwise JAX listens on every interface, where anyone could join.
        "coordinator_bind_address": address if _is_local(address) else None,
    }


def leave_after_failure(status: int) -> None:
    """Exits without JAX's closing barrier, which would wait minutes for a process that is gone.

    Returns if this process is alone.
    """
    if not jax.distributed.is_initialized():
        return
    sys.stdout.flush()
    sys.stderr.flush()
    _say_goodbye()
    # Not hosts.index(): the failure may be that JAX could not set up its devices.
    job = hosts.job()
    with contextlib.suppress(jax.errors.JaxRuntimeError, KeyboardInterrupt):
        job.client.key_value_set(f"bert-attn/left/{job.process_id}", "")
        if job.service is not None:
            # Our exit ends the others at once, so they get time to hear why, and to say it.
            deadline = time.monotonic() + _lost_after
            while time.monotonic() < deadline:
                if len(job.client.key_value_dir_get("bert-attn/left/")) >= job.num_processes:
                    break
                time.sleep(0.05)
            time.sleep(0.5)
    os._exit(status)


def _say_goodbye() -> None:
    global _companion
    if _companion is not None:
        _companion.communicate(b"goodbye")
        _companion = None


def _is_local(address: str) -> bool:
    host = address.rpartition(":")[0]
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _is_on_cloud_tpu() -> bool:
    from jax._src import cloud_tpu_init

    platforms = jax.config.values["jax_platforms"] or "tpu"
    return cloud_tpu_init.running_in_cloud_tpu_vm and "tpu" in platforms


_VISIBLE_CARDS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_DEVICE_FILES = Path("/dev")
# The names of: the number of processes, this one's, and the same two within its host.
_MPI_VARIABLES = {
    "ompi": (
        *("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
        *("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ),
    # That of MPICH and Intel MPI.
    "hydra": ("PMI_SIZE", "PMI_RANK", "MPI_LOCALNRANKS", "MPI_LOCALRANKID"),
}
# Those that JAX itself picks from.
_PORTS = range(2**16 - 2**12, 2**16)


class Place(NamedTuple):
    """This process in its job."""

    launcher: str
    processes: int
    rank: int
    processes_on_host: int
    rank_on_host: int


def find_place() -> Place | None:
    """None unless a launcher has started several processes."""
    # Within a SLURM job, mpirun's processes inherit the variables of the srun that it used.
    for launcher, names in _MPI_VARIABLES.items():
        if names[0] in os.environ and names[-1] in os.environ:
            place = Place(launcher, *map(_number, names))
            return place if place.processes > 1 else None
    # Only srun sets this. A plain command in a batch script of many tasks has nobody to wait for.
    if (tasks := _number("SLURM_STEP_NUM_TASKS")) > 1:
        rank, on_host = _number("SLURM_PROCID"), _number("SLURM_LOCALID")
        return Place("slurm", tasks, rank, _tasks_on_node(tasks), on_host)
    return None


def is_in_indexed_kubernetes_job() -> bool:
    """The only kind that JAX can join. Any other pod, such as a notebook's, is alone."""
    return {"KUBERNETES_SERVICE_HOST", "JOB_COMPLETION_INDEX"} <= os.environ.keys()


def mpi_coordinator(place: Place) -> str | None:
    """Its address, or None if JAX can find that, as it can under Open MPI 4."""
    # Newer JAX takes on Open MPI 5 too, but then fails without mpi4py.
    if place.launcher == "ompi" and "OMPI_MCA_orte_hnp_uri" in os.environ:
        return None
    if place.processes_on_host == place.processes and (job := os.environ.get("PMIX_NAMESPACE")):
        port = _number("JAX_COORDINATOR_PORT") or _PORTS[zlib.crc32(job.encode()) % len(_PORTS)]
        return f"127.0.0.1:{port}"
    raise BertAttnError(
        f"this mpirun does not tell its {place.processes} processes where the first one is. Pass"
        " --coordinator_address=HOST:PORT with that one's host, or --nodistributed to run alone"
    )


def cards_for(place: Place) -> list[int] | None:
    """Numbers among the GPUs that this process sees. None if it sees none, or the user chose."""
    if os.environ.get("JAX_LOCAL_DEVICE_IDS") or not (cards := _visible_cards()):
        return None
    sharers = max(place.processes_on_host, 1)
    allotted = _number("SLURM_GPUS_ON_NODE") if place.launcher == "slurm" else 0
    if place.launcher == "slurm" and (cards == _gpus_per_task() or allotted >= cards * sharers):
        return list(range(cards))
    # As a script around the command sets it for each process.
    if cards == 1 and not allotted and names_cards():
        return [0]
    if allotted > cards or cards < sharers:
        raise BertAttnError(
            f"the {sharers} processes on this host can't each have a GPU of their own: this one"
            f" sees {cards}{f' of {allotted}' * (allotted > cards)}. Start one for each GPU (with"
            " srun, --gpus-per-task=1), or name each one's in JAX_LOCAL_DEVICE_IDS"
        )
    each = cards // sharers
    return list(range(place.rank_on_host * each, (place.rank_on_host + 1) * each))


def names_cards() -> bool:
    return any(name in os.environ for name in _VISIBLE_CARDS)


def _visible_cards() -> int:
    for name in _VISIBLE_CARDS:
        if name in os.environ:
            return len(set(re.findall(r"[^,\s]+", os.environ[name])) - {"-1", "NoDevFiles"})
    if not _jax_can_use_gpus():
        return 0
    # A scheduler may deny the cards that are not this job's.
    return sum(os.access(card, os.R_OK) for card in _DEVICE_FILES.glob("nvidia[0-9]*"))


def _jax_can_use_gpus() -> bool:
    is_installed = importlib.util.find_spec("jax_plugins") is not None
    return is_installed and jax.config.values["jax_platforms"] != "cpu"


def _gpus_per_task() -> int:
    """Written as 2 or a100:2; in the second variable, as cpu=4,gres/gpu=2 or gres:gpu:a100:2."""
    asked = os.environ.get("SLURM_GPUS_PER_TASK") or ",".join(
        re.findall(r"gpu[:=][^,]+", os.environ.get("SLURM_TRES_PER_TASK", ""))
    )
    return sum(map(int, re.findall(r"(?:^|[:=])([0-9]+)(?=,|$)", asked)))


def _tasks_on_node(tasks: int) -> int:
    """SLURM writes 4(x2),3 for two nodes of four tasks and one of three."""
    runs = re.findall(r"([0-9]+)(?:\(x([0-9]+)\))?", os.getenv("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    if (node := _number("SLURM_NODEID")) < len(counts):
        return counts[node]
    return -(-tasks // max(_number("SLURM_STEP_NUM_NODES"), 1))


def _number(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0
