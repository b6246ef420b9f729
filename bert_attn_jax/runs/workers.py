"""Worker processes, as the run sees them. They do the host's work, and it feeds the devices.

They talk over a pair of pipes. The run sends a pass's setup, and then a packed chunk whenever the
worker is free. While it has a chunk, the worker gets one answer to each BATCH and each APPROVE, in
order, and ends with DONE.
"""

import contextlib
import enum
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import IO, Any, Self

from bert_attn_jax.distributed import hosts
from bert_attn_jax.engine.batching import BatchArrays, DeviceResults, Planner
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.runs.chunk_work import BATCHES_AHEAD, ChunkWork, Supervisor
from bert_attn_jax.runs.ledger import ChunkRecord

# A worker's first line. What comes before it was printed by a library as Python started.
GREETING = b"bert-attn worker\n"


class Kind(enum.Enum):
    # To a worker.
    SETUP = enum.auto()
    CHUNK = enum.auto()
    ANSWER = enum.auto()
    # From a worker.
    BATCH = enum.auto()
    ADVANCE = enum.auto()
    APPROVE = enum.auto()
    DONE = enum.auto()
    FAILED = enum.auto()


class HungUp(Exception):
    """The process at the other end has gone."""


def send(pipe: IO[bytes], kind: Kind, value: Any = None) -> None:
    try:
        pickle.dump((kind, value), pipe, pickle.HIGHEST_PROTOCOL)
        pipe.flush()
    except OSError as error:
        raise HungUp from error


def receive(pipe: IO[bytes]) -> tuple[Kind, Any]:
    try:
        return pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError) as error:
        raise HungUp from error


# Starts the devices on a batch's arrays. Any thread may call it.
Submit = Callable[[BatchArrays], Future[DeviceResults]]

# One tallies about a tenth of the tokens that a fast accelerator is expected to encode.
_FOR_EACH_DEVICE = 8
# A worker takes about as long to start as to do this much.
_FEWEST_CHARACTERS = 4_000_000
_SECONDS_BETWEEN_CHECKS = 0.25
_SECONDS_TO_TIDY = 5
_PIPE_BYTES = 2**20
_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    # The other workers have the other cores.
    "TOKENIZERS_PARALLELISM": "false",
}


def default_workers(
    platform: str, devices: int, chunks: int, characters: int, result_bytes: int
) -> int:
    """0 for a CPU, whose cores the model needs, and for work that is done before they start."""
    if platform == "cpu" or chunks <= 2 or characters < _FEWEST_CHARACTERS:
        return 0
    # Unlike os.cpu_count, it knows a scheduler's and a container's limits.
    from joblib import cpu_count

    # A worker's results wait for it in memory: those of the batches ahead, and of the one in hand.
    fitting = _host_bytes() // 2 // max((BATCHES_AHEAD + 2) * result_bytes, 1)
    count = min(cpu_count() - 1, _FOR_EACH_DEVICE * devices, fitting)
    # The devices would wait while a lone worker tokenizes.
    return count if count > 1 else 0


