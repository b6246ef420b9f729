"""What suits the local devices, and the cache of compiled code."""

from collections.abc import Sequence
from typing import Any

import jax

from bert_attn_jax.files import user_cache
from bert_attn_jax.model.config import EncoderConfig

Device = Any


def default_batch_tokens(device: Device, config: EncoderConfig) -> int:
    """Enough rows for full-speed matrix products; on a CPU, few enough to stay in cache."""
    if device.platform != "cpu":
        return 16384
    return 1024 if config.dim >= 512 else 2048


def default_memory_bytes(device: Device) -> int:
    """A quarter of an accelerator's free memory, as batches overlap. More won't help a CPU."""
    stats = device.memory_stats() if device.platform != "cpu" else None
    if not stats or "bytes_limit" not in stats:
        return 2 * 10**9
    return int(stats["bytes_limit"] - stats.get("bytes_in_use", 0)) // 4


def describe(devices: Sequence[Device]) -> dict[str, Any]:
    return {"platform": devices[0].platform, "kind": devices[0].device_kind, "count": len(devices)}


def use_compilation_cache() -> None:
    """Keeps compiled code between runs, unless the user has set up JAX's cache already."""
    if jax.config.jax_compilation_cache_dir is None and (folder := user_cache("xla")):
        from jax.experimental.compilation_cache import compilation_cache

        jax.config.update("jax_compilation_cache_dir", str(folder))
        # Our programs are many and small, and JAX would keep none that took under a second.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        # JAX decides at its first compilation whether there is a cache.
        compilation_cache.reset_cache()
