"""Cuts a corpus into chunks, and keeps them so that any can be had without reading it again.

Chunks depend on the corpus and the chunk size alone, so any process can do any of them.
"""

import bisect
import dataclasses
import operator
import pickle
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.files import StorageError

# Stands for an input's other costs, so that a run of skipped or tiny inputs still ends a chunk.
_LEAST_CHARACTERS = 16

Item = TypeVar("Item")


class Chunk(NamedTuple):
    number: int
    first_index: int
    items: list[Sentence | Skipped]
    characters: int

    @property
    def extent(self) -> list[int]:
        """What a chunk's record keeps, to tell whether a later run cuts the corpus alike."""
        return [self.first_index, len(self.items), self.characters]


def _size_of(item: Sentence | Skipped) -> int:
    return max(item.characters if isinstance(item, Sentence) else 0, _LEAST_CHARACTERS)


def cut_chunks(items: Iterable[Sentence | Skipped], chunk_size: int) -> Iterator[Chunk]:
    first_index = 0
    for number, (held, characters) in enumerate(in_runs(items, _size_of, chunk_size)):
        yield Chunk(number, first_index, held, characters)
        first_index += len(held)


def in_runs(
    items: Iterable[Item], size_of: Callable[[Item], int], enough: int
) -> Iterator[tuple[list[Item], int]]:
    """Consecutive items, with their size. A run ends as soon as that is `enough`."""
    held: list[Item] = []
    size = 0
    for item in items:
        held.append(item)
        size += size_of(item)
        if size >= enough:
            yield held, size
            held, size = [], 0
    if held:
        yield held, size


_values_of = operator.attrgetter(*(field.name for field in dataclasses.fields(Sentence)))


def pack(chunk: Chunk) -> bytes:
    # Tuples pickle several times faster than dataclasses.
    rows: list[Any] = [
        item if isinstance(item, Skipped) else _values_of(item) for item in chunk.items
    ]
    return zlib.compress(pickle.dumps(chunk._replace(items=rows), pickle.HIGHEST_PROTOCOL), 1)


def unpack(packed: bytes) -> Chunk:
    chunk = pickle.loads(zlib.decompress(packed))
    items = [row if isinstance(row, Skipped) else Sentence(*row) for row in chunk.items]
    return chunk._replace(items=items)


class Spool:
    """Knows the extent of every chunk, and holds some or all of them, packed, by number.

    Its file has no name: nobody else can write to it, and it goes when the process does.
    """

    def __init__(self) -> None:
        self.extents: list[list[int]] = []
        self._places: dict[int, tuple[int, int]] = {}
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._seeking = threading.Lock()
        self._last: Chunk | None = None
        weakref.finalize(self, self._file.close)

    @property
    def numbers(self) -> list[int]:
        """Of the chunks that it holds."""
        return sorted(self._places)

    @property
    def is_whole(self) -> bool:
        return len(self._places) == len(self.extents)

    def characters(self, number: int) -> int:
        return self.extents[number][-1]

    def put(self, number: int, packed: bytes) -> None:
        try:
            with self._seeking:
                self._places[number] = self._file.seek(0, 2), len(packed)
                while packed:
                    packed = packed[self._file.write(packed) :]
        except OSError as error:
            raise StorageError(
                f"can't keep the corpus's chunks in {tempfile.gettempdir()}: {error.strerror}."
                " Set TMPDIR to a folder with room for a compressed copy of the corpus"
            ) from error

    def packed(self, number: int) -> bytes:
        start, size = self._places[number]
        with self._seeking:
            self._file.seek(start)
            return self._file.read(size)

    def item(self, index: int) -> Sentence | Skipped | None:
        """The corpus's input of this index, if its chunk is here. Rising indices are quick."""
        number = bisect.bisect_right(self.extents, index, key=operator.itemgetter(0)) - 1
        if number not in self._places:
            return None
        if self._last is None or self._last.number != number:
            self._last = unpack(self.packed(number))
        return self._last.items[index - self._last.first_index]

    def __iter__(self) -> Iterator[Sentence | Skipped]:
        for number in self.numbers:
            yield from unpack(self.packed(number)).items
