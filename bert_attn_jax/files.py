"""Folders, on a local disk or behind an fsspec URL, whose files appear whole or not at all."""

import codecs
import contextlib
import csv
import errno
import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, cast

import xxhash

from bert_attn_jax.errors import BertAttnError

# Hidden, so that a file left by a killed run is never taken for a result.
PARTIAL_PREFIX = ".partial-"

# Also after apostrophes, so that ours can be told from the text's own.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_EXTRA_FOR_PROTOCOL = {"gs": "gcs", "gcs": "gcs", "s3": "s3"}
# fsspec's clients would read up to 50 MB ahead of each small read.
_READ_AHEAD_BYTES = 2**20


class StorageError(BertAttnError, OSError):
    """A full disk, or an object store that can't be reached or won't let us in."""


class DamagedFile(BertAttnError):
    """A file that was cut short, or is otherwise not as it was written."""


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
            return bool(self._ask("exists", name))
        return Path(self.path, name).exists()

    def is_folder(self, name: str) -> bool:
        if self.is_remote:
            return bool(self._ask("isdir", name))
        return Path(self.path, name).is_dir()

    def names(self) -> list[str]:
        """What lies directly in the folder, sorted; nothing if there is no such folder."""
        try:
            if not self.is_remote:
                return sorted(os.listdir(self.path))
            paths = {path.rstrip("/") for path in self._ask("ls", "", detail=False)}
        except FileNotFoundError:
            return []
        # A folder that was made in a cloud console is an empty object, which lists itself.
        paths.discard(self.path.partition("://")[2])
        return sorted(path.rpartition("/")[2] for path in paths)

    def size(self, name: str) -> int:
        if self.is_remote:
            return int(self._ask("size", name))
        return Path(self.path, name).stat().st_size

    def open(self, name: str) -> IO[bytes]:
        if self.is_remote:
            return self._ask("open", name, mode="rb", block_size=_READ_AHEAD_BYTES)
        return Path(self.path, name).open("rb")

    def read_bytes(self, name: str) -> bytes:
        if self.is_remote:
            return self._ask("cat_file", name)
        return Path(self.path, name).read_bytes()

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read_bytes(name))
        except ValueError as error:
            raise DamagedFile(f"{self.path_of(name)} is damaged: {error}") from None

    @contextlib.contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        """A file to write, which takes its name only if the block ends without an error."""
        if self.is_remote:
            # An upload is all or nothing, whereas object stores have no atomic rename.
            scratch = Folder(tempfile.gettempdir())
            with scratch.explaining_faults(), tempfile.TemporaryDirectory() as parent:
                # Closed before it is sent, as Windows won't open a temporary file twice.
                with (staged := Path(parent, "staged")).open("w+b") as file:
                    yield file
                with self._reaching(name):
                    self._remote.put_file(str(staged), self.path_of(name))
            return
        target = Path(self.path, name)
        partial = target.with_name(f"{PARTIAL_PREFIX}{target.name}-{uuid.uuid4().hex[:8]}")
        try:
            with self.explaining_faults():
                target.parent.mkdir(parents=True, exist_ok=True)
                with partial.open("w+b") as file:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def remove_partial(self, is_ours: Callable[[str], bool]) -> None:
        """Removes what a killed process left of the files that only we may be writing now."""
        for name in [] if self.is_remote else self.names():
            meant = name.removeprefix(PARTIAL_PREFIX).rpartition("-")[0]
            if name.startswith(PARTIAL_PREFIX) and is_ours(meant):
                self.remove(name)

    def write_bytes(self, name: str, content: bytes) -> None:
        with self.create(name) as file:
            file.write(content)

    def write_text(self, name: str, text: str) -> None:
        self.write_bytes(name, text.encode("utf-8", "backslashreplace"))

    def write_json(self, name: str, value: Any, *, indent: int | None = None) -> None:
        """NumPy values become plain ones. NaN is refused: write None for what is undefined."""
        text = json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False, default=_plain)
        self.write_text(name, text + "\n")

    def write_csv(self, name: str, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
        """UTF-8. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
        with self.create(name) as file:
            writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
            writer.writerow(map(_inert, header))
            writer.writerows(map(_inert, row) for row in rows)

    def remove(self, name: str) -> None:
        """Removes a file, or a folder with all in it, if it is there."""
        if self.is_remote:
            # One by one, since `rm` would take a * or [ in the folder's name for a glob.
            with contextlib.suppress(FileNotFoundError), self._reaching(name):
                paths = self._ask("find", name) if self.is_folder(name) else [self.path_of(name)]
                with ThreadPoolExecutor(16) as pool:
                    list(pool.map(self._remote.rm_file, paths))
        elif (path := Path(self.path, name)).is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def remove_if_empty(self, name: str) -> None:
        if not self.is_remote:
            with contextlib.suppress(OSError):
                Path(self.path, name).rmdir()

    def rename(self, name: str, new_name: str) -> None:
        if self.is_remote:
            with self.open(name) as source, self.create(new_name) as target:
                shutil.copyfileobj(source, target)
            self.remove(name)
        else:
            Path(self.path, name).rename(Path(self.path, new_name))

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
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise StorageError(
                f"no room to write in {self}: {error.strerror}. Finished work is kept: make room,"
                " and run the same command again"
            ) from error

    def _ask(self, method: str, name: str, **options: Any) -> Any:
        with self._reaching(name):
            return getattr(self._remote, method)(self.path_of(name).rstrip("/"), **options)

    @contextlib.contextmanager
    def _reaching(self, name: str) -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except FileNotFoundError as error:
            raise FileNotFoundError(f"can't find {self.path_of(name)}: {error}") from error
        # Each protocol's client has error types of its own, for credentials above all.
        except Exception as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise StorageError(f"can't reach {self.path_of(name)}: {cause}") from error


class MirrorFolder(Folder):
    """A folder as seen by a process that computes the same files as the one that writes them."""

    @contextlib.contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as unwanted:
            yield unwanted

    def remove(self, name: str) -> None:
        pass


def _file_system(url: str) -> Any:
    import fsspec

    protocol = url.partition("://")[0]
    try:
        # Other processes write here too, so a remembered listing may be stale.
        return fsspec.filesystem(protocol, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        extra = _EXTRA_FOR_PROTOCOL.get(protocol)
        advice = f"install this project with its [{extra}] extra" if extra else str(error)
        raise BertAttnError(f"can't reach {url}: {advice}") from None


def _inert(cell: Any) -> Any:
    return "'" + cell if isinstance(cell, str) and _FORMULA.match(cell) else cell


def as_written(cell: Any) -> Any:
    """A CSV file's cell, without the apostrophe that `write_csv` may have put before it."""
    return cell[1:] if isinstance(cell, str) and cell[:1] == "'" and _FORMULA.match(cell) else cell


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} can't be written as JSON")


def checksum(file: IO[bytes]) -> str:
    """Of the whole file. It shows damage, and is fast enough not to slow the writing."""
    file.seek(0)
    return hashlib.file_digest(cast(Any, file), cast(Any, xxhash.xxh3_64)).hexdigest()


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
