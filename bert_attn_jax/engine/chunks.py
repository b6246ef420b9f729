"""Cuts a corpus into chunks, and keeps the ledger of those that are done.

Chunks depend on the corpus and the chunk size alone, so any process can do any of them.
"""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, NamedTuple, TypeVar

import pyarrow as pa

from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.engine.shares import Share
from bert_attn_jax.files import DamagedFile, Folder, StorageError, checksum, require_version

LEDGER_VERSION = 1

# Stands for an input's other costs, so that a run of skipped or tiny inputs still ends a chunk.
_LEAST_CHARACTERS = 16
_READS_AT_ONCE = 16

Read = TypeVar("Read")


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
    number = first_index = characters = 0
    held: list[Sentence | Skipped] = []
    for item in items:
        held.append(item)
        characters += _size_of(item)
        if characters >= chunk_size:
            yield Chunk(number, first_index, held, characters)
            number, first_index, held, characters = number + 1, first_index + len(held), [], 0
    if held:
        yield Chunk(number, first_index, held, characters)


class Ledger:
    """A chunk counts once its record is there, and the record is written after its data."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    @staticmethod
    def stem(number: int) -> str:
        return f"{number:06d}"

    def committed(self) -> set[int]:
        names = self.folder.names()
        return {int(name[:-5]) for name in names if re.fullmatch(r"[0-9]+\.json", name)}

    def commit(self, number: int, record: dict[str, Any]) -> None:
        record = {"format_version": LEDGER_VERSION, **record}
        self.folder.write_json(f"{self.stem(number)}.json", record)

    def record(self, number: int) -> dict[str, Any]:
        name = f"{self.stem(number)}.json"
        record = self.folder.read_json(name)
        require_version(record, LEDGER_VERSION, self.folder.path_of(name))
        return record

    def is_whole(self, number: int) -> bool:
        """Whether the chunk's record can be read, and its file is still as that describes it."""
        try:
            record = self.record(number)
            name = f"{self.stem(number)}.{'npz' if 'totals' in record else 'arrow'}"
            if self.folder.size(name) != record["bytes"]:
                return False
            with self.folder.open(name) as file:
                if "checksum" in record:
                    return checksum(file) == record["checksum"]
                return _can_be_read(name, file)
        except (FileNotFoundError, DamagedFile):
            return False

    def discard(self, number: int) -> None:
        self.folder.remove(f"{self.stem(number)}.json")

    def records(self, numbers: Sequence[int]) -> Iterator[dict[str, Any]]:
        return self.read_each(self.record, numbers)

    def read_each(self, read: Callable[[int], Read], numbers: Sequence[int]) -> Iterator[Read]:
        """In order; from an object store a few at a time, since each request is slow."""
        if not self.folder.is_remote:
            yield from map(read, numbers)
            return
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            for start in range(0, len(numbers), _READS_AT_ONCE):
                yield from pool.map(read, numbers[start : start + _READS_AT_ONCE])

    def remove_partial(self, share: Share) -> None:
        def is_ours(name: str) -> bool:
            stem = name.partition(".")[0]
            return stem.isdecimal() and share.has(int(stem))

        self.folder.remove_partial(is_ours)


def _can_be_read(name: str, file: IO[bytes]) -> bool:
    """For a chunk of the first release, which kept no checksum."""
    try:
        if name.endswith(".npz"):
            return zipfile.ZipFile(file).testzip() is None
        reader = pa.ipc.open_file(file)
        for number in range(reader.num_record_batches):
            reader.get_batch(number).validate(full=True)
    except StorageError:
        raise
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, pa.ArrowException):
        return False
    return True
