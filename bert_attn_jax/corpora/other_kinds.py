"""Files that are no corpus. Read as sentences, they would give numbers that look right."""

import re

from bert_attn_jax.corpora.conllu import UPOS_TAGS
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.errors import BertAttnError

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
        f"Convert it to CoNLL-U or to JSON with words, {_AS_TEXT}",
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
