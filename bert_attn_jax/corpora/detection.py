"""Which format a file has, or that it is no corpus and would give numbers that only look right.

A known extension decides. Under any other name, the content decides only for formats that can't be
mistaken for prose. The rest is plain text, and a doubt about that is told to the user.
"""

import json
import re
import statistics

from bert_attn_jax.corpora.conllu import UPOS_TAGS
from bert_attn_jax.corpora.decoding import encoding_of, first_lines
from bert_attn_jax.corpora.iob import SPAN_TAG, cells_of
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.table_layout import NO_DELIMITER, Layout, find_layout
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.common import ReadSettings

_AS_TEXT = "or read its lines as sentences with --input_format=text"

_SIGNATURES = (
    (
        rb"PK\x03\x04|\xd0\xcf\x11",
        "a zip archive or an Office file",
        "Unpack it, or save as CSV",
    ),
    (rb"%PDF-\d|\{\\rtf1", "a PDF or RTF document", "Save it as plain text"),
    (rb"\x80[\x02-\x05]", "a pickle, which could run code", "Save its content as JSON"),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", "Pipe it in through zstdcat"),
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the data with git lfs pull"),
)
# Universal and Penn parts of speech, and the tags of named entities.
_TAG = (
    rf"(?:{'|'.join(sorted(UPOS_TAGS - {'_'}))}|NNP?S?|VB[DGNPZ]?|(?:JJ|RB)[RS]?|(?:PRP|WP)\$?"
    r"|[PW]?DT|WRB|IN|TO|C[CD]|MD|POS|RP|EX|FW|UH|LS|-[LR]RB-|``|''|(?<=[/_|])[.,:$#]"
    r"|O|[BI]-[A-Za-z_-]++|[ELSU]-[A-Z]{3,}+)"
)
_ANNOTATIONS = (
    (
        r"(\S++\s++){1,2}[^\s%]++%[1-5]:\d\d:\d\d:.*",
        "a file of gold sense keys",
        "Give it as --gold, and the XML file as the corpus",
    ),
    (r"[^\s%]++%[1-5]:\S++ \d{8} \d+ \d+", "WordNet's sense index", "Give it as --sense_index"),
    (
        r"(?=(?:[^.]*+\.){6})\S++(\s++-?\d++(\.\d*+)?(e[-+]?\d++)?(?!\S)){8,}+.{0,20}",
        "a file of word vectors",
        "Give it as --word_vectors",
    ),
    (
        r"\( ?\(?[A-Z][A-Z$=\d-]*+( ?\(.*| [^\s()]++\)++( ?\(.*)?)?",
        "a file of constituency trees",
        f"Convert them to dependencies in CoNLL-U, {_AS_TEXT}",
    ),
    (
        rf"(\S++\s++){{1,3}}{_TAG}(\s++\d++\s++\S++)?",
        "a file with a word and its tags on each line",
        f"If a blank line ends each sentence, pass --input_format=iob; {_AS_TEXT}",
    ),
    (
        # Two words with known tags, or three with tags of any set, such as the Brown corpus's.
        rf"(?=\S++\s)(?=.*[/_|][A-Z])((?>\S+[/_|]{_TAG}(?![^\s|])\S*+)\s*+)++"
        r"|(?=.*[/_|][A-Za-z])((?=\S+[/_|]\S)\S++\s*+){3,}+",
        "text with a tag attached to each word",
        f"Remove the tags, {_AS_TEXT}",
    ),
)


class NotACorpus(BertAttnError):
    """Refused when it is named, and passed over when it is found in a folder."""

    def __init__(self, source: Source, kind: str, advice: str) -> None:
        super().__init__(f"{source.name} is {kind}. {advice}")
        self.kind = kind


def refuse_binary(source: Source, sample: list[str], encoding: str) -> None:
    for signature, kind, advice in _SIGNATURES:
        if re.match(signature, source.start):
            raise NotACorpus(source, kind, advice)
    start = "\n".join(sample)[:4096]
    # Undecoded bytes only call for --encoding, unless zeros made the file pass for UTF-16.
    if not encoding.startswith(("utf-16", "utf-32")):
        start = re.sub("\0[\udc00-\udcff]", "?", start)
    odd = re.findall("[\0-\x08\x0e-\x19\x1c-\x1f]", start)
    if len(odd) > max(1, len(start) // 50):
        advice = "Expected text or Parquet: unpack an archive, or give a text file's --encoding"
        raise NotACorpus(source, "a binary file", advice)


def share(pattern: str, rows: list[str]) -> float:
    """Of the first hundred rows, those that match."""
    return sum(bool(re.fullmatch(pattern, row)) for row in rows[:100]) / max(len(rows[:100]), 1)


def refuse_other_text(source: Source, rows: list[str]) -> None:
    if source.suffix == ".xml" or re.match(r"(?i)<\?xml|<!doctype|<html|<doc id=", rows[0]):
        kind = "XML or HTML, but not SemCor, UFSAC or in Raganato et al.'s format"
        raise NotACorpus(source, kind, f"Save its text with a sentence on each line, {_AS_TEXT}")
    for pattern, kind, advice in _ANNOTATIONS:
        if share(pattern, rows) > 0.6:
            raise NotACorpus(source, kind, advice)
    if source.suffix in (".iob", ".iob2", ".bio", ".bioes"):
        raise NotACorpus(source, "tagged text, by its extension", f"Remove the tags, {_AS_TEXT}")


_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".jsonlines")
_CHARACTERS_JUDGED = 2000
_MAY_BE_TABLE = "read as plain text. If it is a table, give --input_format=csv"

