"""How much memory there is, and whether a model's weights fit."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import jax

from bert_attn_jax.errors import BertAttnError

_PROCESS, _GROUPS = Path("/proc/self"), Path("/sys/fs/cgroup")
# The folder and the file that have a control group's limit, in version 2 and in version 1.
_LIMIT_OF_CONTROLLER = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}


def require_room(needed: int, model: str) -> None:
    """Without this, the system would kill the process, and say nothing of why."""
    room, place = free_room()
    if needed > room:
        raise BertAttnError(
            f"{model} is too large: its weights take at least {needed / 1e9:,.2f} GB, and {place}"
            f" has room for {max(room, 0) / 1e9:,.2f} GB. Use a smaller model, or more memory"
        )


def free_room() -> tuple[float, str]:
    """The bytes that one device could still be given, and what sets that limit."""
    device = jax.local_devices()[0]
    if device.platform != "cpu":
        stats = device.memory_stats() or {}
        room = stats.get("bytes_limit", math.inf) - stats.get("bytes_in_use", 0)
        return room, f"JAX's share of the {device.device_kind}"
    limits = [(limit, "this job's memory limit") for limit in _group_limits()]
    with contextlib.suppress(AttributeError, ValueError):
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        limits.append((physical, "this machine's memory"))
    limit, place = min(limits, default=(math.inf, ""))
    held = re.search(r"RssAnon:\s*(\d+) kB", _text(_PROCESS / "status"))
    return limit - (1024 * int(held[1]) if held else 0), place


def _group_limits() -> Iterator[int]:
    """Those of a container or a scheduler, which may stand on any group above the process's."""
    for controller, path in re.findall(r"(?m)^\d+:(memory|):/(.*)", _text(_PROCESS / "cgroup")):
        folder, file = _LIMIT_OF_CONTROLLER[controller]
        for group in (path, *PurePosixPath(path).parents):
            if (limit := _text(_GROUPS / folder / group / file).strip()).isdigit():
                yield int(limit)


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
