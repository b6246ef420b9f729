"""Which format a file has. Its content decides; its extension settles what that leaves open.

Plain text is what is left at the end, so whatever else is recognisable is read as what it is or
refused by name. Read as sentences, a table or a treebank would give numbers that look right.
"""

import json
import re

from bert_attn_jax.corpora.conll2012 import BEGIN_DOCUMENT
from bert_attn_jax.corpora.conllu import UPOS_TAGS
from bert_attn_jax.corpora.decoding import first_lines
from bert_attn_jax.corpora.source import NotACorpus, Source
from bert_attn_jax.corpora.table_layout import COLUMN_NAME, NO_DELIMITER, find_layout, first_row
from bert_attn_jax.settings.reading import ReadSettings

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
_ROWS_JUDGED = 100
_CHARACTERS_JUDGED = 2000

_JSON_OBJECT = re.compile(r"""(\[\s*+)?\{\s*+["']""")
_CONLLU_ROW = re.compile(
    r"\d+([-.]\d+)?((\t[^\t]*+){5}\t ?(\d+|_) ?\t.*|( ++\S++){5} ++(\d+|_) ++\S++( ++\S++){2})"
)
_CONLL2012_ROW = re.compile(r"\S++\s++\d++\s++\d++(\s++\S++){2,}+")
_DEPENDENCY_ROW = re.compile(r"(\S++\s++){1,3}?\d+-[^\W\d]\S*+")

# Universal and Penn parts of speech.
_TAG = (
    rf"(?:{'|'.join(sorted(UPOS_TAGS - {'_'}))}|NNP?S?|VB[DGNPZ]?|(?:JJ|RB)[RS]?|(?:PRP|WP)\$?"
    r"|[PW]?DT|WRB|IN|TO|C[CD]|MD|POS|RP|EX|FW|UH|LS|-[LR]RB-|``|''|(?<=[/_])[.,:$#])"
)

_AS_TEXT = "or read its lines as sentences with --input_format=text"
_OTHER_KINDS = (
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
        rf"(\S++\s++){{1,3}}(O|[BI]-[A-Za-z_-]++|{_TAG}(\s++\d++\s++\S++)?)",
        "a file with a word and its tags on each line",
        f"Convert it to CoNLL-U or to JSON with words, {_AS_TEXT}",
    ),
    (
        rf"(?=(\S++\s++){{2}})(?=.*[/_][A-Z])((?>\S+[/_]{_TAG}(?!\S))\s*+)++",
        "text with a tag attached to each word",
        f"Remove the tags, {_AS_TEXT}",
    ),
)


def detect_format(source: Source, settings: ReadSettings) -> str:
    """One of the values of `input_format`. Raises NotACorpus for a file of another kind."""
    with source.open() as file:
        start = file.read(5)
    is_parquet = start == b"PAR1\x15"
    if is_parquet and settings.input_format not in ("auto", "parquet"):
        raise NotACorpus(source.name, "a Parquet file", "Leave out --input_format")
    if is_parquet or (start and settings.input_format == "parquet"):
        return "parquet"
    sample = first_lines(source, settings.encoding)
    rows = [row for line in sample if (row := line.strip())]
    if not rows:
        raise NotACorpus(source.name, "empty", "Expected at least one sentence")
    if settings.input_format != "auto":
        return settings.input_format
    if source.suffix in _TABLE_SUFFIXES and settings.text_column is not None:
        return "csv"
    heads = [row[:_CHARACTERS_JUDGED] for row in rows]
    found = _markup(source, heads) or _json(source, rows) or _word_rows(heads)
    if found:
        return found
    if _is_table(source, sample, settings):
        return "csv"
    for pattern, kind, advice in _OTHER_KINDS:
        if _share(re.compile(pattern), heads) > 0.6:
            raise NotACorpus(source.name, kind, advice)
    if "conll" in source.suffix:
        return "conllu"
    if source.suffix in (".parquet", ".pq"):
        return "parquet"
    return "csv" if _has_columns(sample, rows, settings) else "text"


def _share(pattern: re.Pattern[str], rows: list[str]) -> float:
    rows = rows[:_ROWS_JUDGED]
    return sum(bool(pattern.fullmatch(row)) for row in rows) / max(len(rows), 1)