_WORD_ID = r"\d++([-.]\d++)?+"
# The first wide row is a word's. In a table with numbered rows, it is the header.
_NO_HEADER = r"(?i)\A(#\s*+id\t(form|word|token)\t.*+\n|([^\t\n]*+\t){0,6}+[^\t\n]*+\n)*+\d"
# The first two rows have the same document and part, and these word numbers.
_RUNS_ON = r"\A(?:#.*+\n)*+(\S++\s++\d++)\s++{}\s.*+\n\1\s++{}\s"
_PLACE = r"\S++(\s++\d++){2}"

# A format, a mark that stands somewhere in the file's start, and the row that most lines are.
_WORD_ROWS = (
    ("conllu", r"^#\s*+global\.columns\s*+=", None),
    ("conllu", _NO_HEADER, _WORD_ID + r"(\t[^\t]*+){5,7}\t ?(\d+|_) ?\t.*"),
    ("conllu", r"(?i)\t0\troot$", r"\d+(\t[^\t]*+){4}\t\d+\t\S+"),
    (
        "conllu",
        r"(?i) _ ++[_0]( |$)| 0 ++root ",
        _WORD_ID + r"( ++\S++){5} ++(\d+|_)( ++\S++){3,}+",
    ),
    ("conll2012", r"(?i)^#\s*+begin document(?! [a-z]++ )", None),
    ("conll2012", r"(?i)^#\s*+begin document", _PLACE + r"(\s++\S++)++"),
    ("conllu", r"^#\s*+(sent_id|newdoc id)\s*+=", None),
    ("conll2012", _RUNS_ON.format(0, "[01]"), _PLACE + r"(\s++\S++)++"),
    # Verses are numbered from 1 too, but have no coreference column.
    (
        "conll2012",
        _RUNS_ON.format(1, "[12]"),
        _PLACE + r"(\s++\S++(?=\s))++\s++([-_]|\S*[()*]\S*+)",
    ),
    ("dependency_text", r"(?i)\s0-root$|^\S++\s++0-\w", r"(\S++\s++){1,3}?\d+-[^\W\d]\S*+"),
)
# A tag and then words, as in a chat log, is prose. Tagfiles differ from XML in their bare values.
_SEMCOR = r"(?is)<(contextfile \w+=[^\"']|(context|p|s) \w+=[^\"'].*<wf )"
_SENSE_XML = (
    r"(?s)(?=<[!?]|<[^<>]*+>\s*+(<|$))"
    r".*(<(contextfile|corpus)\b[^<>]*+>\s*+(<|$)|<(wf|instance)[\s>]|<!ENTITY)"
)


def detect_format(source: Source, settings: ReadSettings) -> str:
    """One of the values of `input_format`. Raises NotACorpus for a file of another kind."""
    asked, suffix = settings.input_format, source.suffix
    if source.start.startswith(b"PAR1\x15"):
        if asked not in ("auto", "parquet"):
            raise NotACorpus(source, "a Parquet file", "Leave out --input_format")
        return "parquet"
    if source.start and (asked == "parquet" or (asked == "auto" and suffix in (".parquet", ".pq"))):
        return "parquet"
    sample = _checked_sample(source, settings.encoding)
    rows = [row[:_CHARACTERS_JUDGED] for line in sample if (row := line.strip())]
    if not rows:
        raise NotACorpus(source, "empty", "Expected at least one sentence")
    if asked != "auto":
        return asked
    if suffix in (".iob", ".iob2", ".bio") and _has_span_tags(rows, settings):
        return "iob"
    if suffix in (".csv", ".tsv", ".tab", ".psv"):
        # A treebank is tab-separated too, but has no header.
        may_be_treebank = settings.text_column is None and re.search(r"^#|\d", rows[0])
        found = _word_rows(rows) if may_be_treebank else None
        return found or ("iob" if _has_span_tags(rows, settings) else "csv")
    if suffix == ".json" or suffix in _JSON_LINES_SUFFIXES:
        return _json(suffix, sample, rows) or "json"
    if found := _markup(rows) or _word_rows(rows) or _json(suffix, sample, rows):
        return found
    if _has_span_tags(rows, settings):
        return "iob"
    if "conll" not in suffix and _names_its_text(source, sample, settings):
        return "csv"
    refuse_other_text(source, rows)
    if "conll" in suffix:
        return "conllu"
    return "csv" if _has_columns(source, sample, rows, settings) else "text"


