"""Joins and leaves a `jax.distributed` job."""

import atexit
import contextlib
import ipaddress
import logging
import os
import subprocess
import sys
import time
import warnings
from typing import Any

import jax

from bert_attn_jax.distributed import hosts, launchers, stopping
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
            if launchers.is_in_indexed_kubernetes_job():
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
    place = launchers.find_place()
    if address is not None and settings.num_processes and settings.process_id is not None:
        count, index = settings.num_processes, settings.process_id
        if place is not None and place.processes == count:
            cards = launchers.cards_for(place)
        elif _is_local(address) and not launchers.names_cards():
            cards = launchers.cards_for(launchers.Place("hand", count, index, count, index))
        else:
            cards = None
        return _joining_at(address, count, index, cards)
    if address is not None:
        if place is None:
            raise BertAttnError(ALL_THREE)
        return _joining_at(address, place.processes, place.rank, launchers.cards_for(place))
    # mpirun and Kubernetes are also how one starts a job array, whose shards work alone.
    is_shard = getattr(settings, "shard", None) is not None
    if place is None or (is_shard and place.launcher != "slurm"):
        is_pod_of_job = launchers.is_in_indexed_kubernetes_job() and not is_shard
        return {} if is_pod_of_job or _is_on_cloud_tpu() else None
    cards = launchers.cards_for(place)
    if place.launcher != "slurm" and (
        address := os.environ.get("JAX_COORDINATOR_ADDRESS") or launchers.mpi_coordinator(place)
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
