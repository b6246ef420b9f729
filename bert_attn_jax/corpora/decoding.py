"""Bytes to lines. Every text format comes through here, so all treat encodings alike."""

import codecs
import functools
import logging
import re
from collections.abc import Iterator

from bert_attn_jax.corpora.limits import MAX_CHARACTERS
from bert_attn_jax.corpora.source import NotACorpus, Source
from bert_attn_jax.errors import BertAttnError

_log = logging.getLogger(__name__)

BLOCK_BYTES = 1 << 16
_SAMPLE_CHARACTERS = 30_000

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_EXPORT = "Save it as CSV or plain text"
_SIGNATURES = (
    (rb"PK\x03\x04", "a zip archive or an Office file", "Unpack it, or save it as CSV or text"),
    (rb"\xd0\xcf\x11\xe0", "an Office file", _EXPORT),
    (rb"%PDF-\d", "a PDF", _EXPORT),
    (rb"\{\\rtf1", "rich text (RTF)", _EXPORT),
    (rb"\x80[\x02-\x05]", "a pickle, which could run code", "Save its content as JSON"),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", "Pipe it in through zstdcat"),
    (rb"(?s).{257}ustar[\x00 ]", "a tar archive", "Unpack it, and name the folder"),
    (rb"ARROW1\x00|\xff\xff\xff\xff", "an Arrow file", "Save it as Parquet"),
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the data with git lfs pull"),
)
_CONTROL = bytes([*range(9), *range(14, 26), *range(28, 32)])
# Two carriage returns are what a Windows program leaves when it translates line ends twice.
_LINE_END = re.compile(r"\r\r\n|\r\n?")
_XML_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding=["']([\w-]+)""")
_SURROGATE = re.compile("[\ud800-\udfff]")


def lines(source: Source, encoding: str | None) -> Iterator[str]:
    """Each line, without its ending or a byte order mark."""
    number = 1
    begun: list[str] = []
    length = 0
    for block in blocks(source, encoding):
        *whole, rest = block.split("\n")
        length += len(whole[0] if whole else rest)
        if length > MAX_CHARACTERS:
            raise BertAttnError(
                f"{source.name}:{number}: this line is longer than the limit of"
                f" {MAX_CHARACTERS:,} characters. Put one sentence or record on each line"
            )
        if whole:
            whole[0] = "".join([*begun, whole[0]])
            begun, length = [], len(rest)
            number += len(whole)
            # Files that were joined with cat have a mark at the start of each part.
            marked = "\ufeff" in block or whole[0].startswith("\ufeff")
            yield from [line.lstrip("\ufeff") for line in whole] if marked else whole
        begun.append(rest)
    if last := "".join(begun).lstrip("\ufeff"):
        yield last


def first_lines(source: Source, encoding: str | None) -> list[str]:
    """Enough lines to tell a file's layout. The last is cut short only if it is the only one."""
    parts: list[str] = []
    size = seen = 0
    for block in blocks(source, encoding):
        parts.append(block)
        size += len(block)
        seen += len(block.strip())
        if seen > _SAMPLE_CHARACTERS or size > MAX_CHARACTERS:
            text = "".join(parts)
            whole = text.rpartition("\n")[0]
            parts = [whole if whole.strip() else text]
            break
    return "".join(parts).replace("\ufeff", "").split("\n")


def blocks(source: Source, encoding: str | None) -> Iterator[str]:
    """The text in pieces of bounded size, with every line ending turned into a line feed."""
    with source.open() as file:
        data = file.read(max(BLOCK_BYTES, 1024))
        encoding, data = _choose_encoding(source.name, data, encoding)
        decoder = codecs.getincrementaldecoder(encoding)()
        line, held = 1, ""
        while True:
            following = file.read(BLOCK_BYTES)
            try:
                text = held + decoder.decode(data, final=not following)
            except UnicodeError as error:
                raise _undecodable(source.name, line, held, encoding, error) from None
            # The next block may complete a line ending, or show that Ctrl-Z was the last byte.
            held = text[-2:][len(text[-2:].rstrip("\r\x1a")) :]
            text = text.removesuffix(held) if following else text.removesuffix("\x1a")
            if "\r" in text:
                text = _LINE_END.sub("\n", text)
            if not encoding.startswith("utf-8"):
                text = without_surrogates(text)
            if (position := text.find("\x00")) >= 0:
                line += text.count("\n", 0, position)
                raise BertAttnError(
                    f"{source.name}:{line}: expected text, but found a NUL byte. The file is"
                    " binary or damaged, or it needs --encoding (utf-16-le, say)"
                )
            line += text.count("\n")
            yield text
            if not following:
                return
            data = following


