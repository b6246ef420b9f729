"""What suits the local devices, and the cache of the code that is compiled for them."""

import contextlib
import functools
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from bert_attn_jax.files import user_cache
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.processor import this_processor, usable_cores
from bert_attn_jax.results.record import Devices

logger = logging.getLogger(__name__)

Device = Any

# Of NVIDIA's driver and of AMD's. They exist only on a machine that has such a card.
_GPU_FILES = ("/dev/nvidiactl", "/dev/kfd")
_CHARACTERS_PER_PIECE = 4
_BATCHES_PER_CHUNK = 4
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|out of memory", re.IGNORECASE)


def default_batch_tokens(device: Device, config: EncoderConfig) -> int:
    """Enough rows for full-speed matrix products; on a CPU, few enough to stay in cache."""
    if device.platform != "cpu":
        return 16384
    return 2048 if config.dim < 512 else 512 if usable_cores() <= 2 else 1024


def warn_of_small_chunks(devices: Sequence[Device], batch_tokens: int, chunk_size: int) -> None:
    """No batch spans two chunks. Their size can't follow the devices, which a rerun may change."""
    enough = _CHARACTERS_PER_PIECE * _BATCHES_PER_CHUNK * batch_tokens * len(devices)
    if devices[0].platform != "cpu" and chunk_size < enough:
        logger.warning(
            "Chunks this small don't fill %d devices: for a large corpus, use --chunk_size=%d",
            *(len(devices), round(4 * enough, -6)),
        )


def default_memory_bytes(device: Device) -> int:
    """A quarter of an accelerator's free memory, as batches overlap. More won't help a CPU."""
    stats = device.memory_stats() if device.platform != "cpu" else None
    if not stats or "bytes_limit" not in stats:
        return 2 * 10**9
    return int(stats["bytes_limit"] - stats.get("bytes_in_use", 0)) // 4


def is_out_of_memory(error: BaseException) -> bool:
    is_jax = isinstance(error, RuntimeError | ValueError)
    return isinstance(error, MemoryError) or (is_jax and bool(_OUT_OF_MEMORY.search(str(error))))


def describe(devices: Sequence[Device], hosts: int = 1) -> Devices:
    """`devices` are this process's."""
    return {
        "platform": devices[0].platform,
        "kind": devices[0].device_kind,
        "count": len(devices) * hosts,
        "processes": hosts,
    }


@functools.cache
def warn_of_unused_gpu() -> None:
    if jax.default_backend() != "cpu" or not any(map(os.path.exists, _GPU_FILES)):
        return
    cause = "Install this project with its [cuda] extra (for NVIDIA), and check the driver"
    if jax.config.values["jax_platforms"] == "cpu":
        cause = "JAX_PLATFORMS is set to cpu"
    elif os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        cause = "CUDA_VISIBLE_DEVICES hides it"
    logger.warning("This machine has a GPU, but JAX is running on the CPU. %s", cause)


@functools.cache
def warn_of_slow_precision(platform: str, precision: str) -> None:
    if platform == "cpu" and precision == "tensorfloat32":
        logger.warning("A CPU has no tensorfloat32, so it computes in float32")
    processor = this_processor()
    # Of a processor whose instructions we can't tell, nothing is said.
    if (
        platform == "cpu"
        and precision == "bfloat16"
        and processor.flags
        and not processor.has_bfloat16
    ):
        logger.warning(
            "This processor has no bfloat16 instructions, so bfloat16 is slower than float32 as"
            " well as less exact"
        )


def use_compilation_cache() -> None:
    """Keeps compiled code between runs, unless the user has set up JAX's cache already."""
    if jax.config.values["jax_compilation_cache_dir"] is None and (folder := user_cache("xla")):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        # Our programs are many and small, and JAX would keep none that took under a second.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        # JAX decides at its first compilation whether there is a cache.
        reset_cache()
        _drop_damaged_entries(folder)


@contextlib.contextmanager
def without_compilation_cache() -> Iterator[None]:
    """For programs that span processes, which all must compile if one does.

    On GPUs they share out the autotuning, and would wait for a process that had a cache hit.
    """
    was_enabled = jax.config.values["jax_enable_compilation_cache"]
    jax.config.update("jax_enable_compilation_cache", False)
    reset_cache()
    try:
        yield
    finally:
        jax.config.update("jax_enable_compilation_cache", was_enabled)
        reset_cache()


def _drop_damaged_entries(folder: Path) -> None:
    """JAX writes an entry in place, and never replaces one, not even one that a kill has cut.

    Only its reader, which has no public name, learns which entry that is.
    """
    from jax._src import compilation_cache

    read = compilation_cache.get_executable_and_time

    @functools.wraps(read)
    def read_or_drop(cache_key: str, *arguments: Any, **options: Any) -> Any:
        try:
            return read(cache_key, *arguments, **options)
        # Each decompressor, and XLA, has errors of its own.
        except Exception:
            if jax.config.values["jax_compilation_cache_dir"] != str(folder):
                raise
            (folder / f"{cache_key}-cache").unlink(missing_ok=True)
            return None, None

    compilation_cache.get_executable_and_time = read_or_drop
