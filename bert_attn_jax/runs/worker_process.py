"""The program of a worker process: it does whole chunks, and asks its run for the devices' part.

It is a module of its own, started anew, so the user's main script is never imported again.
"""

import contextlib
import ctypes
import os
import pickle
import signal
import sys
import traceback
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any

from bert_attn_jax.distributed.stopping import Stopped, stopping_on_signals
from bert_attn_jax.runs.chunk_work import BATCHES_AHEAD, fewer_collections, return_free_memory
from bert_attn_jax.runs.workers import GREETING, HungUp, Kind, receive, send

if TYPE_CHECKING:
    from bert_attn_jax.engine.batching import Batch, DeviceResults

_PR_SET_PDEATHSIG = 1


class _Run:
    """The process that started us."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def compute(self, batches: Iterable["Batch"]) -> Iterator[tuple["Batch", "DeviceResults"]]:
        """Each batch with its raw outputs."""
        waiting: deque[Batch] = deque()
        for batch in batches:
            send(self._outgoing, Kind.BATCH, batch.arrays)
            waiting.append(batch)
            if len(waiting) > BATCHES_AHEAD:
                yield waiting.popleft(), self._answer()
        while waiting:
            yield waiting.popleft(), self._answer()

    def advance(self, characters: float, pieces: int) -> None:
        send(self._outgoing, Kind.ADVANCE, (characters, pieces))

    def approve(self, sources: Collection[str]) -> None:
        send(self._outgoing, Kind.APPROVE, sources)
        self._answer()

    def _answer(self) -> Any:
        return receive(self._incoming)[1]


def _serve(incoming: IO[bytes], outgoing: IO[bytes]) -> None:
    run = _Run(incoming, outgoing)
    with stopping_on_signals(), fewer_collections():
        while True:
            kind, value = receive(incoming)
            if kind is Kind.SETUP:
                work, planner = pickle.loads(value)
                continue
            chunk = work.tokenize(value)
            record = work.write(chunk, run.compute(planner.batches(chunk.sequences)), run)
            send(outgoing, Kind.DONE, (chunk.number, record))
            del chunk
            return_free_memory()


def _portable(error: Exception) -> Exception:
    """The error itself if it survives pickling, with where it was raised as a note."""
    where = "In a worker process:\n" + "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(where)
    return error


def main() -> None:
    # Elsewhere, and if the run is gone already, our next message fails, and no file is saved
    # without one.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    outgoing = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    outgoing.write(GREETING)
    status = 1
    with contextlib.suppress(HungUp):
        try:
            _serve(sys.stdin.buffer, outgoing)
        except HungUp:
            raise
        except Stopped as stop:
            status = stop.exit_status
        except Exception as error:
            send(outgoing, Kind.FAILED, _portable(error))
    # Python would try to flush the pipe again, and spend a while freeing what JAX imported.
    os._exit(status)


if __name__ == "__main__":
    main()
