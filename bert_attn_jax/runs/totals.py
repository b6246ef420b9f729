"""Totals: named int64 and float64 arrays that add up across batches, chunks and hosts."""

import functools
import io
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np

from bert_attn_jax.engine.batching import BatchResult
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, checksum
from bert_attn_jax.runs.chunk_work import Record, Sink
from bert_attn_jax.runs.ledger import Ledger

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
) -> Record:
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

    totals: Totals = {}
    for more in ledger.read_each(read, range(chunk_count)):
        add_to(totals, more)
    return totals
