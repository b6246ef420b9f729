"""CSV, TSV and Parquet, as spreadsheets, pandas and benchmark suites write them."""

import ast
import csv
import itertools
import json
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from bert_attn_jax.corpora.decoding import first_lines, lines
from bert_attn_jax.corpora.records import INPUT_NAMES, LIST_NAMES, Records, plain_name
from bert_attn_jax.corpora.sentence import Skipped
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import MAX_CHARACTERS, Documents, Malformed, Stream, shown
from bert_attn_jax.corpora.table_layout import NO_DELIMITER, Layout, find_layout
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.common import ReadSettings

REPEATED_HEADER = "the header row again"


def read_table(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    layout = find_layout(first_lines(source, settings.encoding), settings)
    if not layout.has_text:
        found = ", ".join(shown(name, 30) for name in layout.names[:12]) or "nothing"
        raise BertAttnError(
            f"{source.name}:{max(layout.skip, 1)}: expected a column named"
            f" {settings.text_column or 'text'}, but found {found}.\nChoose one with --text_column"
            " (its number, if there is no header row) and a pair's second with --pair_column, or"
            " read whole lines with --input_format=text"
        )
    if layout.titles:
        numbers = ", ".join(map(str, layout.titles))
        source.warn(f"passed over what stands above the header (line {numbers})")
    if layout.has_header:
        names = _distinct(layout, source.name, settings)
    else:
        names = [str(number) for number in range(1, len(layout.names) + 1)]
        if layout.is_like_header:
            source.warn(
                "the first row looks like a header, but is read as an input, since --text_column"
                " is a number. If it is a header, give the column's name"
            )
    parsers = _cell_parsers(names, settings)
    records = Records(source, settings, documents)
    header = [name.lower() for name in layout.names] if layout.has_header else []
    for line, cells in _rows(source, settings.encoding, layout):
        if isinstance(cells, Malformed):
            yield cells.skipped(source.name, line)
        elif not any(cells):
            continue
        elif len(cells) < len(names) or any(cells[len(names) :]):
            yield _wrong_width(cells, layout).skipped(source.name, line)
        elif header and _is_header_again(row := cells[: len(header)], header):
            if [cell.lower() for cell in row] != header:
                raise BertAttnError(
                    f"{source.name}:{line}: the header row comes again, with its columns in another"
                    " order. Give the joined tables as separate files"
                )
            yield Skipped(source.name, line, REPEATED_HEADER)
        else:
            record: dict[str, Any] = dict(zip(names, cells, strict=False))
            try:
                record.update((name, parse(record[name])) for name, parse in parsers.items())
            except Malformed as fault:
                yield fault.skipped(source.name, line)
            else:
                yield from records.read(record, line)


def _is_header_again(cells: list[str], header: list[str]) -> bool:
    return cells[0].lower() in header and sorted(map(str.lower, cells)) == sorted(header)


def _cell_parsers(names: list[str], settings: ReadSettings) -> dict[str, Callable[[str], Any]]:
    """For the columns that may hold lists. Read as text, a list would pass for a sentence."""
    chosen = [c for c in (settings.text_column, settings.pair_column) if c is not None]
    inputs = {plain_name(str(column)) for column in chosen}
    inputs.update(INPUT_NAMES if settings.text_column is None else ())
    return {
        name: as_list if plain_name(name) in LIST_NAMES else as_words_or_text
        for name in names
        if plain_name(name) in {*LIST_NAMES, *inputs}
    }


def _distinct(layout: Layout, source: str, settings: ReadSettings) -> list[str]:
    """A name for each column, also where the header leaves one out or gives it twice."""
    names: dict[str, None] = {}
    inputs = {plain_name(str(settings.text_column))} if settings.text_column else set(INPUT_NAMES)
    inputs.add(plain_name(str(settings.pair_column or "text_pair")))
    seen = set()
    for number, name in enumerate(layout.names, 1):
        if plain_name(name) in inputs and name in seen:
            raise BertAttnError(
                f"{source}:{layout.skip}: two columns are named {shown(name)}."
                " Rename one, and choose with --text_column"
            )
        seen.add(name)
        while not name or name in names:
            name = f"{name} column {number}".strip()
        names[name] = None
    return list(names)


def _wrong_width(cells: list[str], layout: Layout) -> Malformed:
    detail = f"expected {len(layout.names)} columns, but found {len(cells)}"
    if len(cells) > len(layout.names):
        detail += f" (a cell with {layout.delimiter!r} in it needs double quotes around it)"
    return Malformed(detail)


def _rows(
    source: Source, encoding: str | None, layout: Layout
) -> Iterator[tuple[int, list[str] | Malformed]]:
    """Each row below the header, with the number of its first line."""
    quoted = layout.delimiter not in ("\t", NO_DELIMITER) or _uses_quotes(source, encoding, layout)
    first, size = layout.skip + 1, 0

    def measured() -> Iterator[str]:
        nonlocal size
        for line in itertools.islice(lines(source, encoding), layout.skip, None):
            size += len(line) + 1
            if size > MAX_CHARACTERS:
                raise BertAttnError(
                    f"{source.name}:{first}: this row is longer than the limit of"
                    f" {MAX_CHARACTERS:,} characters. Close the double quote that opens in it"
                )
            # Spaces after a last cell's closing quote would count as a fault.
            trimmed = line.rstrip(" " if layout.delimiter == "\t" else " \t")
            yield (trimmed if trimmed.endswith('"') else line) + "\n"

    # The module's own limit on a cell is 131,072 characters, and there is only one for all.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    reader = csv.reader(
        measured(),
        delimiter=layout.delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=layout.delimiter != " ",
        strict=True,
    )
    while True:
        try:
            yield first, [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:
            detail = 'expected a quoted cell to end with its quote, and any inside to be ""'
            if (last := layout.skip + reader.line_num) > first:
                # How many rows it has swallowed is unknown, so they could not be counted.
                raise BertAttnError(
                    f"{source.name}:{first}: {detail}, but it runs on to line {last}. Close it"
                ) from None
            yield first, Malformed(detail)
        first, size = layout.skip + reader.line_num + 1, 0


def _uses_quotes(source: Source, encoding: str | None, layout: Layout) -> bool:
    """Spreadsheets quote the cells of a TSV file, but GLUE and most scripts write them bare.

    Read in the wrong way, a quotation loses its marks or swallows the rows below it. So the first
    line that only one kind of writer could have made decides.
    """
    edge = re.escape(layout.delimiter)
    whole = re.compile(r'"(?:[^"]|"")*+"')
    opening = re.compile(r'"(?:[^"]|"")*+')
    doubled = re.compile(rf'(?:^|{edge})"(?:[^"{edge}]*+"")++[^"{edge}]*+"(?:$|{edge})')
    rows = itertools.islice(lines(source, encoding), layout.skip, None)
    for line in rows:
        if '"' not in line:
            continue
        if doubled.search(line):
            return True
        cells = [cell.strip() for cell in line.split(layout.delimiter)]
        odd = [cell for cell in cells if '"' in cell and not whole.fullmatch(cell)]
        if not odd:
            continue
        if not opening.fullmatch(odd[0]):
            return False
        # A quote stays open. Either the cell has a tab or a line break in it, or it is bare.
        if any(cells[len(layout.names) :]) or len(cells) < len(layout.names):
            return True
        return _is_closed_below(rows, layout)
    return True


def _is_closed_below(rows: Iterator[str], layout: Layout) -> bool:
    """Whether the next lines read as the rest of a cell, rather than as rows of their own."""
    for line in itertools.islice(rows, 1000):
        line = line.replace('""', "").rstrip()
        if layout.delimiter in line:
            return False
        if '"' in line:
            return line.index('"') == len(line) - 1
    return False


_ITEM = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|-?\d++(?:\.\d*+)?|\.\.\.""")
# NumPy puts no commas between the items, and breaks long lines.
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})(?:\s*+,\s*+|\s++|(?=\])))++\]")


def as_list(cell: str) -> Any:
    """A list as JSON, Python or NumPy writes it. Anything else stays a string."""
    if not cell.startswith("["):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        pass
    items = _ITEM.findall(cell) if _LIST.fullmatch(cell) else []
    if len(items) > 1 and "..." in items:
        raise Malformed(f"expected a whole list, but {shown(cell)} has ... in place of some items")
    try:
        with warnings.catch_warnings(action="ignore"):
            return [ast.literal_eval(item) for item in items if item != "..."] or cell
    except (ValueError, SyntaxError):
        return cell


def as_words_or_text(cell: str) -> str | list[str]:
    """A text may well be "[1]", so only a list of strings counts as a list."""
    value = as_list(cell) if cell.lstrip("[ ")[:1] in ("'", '"', "]") else cell
    return value if all(isinstance(item, str) for item in value) else cell


def read_parquet(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    """A batch of rows at a time. A row's number stands in for its line."""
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
