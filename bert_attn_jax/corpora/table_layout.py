"""Finds a CSV file's separator and header row from its first lines."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bert_attn_jax.corpora.records import INPUT_NAMES, plain_name
from bert_attn_jax.corpora.stream import shown
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.reading import ReadSettings

# Stands for the separator of a file with one column, where commas and tabs are just text.
NO_DELIMITER = "\x1f"

COLUMN_NAME = re.compile(r"(?i:unnamed: \d+)|#?[^\W\d][\w.-]*+|")

_DELIMITERS = ("\t", ",", ";", "|")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_EXCEL_HINT = re.compile(r'"?sep=([^"\w])"?', re.IGNORECASE)
_MOST_TITLE_ROWS = 10


class Layout(NamedTuple):
    delimiter: str
    names: tuple[str, ...]
    # The lines up to and including the header.
    skip: int
    # The share of the following rows that have a cell for each name.
    fit: float
    titles: tuple[int, ...] = ()
    has_header: bool = True


def find_layout(sample: list[str], settings: ReadSettings) -> Layout | None:
    """The layout whose header names the text column and best fits the rows below it."""
    start, delimiters = _delimiters(sample, settings)
    column = None if settings.text_column is None else str(settings.text_column)
    if column and column.isdecimal() and len(column) < 10:
        layout = _numbered(sample, start, delimiters)
        return _with_pandas_header(sample, layout) or layout
    wanted = {plain_name(column)} if column else set(INPUT_NAMES)
    layouts = [
        layout
        for delimiter in (*delimiters, NO_DELIMITER)
        for layout in _with_header(sample, start, delimiter, wanted)
    ]
    return max(layouts, key=lambda layout: (layout.fit, -layout.skip), default=None)


def first_row(sample: list[str], settings: ReadSettings) -> Layout:
    """The layout if the first full row were the header, whatever it names."""
    start, delimiters = _delimiters(sample, settings)
    layouts = [Layout(NO_DELIMITER, (), start, 0.0)]
    for delimiter in (NO_DELIMITER, *delimiters):
        rows = _rows(sample, start, delimiter)
        for index, (number, cells) in enumerate(rows[:_MOST_TITLE_ROWS]):
            names = _without_empty_end(cells)
            if delimiter == NO_DELIMITER or len(names) > 1:
                fit = 0.5 if delimiter == NO_DELIMITER else _fit(cells, rows[index + 1 :])
                titles = tuple(number for number, _ in rows[:index])
                layouts.append(Layout(delimiter, names, number, fit, titles))
                break
    return max(layouts, key=lambda layout: (layout.fit, -layout.skip, len(layout.names)))


def _numbered(sample: list[str], start: int, delimiters: tuple[str, ...]) -> Layout:
    """For a file with no header row, whose columns go by their numbers."""
    layouts = [Layout(NO_DELIMITER, ("1",), start, 0.5, has_header=False)]
    for delimiter in delimiters:
        rows = _rows(sample, start, delimiter)
        if rows and len(rows[0][1]) > 1:
            names = tuple(str(number + 1) for number in range(len(rows[0][1])))
            layouts.append(Layout(delimiter, names, start, _fit(names, rows), has_header=False))
    # A tab is hardly ever part of the text, whereas a comma often is.
    return max(layouts, key=lambda layout: layout.fit + 0.5 * (layout.delimiter == "\t"))


def _with_pandas_header(sample: list[str], layout: Layout) -> Layout | None:
    """pandas names unnamed columns 0, 1, 2 and so on, and then a number is a name."""
    for number, cells in _rows(sample, layout.skip, layout.delimiter)[:1]:
        names = cells if cells[0] else cells[1:]
        if names == [str(index) for index in range(len(names))]:
            return Layout(layout.delimiter, tuple(cells), number, layout.fit)
    return None


def looks_like_header(sample: list[str], layout: Layout, column: int) -> bool:
    """Whether a table that is said to have no header starts with names, above a column of text."""
    rows = [cells for _, cells in _rows(sample, layout.skip, layout.delimiter)]
    texts = [cells[column - 1] for cells in rows[1:] if 0 < column <= len(cells)]
    is_prose = sum(" " in text for text in texts) > len(texts) / 2
    return is_prose and all(map(COLUMN_NAME.fullmatch, rows[0]))


def _delimiters(sample: list[str], settings: ReadSettings) -> tuple[int, tuple[str, ...]]:
    """How many lines come before the table, and the separators that it may have."""
    start = next((index for index, line in enumerate(sample) if line.strip()), 0)
    hint = _EXCEL_HINT.fullmatch(sample[start].strip(" ")) if sample else None
    start += bool(hint)
    if settings.delimiter is None:
        return start, (hint[1],) if hint else _DELIMITERS
    given = str(settings.delimiter)
    delimiter = _DELIMITER_NAMES.get(given.lower(), given)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise BertAttnError(f"--delimiter must be one character, or tab, but is {shown(given)}")
    return start, (delimiter,)


def _with_header(
    sample: list[str], start: int, delimiter: str, wanted: set[str]
) -> Iterator[Layout]:
    rows = _rows(sample, start, delimiter)
    for index, (number, cells) in enumerate(rows[: _MOST_TITLE_ROWS + 1]):
        if wanted.isdisjoint(map(plain_name, cells)):
            continue
        if delimiter == NO_DELIMITER:
            # One column fits any rows, so it yields only to a header that fits nearly all.
            fit = 0.9
        elif len(cells) == 1:
            continue
        else:
            fit = _fit(cells, rows[index + 1 :])
        if not index or (fit > 0.5 and _are_titles(rows[:index], number, cells)):
            titles = tuple(number for number, _ in rows[:index])
            yield Layout(delimiter, _without_empty_end(cells), number, fit, titles)


def _are_titles(above: list[tuple[int, list[str]]], number: int, header: list[str]) -> bool:
    """Full rows right above are data, and then so is the row that looks like a header."""
    filled = max(sum(map(bool, header)), 2)
    is_set_apart = above[-1][0] < number - 1
    return is_set_apart or all(
        sum(map(bool, cells)) < filled or cells[0].endswith(":") for _, cells in above
    )


def _rows(sample: list[str], start: int, delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that are not empty, each with the number of its last line."""
    reader = csv.reader(
        (line[:100_000] + "\n" for line in sample[start : start + 200]),
        delimiter=delimiter,
        skipinitialspace=delimiter != " ",
    )
    rows = []
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                rows.append((start + reader.line_num, cells))
    except csv.Error:
        pass
    return rows


def _fit(header: Sequence[str], rows: list[tuple[int, list[str]]]) -> float:
    width = len(_without_empty_end(header))
    fitting = sum(len(cells) >= width and not any(cells[width:]) for _, cells in rows)
    return fitting / len(rows) if rows else 0.0


def _without_empty_end(cells: Sequence[str]) -> tuple[str, ...]:
    return tuple(cells[: max(index + 1 for index, cell in enumerate(cells) if cell)])
