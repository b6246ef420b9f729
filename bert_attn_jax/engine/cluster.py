"""Joins and leaves a `jax.distributed` job."""

import atexit
import contextlib
import ipaddress
import os
import re
import subprocess
import sys
import time
from typing import Any

import jax

from bert_attn_jax.engine import hosts, stopping
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.launch import LaunchSettings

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
        with stopping.by_force():
            jax.distributed.initialize(heartbeat_timeout_seconds=_lost_after, **arguments)
            jax.devices()
    except (RuntimeError, ValueError, OSError) as error:
        _say_goodbye()
        # A lone TPU, as in a hosted notebook, has no cluster for JAX to find.
        if not arguments and "coordinator_address should be defined" in str(error):
            return
        cause = str(error).partition("\n")[0]
        raise BertAttnError(
            f"can't join the other processes: {cause}. Pass --nodistributed to run alone"
        ) from error


def how_to_join(settings: LaunchSettings) -> dict[str, Any] | None:
    """Arguments for `jax.distributed.initialize`, or None if this process is alone."""
    if settings.coordinator_address is not None:
        host = settings.coordinator_address.rpartition(":")[0]
        return {
            "coordinator_address": settings.coordinator_address,
            "num_processes": settings.num_processes,
            "process_id": settings.process_id,
            "cluster_detection_method": "deactivate",
            # Otherwise JAX listens on every interface, where anyone could join.
            "coordinator_bind_address": settings.coordinator_address if _is_local(host) else None,
        }
    # Only srun sets this. A plain command in a batch script of many tasks has nobody to wait for.
    if (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", "1"))) > 1:
        return {
            "cluster_detection_method": "slurm",
            "num_processes": tasks,
            "local_device_ids": _gpus_of_task(tasks),
        }
    return {} if _is_on_cloud_tpu() else None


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


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _gpus_of_task(tasks: int) -> list[int] | None:
    """None leaves it to JAX, which gives the k-th task on a node the k-th GPU."""
    visible = re.findall(r"[^,]+", os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    has_node_to_itself = os.environ.get("SLURM_STEP_NUM_NODES") == str(tasks)
    if "JAX_LOCAL_DEVICE_IDS" not in os.environ and (has_node_to_itself or len(visible) == 1):
        return list(range(len(visible))) or None
    return None


def _is_on_cloud_tpu() -> bool:
    from jax._src import cloud_tpu_init

    platforms = jax.config.values["jax_platforms"] or "tpu"
    return cloud_tpu_init.running_in_cloud_tpu_vm and "tpu" in platforms
