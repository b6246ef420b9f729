"""What a run and its worker processes say to each other, over a pair of pipes.

The run sends a pass's setup, and then a packed chunk whenever the worker is free. While it has a
chunk, the worker gets one answer to each BATCH and each APPROVE, in order, and ends with DONE.
"""

import enum
import pickle
from typing import IO, Any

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
