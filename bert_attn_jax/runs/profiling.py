"""A JAX trace of the start of a run."""

import contextlib
import logging
import shutil
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import jax

from bert_attn_jax.files import Folder

logger = logging.getLogger(__name__)

# A trace is held in memory, and grows for as long as it runs.
SECONDS = 60.0


@contextlib.contextmanager
def traced(folder: Folder) -> Iterator[None]:
    """Writes the trace when its time is up or the block ends, whichever comes first."""
    options = jax.profiler.ProfileOptions()
    # Tracing every Python call would slow the very thing that is measured.
    options.python_tracer_level = 0
    ended = threading.Event()

    def finish(scratch: Path) -> None:
        ended.wait(SECONDS)
        jax.profiler.stop_trace()
        for path in filter(Path.is_file, scratch.rglob("*")):
            # Processes on one machine would give their files the same name.
            name = path.with_name(f"{jax.process_index()}-{path.name}").relative_to(scratch)
            with path.open("rb") as source, folder.create(name.as_posix()) as target:
                shutil.copyfileobj(source, target)
        logger.info("Wrote a trace to %s, for XProf or Perfetto", folder)

    with tempfile.TemporaryDirectory() as scratch:
        jax.profiler.start_trace(scratch, profiler_options=options)
        thread = threading.Thread(target=finish, args=(Path(scratch),), name="trace")
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