def _markup(source: Source, rows: list[str]) -> str | None:
    if not rows[0].startswith("<"):
        return None
    start = "\n".join(rows[:_ROWS_JUDGED])
    if re.match(r"<(contextfile|context|p|s) \w+=[^\"']", start, re.IGNORECASE):
        return "semcor"
    if re.search(r"<(contextfile|corpus|wf|instance)[\s>]|<!ENTITY", start):
        return "sense_xml"
    is_markup = re.match(r"<\?xml|<!doctype|<html|<doc id=", start, re.IGNORECASE)
    if is_markup or source.suffix == ".xml":
        raise NotACorpus(
            source.name,
            "XML or HTML, but neither SemCor nor in Raganato et al.'s format",
            f"Save its text with a sentence on each line, {_AS_TEXT}",
        )
    return None


def _json(source: Source, rows: list[str]) -> str | None:
    by_line = source.suffix in (".jsonl", ".ndjson")
    start = " ".join(row[:100] for row in rows[:3])
    try:
        first = json.loads(rows[0], strict=False)
    except (ValueError, RecursionError):
        first = None
    if isinstance(first, dict):
        return "jsonl"
    if re.match(r"\[\s*+\{", start) and (_JSON_OBJECT.match(start) or by_line):
        return "json"
    if isinstance(first, list) and all(isinstance(item, str) for item in first):
        # A list on each line is a sentence's words; a list alone is a corpus's sentences.
        return "jsonl" if first and (by_line or len(rows) > 1) else "json"
    if rows[0] == "{" and _JSON_OBJECT.match(start):
        return "json"
    if by_line or (len(rows) > 1 and _share(re.compile(r'\{\s*+".*\}'), rows) >= 0.5):
        return "jsonl"
    is_list = re.match(r'\[\s*+(\[\s*+)?"(?:[^"\\]|\\.)*+("\s*+[,\]]|$)', start)
    if source.suffix == ".json" or _JSON_OBJECT.match(start) or (is_list and _may_be_list(rows)):
        return "json"
    return None


def _may_be_list(rows: list[str]) -> bool:
    """Prose can open with a quotation in brackets, but then goes on after it."""
    return len(rows) == 1 or rows[0].endswith(("[", ","))


def _word_rows(rows: list[str]) -> str | None:
    comments = "\n".join(row for row in rows if row.startswith("#"))
    data = [row for row in rows if not row.startswith("#")]
    if re.search(r"^#\s*global\.columns\s*=", comments, re.MULTILINE):
        return "conllu"
    # A table with numbered rows differs in having a header above them.
    has_header = any("\t" in row and not row[0].isdigit() for row in data[:1])
    if not has_header and _share(_CONLLU_ROW, data) >= 0.5:
        return "conllu"
    if BEGIN_DOCUMENT.search(comments):
        return "conll2012"
    if re.search(r"^#\s*(sent_id|newdoc id)\s*=", comments, re.MULTILINE):
        return "conllu"
    if len(data) > 1 and _share(_CONLL2012_ROW, data) > 0.9:
        first, second = data[0].split(), data[1].split()
        if first[:2] == second[:2] and (first[2], second[2]) in (
            ("0", "1"),
            ("0", "0"),
            ("1", "2"),
        ):
            return "conll2012"
    has_root = any(re.search(r"\s0-(?i:root)$", row) for row in rows)
    if _share(_DEPENDENCY_ROW, rows) >= (0.5 if has_root else 0.9) and (has_root or len(rows) > 4):
        return "dependency_text"
    return None


def _is_table(source: Source, sample: list[str], settings: ReadSettings) -> bool:
    if source.suffix in _TABLE_SUFFIXES:
        return True
    if "conll" in source.suffix:
        return False
    if settings.delimiter is not None:
        return True
    layout = find_layout(sample, settings)
    if layout is None or settings.text_column is not None:
        return layout is not None
    if layout.delimiter == NO_DELIMITER:
        return source.suffix != ".txt" and not layout.titles and layout.names == ("text",)
    # "Words, words, words." is no header.
    is_prose = layout.delimiter != "\t" and layout.names[-1].endswith((".", "!", "?"))
    return not is_prose and layout.fit >= (0.9 if layout.titles else 0.5)


def _has_columns(sample: list[str], rows: list[str], settings: ReadSettings) -> bool:
    """Whether it is a table with no column of a known name, whose reader will then ask for one."""
    if len(rows) > 1 and sum("\t" in row for row in rows) > 0.9 * len(rows):
        return True
    layout = first_row(sample, settings)
    if layout.fit < 0.9 or layout.titles or f"{layout.delimiter} " in rows[0]:
        return False
    return all(map(COLUMN_NAME.fullmatch, layout.names))
