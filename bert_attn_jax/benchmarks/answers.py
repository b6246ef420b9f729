"""What both sides of a comparison share: made-up inputs, and how an answer is laid out."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from jaxtyping import Float

from bert_attn_jax.benchmarks.contender import Answer
from bert_attn_jax.benchmarks.workload import checked_positions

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
