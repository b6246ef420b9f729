"""Which format a file has."""

import json
import re

from bert_attn_jax.corpora.decoding import blocks
from bert_attn_jax.corpora.source import NotACorpus, Source
from bert_attn_jax.settings.reading import ReadSettings


def detect_format(source: Source, settings: ReadSettings) -> str:
    start = next(blocks(source, settings.encoding))
    if not start:
        raise NotACorpus(source.name, "empty", "Expected a corpus")
    if settings.input_format != "auto":
        return settings.input_format
    rows = [line for line in start.split("\n") if line.strip()]
    if re.match(r'\s*(\[\s*)?\{\s*"', start) or source.suffix in (".json", ".jsonl"):
        try:
            return "jsonl" if isinstance(json.loads(rows[0]), dict) else "json"
        except ValueError:
            return "jsonl" if source.suffix == ".jsonl" else "json"
    first = next((row for row in rows if not row.startswith("#")), "")
    if re.match(r"[01]([-.]\d+)?(\t[^\t]*){7}", first) or source.suffix.startswith(".conll"):
        return "conllu"
    return "text"
