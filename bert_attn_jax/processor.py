"""What this machine's processor has."""

import functools
import os
import platform
from pathlib import Path
from typing import NamedTuple

# Instructions that multiply bfloat16 numbers. Without them, XLA widens each factor first.
BFLOAT16_UNITS = ("avx512_bf16", "amx_bf16")


class Processor(NamedTuple):
    name: str
    # Linux's names for an x86 processor's instruction sets. Empty for any other.
    flags: frozenset[str]

    @property
    def has_bfloat16(self) -> bool:
        return not self.flags.isdisjoint(BFLOAT16_UNITS)


@functools.cache
def this_processor() -> Processor:
    info = Path("/proc/cpuinfo")
    lines = (line.partition(":") for line in info.read_text().splitlines()) if info.exists() else ()
    fields = {key.strip(): value.strip() for key, _, value in lines}
    name = fields.get("model name") or platform.processor()
    return Processor(name, frozenset(fields.get("flags", "").split()))


def usable_cores() -> int:
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return len(usable) or os.cpu_count() or 1
