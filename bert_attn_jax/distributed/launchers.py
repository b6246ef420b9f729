"""What srun or mpirun tells a process about its job, and which of its host's GPUs it takes."""

import importlib.util
import os
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import jax

from bert_attn_jax.errors import BertAttnError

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
    from jax._src.clusters import OmpiCluster

    if place.launcher == "ompi" and OmpiCluster.is_env_present():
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
