"""Plans batches: which inputs share a bin, which bins share a batch, and in how few shapes.

The dense layers work on a flat buffer of pieces; attention and the reducers work on bins. On a CPU
the bins are gathered from a buffer that has no gaps. On an accelerator, where a gather costs more
than a little padding, the buffer is the bins themselves, and their lengths are whole tiles.
"""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# The side of the squares that an accelerator multiplies.
TILE = 128
_MOST_SLOTS = 32
# A CPU's shortest bin, and the power of two from which there are lengths halfway up to each.
_CPU_LENGTHS = (16, 128)
# An accelerator's bins come in groups, as a TPU's registers have eight rows.
_GROUP = 8
# A buffer that can't be filled shrinks in steps of this share. An accelerator, which is slow to
# compile for, has only the smallest of them.
_BUFFER_STEPS = 8
# Work that a further compiled shape must save a CPU: entries of maps, or dense arithmetic.
_ENTRIES_WORTH_A_SHAPE = 5_000_000
_FLOPS_WORTH_A_SHAPE = 10**10


class Shape(NamedTuple):
    """One device's share of a batch. Each distinct shape is compiled."""

    buffer: int
    bins: int
    length: int
    slots: int
    # Whether the buffer is the bins, end to end.
    in_place: bool


# For each device and each of its bins, the positions of its inputs in the list that was planned.
Members = list[list[list[int]]]


@dataclass(frozen=True)
class Budget:
    """What a batch may take on each device, and what its parts cost."""

    tokens: int
    devices: int
    platform: str
    # Whether each input must have a bin to itself.
    alone: bool
    # The maps that are made of each input, and the dense layers' arithmetic for each piece.
    maps: int
    flops: int
    memory_bytes: int
    piece_bytes: int
    # Of a bin's length and its number of slots.
    bin_bytes: Callable[[int, int], int]

    @property
    def is_cpu(self) -> bool:
        return self.platform == "cpu"

    @property
    def in_place(self) -> bool:
        return not (self.is_cpu or self.alone)


def bin_length(length: int, budget: Budget) -> int:
    """The next of 16, 32, 64, 96, 128, 192, 256, 384, ...; an accelerator has fewer of them."""
    least, halfway_from = (
        _CPU_LENGTHS if budget.is_cpu else (32 if budget.alone else TILE, 4 * TILE)
    )
    return _rounded_up(length, least, halfway_from)


def bin_lengths(longest: int) -> list[int]:
    """All that a bin of one input may have, on any device."""
    cpu = {_rounded_up(length, *_CPU_LENGTHS) for length in range(1, longest + 1)}
    return sorted(cpu | {_next_power(max(longest, 32))})


def _rounded_up(length: int, least: int, halfway_from: int) -> int:
    power = _next_power(max(length, least))
    return power * 3 // 4 if power >= halfway_from and length <= power * 3 // 4 else power


def plan_batches(lengths: Sequence[int], budget: Budget) -> Iterator[tuple[Shape, Members]]:
    """Longest first, each bin topped up with the longest inputs that still fit."""
    waiting = _Waiting(lengths)
    while waiting.count:
        full = full_shape(bin_length(waiting.longest, budget), budget)
        batches = [_fill(waiting, full, budget.devices)]
        while waiting.count and not _shorter_bins_pay(waiting, full.length, budget):
            batches.append(_fill(waiting, full, budget.devices))
        needed = [_needed(members, lengths, full, budget.is_cpu) for members in batches]
        # The batches of one length share a shape, but for a last one that is much smaller.
        usual = max(needed)._replace(bins=max(shape.bins for shape in needed))
        last = needed[-1] if _smaller_batch_pays(needed[-1], usual, budget) else usual
        yield from zip([usual] * (len(batches) - 1) + [last], batches, strict=True)


