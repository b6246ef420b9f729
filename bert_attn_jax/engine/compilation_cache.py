"""JAX's cache of compiled code, which lasts between runs."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from bert_attn_jax.files import user_cache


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
