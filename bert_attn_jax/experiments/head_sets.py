"""Sets of heads to remove, each as a grid that is true for its heads."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.numbering import head_name, listed, parse_head

HeadSet = Bool[np.ndarray, "layer head"]
HeadSets = Bool[np.ndarray, "set layer head"]

_PRUNING_STEPS = 10
_RANDOM_ORDERS = 3


def each_head_alone(layers: int, heads: int) -> HeadSets:
    return np.eye(layers * heads, dtype=bool).reshape(-1, layers, heads)


def named_set(names: str | Sequence[str], layers: int, heads: int) -> HeadSet:
    chosen = np.zeros((layers, heads), bool)
    for name in listed(names):
        chosen[parse_head(name, layers, heads)] = True
    if not chosen.any():
        raise BertAttnError("--remove is empty: name heads such as 8-10,9-6, or leave it out")
    return chosen


def names_of(chosen: HeadSet) -> list[str]:
    return [head_name(layer, head) for layer, head in np.argwhere(chosen).tolist()]


def random_sets(named: HeadSet, count: int, seed: int) -> HeadSets:
    """Distinct other sets with as many heads in each layer; all of them, if there are so few.

    They may share heads with the named set, which is then one draw like any other.
    """
    count = min(count, math.prod(math.comb(len(row), int(row.sum())) for row in named) - 1)
    random, found = np.random.default_rng([seed, 1]), {named.tobytes(): named}
    while len(found) <= count:
        drawn = random.permuted(named, axis=1)
        found.setdefault(drawn.tobytes(), drawn)
    return np.stack(list(found.values()))[1:]


def pruning_sizes(heads: int) -> list[int]:
    """How many of so many heads are gone at each step: none, a tenth, and so on to all."""
    sizes = (math.floor(heads * step / _PRUNING_STEPS + 0.5) for step in range(_PRUNING_STEPS + 1))
    return [size for size, _ in itertools.groupby(sizes)]


def pruned_further(
    removed: HeadSet, importance: Float[np.ndarray, "layer head"], size: int
) -> HeadSet:
    """With the least important of the other heads, up to this size. Ties go to the first head."""
    order = np.argsort(np.where(removed, -np.inf, importance), axis=None, kind="stable")
    return (np.argsort(order) < size).reshape(removed.shape)


def pruned_at_random(layers: int, heads: int, size: int, seed: int) -> HeadSets:
    """The first heads of some random orders, which are the same at every size."""
    random = np.random.default_rng([seed, 2])
    ranks = np.stack([random.permutation(layers * heads) for _ in range(_RANDOM_ORDERS)])
    return (ranks < size).reshape(-1, layers, heads)