def without_surrogates(text: str) -> str:
    """Half a surrogate pair is no character: it can be neither tokenized nor stored."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _choose_encoding(name: str, start: bytes, asked: str | None) -> tuple[str, bytes]:
    """The encoding, and the file's first bytes without their byte order mark."""
    if asked and not _text_encoding(str(asked)):
        raise BertAttnError(
            f"--encoding={asked} is not a known text encoding. Try utf-8, cp1252 or latin-1"
        )
    asked = asked and _text_encoding(str(asked))
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding, start[len(mark) :]
    for signature, kind, advice in _SIGNATURES:
        if re.match(signature, start):
            raise NotACorpus(name, kind, advice)
    if asked and asked.startswith(("utf-16", "utf-32")):
        return (_unmarked_utf16(start) or "utf-16-le") if asked == "utf-16" else asked, start
    if wide := _unmarked_utf16(start):
        return wide, start
    sample = start[:4096]
    if len(sample) - len(sample.translate(None, _CONTROL)) > max(1, len(sample) // 50):
        raise NotACorpus(
            name, "a binary file", "Expected text or Parquet; if it is text, give its --encoding"
        )
    if asked and asked != "utf-8" and _is_utf8_beyond_ascii(start):
        _warn_of_utf8(name, asked)
    return asked or _declared_in_xml(start) or "utf-8", start


def _is_utf8_beyond_ascii(start: bytes) -> bool:
    """Text in another encoding is hardly ever that by chance."""
    try:
        return not codecs.getincrementaldecoder("utf-8")().decode(start).isascii()
    except UnicodeDecodeError:
        return False


# Cached, so that it warns once, however often the file is read.
@functools.lru_cache(maxsize=1024)
def _warn_of_utf8(name: str, encoding: str) -> None:
    _log.warning(
        "%s looks like UTF-8, but is read as %s, since --encoding applies to every file."
        " Its accents and other scripts will be garbled",
        name,
        encoding,
    )


def _declared_in_xml(start: bytes) -> str | None:
    declaration = _XML_ENCODING.match(start)
    name = _text_encoding(declaration[1].decode()) if declaration else None
    # Having been read as ASCII, the file is not UTF-16, whatever it says.
    return name if name and "<".encode(name) == b"<" else None


def _text_encoding(name: str) -> str | None:
    """Python's name for it. Some of Python's codecs, such as zlib, are not for text files."""
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return None
    name = codecs.lookup(name).name.removesuffix("-sig")
    return None if "escape" in name or name in ("idna", "punycode") else name


def _unmarked_utf16(start: bytes) -> str | None:
    """In UTF-16, mostly Latin text has a zero in every second byte and none in the others."""
    even, odd = start[0:4096:2], start[1:4096:2]
    for encoding, high, low in (("utf-16-le", odd, even), ("utf-16-be", even, odd)):
        if high.count(0) > 0.7 * len(high) and low.count(0) < 0.05 * len(low):
            text = start[:4096].decode(encoding, "ignore")
            if "".join(text.split()).lstrip("\ufeff").isprintable():
                return encoding
    return None


def _undecodable(
    name: str, line: int, held: str, encoding: str, error: UnicodeError
) -> BertAttnError:
    found = "other bytes"
    if isinstance(error, UnicodeDecodeError):
        before = held + error.object[: error.start].decode(encoding, "ignore")
        line += _LINE_END.sub("\n", before).count("\n")
        found = f"the byte 0x{error.object[error.start : error.start + 1].hex().upper()}"
    return BertAttnError(
        f"{name}:{line}: expected {encoding.upper()} text, but found {found}."
        " Give the file's encoding with --encoding (cp1252 or latin-1, say)"
    )
