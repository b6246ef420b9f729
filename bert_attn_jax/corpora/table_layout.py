"""Finds a CSV file's separator and header row from its first lines."""

import contextlib
import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from bert_attn_jax.corpora.records import INPUT_NAMES, plain_name
from bert_attn_jax.corpora.stream import shown
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.common import ReadSettings

# Stands for the separator of a file with one column, where commas and tabs are just text.
NO_DELIMITER = "\x1f"

_COLUMN_NAME = re.compile(r"(?i:unnamed: \d+)|#?[^\W\d][\w.-]*+( [\w(][\w.()-]*+){0,2}(?<!\.)|")
_NUMBER = re.compile(r"\S*\d")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_MOST_TITLE_ROWS = 10

# The number of its last line, and its cells.
_Row = tuple[int, list[str]]


class Layout(NamedTuple):
    delimiter: str
    # The cells of the header, or of the first row if there is none.
    names: tuple[str, ...]
    # The lines that come before the data.
    skip: int
    # The share of the rows below that have a cell for each name.
    fit: float
    titles: tuple[int, ...] = ()
    has_text: bool = False
    has_header: bool = True
    # Whether a column has numbers, or ids such as s1, below a first cell that is neither.
    has_numbers: bool = False

    @property
    def is_like_header(self) -> bool:
        """Names of several words may as well be short sentences, unless numbers stand below."""
        is_all_names = all(map(_COLUMN_NAME.fullmatch, self.names))
        return is_all_names and (self.has_numbers or " " not in "".join(self.names))


def find_layout(sample: list[str], settings: ReadSettings) -> Layout:
    """The layout that best fits the rows, of those that have the text column if any has."""
    start = next((index for index, line in enumerate(sample) if line.strip()), 0)
    hint = re.fullmatch(r'(?i)"?sep=([^"\w])"?', sample[start].strip(" "))
    start += bool(hint)
    delimiters = hint[1] if hint else "\t,;|"
    if settings.delimiter is not None:
        given = str(settings.delimiter)
        delimiters = _DELIMITER_NAMES.get(given.lower(), given)
        if len(delimiters) != 1 or delimiters in '"\r\n':
            raise BertAttnError(f"--delimiter must be one character, or tab, but is {shown(given)}")
    tables = {one: _rows(sample, start, one) for one in delimiters + NO_DELIMITER}
    column = "" if settings.text_column is None else str(settings.text_column)
    if column.isdecimal() and len(column) < 10:
        layouts = [_numbered(one, rows, start) for one, rows in tables.items() if rows]
    else:
        wanted = {plain_name(column)} if column else set(INPUT_NAMES)
        layouts = [layout for table in tables.items() for layout in _headers(*table, wanted)]
    nothing = Layout(NO_DELIMITER, (), start, 0)
    return max(layouts, key=lambda one: (one.has_text, one.fit, -one.skip), default=nothing)


def _numbered(delimiter: str, rows: list[_Row], start: int) -> Layout:
    """For a file with no header row, whose columns go by their numbers."""
    number, cells = rows[0]
    # A tab is hardly ever part of the text, whereas a comma often is.
    fit = _fit(len(cells), rows) + 0.5 * (delimiter == "\t") if len(cells) > 1 else 0
    fit = 0.501 if delimiter == NO_DELIMITER else fit
    if delimiter == "," and not re.search(r"\D,|,\D", delimiter.join(cells)):
        fit -= 0.0001  # They may be decimal commas, so another separator wins a tie.
    # pandas names unnamed columns 0, 1, 2 and so on, and then a number is a name.
    names = cells if cells[0] else cells[1:]
    is_header = names == [str(index) for index in range(len(names))]
    skip, has_numbers = number if is_header else start, _has_numbers(cells, rows[1:])
    return Layout(delimiter, tuple(cells), skip, fit, (), True, is_header, has_numbers)


def _headers(delimiter: str, rows: list[_Row], wanted: set[str]) -> Iterator[Layout]:
    """Each row that may be the header: it is the first, or has only titles above it."""
    for index, (number, cells) in enumerate(rows[: _MOST_TITLE_ROWS + 1]):
        names = tuple(cells[: max(place for place, cell in enumerate(cells, 1) if cell)])
        has_text = not wanted.isdisjoint(map(plain_name, names))
        if delimiter == NO_DELIMITER:
            # One column fits any rows, so it yields only to a header that fits nearly all.
            fit = 0.9 if has_text else 0.5
        elif len(cells if has_text else names) > 1:
            fit = _fit(len(names), rows[index + 1 :])
        else:
            continue
        # Full rows right above are data, and then so is the row that looks like a header.
        filled = max(sum(map(bool, cells)), 2)
        titled = all(sum(map(bool, row)) < filled or row[0][-1:] == ":" for _, row in rows[:index])
        is_set_apart = titled or rows[index - 1][0] < number - 1
        # So is a numbered row or one with a sentence, below what may be the header itself.
        is_data = cells[0].isdecimal() or any(" " in one and one[-1] == "." for one in cells)
        is_data = is_data and any(sum(map(bool, row)) > 1 for _, row in rows[:index])
        if not index or (fit > 0.5 and is_set_apart and not is_data):
            titles, numbers = (
                tuple(n for n, _ in rows[:index]),
                _has_numbers(cells, rows[index + 1 :]),
            )
            yield Layout(delimiter, names, number, fit, titles, has_text, has_numbers=numbers)


def _has_numbers(names: list[str], rows: list[_Row]) -> bool:
    columns = zip(names, *(cells for _, cells in rows), strict=False)
    return any(
        below and not _NUMBER.fullmatch(name) and all(map(_NUMBER.fullmatch, below))
        for name, *below in columns
    )


def _rows(sample: list[str], start: int, delimiter: str) -> list[_Row]:
    lines = (line[:100_000] + "\n" for line in sample[start : start + 200])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows = []
    with contextlib.suppress(csv.Error):
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                rows.append((start + reader.line_num, cells))
    return rows


def _fit(width: int, rows: list[_Row]) -> float:
    fitting = sum(len(cells) >= width and not any(cells[width:]) for _, cells in rows)
    return fitting / max(len(rows), 1)
