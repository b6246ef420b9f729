"""JSON Lines, and JSON lists of any size, one record at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

from bert_attn_jax.corpora.decoding import blocks, lines
from bert_attn_jax.corpora.limits import MAX_CHARACTERS
from bert_attn_jax.corpora.records import TOO_DEEP, Records
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import Documents, Malformed, Stream, shown
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.reading import ReadSettings

_SPACE = re.compile(r"[\s\ufeff]*")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise Malformed(f"expected each field once, but found {shown(key)} twice")
            seen.add(key)
    return record


# Not strict, so that a tab typed inside a string is read as one.
_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_without_repeats)
_LENIENT_DECODER = json.JSONDecoder(strict=False)


def read_json_lines(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    records = Records(source.name, settings, documents)
    for number, line in enumerate(lines(source, settings.encoding), 1):
        if not (line := line.strip()):
            continue
        try:
            record = _DECODER.decode(line)
        except (ValueError, RecursionError) as error:
            yield Malformed(_describe(error)).skipped(source.name, number)
        except Malformed as fault:
            yield fault.skipped(source.name, number)
        else:
            yield records.read(record, number)


def read_json(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    records = Records(source.name, settings, documents)
    for line, value in json_values(source, settings.encoding):
        if isinstance(value, Malformed):
            yield value.skipped(source.name, line)
        else:
            yield records.read(value, line)


def json_values(source: Source, encoding: str | None) -> Iterator[tuple[int, Any]]:
    """A list's items with their lines; also values that follow each other, as jq and cat give."""
    return _Scanner(source, encoding).items()


def _describe(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return TOO_DEEP
    if not isinstance(error, json.JSONDecodeError):
        return "expected JSON, but found a number with thousands of digits"
    rest = error.doc[error.pos : error.pos + 30]
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    return f"expected JSON, but found {shown(rest) if rest else 'its end'} ({cause})"


class _Scanner:
    """Holds only as much text as the value being decoded needs, and knows its line."""

    def __init__(self, source: Source, encoding: str | None) -> None:
        self._name = source.name
        self._blocks = blocks(source, encoding)
        self._text = ""
        self._position = 0
        self._line = 1

    def items(self) -> Iterator[tuple[int, Any]]:
        while character := self._peek():
            if character != "[":
                yield self._line, self._value()
                continue
            self._position += 1
            while self._peek() != "]":
                yield self._line, self._value()
                if (character := self._peek()) == ",":
                    self._position += 1
                elif character != "]":
                    found = shown(character) if character else "the end of the file"
                    raise self._refusal(f"expected , or ] after a record, but found {found}")
            self._position += 1

    def _peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            space = _SPACE.match(self._text, self._position)
            assert space
            self._advance(space.end())
            if self._position < len(self._text):
                return self._text[self._position]
            if not self._read_more():
                return ""

    def _value(self) -> Any:
        decoder, fault = _DECODER, None
        while True:
            try:
                value, end = decoder.raw_decode(self._text, self._position)
            except Malformed as repeated:
                # Decode once more, only to find where the record ends.
                decoder, fault = _LENIENT_DECODER, repeated
            except json.JSONDecodeError as error:
                # No token but a string is long, so any other error far from the end is real.
                may_be_cut = "Unterminated" in error.msg or error.pos > len(self._text) - 16
                if not (may_be_cut and self._read_more()):
                    self._advance(error.pos)
                    raise self._refusal(_describe(error)) from None
            except (ValueError, RecursionError) as error:
                raise self._refusal(_describe(error)) from None
            else:
                # A number may go on in the next block.
                is_whole = not isinstance(value, int | float) or end < len(self._text) - 2
                if is_whole or not self._read_more():
                    self._advance(end)
                    return fault or value

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """Doubles the text in hand, so that decoding a long record again stays linear."""
        held = len(self._text) - self._position
        if held > MAX_CHARACTERS:
            raise self._refusal(
                f"this record is longer than the limit of {MAX_CHARACTERS:,} characters",
                "Give a list with one object for each sentence",
            )
        more, size = [], 0
        for block in self._blocks:
            more.append(block)
            size += len(block)
            if size > min(held, MAX_CHARACTERS - held):
                break
        if size:
            self._text, self._position = "".join([self._text[self._position :], *more]), 0
        return size > 0

    def _refusal(self, detail: str, advice: str = "Mend the file there") -> BertAttnError:
        return BertAttnError(f"{self._name}:{self._line}: {detail}. {advice}")
