"""The host's side of a batch: inputs to arrays, and the device's results back to each input's.

None of it touches a device, so another process can do it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bert_attn_jax.engine.places import Places
from bert_attn_jax.engine.planning import Budget, Members, Shape, plan_batches
from bert_attn_jax.engine.reducer import Bin, Outputs, Reducer
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.tokenization.encoded import Encoded


class Buffer(NamedTuple):
    """The pieces as the dense layers take them."""

    ids: Int[Any, " buffer"]
    positions: Int[Any, " buffer"]
    segments: Int[Any, " buffer"]
    # For gradients: the id to predict, and its weight in the loss, which is 0 for most pieces.
    targets: Int[Any, " buffer"]
    target_weights: Float[Any, " buffer"]


class Packing(NamedTuple):
    """The pieces as attention and the reducers take them."""

    bins: Bin
    # For each reducer.
    labels: tuple[Mapping[str, Any], ...]
    # Each place's piece in the buffer, and each piece's place. None if the buffer is the bins.
    spread: Int[Any, "bin length"] | None
    places: Int[Any, " buffer"] | None


class BatchArrays(NamedTuple):
    """On the host, every array has a first axis along the devices."""

    buffer: Buffer
    packing: Packing
    # By a reducer's place, its wanted cells, counted through all bins. Zeros fill each up.
    wanted: Mapping[int, Int[Any, " cell"]]


class DeviceResults(NamedTuple):
    # For each reducer and each name, one array of wanted cells, or one from each layer.
    found: tuple[dict[str, list[np.ndarray]], ...]
    is_finite: Bool[np.ndarray, " device"]


class BatchResult(NamedTuple):
    sequences: list[Encoded]
    # For each reducer.
    outputs: tuple[Outputs, ...]


@dataclass(frozen=True)
class Batch:
    sequences: list[Encoded]
    reducers: tuple[Reducer, ...]
    shape: Shape
    places: Places
    arrays: BatchArrays

    @property
    def positions(self) -> int:
        """All that the dense layers work on, padding included."""
        return self.arrays.buffer.ids.size

    def result(self, results: DeviceResults) -> BatchResult:
        if not results.is_finite.all():
            where = self.sequences[0].sentence.where
            raise BertAttnError(
                f"the model gave NaN or infinity in the batch of {where}."
                " Its weights may be damaged, or training may have diverged"
            )
        each = zip(self.reducers, results.found, strict=True)
        return BatchResult(
            self.sequences, tuple(r.collect(found, self.places) for r, found in each)
        )


@dataclass(frozen=True)
class Planner:
    """Made by `Engine.planner`, and good until the engine shrinks its batches."""

    reducers: tuple[Reducer, ...]
    budget: Budget

    def batches(self, sequences: Sequence[Encoded]) -> Iterator[Batch]:
        """The longest inputs come first."""
        for shape, members in plan_batches([len(one.ids) for one in sequences], self.budget):
            yield lay_out(sequences, members, shape, self.reducers, self.budget.platform)


def lay_out(
    inputs: Sequence[Encoded],
    members: Members,
    shape: Shape,
    reducers: tuple[Reducer, ...],
    platform: str,
) -> Batch:
    devices = len(members)
    sequences = [inputs[one] for share in members for held in share for one in held]
    places = _places(sequences, members, shape)

    # From here on, an array has an entry for each real piece, or for each row, of all devices.
    owner = np.repeat(np.arange(len(sequences)), places.lengths)
    firsts = np.cumsum(places.lengths) - places.lengths
    positions = np.arange(len(owner)) - firsts[owner]
    starts = (places.devices * shape.bins + places.bins) * shape.length + places.starts
    in_bins = in_buffer = starts[owner] + positions
    if not shape.in_place:
        before = firsts[np.searchsorted(places.devices, places.devices)]
        in_buffer = (places.devices * shape.buffer + firsts - before)[owner] + positions

    def buffered(values: np.ndarray, dtype: type = np.int32) -> np.ndarray:
        array: np.ndarray = np.zeros(devices * shape.buffer, dtype)
        array[in_buffer] = values
        return array.reshape(devices, shape.buffer)

    def binned(values: np.ndarray, filler: int = 0, at: np.ndarray = in_bins) -> Any:
        dtype = np.int32 if values.dtype == np.int64 else values.dtype
        array = np.full(devices * shape.bins * shape.length, filler, dtype)
        array[at] = values
        return array.reshape(devices, shape.bins, shape.length)

    def joined(lists: Iterator[Sequence[int]]) -> np.ndarray:
        return np.fromiter(chain.from_iterable(lists), np.int32)

    ids, row_sizes = joined(s.ids for s in sequences), joined(s.row_sizes for s in sequences)
    rows = np.repeat(np.arange(len(row_sizes)), row_sizes)
    is_special = _is_special_row(sequences, places.rows)[rows]
    rows -= rows[firsts][owner]
    targets = weights = np.zeros(1)
    if any(s.targets for s in sequences):
        given = joined(s.targets or [-1] * len(s.ids) for s in sequences)
        counts = np.bincount(owner[given >= 0], minlength=len(sequences))
        targets, weights = np.maximum(given, 0), (given >= 0) / np.maximum(counts, 1)[owner]
    lengths: Any = np.zeros((devices, shape.bins, shape.slots), np.int32)
    lengths[places.devices, places.bins, places.slots] = places.lengths

    def labels(reducer: Reducer) -> dict[str, np.ndarray]:
        each = list(map(reducer.labels, sequences))
        return {name: binned(np.concatenate([one[name] for one in each])) for name in each[0]}

    buffer = Buffer(
        ids=buffered(ids),
        positions=buffered(positions),
        segments=buffered(positions >= np.array([s.ones_from for s in sequences])[owner]),
        targets=buffered(targets),
        target_weights=buffered(weights, np.float32),
    )
    bins = Bin(
        ids=binned(ids),
        positions=binned(positions),
        slot_of_piece=binned(places.slots[owner], -1),
        row_of_piece=binned(places.starts[owner] + rows, -1),
        is_special=binned(is_special),
        is_word=binned(~is_special, at=in_bins - positions + rows),
        lengths=lengths,
        opening=sequences[0].opening,
        platform=platform,
    )
    packing = Packing(
        bins,
        tuple(map(labels, reducers)),
        spread=None if shape.in_place else binned(in_buffer % shape.buffer),
        places=None if shape.in_place else buffered(in_bins % (shape.bins * shape.length)),
    )
    masks = (reducer.wanted(bins) for reducer in reducers)
    wanted = {at: _numbers(mask, shape) for at, mask in enumerate(masks) if mask is not None}
    return Batch(sequences, reducers, shape, places, BatchArrays(buffer, packing, wanted))


def _is_special_row(
    sequences: Sequence[Encoded], rows: Int[np.ndarray, " input"]
) -> Bool[np.ndarray, " row"]:
    """`Encoded.special_rows` for all inputs at once. Runs of special tokens and words alternate."""
    opening, first, separators, words = np.array(
        [
            [s.opening for s in sequences],
            [s.first_segment_words for s in sequences],
            [s.separators for s in sequences],
            [len(s.words) for s in sequences],
        ]
    )
    runs = np.array(
        [opening, first, separators, words - first, rows - opening - separators - words]
    )
    return np.tile([True, False, True, False, True], len(rows)).repeat(runs.T.ravel())


def _numbers(mask: Bool[np.ndarray, "device *cell"], shape: Shape) -> Int[np.ndarray, "device n"]:
    """Each size is compiled, so there are few: one on a CPU, and else up to four."""
    each, size = [np.flatnonzero(share) for share in mask], mask[0].size
    if shape.in_place:
        size = next(size // part for part in (8, 4, 2, 1) if size // part >= max(map(len, each)))
    return np.stack([np.pad(one, (0, size - len(one))) for one in each]).astype(np.int32)


def _places(sequences: Sequence[Encoded], members: Members, shape: Shape) -> Places:
    numbers = [d * shape.bins + n for d, share in enumerate(members) for n in range(len(share))]
    bins = np.repeat(numbers, [len(held) for share in members for held in share])
    lengths = np.array([len(sequence.ids) for sequence in sequences])
    first_in_bin, before = np.searchsorted(bins, bins), np.cumsum(lengths) - lengths
    slots, starts = np.arange(len(bins)) - first_in_bin, before - before[first_in_bin]
    rows = np.array([len(sequence.row_sizes) for sequence in sequences])
    words = np.array([len(sequence.words) for sequence in sequences])
    return Places(bins // shape.bins, bins % shape.bins, slots, starts, lengths, rows, words)
