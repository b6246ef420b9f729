"""Bytes to lines. Every text format comes through here, so all treat encodings alike."""

import codecs
import io
import json
import re
from collections.abc import Iterator

from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import MAX_CHARACTERS, MAX_WORDS
from bert_attn_jax.errors import BertAttnError

BLOCK = 1 << 16
_SURROGATE = re.compile("[\ud800-\udfff]")

# A byte that can't be decoded becomes a NUL and a surrogate. It keeps its place, and so has a line.
_ESCAPE = "bert-attn-escape"
codecs.register_error(_ESCAPE, lambda e: ("\0" + chr(0xDC00 + e.object[e.start]), e.end))  # type: ignore


def encoding_of(source: Source, asked: str | None) -> str:
    """First bytes that name an encoding outrank the flag, unless they only guess a byte order."""
    named: str = json.detect_encoding(source.start)
    if named in ("utf-8", "utf-16-le", "utf-16-be"):
        # That goes by one zero byte, which 一 has on the other side. Latin text has many.
        excess = source.start[1::2].count(0) - source.start[::2].count(0)
        ordered = "utf-16-le" if excess > 0 else "utf-16-be"
        named = ordered if abs(excess) > max(len(source.start) / 4, 1) else "utf-8"
    if named == "utf-8" and (asked or "").lower() in ("utf-16", "utf16", "utf_16"):
        source.warn("has no byte order mark, so is read as --encoding=utf-16-le")
        return "utf-16-le"
    both_ordered = all(name.lower().endswith(("le", "be")) for name in (named, asked or ""))
    return asked if asked and (named == "utf-8" or both_ordered) else named


def unchecked_blocks(source: Source, encoding: str | None) -> Iterator[str]:
    """The text in pieces of bounded size, with every line ending turned into a line feed."""
    with source.open() as file:
        try:
            text = io.TextIOWrapper(file, encoding_of(source, encoding), _ESCAPE, newline="\n")
            held = ""
            while more := text.read(BLOCK):
                # The next block may complete a line ending, or show that Ctrl-Z was the last byte.
                block = held + more
                held = block[-2:][len(block[-2:].rstrip("\r\x1a\0")) :]
                yield _with_line_feeds(block.removesuffix(held))
            yield _with_line_feeds(held.removesuffix("\x1a"))
        except (LookupError, ValueError):
            raise BertAttnError(
                f"{source.name}: {encoding} is not a known text encoding, or needs a byte order"
                " mark. Try --encoding=utf-8, cp1252 or utf-16-le"
            ) from None


def _with_line_feeds(text: str) -> str:
    # Two carriage returns are what a Windows program leaves when it translates line ends twice.
    return re.sub(r"\r\r\n|\r\n?", "\n", text) if "\r" in text else text


def blocks(source: Source, encoding: str | None) -> Iterator[str]:
    """Stops at the first byte that is not text."""
    line = 1
    for block in unchecked_blocks(source, encoding):
        if fault := "\0" in block and re.search("\0[\udc00-\udcff]?", block):
            line += block.count("\n", 0, fault.start())
            raise BertAttnError(
                f"{source.name}:{line}: expected {encoding_of(source, encoding).upper()} text, but"
                f" found the byte 0x{ord(fault[0][-1]) % 256:02X}. Unless the file is damaged,"
                " give its --encoding (cp1252 or utf-16-le, say)"
            )
        line += block.count("\n")
        yield block


def lines(source: Source, encoding: str | None) -> Iterator[str]:
    """Each line, without its ending. Files that cat has joined have a byte order mark each."""
    number, length = 1, 0
    begun: list[str] = []
    for block in blocks(source, encoding):
        *whole, rest = block.split("\n")
        length += len(whole[0] if whole else rest)
        if length > MAX_CHARACTERS:
            raise BertAttnError(
                f"{source.name}:{number}: this line is longer than the limit of"
                f" {MAX_CHARACTERS:,} characters. Put one sentence or record on each line"
            )
        if whole:
            whole[0] = "".join([*begun, whole[0]]).lstrip("\ufeff")
            number, length, begun = number + len(whole), len(rest), []
            yield from [line.lstrip("\ufeff") for line in whole] if "\ufeff" in block else whole
        begun.append(rest)
    if last := "".join(begun).lstrip("\ufeff"):
        yield last


def first_lines(source: Source, encoding: str | None) -> list[str]:
    """Enough lines to tell a file's layout. The last is cut short only if it is the only one."""
    parts: list[str] = []
    seen = 0
    for block in unchecked_blocks(source, encoding):
        if seen > BLOCK // 2 or len(parts) * BLOCK > MAX_CHARACTERS:
            break
        parts.append(block)
        seen += len(block.strip())
    text = "".join(parts).replace("\ufeff", "")
    whole = text.rpartition("\n")[0]
    return (whole if seen > BLOCK // 2 and whole.strip() else text).split("\n")


def without_surrogates(text: str) -> str:
    """Half a surrogate pair is no character: it can be neither tokenized nor stored."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def line_blocks(source: Source, encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    """Each run of lines that are not blank, with the number of its first line."""
    block: list[str] = []
    first, size = 1, 0
    for number, line in enumerate(lines(source, encoding), 1):
        if line and not line.isspace():
            block.append(line)
            size += len(line)
            if size > MAX_CHARACTERS or number - first >= MAX_WORDS:
                raise BertAttnError(
                    f"{source.name}:{first}: this sentence is longer than the limit of"
                    f" {MAX_WORDS:,} lines or {MAX_CHARACTERS:,} characters."
                    " Put a blank line after each sentence"
                )
            continue
        if block:
            yield first, block
            block, size = [], 0
        first = number + 1
    if block:
        yield first, block