def _host_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class Workers:
    """Started when they are first needed, and ended with the `with` block or by any error."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._started: list[_Worker] = []
        self._events: queue.SimpleQueue[tuple[_Worker, Kind, Any]] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end()

    def run(
        self,
        work: ChunkWork,
        planner: Planner,
        chunks: Iterator[bytes],
        submit: Submit,
        supervisor: Supervisor,
        commit: Callable[[int, ChunkRecord], None],
    ) -> None:
        """Gives each packed chunk to whichever worker is free, and commits them as they end."""
        setup, busy = pickle.dumps((work, planner)), 0
        try:
            for place, packed in zip(range(self.count), chunks, strict=False):
                if place == len(self._started):
                    self._started.append(_Worker(self._events))
                self._started[place].begin(setup, submit)
                self._started[place].tell(Kind.CHUNK, packed)
                busy += 1
            while busy:
                worker, kind, value = self._next_event()
                if kind is Kind.FAILED:
                    raise worker.why_it_ended() if isinstance(value, HungUp) else value
                if kind is Kind.ADVANCE:
                    supervisor.advance(*value)
                elif kind is Kind.APPROVE:
                    supervisor.approve(value)
                    worker.tell(Kind.ANSWER, None)
                else:
                    if (following := next(chunks, None)) is None:
                        busy -= 1
                    else:
                        worker.tell(Kind.CHUNK, following)
                    commit(*value)
        except BaseException:
            self._end()
            raise

    def _next_event(self) -> tuple["_Worker", Kind, Any]:
        while True:
            hosts.check()
            with contextlib.suppress(queue.Empty):
                return self._events.get(timeout=_SECONDS_BETWEEN_CHECKS)

    def _end(self) -> None:
        ending, self._started, self._events = self._started, [], queue.SimpleQueue()
        with contextlib.ExitStack() as stack:
            for worker in ending:
                worker.terminate()
                stack.callback(worker.wait)


class _Worker:
    """One process, with a thread for each pipe, so that neither side ever waits to be heard."""

    def __init__(self, events: queue.SimpleQueue[tuple["_Worker", Kind, Any]]) -> None:
        self._events = events
        self._submit: Submit
        self._outbox: queue.SimpleQueue[tuple[Kind, Any] | None] = queue.SimpleQueue()
        self._is_ending = False
        self._process = _start([sys.executable, "-P", "-m", f"{__package__}.worker_process"])
        self._listener = threading.Thread(target=self._listen, name="from worker", daemon=True)
        self._speaker = threading.Thread(target=self._speak, name="to worker", daemon=True)
        self._listener.start()
        self._speaker.start()

    def begin(self, setup: bytes, submit: Submit) -> None:
        self._submit = submit
        self.tell(Kind.SETUP, setup)

    def tell(self, kind: Kind, value: Any) -> None:
        """A future is sent as its result."""
        self._outbox.put((kind, value))

    def terminate(self) -> None:
        """It removes its partial file, and exits."""
        self._is_ending = True
        self._process.terminate()

    def wait(self) -> None:
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_SECONDS_TO_TIDY)
        finally:
            self._process.kill()
            self._process.wait()
        self._listener.join()
        self._outbox.put(None)
        self._speaker.join()
        with contextlib.suppress(OSError):
            self._process.__exit__(None, None, None)

    def why_it_ended(self) -> BertAttnError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_TIDY)
        status = self._process.returncode
        if status is None:
            how = "stopped making sense"
        elif status < 0:
            how = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        else:
            how = f"ended with status {status}"
        return BertAttnError(
            f"worker process {self._process.pid} {how}. If memory ran out, lower --workers or"
            f" --chunk_size; --workers=0 needs no other process. {hosts.AGAIN}"
        )

    def _listen(self) -> None:
        assert self._process.stdout
        try:
            for line in self._process.stdout:
                sys.stderr.write(line.removesuffix(GREETING).decode(errors="replace"))
                if line.endswith(GREETING):
                    break
            while True:
                kind, value = receive(self._process.stdout)
                if kind is not Kind.BATCH:
                    self._events.put((self, kind, value))
                elif not self._is_ending:
                    self.tell(Kind.ANSWER, self._submit(value))
        except Exception as error:
            self._events.put((self, Kind.FAILED, error))

    def _speak(self) -> None:
        assert self._process.stdin
        is_heard = True
        for kind, value in iter(self._outbox.get, None):
            is_heard = is_heard and not self._is_ending
            try:
                if is_heard:
                    value = value.result() if isinstance(value, Future) else value
                    send(self._process.stdin, kind, value)
                elif isinstance(value, Future):
                    value.cancel()
            # The listener reports that, after whatever the worker said last.
            except HungUp:
                is_heard = False
            except Exception as error:
                is_heard = False
                self._events.put((self, Kind.FAILED, error))


def _start(command: Sequence[str]) -> subprocess.Popen[bytes]:
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ENVIRONMENT | {"PYTHONPATH": path},
            # Ctrl-C is for the run, which then ends its workers.
            start_new_session=True,
        )
    except OSError as error:
        raise BertAttnError(f"can't start a worker process: {error}. Pass --workers=0") from error
    if sys.platform == "linux":
        import fcntl

        # Only for speed, and the kernel limits what one user may have of them.
        with contextlib.suppress(OSError):
            for pipe in filter(None, (process.stdin, process.stdout)):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return process
