"""What a run records about its inputs and its surroundings."""

import contextlib
import hashlib
import importlib.metadata
import json
import os
import platform
from collections.abc import Collection, Iterable
from typing import Any, cast

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder

_LIBRARIES = (
    *("bert-attn-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "transformers"),
    *("tokenizers", "numpy", "scipy", "scikit-learn", "pyarrow"),
)


def library_versions(*more: str) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES + more:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def key_of(parts: Any) -> str:
    """A short name for a JSON value."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


class InputWatch:
    """Notices a local file that changes after it was hashed, while the run still reads it."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._seen = {path: _state(path) for path in paths if os.path.isfile(path)}

    def require_unchanged(self, paths: Collection[str]) -> None:
        for path in paths:
            if path in self._seen and _state(path) != self._seen[path]:
                raise BertAttnError(
                    f"{path} changed while it was being read. Put it back and run the command"
                    " again, or start anew with --overwrite"
                )


def _state(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(FileNotFoundError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    return None


def fingerprint(source: Any) -> list[dict[str, Any]]:
    """Path, size and hash of each file of a corpus, of a file or folder, or of several of those."""
    if isinstance(source, Corpus):
        return source.fingerprint()
    if isinstance(source, list | tuple):
        return [entry for one in source for entry in fingerprint(one)]
    parent, slash, name = str(source).rstrip("/").rpartition("/")
    folder = Folder(parent or slash or ".")
    if folder.is_folder(name):
        inside = [inner for inner in (folder / name).names() if not inner.startswith(".")]
        return fingerprint([(folder / name).path_of(inner) for inner in inside])
    if not folder.exists(name):
        raise BertAttnError(f"{source}: no such file")
    with folder.open(name) as file:
        digest = hashlib.file_digest(cast(Any, file), "sha256")
    return [{"path": str(source), "bytes": folder.size(name), "sha256": digest.hexdigest()}]
