"""One input file as bytes, local or remote, compressed or not: read, hashed and watched."""

import contextlib
import functools
import hashlib
import io
import logging
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, cast

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder


class HashingReader(io.BufferedIOBase):
    """Hashes a file as it is read, so that its fingerprint costs no read of its own.

    It calls `at_end` with the size and SHA-256, if reading reaches the end and has left no gap.
    """

    def __init__(self, file: IO[bytes], at_end: Callable[[int, str], None]) -> None:
        self._file, self._at_end = file, at_end
        self._digest, self._hashed = hashlib.sha256(), 0

    def read(self, size: int | None = -1) -> bytes:
        size = -1 if size is None else size
        start, block = self._file.tell(), self._file.read(size)
        if start <= self._hashed <= start + len(block):
            self._digest.update(memoryview(block)[self._hashed - start :])
            self._hashed = start + len(block)
            if size < 0 or (size and not block):
                self._at_end(self._hashed, self._digest.hexdigest())
        return block

    read1 = read

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


_log = logging.getLogger(__name__)

STANDARD_INPUT = "<stdin>"

_GLANCE_BYTES = 1 << 16
# By fsspec's names. A pipe has no extension, and a browser unpacks x.gz without renaming it.
_COMPRESSION = re.compile(rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh\d(?:1AY&|\x17rE8))|(?P<xz>\xfd7zXZ)")


class Source:
    """`given` is the path as the user knows it, and `path` is where the bytes are.

    `name` is `given` for messages and records, where a byte that is not UTF-8 stands as \\xe9.
    """

    def __init__(self, given: str, path: str | None = None) -> None:
        self.given, self.path = given, path or given
        self.name = given.encode(errors="surrogateescape").decode(errors="backslashreplace")
        # The extension in lower case, leaving aside that of the compression.
        self.suffix = os.path.splitext(re.sub(r"\.(gz|gzip|bz2|xz)$", "", self.name.lower()))[1]
        self._fingerprint: dict[str, Any] = {}
        self._warnings: set[str] = set()

    @contextlib.contextmanager
    def stored(self) -> Iterator[IO[bytes]]:
        system, path = remote_path(self.path) if "://" in self.path else (None, self.path)
        try:
            with system.open(path, "rb") if system else open(path, "rb") as file:
                yield cast(IO[bytes], HashingReader(file, self._note_fingerprint))
        except OSError as error:
            raise BertAttnError(f"can't read {self.name}: {error.strerror or error}") from None

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, decompressed."""
        with self.stored() as file:
            compression = _COMPRESSION.match(file.read(8))
            file.seek(0)
            if not compression:
                yield file
                return
            from fsspec.compression import compr

            try:
                yield compr[compression.lastgroup](file, mode="rb")
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise BertAttnError(
                    f"{self.name} can't be decompressed ({error}). It is damaged or cut short:"
                    " fetch or compress it again"
                ) from None

    @functools.cached_property
    def start(self) -> bytes:
        """The first bytes of the content."""
        with self.open() as file:
            return file.read(512)

    @property
    def fingerprint(self) -> dict[str, Any]:
        """Reads the file only if nothing has yet read it from start to end."""
        if not self._fingerprint:
            with self.stored() as file:
                while file.read(1 << 20):
                    pass
        return self._fingerprint

    @functools.cached_property
    def glance(self) -> tuple[int, str]:
        """The size, and a hash of the start: enough to tell a wrong file without reading it."""
        with self.stored() as file:
            start = file.read(_GLANCE_BYTES)
            return file.seek(0, os.SEEK_END), hashlib.sha256(start).hexdigest()

    def warn(self, message: str, line: int | None = None) -> None:
        """Says it once, however often the file is read."""
        if message not in self._warnings:
            self._warnings.add(message)
            _log.warning("%s: %s", f"{self.name}:{line}" if line else self.name, message)

    def _note_fingerprint(self, size: int, sha256: str) -> None:
        self._fingerprint = {"path": self.name, "bytes": size, "sha256": sha256}


def remote_path(url: str) -> tuple[Any, str]:
    """The fsspec file system behind a URL, and the path within it."""
    import fsspec

    try:
        Folder(url)  # Says what to install if the protocol's package is missing.
        return fsspec.core.url_to_fs(url)
    except (ImportError, OSError, TypeError, ValueError) as error:
        raise BertAttnError(f"can't reach {url}: {error}") from None


class InputWatch:
    """Notices a local file that changes between being opened and the end of a run."""

    def __init__(self, sources: Iterable[Source]) -> None:
        # A sentence knows its file by `name`, and a corpus by `given`.
        self._seen = {
            name: (source.given, _state(source.given))
            for source in sources
            if os.path.isfile(source.given)
            for name in (source.name, source.given)
        }

    def require_unchanged(self, paths: Iterable[str]) -> None:
        for path in paths:
            if (seen := self._seen.get(path)) and _state(seen[0]) != seen[1]:
                raise BertAttnError(
                    f"{path} changed while it was being read. Put it back and run the command"
                    " again, or start anew with --overwrite"
                )


def _state(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(FileNotFoundError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    return None
