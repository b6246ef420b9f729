"""One input file as bytes: local or remote, compressed or not, or a copy of a pipe."""

import bz2
import contextlib
import functools
import gzip
import hashlib
import lzma
import os
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from typing import IO, Any, cast

from bert_attn_jax.corpora.hashing import HashingReader
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder

STANDARD_INPUT = "<stdin>"

_GLANCE_BYTES = 1 << 16
_COMPRESSIONS: tuple[tuple[re.Pattern[bytes], Any], ...] = (
    (re.compile(rb"\x1f\x8b"), gzip),
    (re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)"), bz2),
    (re.compile(rb"\xfd7zXZ\x00"), lzma),
)


class NotACorpus(BertAttnError):
    """A file of another kind: refused when it is named, passed over when found in a folder."""

    def __init__(self, name: str, kind: str, advice: str) -> None:
        super().__init__(f"{name} is {kind}. {advice}")
        self.kind = kind


class Source:
    """`name` is what messages and records show; `path` is where the bytes are."""

    def __init__(self, name: str, path: str | None = None) -> None:
        self.name = name
        self.path = path or name
        self._fingerprint: dict[str, Any] = {}

    @property
    def suffix(self) -> str:
        """The extension in lower case, leaving aside that of the compression."""
        name = re.sub(r"\.(gz|gzip|bz2|xz)$", "", self.name.lower())
        return os.path.splitext(name)[1]

    @contextlib.contextmanager
    def stored(self) -> Iterator[IO[bytes]]:
        try:
            with _open_remote(self.path) if "://" in self.path else open(self.path, "rb") as file:
                yield cast(IO[bytes], HashingReader(file, self._note_fingerprint))
        except OSError as error:
            raise BertAttnError(f"can't read {self.name}: {error.strerror or error}") from None

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, decompressed if its first bytes call for that."""
        with self.stored() as file:
            start = file.read(10)
            file.seek(0)
            module = next((m for magic, m in _COMPRESSIONS if magic.match(start)), None)
            if module is None:
                yield file
                return
            try:
                with module.open(file, "rb") as content:
                    yield cast(IO[bytes], content)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise BertAttnError(
                    f"{self.name} can't be decompressed ({error}). It is damaged or cut short:"
                    " fetch or compress it again"
                ) from None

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


def _open_remote(url: str) -> IO[bytes]:
    system, path = remote_path(url)
    return system.open(path, "rb")


def spooled(name: str, pipe: IO[bytes]) -> Source:
    """Copies a pipe to a temporary file, since a run reads its corpus more than once."""
    handle, path = tempfile.mkstemp(prefix="bert-attn-input-")
    source = Source(name, path)
    weakref.finalize(source, _remove, path, os.getpid())
    try:
        with os.fdopen(handle, "wb") as copy:
            shutil.copyfileobj(pipe, copy)
    except OSError as error:
        raise BertAttnError(
            f"can't copy {name} to {os.path.dirname(path)}: {error.strerror or error}."
            " Set TMPDIR to a folder with room, or name a file"
        ) from None
    return source


def standard_input() -> Source:
    if sys.stdin is None or sys.stdin.isatty():
        raise BertAttnError("- stands for standard input, but nothing is piped in")
    return _spooled_once(sys.stdin.buffer)


@functools.lru_cache(maxsize=1)
def _spooled_once(pipe: IO[bytes]) -> Source:
    return spooled(STANDARD_INPUT, pipe)


def _remove(path: str, owner: int) -> None:
    # A forked worker that exits must leave the copy to its parent.
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            os.unlink(path)
