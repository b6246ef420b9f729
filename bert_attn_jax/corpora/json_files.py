"""JSON Lines, and JSON lists of any size, one record at a time."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from bert_attn_jax.corpora.decoding import blocks, lines
from bert_attn_jax.corpora.records import TOO_DEEP, Records
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import MAX_CHARACTERS, Documents, Malformed, Stream, shown
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.common import ReadSettings

_NOT_SPACE = re.compile(r"[^\s\ufeff]|\Z")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise Malformed(f"expected each field once, but found {shown(key)} twice")
    return record


# Not strict, so that a tab typed inside a string is read as one.
_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_without_repeats)


def read_json_lines(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    records = Records(source, settings, documents)
    for number, line in enumerate(lines(source, settings.encoding), 1):
        if line := line.strip():
            try:
                record, end = _DECODER.raw_decode(line)
                if end < len(line):
                    raise json.JSONDecodeError("Extra data", line, end)
            except (ValueError, RecursionError, Malformed) as error:
                record = Malformed(_describe(error))
            yield from records.read(record, number)


def read_json(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    records = Records(source, settings, documents)
    for line, value in json_values(source, settings.encoding):
        yield from records.read(value, line)


def json_values(source: Source, encoding: str | None) -> Iterator[tuple[int, Any]]:
    """A list's items with their lines; also values that follow each other, as jq and cat give.

    The standard decoder reads each. ijson knows no lines, refuses the NaN that Python writes, and
    turns half a surrogate pair into other characters.
    """
    pieces = blocks(source, encoding)
    text, position, line = "", 0, 1
    in_list = after_item = ended = False

    def read_on() -> None:
        """Doubles the text in hand, so that decoding a long record again stays linear."""
        nonlocal text, position, ended
        held, more, size = len(text) - position, [text[position:]], 0
        if held > MAX_CHARACTERS:
            raise BertAttnError(
                f"{source.name}:{line}: this record is longer than the limit of"
                f" {MAX_CHARACTERS:,} characters. Give a list with one object for each sentence"
            )
        while not ended and size <= min(held, MAX_CHARACTERS - held):
            ended = (piece := next(pieces, None)) is None
            more.append(piece or "")
            size += len(more[-1])
        text, position = "".join(more), 0

    while True:
        start = _NOT_SPACE.search(text, position).start()  # type: ignore[union-attr]
        line, position = line + text.count("\n", position, start), start
        mark = text[start : start + 1]
        if not mark and not ended:
            read_on()
        elif mark == ("]" if in_list else "[") or (after_item and mark == ","):
            in_list, after_item, position = mark != "]", False, start + 1
        elif after_item:
            found = shown(mark) if mark else "the end of the file"
            raise BertAttnError(f"{source.name}:{line}: expected , or ] but found {found}. Mend it")
        elif not mark and not in_list:
            return
        else:
            try:
                value, end = _decoded(text, start)
            except (ValueError, RecursionError) as error:
                end = getattr(error, "pos", start)
                # No token but a string is long, so any other error far from the end is real.
                if ended or not ("Unterminated" in str(error) or end > len(text) - 16):
                    line += text.count("\n", start, end)
                    raise BertAttnError(
                        f"{source.name}:{line}: {_describe(error)}. Mend it"
                    ) from None
                read_on()
                continue
            # A number may go on in the next block.
            if isinstance(value, int | float) and end > len(text) - 3 and not ended:
                read_on()
                continue
            yield line, value
            line, position, after_item = line + text.count("\n", start, end), end, in_list


def _decoded(text: str, start: int) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, start)
    except Malformed as repeated:
        return repeated, json.JSONDecoder(strict=False).raw_decode(text, start)[1]


def _describe(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        rest = error.doc[error.pos : error.pos + 30]
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return f"expected JSON, but found {shown(rest) if rest else 'its end'} ({cause})"
    if isinstance(error, ValueError):
        return "expected JSON, but found a number with thousands of digits"
    return TOO_DEEP if isinstance(error, RecursionError) else str(error)
