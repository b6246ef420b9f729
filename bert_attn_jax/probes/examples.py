"""Ragged training examples, read on demand, and the padded batches that they are planned into."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

# Very long examples go into smaller batches, so that no array has more numbers than this.
MOST_NUMBERS_IN_A_BATCH = 2**26
# However small the corpus, compiling a shape costs as much as padding with this many numbers.
LEAST_COMPILE_COST = 2.0**20
_ALIGNMENT = 64


class Field(NamedTuple):
    """One array of every example. `read(index)` gives it unpadded.

    Along `ragged_axes` it has the example's size, give or take a constant, and is padded at the
    end with zeros.
    """

    read: Callable[[int], np.ndarray]
    ragged_axes: tuple[int, ...] = (0,)


class Minibatch(NamedTuple):
    """The examples at `indices`, to be laid out in `slots` rows of size `width`."""

    indices: Int[np.ndarray, " example"]
    slots: int
    width: int


@dataclass(frozen=True, eq=False)
class Examples:
    """Example i has `sizes[i]` items: a sentence's words, say, or a lemma's occurrences."""

    sizes: Int[np.ndarray, " example"]
    fields: Mapping[str, Field]

    def __len__(self) -> int:
        return len(self.sizes)

    def plan(self, batch_size: int, compile_cost: float) -> "Bucketing":
        """Batches of similar size, padded to a few widths.

        A further width is used where it saves more than `compile_cost` of a pass in padding.
        """
        sizes = np.sort(self.sizes)
        # The largest field, not their sum, so that adding probes to a run changes no batch.
        numbers = np.max([self._numbers(name, sizes) for name in self.fields], axis=0)
        ends, start = [], 0
        while start < len(sizes):
            needed = numbers[start : start + batch_size]
            fits = needed * np.arange(1, len(needed) + 1) <= MOST_NUMBERS_IN_A_BATCH
            start += max(int(fits.sum()), 1)
            ends.append(start)
        last = np.array(ends) - 1
        counts = np.diff([0, *ends])
        penalty = max(compile_cost * float(numbers.sum()), LEAST_COMPILE_COST)
        widths = _cheapest_widths(sizes[last], numbers[last], counts, penalty)
        slots = {width: int(counts[widths == width].max()) for width in set(widths.tolist())}
        return Bucketing(self.sizes, tuple(ends), tuple((slots[w], w) for w in widths.tolist()))

    def padded(
        self, names: Iterable[str], indices: Int[np.ndarray, " slot"], width: int
    ) -> dict[str, np.ndarray]:
        """The named fields of these examples, stacked, and a `mask` that is true on real items."""
        arrays = {"mask": np.arange(width)[None, :] < self.sizes[indices][:, None]}
        for name in names:
            read, ragged_axes = self.fields[name]
            shape, dtype = self._layouts[name]
            shape = tuple(n + width if axis in ragged_axes else n for axis, n in enumerate(shape))
            stacked = arrays[name] = _aligned_empty((len(indices), *shape), dtype)
            for slot, index in enumerate(indices.tolist()):
                values = read(index)
                if values.shape == shape:
                    stacked[slot] = values
                elif ragged_axes == (0,):
                    stacked[slot, : len(values)] = values
                    stacked[slot, len(values) :] = 0
                else:
                    stacked[slot] = 0
                    stacked[slot][tuple(map(slice, values.shape))] = values
        return arrays

    @functools.cached_property
    def _layouts(self) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
        """Each field's shape for an example of size 0, and its type."""
        layouts = {}
        for name, (read, ragged_axes) in self.fields.items():
            first, size = read(0), int(self.sizes[0])
            shape = tuple(n - size * (axis in ragged_axes) for axis, n in enumerate(first.shape))
            layouts[name] = shape, first.dtype
        return layouts

    def _numbers(self, name: str, sizes: Int[np.ndarray, " example"]) -> np.ndarray:
        numbers = np.ones(len(sizes))
        for axis, n in enumerate(self._layouts[name][0]):
            numbers *= n + sizes * (axis in self.fields[name].ragged_axes)
        return numbers


@dataclass(frozen=True, eq=False)
class Bucketing:
    """Where the examples, sorted by size, are cut into batches, and each batch's (slots, width)."""

    sizes: Int[np.ndarray, " example"]
    ends: tuple[int, ...]
    shapes: tuple[tuple[int, int], ...]

    def __len__(self) -> int:
        return len(self.ends)

    def in_order(self) -> list[Minibatch]:
        return self._cut(np.argsort(self.sizes, kind="stable"))

    def shuffled(self, seed: int, epoch: int) -> list[Minibatch]:
        """Examples of equal size mix afresh, and so does the order of the batches."""
        random = np.random.default_rng([seed, epoch])
        batches = self._cut(np.lexsort((random.random(len(self.sizes)), self.sizes)))
        return [batches[index] for index in random.permutation(len(batches))]

    def _cut(self, order: Int[np.ndarray, " example"]) -> list[Minibatch]:
        parts = np.split(order, self.ends[:-1])
        return [Minibatch(part, *shape) for part, shape in zip(parts, self.shapes, strict=True)]


def _cheapest_widths(
    sizes: Int[np.ndarray, " batch"],
    numbers: np.ndarray,
    counts: Int[np.ndarray, " batch"],
    penalty: float,
) -> Int[np.ndarray, " batch"]:
    """For batches of rising size, minimises padded numbers + penalty × distinct widths."""
    distinct, first = np.unique(sizes, return_index=True)
    before = np.concatenate([[0], np.cumsum(np.add.reduceat(counts, first))])
    cost = np.zeros(len(distinct) + 1)
    group_start = np.zeros(len(distinct) + 1, int)
    for end in range(1, len(distinct) + 1):
        options = cost[:end] + (before[end] - before[:end]) * numbers[first[end - 1]] + penalty
        group_start[end], cost[end] = options.argmin(), options.min()
    chosen, end = [], len(distinct)
    while end:
        chosen.append(distinct[end - 1])
        end = group_start[end]
    widths = np.array(chosen[::-1])
    return widths[np.searchsorted(widths, sizes)]


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    # JAX on a CPU uses an aligned array where it lies, and copies any other.
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)
