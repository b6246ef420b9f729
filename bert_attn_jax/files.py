"""Folders, on a local disk or behind an fsspec URL, whose files appear whole or not at all."""

import contextlib
import errno
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from bert_attn_jax.errors import BertAttnError

# Hidden, so that a file left by a killed run is never taken for a result.
PARTIAL_PREFIX = ".partial-"

_EXTRA_FOR_PROTOCOL = {"gs": "gcs", "gcs": "gcs", "s3": "s3"}


class Folder:
    """A folder that need not exist yet. File names may have slashes."""

    def __init__(self, path: "str | os.PathLike[str] | Folder") -> None:
        self.path: str = str(path).removeprefix("file://")
        self.is_remote = "://" in self.path
        if self.is_remote:
            self.path = self.path.rstrip("/")
            self._remote = _file_system(self.path)
        else:
            self.path = str(Path(self.path).expanduser())

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.path_of(name))

    def __str__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"Folder({self.path!r})"

    def path_of(self, name: str) -> str:
        return f"{self.path}/{name}"

    def exists(self, name: str = "") -> bool:
        if self.is_remote:
            return bool(self._fresh().exists(self.path_of(name).rstrip("/")))
        return Path(self.path, name).exists()

    def is_folder(self, name: str) -> bool:
        if self.is_remote:
            return bool(self._fresh().isdir(self.path_of(name)))
        return Path(self.path, name).is_dir()

    def names(self) -> list[str]:
        """What lies directly in the folder, sorted; nothing if there is no such folder."""
        try:
            if not self.is_remote:
                return sorted(os.listdir(self.path))
            paths = self._fresh().ls(self.path, detail=False)
        except FileNotFoundError:
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def size(self, name: str) -> int:
        if self.is_remote:
            return int(self._fresh().size(self.path_of(name)))
        return Path(self.path, name).stat().st_size

    def open(self, name: str) -> IO[bytes]:
        if self.is_remote:
            return self._fresh().open(self.path_of(name), "rb")
        return Path(self.path, name).open("rb")

    def read_bytes(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read_bytes(name))
        except ValueError as error:
            raise BertAttnError(f"{self.path_of(name)} is damaged: {error}") from None

    @contextlib.contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        """A file to write, which takes its name only if the block ends without an error."""
        if self.is_remote:
            # An upload is all or nothing, whereas object stores have no atomic rename.
            with tempfile.NamedTemporaryFile() as staged:
                yield staged.file
                staged.flush()
                self._remote.put_file(staged.name, self.path_of(name))
            return
        target = Path(self.path, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f"{PARTIAL_PREFIX}{target.name}-{uuid.uuid4().hex[:8]}")
        try:
            with partial.open("w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def write_bytes(self, name: str, content: bytes) -> None:
        with self.create(name) as file:
            file.write(content)

    def write_text(self, name: str, text: str) -> None:
        self.write_bytes(name, text.encode("utf-8", "backslashreplace"))

    def write_json(self, name: str, value: Any, *, indent: int | None = None) -> None:
        """NumPy values become plain ones. NaN is refused: write None for what is undefined."""
        text = json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False, default=_plain)
        self.write_text(name, text + "\n")

    def remove(self, name: str) -> None:
        """Removes a file, or a folder with all in it, if it is there."""
        if self.is_remote:
            with contextlib.suppress(FileNotFoundError):
                self._fresh().rm(self.path_of(name), recursive=True)
        elif (path := Path(self.path, name)).is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def free_bytes(self) -> int | None:
        """None for an object store, which has no limit to speak of."""
        if self.is_remote:
            return None
        path = Path(self.path).absolute()
        return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free

    @contextlib.contextmanager
    def explaining_faults(self) -> Iterator[None]:
        """Says what to do about a full disk."""
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise BertAttnError(f"no room to write in {self}: {error.strerror}") from error

    def _fresh(self) -> Any:
        # Other processes write here too, so a remembered listing may be stale.
        self._remote.invalidate_cache()
        return self._remote


def _file_system(url: str) -> Any:
    import fsspec

    protocol = url.partition("://")[0]
    try:
        return fsspec.filesystem(protocol)
    except (ImportError, ValueError) as error:
        extra = _EXTRA_FOR_PROTOCOL.get(protocol)
        advice = f"install this project with its [{extra}] extra" if extra else str(error)
        raise BertAttnError(f"can't reach {url}: {advice}") from None


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} can't be written as JSON")


def require_version(record: Any, newest: int, where: str) -> None:
    """Refuses a stored record whose `format_version` this release can't read."""
    version = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise BertAttnError(f"{where} has no format version, so bert-attn did not write it")
    if not 1 <= version <= newest:
        raise BertAttnError(
            f"{where} has format version {version}, but this release reads up to {newest}."
            " Upgrade bert-attn-jax"
        )


def user_cache(name: str) -> Path | None:
    """A cache folder that only this user can write to, or None if there can't be one."""
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    root = Path(os.environ.get("BERT_ATTN_CACHE") or Path(base, "bert-attn-jax")).expanduser()
    folder = root / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    # Whoever can write compiled code to a cache can run it as us.
    shared = hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022)
    return None if shared or not os.access(folder, os.W_OK) else folder


def readable_size(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
