"""Plans batches by length, and lays them out as arrays.

A batch lays its sequences end to end in a flat buffer, which the dense layers work on. Only
attention and the reducers see the sequences padded, one to a slot.
"""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from bert_attn_jax.model.encoded import Encoded

# A buffer that can't be filled shrinks in this many steps, each of them one more compiled shape.
_BUFFER_STEPS = 8


class Shape(NamedTuple):
    """One device's share of a batch."""

    buffer: int
    slots: int
    length: int


class Plan(NamedTuple):
    shape: Shape
    # For each device, the positions of its sequences in the list that was planned.
    members: list[list[int]]


class Batch(NamedTuple):
    """All devices' arrays, joined on the first axis. Indices are local to a device."""

    ids: Int[Any, " buffer"]
    positions: Int[Any, " buffer"]
    segments: Int[Any, " buffer"]
    targets: Int[Any, " buffer"]
    slot_of_piece: Int[Any, " buffer"]
    row_of_piece: Int[Any, " buffer"]
    is_special: Bool[Any, " buffer"]
    # Where each slot's pieces lie in the buffer, and which of them are real.
    spread: Int[Any, "slot length"]
    mask: Bool[Any, "slot length"]


def padded_length(length: int) -> int:
    """The next of 8, 16, 24, 32, 48, 64, 96, 128, 192, ..."""
    power = _next_power_of_two(max(length, 8))
    return power * 3 // 4 if power >= 32 and length <= power * 3 // 4 else power


def plan_batches(
    lengths: Sequence[int], *, tokens: int, devices: int, most_slots: Callable[[int], int]
) -> Iterator[Plan]:
    """Longest first, each buffer topped up with the longest sequences that still fit.

    `most_slots` says how many sequences of a padded length the memory budget allows.
    """
    waiting = _Waiting(lengths)
    while waiting.pieces:
        full = _full_shape(padded_length(waiting.longest), tokens, most_slots)
        # Shares a last, small batch evenly among the devices.
        room = min(full.buffer, -(-waiting.pieces // devices) + full.length)
        members = [waiting.take(room, full.slots) for _ in range(devices)]
        used = max(sum(lengths[member] for member in share) for share in members)
        yield Plan(_shrunk(full, used, max(map(len, members))), members)


def _full_shape(length: int, tokens: int, most_slots: Callable[[int], int]) -> Shape:
    shortest = next((n + 1 for n in range(length - 1, 7, -1) if padded_length(n) < length), 4)
    slots = max(1, min(tokens // shortest + 1, most_slots(length)))
    return Shape(max(length, min(tokens, slots * length)), slots, length)


def _shrunk(full: Shape, used: int, count: int) -> Shape:
    step = max(full.buffer // _BUFFER_STEPS, 1)
    buffer = -(-used // step) * step if used > step else _next_power_of_two(used)
    if buffer >= full.buffer:
        # Inputs that fill their slots, as packed ones do, need no spare slots for short ones.
        return full._replace(slots=count) if count == full.buffer // full.length else full
    return Shape(buffer, min(full.slots, _next_power_of_two(count)), full.length)


def _next_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


class _Waiting:
    """The sequences that are in no batch yet, by length."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self._by_length = defaultdict(list)
        for position in reversed(range(len(lengths))):
            self._by_length[lengths[position]].append(position)
        self._lengths = sorted(self._by_length)
        self.pieces = sum(lengths)

    @property
    def longest(self) -> int:
        return self._lengths[-1]

    def take(self, room: int, slots: int) -> list[int]:
        taken: list[int] = []
        while len(taken) < slots and (fitting := bisect.bisect_right(self._lengths, room)):
            length = self._lengths[fitting - 1]
            taken.append(self._by_length[length].pop())
            if not self._by_length[length]:
                del self._lengths[fitting - 1]
            room -= length
            self.pieces -= length
        return taken


def lay_out(shares: Sequence[Sequence[Encoded]], shape: Shape) -> Batch:
    """`shares` has each device's sequences."""
    parts = [_lay_out_share(share, shape) for share in shares]
    return Batch(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def _lay_out_share(sequences: Sequence[Encoded], shape: Shape) -> Batch:
    def filled(values: Any, size: int = shape.buffer, filler: int = 0) -> np.ndarray:
        array = np.full(size, filler, np.int32)
        array[: len(values)] = values
        return array

    lengths = filled([len(sequence.ids) for sequence in sequences], shape.slots)
    starts = np.cumsum(lengths) - lengths
    slot = np.repeat(np.arange(shape.slots), lengths)
    positions = np.arange(len(slot)) - starts[slot]

    row_sizes = np.fromiter(chain.from_iterable(s.row_sizes for s in sequences), np.int32)
    rows = np.repeat(np.arange(len(row_sizes)), row_sizes)
    rows -= rows[starts[slot]]

    def by_piece(values: list[int]) -> np.ndarray:
        return filled(values, shape.slots)[slot]

    past_first = rows - by_piece([s.first_segment_words for s in sequences])
    is_separator = (past_first > 0) & (past_first <= by_piece([s.separators for s in sequences]))
    is_special = is_separator | (positions == 0) | (positions == lengths[slot] - 1)
    has_targets = any(s.targets for s in sequences)
    targets = [s.targets or [-1] * len(s.ids) for s in sequences] if has_targets else []
    offsets = np.arange(shape.length)[None, :]
    return Batch(
        ids=filled(np.fromiter(chain.from_iterable(s.ids for s in sequences), np.int32)),
        positions=filled(positions),
        segments=filled(positions >= by_piece([s.ones_from for s in sequences])),
        targets=filled(np.fromiter(chain.from_iterable(targets), np.int32), filler=-1),
        slot_of_piece=filled(slot),
        row_of_piece=filled(rows),
        is_special=filled(is_special).astype(bool),
        spread=np.minimum(starts[:, None] + offsets, shape.buffer - 1).astype(np.int32),
        mask=offsets < lengths[:, None],
    )
