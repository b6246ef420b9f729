"""What is timed, and how a case is described."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Answer = dict[str, np.ndarray]


class Contender:
    """Loads what it needs when it is made. It lives in a worker process."""

    def warm_up(self) -> None:
        """Compiles or tunes, and does at least the work that `answer` looks at."""
        self.run()

    def run(self) -> None:
        """The timed work, to its very end."""
        raise NotImplementedError

    def answer(self) -> Answer:
        """Some of the last run's output, to compare with the other contenders'."""
        return {}

    def tidy(self) -> None:
        """Removes the last run's output. It is not timed."""

    def details(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class Entry:
    """A contender in a case. `maker` is "module:Class" within this package."""

    name: str
    maker: str
    arguments: Mapping[str, Any]
    # Real tokens, or whatever `unit` says, in one run.
    work: float
    unit: str = "tokens"
    # Entries with the same worker share a process, as only one may hold a TPU.
    worker: str = "jax"


@dataclass(frozen=True)
class Ratio:
    """How many times as fast `of` is as the fastest of `to`. Aims are for BERT-base on a CPU."""

    name: str
    of: str
    to: tuple[str, ...]
    aim: float | None = None
    # For entries whose work is in different units: what one unit of `of` is worth.
    scale: float = 1
    # Whether the aim is to stay under that figure, not to reach it.
    at_most: bool = False
    # Where the aim holds, if not everywhere.
    note: str = ""


@dataclass(frozen=True)
class Case:
    title: str
    # Every later entry's answer is compared with the first one's.
    entries: tuple[Entry, ...]
    ratios: tuple[Ratio, ...] = ()
    # The largest difference allowed in each part of an answer.
    tolerances: Mapping[str, float] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
