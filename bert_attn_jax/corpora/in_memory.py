"""A corpus in memory, as JSON Lines in a temporary file: it is then read and hashed as any is."""

import codecs
import json
from collections.abc import Iterator, Mapping
from typing import IO, Any

from bert_attn_jax.corpora.finding import temporary_source
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.corpora import InMemory


def as_source(given: InMemory) -> Source:
    def write(file: IO[bytes]) -> None:
        # With the mark, an --encoding that is meant for other files does not apply.
        file.write(codecs.BOM_UTF8)
        for number, record in enumerate(_records(given), 1):
            try:
                file.write(json.dumps(record, default=_plain).encode() + b"\n")
            except (TypeError, ValueError, RecursionError) as error:
                raise BertAttnError(f"{given.name}:{number}: can't be read: {error}") from None

    return temporary_source(given.name, write)


def _records(given: InMemory) -> Iterator[Any]:
    rows = given.rows
    # Asked of its class, since pandas also offers columns and labels as attributes.
    if hasattr(type(rows), "with_format"):
        yield from _of_dataset(rows)
    elif hasattr(type(rows), "itertuples"):
        rows = rows.reset_index(allow_duplicates=True) if any(rows.index.names) else rows
        rows = (
            rows.loc[:, ~rows.columns.duplicated("last")] if given.rows.columns.is_unique else rows
        )
        if len(set(names := list(map(str, rows.columns)))) < len(names):
            raise BertAttnError(f"{given.name} has two columns of the same name. Rename one")
        for row in rows.itertuples(index=False, name=None):
            yield dict(zip(names, map(_or_none, row), strict=True))
    else:
        for row in map(_or_none, rows):
            yield {"text": None} if row is None else row


def _of_dataset(dataset: Any) -> Iterator[dict[str, Any]]:
    """Class numbers in a list get their names. A row's own class stays a number, as in a model."""
    tags = {
        column: dict(enumerate(names))
        for column, feature in (dataset.features or {}).items()
        if (names := getattr(getattr(feature, "feature", None), "names", None))
    }
    for row in dataset.with_format(None):
        yield row | {key: list(map(names.get, row[key] or ())) for key, names in tags.items()}


def _or_none(value: Any) -> Any:
    """pandas has three ways to say that a cell is empty."""
    is_empty = type(value).__name__ in ("NAType", "NaTType")
    return None if is_empty or (isinstance(value, float) and value != value) else value


def _plain(value: Any) -> Any:
    if _or_none(value) is None:
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    for method in ("isoformat", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    return str(value)
