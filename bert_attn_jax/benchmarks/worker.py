"""A process of its own for each library, so that none takes another's threads or memory."""

import contextlib
import importlib
import os
import pickle
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from bert_attn_jax.errors import BertAttnError

_LOG_LINES = 8


class Worker:
    """Makes objects in a new process, and calls their methods there."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | dict(environment),
        )

    def make(self, name: str, maker: str, arguments: Mapping[str, Any]) -> float:
        """Returns the seconds that it took, imports included."""
        return self._ask(name, "make", (maker, arguments))[1]

    def call(self, name: str, method: str) -> Any:
        return self._ask(name, method, ())[0]

    def time(self, name: str, method: str) -> float:
        return self._ask(name, method, ())[1]

    def peak_bytes(self) -> int | None:
        return self._ask("", "peak_bytes", ())[0]

    def _ask(self, name: str, method: str, arguments: tuple[Any, ...]) -> tuple[Any, float]:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump((name, method, arguments), self._process.stdin)
            self._process.stdin.flush()
            failure, value, seconds = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            self._log.seek(0)
            last = self._log.read().decode(errors="replace").splitlines()[-_LOG_LINES:]
            failure = "\n".join([f"{name} ended with status {self._process.wait()}", *last])
        if failure:
            raise BertAttnError(failure)
        return value, seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError):
            self._process.communicate()
        self._log.close()


def peak_bytes(process: int | str = "self") -> int | None:
    """The most memory that a running process has held, on Linux.

    getrusage won't do, since a process inherits the figure of the one that started it.
    """
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{process}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return None


def _serve() -> None:
    # Libraries print, and that must not get among the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    made: dict[str, Any] = {}
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        name, method, arguments = pickle.load(sys.stdin.buffer)
        failure, value, start = "", None, time.perf_counter()
        try:
            if method == "make":
                module, _, maker = arguments[0].partition(":")
                found = getattr(importlib.import_module(f"{__package__}.{module}"), maker)
                made[name] = found(**arguments[1])
            else:
                value = getattr(made[name], method)() if name else peak_bytes()
        except BertAttnError as error:
            failure = str(error)
        except Exception:
            failure = f"{name} failed:\n{traceback.format_exc()}"
        pickle.dump((failure, value, time.perf_counter() - start), replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
