"""Training checkpoints, with Orbax, which no other module uses.

Orbax writes to a local scratch folder. Its files are then copied under a fresh name, and writing
`latest.json` commits them. That needs no rename, so it works on an object store too, and a kill
at any moment leaves the previous checkpoint whole.
"""

import contextlib
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from bert_attn_jax.engine import hosts
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, require_version

FORMAT_VERSION = 1
LATEST = "latest.json"
_NAME = re.compile(r"checkpoint-[0-9a-f]{12}")


def save(folder: Folder, arrays: dict[str, Any], record: dict[str, Any]) -> None:
    """Stores a tree of NumPy arrays and a JSON record. Only one process may call this."""
    name = f"checkpoint-{uuid.uuid4().hex[:12]}"
    with _scratch() as (checkpointer, scratch):
        checkpointer.save(scratch, arrays)
        files = [p.relative_to(scratch).as_posix() for p in scratch.rglob("*") if p.is_file()]
        for file in files:
            with (scratch / file).open("rb") as source, folder.create(f"{name}/{file}") as target:
                shutil.copyfileobj(source, target)
    latest = {"format_version": FORMAT_VERSION, "name": name, "files": files, "record": record}
    folder.write_json(LATEST, latest)
    for other in folder.names():
        if other != name and _NAME.fullmatch(other):
            folder.remove(other)


def load(folder: Folder) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The latest checkpoint's arrays and record, if there is one. Any process may call this."""
    if not folder.exists(LATEST):
        return None
    latest = folder.read_json(LATEST)
    require_version(latest, FORMAT_VERSION, folder.path_of(LATEST))
    with _scratch() as (checkpointer, scratch):
        try:
            for file in latest["files"]:
                if PurePosixPath(file).is_absolute() or ".." in PurePosixPath(file).parts:
                    raise ValueError(f"it lists {file}")
                (scratch / file).parent.mkdir(parents=True, exist_ok=True)
                (scratch / file).write_bytes(folder.read_bytes(f"{latest['name']}/{file}"))
            return checkpointer.restore(scratch), latest["record"]
        # Orbax and TensorStore raise many kinds of error for a damaged file, plain Exception too.
        except Exception as error:
            cause = str(error).partition("\n")[0][:200]
            raise BertAttnError(
                f"the checkpoint in {folder} can't be read ({cause}). Delete that folder to train"
                " from the start"
            ) from error


@contextlib.contextmanager
def _scratch() -> Iterator[tuple[Any, Path]]:
    """A checkpointer that works without the other processes, and a path for it.

    Not Orbax's v1 API, whose `save` waits for all processes, whichever are said to be active.
    """
    # Imported here because it takes seconds, which a run without checkpoints need not pay.
    import orbax.checkpoint as orbax

    alone = orbax.options.MultiprocessingOptions(
        primary_host=hosts.index(),
        active_processes={hosts.index()},
        barrier_sync_key_prefix=uuid.uuid4().hex,
    )
    handler = orbax.PyTreeCheckpointHandler(multiprocessing_options=alone)
    with (
        orbax.Checkpointer(handler, multiprocessing_options=alone) as checkpointer,
        tempfile.TemporaryDirectory() as parent,
    ):
        yield checkpointer, Path(parent).resolve() / "checkpoint"
