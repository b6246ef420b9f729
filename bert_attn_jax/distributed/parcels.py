"""Hands values that are too large for a message from a job's first process to the others.

Each gets a hidden file in the folder that they share, and its SHA-256 through the coordinator. So
nothing that somebody else put in that folder is ever unpickled. The files hold users' text, and
stay only until all have fetched theirs.
"""

import hashlib
import pickle
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable
from typing import IO, Any, TypeVar

from bert_attn_jax.distributed import hosts
from bert_attn_jax.distributed.shares import Share
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder

Value = TypeVar("Value")

_BLOCK_BYTES = 2**24
_NAME = re.compile(r"\.parcel-(?P<scope>\w+)-(?P<part>\d+)-of-(?P<parts>[1-9]\d*)-")


class Parcels:
    """For the job that holds the locks on `share` of the chunks in `scope`."""

    def __init__(self, folder: Folder, scope: str, share: Share) -> None:
        self._folder, self._scope, self._share = folder, scope, share

    def hand_out(
        self, values_for: Callable[[int], Iterable[Any]], receive: Callable[[Any], None]
    ) -> None:
        """Each other process is given, one by one, the first's `values_for` its index.

        All must call this.
        """
        names: list[str] = []
        digests: list[str] = []
        try:
            for process in range(1, hosts.count()) if hosts.is_first() else ():
                share = f"{self._share.part}-of-{self._share.parts}"
                # A network file system might remember an earlier file of the same name.
                names.append(f".parcel-{self._scope}-{share}-{uuid.uuid4().hex[:12]}")
                digests.append(self._write(names[-1], values_for(process)))
            sent = hosts.gather(list(zip(names, digests, strict=True)))[0]
            if not hosts.is_first():
                self._read(*sent[hosts.index() - 1], receive=receive)
            hosts.gather()
        finally:
            for name in names:
                self._folder.remove(name)

    def from_first(self, make: Callable[[], Value]) -> Value:
        """What `make` returns in the first process, which alone calls it. All must call this."""
        made = [make()] if hosts.is_first() else []
        self.hand_out(lambda _: made, made.append)
        return made[0]

    def remove_stale(self) -> None:
        """Removes what a killed job left, whole or partial. Other shards' parcels stay."""
        for name in self._folder.names():
            found = _NAME.search(name) if name.startswith(".") else None
            if found and found["scope"] == self._scope:
                theirs = Share(int(found["part"]), int(found["parts"]))
                if theirs.overlaps(self._share):
                    self._folder.remove(name)

    def _write(self, name: str, values: Iterable[Any]) -> str:
        digest = hashlib.sha256()
        with self._folder.create(name) as file:
            for value in values:
                hosts.check()
                content = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
                digest.update(content)
                file.write(content)
        return digest.hexdigest()

    def _read(self, name: str, expected: str, *, receive: Callable[[Any], None]) -> None:
        hosts.wait_to_see(lambda: name in self._folder.names(), self._folder)
        # From a copy of our own, which can't change after it has been checked.
        with Folder(tempfile.gettempdir()).explaining_faults(), tempfile.TemporaryFile() as copy:
            if self._fetch(name, copy) != expected:
                raise BertAttnError(
                    f"{self._folder.path_of(name)} is not what process 0 wrote: it was damaged or"
                    f" changed on the way. {hosts.AGAIN}"
                )
            size = copy.tell()
            copy.seek(0)
            while copy.tell() < size:
                receive(pickle.load(copy))

    def _fetch(self, name: str, copy: IO[bytes]) -> str:
        digest = hashlib.sha256()
        with self._folder.open(name) as file:
            while block := file.read(_BLOCK_BYTES):
                hosts.check()
                digest.update(block)
                copy.write(block)
        return digest.hexdigest()
