"""One chunk's rows as an Arrow IPC file.

Rows are written as the device finishes them, so that no chunk is ever held in memory. The chunk's
record says how to put them back in input order.
"""

import contextlib
import mmap
import os
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from bert_attn_jax.files import DamagedFile, Folder, checksum
from bert_attn_jax.store.layout import ARRAYS, FORMAT_VERSION, Layout

Row = Mapping[str, Any]
# Of one record batch. Each of `ARRAYS` is its offsets and values, and any other is Arrow's.
Columns = dict[str, Any]

_AGAIN = "Run the command that made it again, which redoes just that part"


def _schema(layout: Layout) -> pa.Schema:
    values = pa.large_list(pa.from_numpy_dtype(np.dtype(layout.dtype)))
    columns = {
        "index": pa.int64(),
        "first_word": pa.int32(),
        "source": pa.string(),
        "line": pa.int64(),
        "document": pa.int64(),
        "tokens": pa.list_(pa.string()),
        "words": pa.list_(pa.string()),
        "first_segment_words": pa.int32(),
        "row_sizes": pa.list_(pa.int32()),
        "word_rows": pa.list_(pa.int32()),
        "annotations": pa.string(),
        "fields": pa.string(),
        "positions": pa.int32(),
        "attention": values,
        "hidden": values,
    }
    return pa.schema(columns, metadata={"format_version": str(FORMAT_VERSION)})


def write_shard(
    folder: Folder, stem: str, layout: Layout, batches: Iterable[Sequence[Row]]
) -> dict[str, Any]:
    """Returns what `Shard` needs to know of the file."""
    schema, name = _schema(layout), f"{stem}.arrow"
    keys: list[tuple[int, int]] = []
    batch_sizes = []
    with folder.create(name) as file:
        with pa.ipc.new_file(file, schema) as writer:
            for rows in batches:
                columns = [
                    _ragged([row[column.name] for row in rows], layout.dtype)
                    if column.name in ARRAYS
                    else pa.array([row[column.name] for row in rows], column.type)
                    for column in schema
                ]
                writer.write_batch(pa.record_batch(columns, schema=schema))
                keys += [(row["index"], row["first_word"]) for row in rows]
                batch_sizes.append(len(rows))
        written = {"bytes": file.tell(), "checksum": checksum(file)}
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return {**written, "batch_sizes": batch_sizes, "order": order}


def _ragged(rows: Sequence[Sequence[np.ndarray]], dtype: str) -> pa.Array:
    """Each row is a sequence of layers, which are copied just once, to where they belong."""
    offsets = np.cumsum([0, *(len(layers) and len(layers) * layers[0].size for layers in rows)])
    values = np.empty(offsets[-1], dtype)
    for layers, start, end in zip(rows, offsets, offsets[1:], strict=False):
        if isinstance(layers, np.ndarray):
            values[start:end].reshape(layers.shape)[...] = layers
        elif end > start:
            np.concatenate(layers, out=values[start:end].reshape(-1, *layers[0].shape[1:]))
    # From buffers, because pa.array would import pandas to inspect an ndarray.
    flat = pa.Array.from_buffers(
        pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)]
    )
    buffers = [None, pa.py_buffer(offsets.astype(np.int64))]
    return pa.Array.from_buffers(pa.large_list(flat.type), len(rows), buffers, children=[flat])


class Shard:
    """A local file is memory-mapped; a remote one is read a record batch at a time.

    Input order jumps between the batches, so to read all of a remote file, fetch it `whole`.
    """

    def __init__(self, folder: Folder, stem: str, layout: Layout, *, whole: bool = False) -> None:
        name = f"{stem}.arrow"
        self._path = folder.path_of(name)
        try:
            size = folder.size(name)
            source = _opened(folder, name, whole=whole) if size else b""
            # After the file is open, so that the record can't be of an older file than ours.
            record = folder.read_json(f"{stem}.json")
        except FileNotFoundError:
            raise DamagedFile(
                f"the store lacks {folder.path_of(stem)}.arrow or .json. {_AGAIN}"
            ) from None
        except DamagedFile as error:
            raise DamagedFile(f"{error}. {_AGAIN}") from None
        if size != record["bytes"]:
            raise self._damaged(f"it has {size:,} bytes, not {record['bytes']:,}")
        with self._reading():
            self._reader = pa.ipc.open_file(source)
        self.checksum: str | None = record.get("checksum")
        sizes = np.array(record["batch_sizes"], np.int64)
        batch_of_row = np.repeat(np.arange(len(sizes)), sizes)
        row_in_batch = np.arange(sizes.sum()) - (np.cumsum(sizes) - sizes)[batch_of_row]
        self._places = np.stack([batch_of_row, row_in_batch], axis=1)[record["order"]]
        self._dtype = layout.dtype
        self._keeps_batches = whole or not folder.is_remote
        self._batches: dict[int, Columns] = {}
        self._lock = threading.Lock()

    def row(self, position: int) -> Row:
        number, row = self._places[position].tolist()
        with self._lock:
            if number not in self._batches:
                if not self._keeps_batches:
                    self._batches.clear()
                with self._reading():
                    batch = self._reader.get_batch(number)
                self._batches[number] = _columns(batch, self._dtype)
            return _Row(self._batches[number], row)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        # Arrow reports most faults in a file's structure as a plain OSError.
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(str(error).partition("\n")[0]) from None

    def _damaged(self, cause: str) -> DamagedFile:
        return DamagedFile(f"{self._path} is damaged or unreadable: {cause}. {_AGAIN}")


def _opened(folder: Folder, name: str, *, whole: bool) -> Any:
    if not folder.is_remote:
        # The buffer keeps the mapping alive, so no file stays open.
        with pa.memory_map(os.fsencode(folder.path_of(name))) as mapped:
            return mapped.read_buffer()
    if not whole:
        return folder.open(name)
    with tempfile.TemporaryFile() as copy, folder.open(name) as remote:
        shutil.copyfileobj(remote, copy)
        copy.flush()
        return pa.py_buffer(mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ))


def _columns(batch: pa.RecordBatch, dtype: str) -> Columns:
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    for name in ARRAYS:
        _, offsets, _, flat = columns[name].buffers()
        values = np.frombuffer(flat or b"", dtype)
        values.flags.writeable = False
        columns[name] = np.frombuffer(offsets, np.int64), values
    return columns


class _Row(Mapping[str, Any]):
    def __init__(self, columns: Columns, row: int) -> None:
        self._columns, self._row = columns, row

    def __getitem__(self, name: str) -> Any:
        if name in ARRAYS:
            offsets, values = self._columns[name]
            return values[offsets[self._row] : offsets[self._row + 1]]
        return self._columns[name][self._row].as_py()

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        # An item sent to another process takes its own values along, not its whole batch.
        return dict, (dict(self),)