def _checked_sample(source: Source, asked: str | None) -> list[str]:
    sample = first_lines(source, asked)
    refuse_binary(source, sample, encoding_of(source, asked))
    as_utf8 = first_lines(source, None) if asked else sample
    if as_utf8 != sample and not re.search("[\0-\x08\x0e-\x1f]", "".join(as_utf8)):
        source.warn(f"looks like UTF-8, so --encoding={asked} will garble it")
    return sample


def _markup(rows: list[str]) -> str | None:
    start = "\n".join(rows[:100])
    if re.match(_SEMCOR, start):
        return "semcor"
    return "sense_xml" if re.match(_SENSE_XML, start) else None


def _word_rows(rows: list[str]) -> str | None:
    start, data = "\n".join(rows), [row for row in rows if not row.startswith("#")]
    for format_, mark, row in _WORD_ROWS:
        if re.search(mark, start, re.MULTILINE) and (not row or share(row, data or rows) >= 0.5):
            return format_
    return None


def _has_span_tags(rows: list[str], settings: ReadSettings) -> bool:
    """Whether each line has a word, not a sentence, and one column has O or the like."""
    table = [cells_of(row) for row in rows[:100] if not row.upper().startswith(("#", "-DOCSTART-"))]
    if settings.text_column is not None or settings.delimiter is not None or not table:
        return False
    width = statistics.mode(map(len, table))
    even = [cells for cells in table if len(cells) == width and " " not in "".join(cells)]
    # Lines of prose may all start with "I".
    columns = (one for one in zip(*even, strict=True) if "O" in one or "-" in "".join(one))
    tags = (sum(map(bool, map(SPAN_TAG.fullmatch, column))) for column in columns)
    return width > 1 and max(tags, default=0) >= max(2, 0.6 * len(table))


def _json(suffix: str, sample: list[str], rows: list[str]) -> str | None:
    try:
        first = json.loads(next(filter(str.strip, sample)), strict=False)
    except (ValueError, RecursionError):
        first = None
    by_line = suffix in _JSON_LINES_SUFFIXES
    if first and isinstance(first, list) and all(isinstance(item, str) for item in first):
        # A list on each line is a sentence's words; a list alone is a corpus's sentences.
        return "jsonl" if by_line or len(rows) > 1 else "json"
    start = "\n".join(rows[:3])
    if re.match(r"""\[\s*+(\{\s*+["'}]|]$)|\{\n["']""", start):
        return "json"
    if by_line or isinstance(first, dict) or (rows[1:] and share(r'\{\s*+".*\}', rows) >= 0.5):
        return "jsonl"
    # Prose can open with a quotation in brackets, but then goes on after it.
    opening = r"""\{\s*+["']|\[\s*+(\[\s*+)?"([^"\\]|\\.?)*+("[\s,\]\[]*+("|$)|$)"""
    return "json" if re.match(opening, start) else None


def _names_its_text(source: Source, sample: list[str], settings: ReadSettings) -> bool:
    """Whether it is a table with a text column."""
    layout = find_layout(sample, settings)
    if settings.delimiter is not None or settings.text_column is not None or not layout.has_text:
        return settings.delimiter is not None or layout.has_text
    if layout.delimiter == NO_DELIMITER:
        is_header = not layout.titles and layout.names == ("text",)
        if is_header and source.suffix == ".txt":
            source.warn(_MAY_BE_TABLE)
        return is_header and source.suffix != ".txt"
    is_prose = _is_prose(sample, layout)
    fits = layout.fit >= (0.9 if layout.titles else 0.5)
    if fits == is_prose:  # The rows say one thing and the header another.
        source.warn(_MAY_BE_TABLE)
    return fits and not is_prose


def _is_prose(sample: list[str], layout: Layout) -> bool:
    """Whether the header is punctuated as a sentence is, with nothing that only a table has."""
    if layout.delimiter not in ",;" or layout.has_numbers:
        return False
    if any(name.lower() in ("id", "label") or "_" in name for name in layout.names):
        return False
    header = re.sub('"[^"]*+"', "_", sample[layout.skip - 1].strip())
    return len(layout.names) < 2 or bool(re.search(f"{layout.delimiter} |[.!?]$", header))


def _has_columns(
    source: Source, sample: list[str], rows: list[str], settings: ReadSettings
) -> bool:
    """Whether it is a table with no text column of a known name, whose reader will ask for one."""
    if len(rows) > 1 and share(r"[^\t]*+\t.*", rows) > 0.9:
        return True
    layout = find_layout(sample, settings)
    header, edge = sample[layout.skip - 1].strip(), re.escape(layout.delimiter)
    # Neither "one, two" nor "1,000" has columns.
    if _is_prose(sample, layout) or not re.search(rf"\D{edge}|{edge}\D", header):
        return False
    is_doubtful = layout.titles or f"{layout.delimiter} " in header
    if layout.fit >= 0.9 and layout.is_like_header and not is_doubtful:
        return True
    if layout.fit >= (0.5 if layout.is_like_header else 0.9):
        source.warn(_MAY_BE_TABLE)
    return False
