"""Formats that give each word a line and end a sentence with a blank one."""

from collections.abc import Iterator

from bert_attn_jax.corpora.decoding import lines
from bert_attn_jax.corpora.limits import MAX_CHARACTERS, MAX_WORDS
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.errors import BertAttnError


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
