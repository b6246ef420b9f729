"""Parquet, a batch of rows at a time. A row's number stands in for its line."""

from typing import Any

from bert_attn_jax.corpora.records import Records
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import Documents, Stream
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.common import ReadSettings


def read_parquet(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    # Imported here, because it takes longer than reading a small corpus of any other format.
    import pyarrow as pa
    import pyarrow.parquet as pq

    records = Records(source, settings, documents)
    number = 0
    with source.open() as file:
        try:
            table = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            names = table.schema_arrow.names
            if len(set(names)) < len(names):
                raise BertAttnError(f"{source.name} has two columns of the same name. Rename one")
            for batch in table.iter_batches(batch_size=512, use_threads=False):
                for row in zip(*map(_values, batch.columns), strict=True):
                    number += 1
                    yield from records.read(dict(zip(names, row, strict=True)), number)
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            cause = "".join(filter(str.isprintable, str(error).partition("\n")[0][:120]))
            raise BertAttnError(
                f"{source.name}:{number + 1}: expected Parquet, but can't read on ({cause})."
                " The file is damaged or cut short: fetch or write it again"
            ) from None


def _values(column: Any) -> list[Any]:
    import pyarrow as pa

    # Python's own types can't hold nanoseconds.
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.string())
    return column.to_pylist()
