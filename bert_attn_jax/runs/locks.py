"""Keeps two processes from writing the same chunks, on a disk or in an object store.

A process puts up a lock file of its own, and then looks for a rival's. Of two that start together
at least one sees the other, so neither rename nor a conditional write is needed.

A dead holder's file must not count. On the holder's own machine, the kernel knows: it frees
`flock` at once. Elsewhere the file is a lease, which the holder keeps rewriting. It has lapsed
once it has been watched for `LEASE_SECONDS` without a change, so clocks need not agree.
"""

import contextlib
import functools
import hashlib
import logging
import os
import random
import re
import socket
import sys
import threading
import time
import uuid
from pathlib import Path
from typing import IO, Self

import portalocker
from portalocker import LockFlags

from bert_attn_jax.distributed.shares import EVERYTHING, Share
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder

logger = logging.getLogger(__name__)

LEASE_SECONDS = 30.0
_RENEWALS_PER_LEASE = 10
# Two that start together may both step back, so neither gives up at its first sight of the other.
_TRIES = 3
_NAME = re.compile(
    r"\.lock-(?P<scope>[\w.]+)-(?P<part>\d+)-of-(?P<parts>[1-9]\d*)"
    r"-(?P<run>\w*)-(?P<kernel>\w+)-\w+"
)
# In place of the kernel's name, where the holder has no `flock`.
_LEASE_ONLY = "lease"


class Busy(BertAttnError):
    def __init__(self, folder: Folder, holder: str) -> None:
        super().__init__(f"{folder} is being written by {holder}")


class Lock:
    """Held within a `with` block. Raises `Busy` if a rival holds it, unless told to wait.

    Locks in one folder and `scope` are rivals if their shares overlap or their `run` differs.
    """

    def __init__(
        self,
        folder: Folder,
        scope: str,
        share: Share = EVERYTHING,
        *,
        run: str = "",
        wait: bool = False,
    ) -> None:
        self._folder, self._scope, self._share, self._run = folder, scope, share, run
        self._wait = wait
        # Of the file that shows that we hold it.
        self.name = ""
        self._file: IO[bytes] | None = None
        self._held = contextlib.ExitStack()

    def __enter__(self) -> Self:
        chance, tries = random.SystemRandom(), 0
        while True:
            with contextlib.ExitStack() as attempt:
                self._put_up(attempt)
                rival = self._live_rival()
                # A rival that came before we had `flock` took us for dead, and removed our file.
                if rival is None and self._folder.exists(self.name):
                    self._held = attempt.pop_all()
                    return self
            tries += 1
            if rival is not None and tries >= _TRIES and not self._wait:
                raise Busy(self._folder, rival)
            if rival is not None and tries == 2 * _TRIES:
                logger.info("Waiting for %s, which is writing to %s", rival, self._folder)
            time.sleep(chance.random() * min(0.02 * 2 ** min(tries, 10), 3))

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def require_held(self) -> None:
        """To be called before a write: a process that was suspended may have lost its lease."""
        if not self._folder.exists(self.name):
            raise BertAttnError(
                f"this run has lost its lock on {self._folder}: the folder was removed, or another"
                " run took over while this one stalled. Run the same command again to continue"
            )

    def _put_up(self, attempt: contextlib.ExitStack) -> None:
        self._file = None
        if not self._folder.is_remote:
            self.name = self._new_name(_kernel())
            path = Path(self._folder.path_of(self.name))
            # It is closed before it is removed, as Windows removes no open file.
            attempt.callback(self._take_down, self.name)
            with self._folder.explaining_faults():
                path.parent.mkdir(parents=True, exist_ok=True)
                self._file = attempt.enter_context(path.open("xb", buffering=0))
            if _flock(self._file, wait=True) is None:
                attempt.close()
                self._file = None
        if self._file is None:
            self.name = self._new_name(_LEASE_ONLY)
            attempt.callback(self._take_down, self.name)
        self._write(0)
        stop = threading.Event()
        renewer = threading.Thread(target=self._renew, args=(stop,), name="lease", daemon=True)
        renewer.start()
        attempt.callback(renewer.join)
        attempt.callback(stop.set)

    def _new_name(self, kernel: str) -> str:
        share = f"{self._share.part}-of-{self._share.parts}"
        return f".lock-{self._scope}-{share}-{self._run}-{kernel}-{uuid.uuid4().hex[:12]}"

    def _take_down(self, name: str) -> None:
        # A file that stays behind does no harm, whereas this error could hide the real one.
        with contextlib.suppress(BertAttnError, OSError):
            self._folder.remove(name)

    def _write(self, renewal: int) -> None:
        content = f"process {os.getpid()} on {socket.gethostname()}\n{renewal}\n".encode()
        if self._file is None:
            self._folder.write_bytes(self.name, content)
            return
        with self._folder.explaining_faults():
            self._file.seek(0)
            self._file.write(content)
            if renewal:
                os.fsync(self._file.fileno())

    def _renew(self, stop: threading.Event) -> None:
        renewal = 0
        while not stop.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            renewal += 1
            # The next try may get through. If none does, `require_held` will tell.
            with contextlib.suppress(BertAttnError, OSError):
                if not self._folder.exists(self.name):
                    return
                self._write(renewal)

    def _live_rival(self) -> str | None:
        """Who holds a rival lock, if anyone does. Removes the locks of the dead."""
        leases = {}
        for name in self._folder.names():
            found = _NAME.fullmatch(name)
            if not found or name == self.name or found["scope"] != self._scope:
                continue
            share = Share(int(found["part"]), int(found["parts"]))
            if found["run"] == self._run and not share.overlaps(self._share):
                continue
            with contextlib.suppress(FileNotFoundError):
                content = self._folder.read_bytes(name)
                if self._file is None or found["kernel"] != _kernel():
                    leases[name] = content
                    continue
                with self._folder.open(name) as file:
                    if not _flock(file, wait=False):
                        return _holder(content)
                    self._folder.remove(name)
        return self._watch(leases)

    def _watch(self, leases: dict[str, bytes]) -> str | None:
        started, told = time.monotonic(), False
        # Ours is up meanwhile, so a rival may be watching us in turn: it will see us renew.
        while leases and (watched := time.monotonic() - started) < LEASE_SECONDS:
            if watched > LEASE_SECONDS / 4 and not told:
                logger.info("Waiting for a stopped run's lock on %s to lapse", self._folder)
                told = True
            time.sleep(LEASE_SECONDS / _RENEWALS_PER_LEASE / 6)
            for name, content in list(leases.items()):
                try:
                    if (now := self._folder.read_bytes(name)) != content:
                        return _holder(now)
                except FileNotFoundError:
                    del leases[name]
        for name in leases:
            self._folder.remove(name)
        return None


def _holder(content: bytes) -> str:
    return content.decode(errors="replace").partition("\n")[0] or "another process"


def _flock(file: IO[bytes], *, wait: bool) -> bool | None:
    """Whether we got it: to hold if `wait`, else to look. None if the file system has none."""
    # There, a lock would keep a rival from reading who holds it.
    if sys.platform == "win32":
        return None
    try:
        portalocker.lock(
            file, LockFlags.EXCLUSIVE if wait else LockFlags.SHARED | LockFlags.NON_BLOCKING
        )
    except portalocker.AlreadyLocked:
        return False
    except portalocker.LockException:
        return None
    return True


@functools.cache
def _kernel() -> str:
    """Containers on one machine have different host names, but share a boot id, and `flock`."""
    try:
        name = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    except OSError:
        name = socket.gethostname().encode()
    return hashlib.sha256(name).hexdigest()[:12]
