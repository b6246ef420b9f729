"""What is timed, how a case is described, and the inputs and answers that both sides share."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from bert_attn_jax.benchmarks.workload import checked_positions

Answer = dict[str, np.ndarray]


class Contender:
    """Loads what it needs when it is made. It lives in a worker process."""

    # The folder that a run writes, if it writes one.
    output: Path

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
        if hasattr(self, "output"):
            shutil.rmtree(self.output, ignore_errors=True)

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
    # For a case whose runs take minutes.
    most_repeats: int | None = None


SURFACE_STATISTICS = ("previous", "self", "next", "cls", "sep", "punctuation", "entropy")
# A peer writes one file of float16 values, and one of each input's start and end in it.
PEER_VALUES = "attention.float16"
PEER_INDEX = "index.npy"


def random_maps(inputs: int, heads: int, length: int) -> Float[np.ndarray, "input head i j"]:
    scores = np.random.default_rng(0).standard_normal((inputs, heads, length, length), np.float32)
    weights = np.exp(3 * scores)
    return weights / weights.sum(axis=-1, keepdims=True)


def random_projection(rank: int, dim: int) -> Float[np.ndarray, "rank dim"]:
    return np.random.default_rng(0).uniform(-0.05, 0.05, (rank, dim)).astype(np.float32)


def stored_answer(folder: Path) -> Answer:
    from bert_attn_jax.store.store import open_store

    store = open_store(folder)
    return _attention_answer(len(store), lambda position: store[position].attention)


def peer_answer(folder: Path) -> Answer:
    values, index = np.memmap(folder / PEER_VALUES, np.float16, "r"), np.load(folder / PEER_INDEX)
    return _attention_answer(len(index), lambda position: values[slice(*index[position])])


def _attention_answer(count: int, read: Callable[[int], np.ndarray]) -> Answer:
    return {"attention": np.concatenate([read(at).ravel() for at in checked_positions(count)])}