def full_shape(length: int, budget: Budget) -> Shape:
    """The most that the budget allows, or one bin if it allows less."""
    slots = 1 if budget.alone else min(length // 4, _MOST_SLOTS)
    bin_bytes = budget.bin_bytes(length, slots)
    if budget.in_place:
        fitting = budget.memory_bytes // (bin_bytes + length * budget.piece_bytes)
        bins = max(1, min(budget.tokens // length, fitting))
        bins = bins // _GROUP * _GROUP or bins
        return Shape(bins * length, bins, length, slots, True)
    tokens = min(budget.tokens, budget.memory_bytes // 2 // budget.piece_bytes)
    bins = max(1, (budget.memory_bytes - tokens * budget.piece_bytes) // bin_bytes)
    return Shape(max(length, min(tokens, bins * length)), bins, length, slots, False)


def _fill(waiting: "_Waiting", full: Shape, devices: int) -> Members:
    """A last, small batch is shared evenly among the devices."""
    if full.in_place:
        bins: list[list[int]] = []
        while waiting.count and len(bins) < devices * full.bins:
            bins.append(waiting.take(full.length, full.slots)[0])
        return [bins[device::devices] for device in range(devices)]
    room = min(full.buffer, -(-waiting.pieces // devices) + full.length)
    return [_fill_buffer(waiting, full, room) for _ in range(devices)]


def _fill_buffer(waiting: "_Waiting", full: Shape, room: int) -> list[list[int]]:
    bins: list[list[int]] = []
    # A further bin costs attention more than a few empty places cost the dense layers.
    negligible = room // 64
    while len(bins) < full.bins and room > min(negligible, waiting.pieces - 1):
        taken, used = waiting.take(min(room, full.length), full.slots)
        if not taken:
            break
        bins.append(taken)
        room -= used
    return bins


def _needed(members: Members, lengths: Sequence[int], full: Shape, is_cpu: bool) -> Shape:
    """Rounded up coarsely, so that other chunks come to the same shapes."""
    bins = max(map(len, members))
    if full.in_place:
        bins = next(n for n in (1, full.bins // _BUFFER_STEPS, full.bins) if n >= bins)
        return full._replace(buffer=bins * full.length, bins=bins)
    used = max(sum(lengths[one] for held in share for one in held) for share in members)
    step = max(full.buffer // _BUFFER_STEPS, 1)
    if not is_cpu:
        return full._replace(
            buffer=step if used <= step else full.buffer, bins=min(_next_power(bins), full.bins)
        )
    buffer = min(-(-used // step) * step if used > step else _next_power(used), full.buffer)
    fewest = -(-buffer // full.length)
    if bins > fewest:
        bins = min(fewest + _next_power(bins - fewest), full.bins)
    return full._replace(buffer=buffer, bins=max(bins, min(fewest, full.bins)))


def _shorter_bins_pay(waiting: "_Waiting", length: int, budget: Budget) -> bool:
    shorter = bin_length(waiting.longest, budget)
    if not budget.is_cpu:
        return shorter < length
    saved = waiting.pieces * (length - shorter)
    if budget.alone:
        saved = waiting.count * (length**2 - shorter**2)
    return saved * budget.maps > _ENTRIES_WORTH_A_SHAPE


def _smaller_batch_pays(smaller: Shape, usual: Shape, budget: Budget) -> bool:
    if budget.is_cpu:
        return (usual.buffer - smaller.buffer) * budget.flops > _FLOPS_WORTH_A_SHAPE
    return 2 * smaller.buffer <= usual.buffer


def _next_power(number: int) -> int:
    return 1 << (number - 1).bit_length()


class _Waiting:
    """The inputs that are in no batch yet, by length."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self._by_length = defaultdict(list)
        for position in reversed(range(len(lengths))):
            self._by_length[lengths[position]].append(position)
        self._lengths = sorted(self._by_length)
        self.count, self.pieces = len(lengths), sum(lengths)

    @property
    def longest(self) -> int:
        return self._lengths[-1]

    def take(self, room: int, slots: int) -> tuple[list[int], int]:
        """Some inputs, and their number of pieces."""
        taken: list[int] = []
        used = 0
        while len(taken) < slots and (fitting := bisect.bisect_right(self._lengths, room - used)):
            length = self._lengths[fitting - 1]
            taken.append(self._by_length[length].pop())
            if not self._by_length[length]:
                del self._lengths[fitting - 1]
            used += length
        self.count -= len(taken)
        self.pieces -= used
        return taken, used
