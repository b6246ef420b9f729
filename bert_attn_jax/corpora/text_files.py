"""The two plainest formats: a sentence on each line, and Clark et al.'s treebanks."""

import re

from bert_attn_jax.corpora.decoding import line_blocks, lines
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import Documents, Malformed, Stream, checked_heads, shown
from bert_attn_jax.settings.common import ReadSettings


def read_text(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    """A line is one input, and a blank line ends a document."""
    for number, line in enumerate(lines(source, settings.encoding), 1):
        if text := line.strip():
            yield Sentence(source.name, number, documents.current(), text)
        else:
            documents.end()


_LABEL = re.compile(r"(\d+)-(\S+)")


def read_dependency_text(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    """`word head-relation` on each line."""
    for first, block in line_blocks(source, settings.encoding):
        numbers = range(first, first + len(block))
        try:
            words, heads, relations = zip(*map(_row, block, numbers), strict=True)
            tree = checked_heads(heads, numbers)
        except Malformed as fault:
            yield fault.skipped(source.name, first)
            continue
        yield Sentence(
            source=source.name,
            line=first,
            document=documents.current(),
            words=words,
            heads=tree,
            relations=relations,
            # The fields that the authors' own preprocessing writes, and their notebooks read.
            fields={"heads": list(tree), "relns": list(relations)},
        )


def _row(line: str, number: int) -> tuple[str, str, str]:
    cells = line.strip().rsplit(None, 1)
    label = _LABEL.fullmatch(cells[-1])
    if len(cells) < 2 or not label:
        raise Malformed(
            f"expected a word and head-relation, as in 'cat 2-nsubj', but found {shown(line)}",
            number,
        )
    return cells[0], label[1], label[2]
