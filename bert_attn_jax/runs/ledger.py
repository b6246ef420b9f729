"""The ledger of a pass: which chunks are done, whether they are whole, and their totals.

Totals are named int64 and float64 arrays that add up across batches, chunks and hosts.
"""

import functools
import io
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, NamedTuple, TypeVar
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np
import pyarrow as pa

from bert_attn_jax.distributed import hosts
from bert_attn_jax.distributed.shares import Share
from bert_attn_jax.engine.batching import BatchResult
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import DamagedFile, Folder, StorageError, checksum, require_version
from bert_attn_jax.progress import Progress

LEDGER_VERSION = 1
_READS_AT_ONCE = 16
Read = TypeVar("Read")
ChunkRecord = dict[str, Any]
# Takes all of a chunk's batches, writes them under the given stem, and returns what the chunk's
# record should say of that.
Sink = Callable[[Folder, str, Iterator[BatchResult]], ChunkRecord]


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

    def commit(self, number: int, record: ChunkRecord) -> None:
        record = {"format_version": LEDGER_VERSION, **record}
        self.folder.write_json(f"{self.stem(number)}.json", record)

    def record(self, number: int) -> ChunkRecord:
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

    def records(self, numbers: Sequence[int]) -> Iterator[ChunkRecord]:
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
            return ZipFile(file).testzip() is None
        reader = pa.ipc.open_file(file)
        for number in range(reader.num_record_batches):
            reader.get_batch(number).validate(full=True)
    except StorageError:
        raise
    except (OSError, EOFError, BadZipFile, zlib.error, pa.ArrowException):
        return False
    return True


def damaged_chunks(
    name: str, ledger: Ledger, numbers: Sequence[int], *, progress: bool
) -> list[int]:
    """Reads all of each one's file."""
    damaged, shown = [], progress and hosts.is_first()
    with Progress(f"{name}, checking", len(numbers), unit="chunks", enabled=shown, delay=3) as bar:
        checked = ledger.read_each(ledger.is_whole, numbers)
        for number, is_whole in zip(numbers, checked, strict=True):
            hosts.check()
            damaged += [] if is_whole else [number]
            bar.advance()
    return damaged


Totals = dict[str, np.ndarray]
# Adds what a batch contributes to the chunk's totals, in place.
Collect = Callable[[Totals, BatchResult], None]


class SomeRows(NamedTuple):
    """Stands for an array of `size` rows that are zero, but for these distinct ones."""

    rows: np.ndarray
    values: np.ndarray
    size: int


# What one batch adds to the totals.
Increments = Mapping[str, np.ndarray | SomeRows]


def add_to(totals: Totals, more: Increments) -> None:
    """A name that `totals` lacks counts as zero."""
    for name, value in more.items():
        some = value if isinstance(value, SomeRows) else None
        values = some.values if some else np.asarray(value)
        if name not in totals:
            shape = (some.size, *values.shape[1:]) if some else values.shape
            totals[name] = np.zeros(shape, np.int64 if values.dtype.kind in "biu" else np.float64)
        totals[name][some.rows if some else ...] += values


def totals_sink(collect: Collect) -> Sink:
    return functools.partial(_write_totals, collect)


def _write_totals(
    collect: Collect, folder: Folder, stem: str, batches: Iterator[BatchResult]
) -> ChunkRecord:
    totals: Totals = {}
    for batch in batches:
        collect(totals, batch)
    # As np.savez_compressed writes it, whose harder compression took as long as the tallies.
    with folder.create(f"{stem}.npz") as file:
        with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
            # Names may hold a corpus's own labels, so they stay out of the archive's file names.
            for place, total in enumerate(totals.values()):
                with archive.open(f"arr_{place}.npy", "w", force_zip64=True) as member:
                    np.save(member, total, allow_pickle=False)
        return {"totals": list(totals), "bytes": file.tell(), "checksum": checksum(file)}


def merge_totals(ledger: Ledger, chunk_count: int) -> Totals:
    """Adds in chunk order, so that the rounding does not depend on who did which chunk."""
    totals: Totals = {}
    for more in each_chunks_totals(ledger, chunk_count):
        add_to(totals, more)
    return totals


def each_chunks_totals(ledger: Ledger, chunk_count: int) -> Iterator[Totals]:
    def read(number: int) -> Totals:
        record, name = ledger.record(number), f"{ledger.stem(number)}.npz"
        try:
            content = io.BytesIO(ledger.folder.read_bytes(name))
            with np.load(content, allow_pickle=False) as arrays:
                return {key: arrays[f"arr_{i}"] for i, key in enumerate(record["totals"])}
        # The archive has checksums.
        except (FileNotFoundError, EOFError, KeyError, ValueError, BadZipFile, zlib.error):
            raise BertAttnError(
                f"{ledger.folder.path_of(name)} is damaged. Run the command again to mend it"
            ) from None

    return ledger.read_each(read, range(chunk_count))
