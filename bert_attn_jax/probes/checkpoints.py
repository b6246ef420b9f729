"""Training checkpoints, with Orbax.

Orbax writes to a local scratch folder. Its files are then copied under a fresh name, and writing
`latest.json` commits them. That needs no rename, so it works on an object store too, and a kill
at any moment leaves the previous checkpoint whole.
"""

import contextlib
import json
import logging
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import xxhash

from bert_attn_jax.files import Folder, require_version

logger = logging.getLogger(__name__)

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
        checksum = _checksum(scratch, files, record)
    latest = {"format_version": FORMAT_VERSION, "name": name, "files": files, "record": record}
    folder.write_json(LATEST, latest | {"checksum": checksum})
    for other in folder.names():
        if other != name and _NAME.fullmatch(other):
            folder.remove(other)


def load(folder: Folder) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The latest checkpoint's arrays and record, if it is whole. Any process may call this."""
    if not folder.exists(LATEST) and not any(map(_NAME.fullmatch, folder.names())):
        return None
    try:
        return _read(folder)
    # Any other fault of the storage may pass, and is no reason to give up the work.
    except (FileNotFoundError, _Damaged) as error:
        cause = str(error).partition("\n")[0][:200]
        logger.warning(
            "The checkpoint in %s is damaged, so training starts anew: %s", folder, cause
        )
        return None


class _Damaged(Exception):
    pass


def _read(folder: Folder) -> tuple[dict[str, Any], dict[str, Any]]:
    latest = _read_latest(folder)
    with _scratch() as (checkpointer, scratch):
        for file in latest["files"]:
            (scratch / file).parent.mkdir(parents=True, exist_ok=True)
            (scratch / file).write_bytes(folder.read_bytes(f"{latest['name']}/{file}"))
        # The first release wrote none.
        checksum = _checksum(scratch, latest["files"], latest["record"])
        if latest.get("checksum", checksum) != checksum:
            raise _Damaged("its files are not as they were saved")
        try:
            return checkpointer.restore(scratch), latest["record"]
        except MemoryError:
            raise
        # Orbax and TensorStore raise many kinds of error for a damaged file, plain Exception too.
        except Exception as error:
            raise _Damaged(str(error)) from error


def _read_latest(folder: Folder) -> dict[str, Any]:
    content = folder.read_bytes(LATEST)
    try:
        latest = json.loads(content)
        if latest["format_version"] != FORMAT_VERSION:
            require_version(latest, FORMAT_VERSION, folder.path_of(LATEST))
        paths = [PurePosixPath(latest["name"], file) for file in latest["files"]]
        if any(path.is_absolute() or ".." in path.parts for path in paths):
            raise ValueError("it lists a file outside its folder")
        if not isinstance(latest["record"], dict):
            raise ValueError("it has no record")
    except (ValueError, KeyError, TypeError) as error:
        raise _Damaged(f"{LATEST} can't be read ({error})") from error
    return latest


def _checksum(scratch: Path, files: list[str], record: dict[str, Any]) -> str:
    """Orbax would restore some damaged arrays without a word."""
    digest = xxhash.xxh3_128(json.dumps(record, sort_keys=True).encode())
    for file in files:
        # That one is only a mark, and names a scratch folder.
        if file != "commit_success.txt":
            digest.update((scratch / file).read_bytes())
    return digest.hexdigest()


@contextlib.contextmanager
def _scratch() -> Iterator[tuple[Any, Path]]:
    """A checkpointer that works without the other processes, and a path for it.

    Not Orbax's v1 API, whose `save` waits for all processes, whichever are said to be active.
    """
    # Imported here because it takes seconds, which a run without checkpoints need not pay.
    import orbax.checkpoint as orbax
    import tensorstore

    class AnyProcessHandler(orbax.type_handlers.NumpyHandler):
        """Orbax's own writes NumPy arrays in the first process only. Any reads either layout."""

        async def serialize(self, values: Any, infos: Any, args: Any = None) -> list[Any]:
            for value, info in zip(values, infos, strict=True):
                await info.await_path_creation()
                where = {"driver": "file", "path": str(info.parent_dir / info.name)}
                spec = {"driver": "zarr", "kvstore": where}
                out = await tensorstore.open(
                    spec, create=True, dtype=value.dtype, shape=value.shape
                )
                await out.write(value)
            return []

    # In JAX's job, even if this run takes no part in that.
    process = orbax.multihost.process_index()
    alone = orbax.options.MultiprocessingOptions(
        primary_host=process,
        active_processes={process},
        barrier_sync_key_prefix=uuid.uuid4().hex,
    )
    registry = orbax.type_handlers.create_type_handler_registry((np.ndarray, AnyProcessHandler()))
    options = {"use_ocdbt": False, "type_handler_registry": registry} if process else {}
    handler = orbax.PyTreeCheckpointHandler(multiprocessing_options=alone, **options)
    with (
        orbax.Checkpointer(handler, multiprocessing_options=alone) as checkpointer,
        tempfile.TemporaryDirectory() as parent,
    ):
        yield checkpointer, Path(parent).resolve() / "checkpoint"
