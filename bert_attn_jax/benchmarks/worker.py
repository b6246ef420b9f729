"""A process of its own for each library, so that none takes another's threads or memory."""

import contextlib
import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from bert_attn_jax.errors import BertAttnError

_LOG_LINES = 8


class Worker:
    """Makes objects in a new process, and calls their methods there.

    After `seconds`, if given, the process is ended together with all that it has started.
    """

    def __init__(self, environment: Mapping[str, str], seconds: float | None = None) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | dict(environment),
            start_new_session=seconds is not None,
        )
        self._is_late = False
        self._timer = None if seconds is None else threading.Timer(seconds, self._time_out)
        if self._timer:
            self._timer.start()

    def run(self, function: str, **arguments: Any) -> Any:
        """Calls "module:function" within this package."""
        return self._ask(function, "call", (function, arguments))[0]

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
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            self._log.seek(0)
            last = self._log.read().decode(errors="replace").splitlines()[-_LOG_LINES:]
            failure = "\n".join([f"{name} ended with status {self._process.wait()}", *last])
        if failure:
            raise BertAttnError("it ran out of time" if self._is_late else failure)
        return value, seconds

    def _time_out(self) -> None:
        self._is_late = True
        self._kill_group()

    def _kill_group(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
            self._kill_group()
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


def _call(function: str, arguments: Mapping[str, Any]) -> Any:
    module, _, name = function.partition(":")
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)(**arguments)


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
                made[name] = _call(*arguments)
            elif method == "call":
                value = _call(*arguments)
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
