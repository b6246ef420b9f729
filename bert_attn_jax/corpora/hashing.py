"""Hashes a file as it is read, so that its fingerprint costs no read of its own."""

import hashlib
import io
from collections.abc import Callable
from typing import IO


class HashingReader(io.BufferedIOBase):
    """Calls `at_end` with the size and SHA-256, if reading reaches the end and has left no gap."""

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
