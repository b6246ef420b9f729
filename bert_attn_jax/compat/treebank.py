"""A treebank for Hewitt and Manning's loader, which takes every row for a word."""

from collections.abc import Iterator

from bert_attn_jax.corpora.sentence import Sentence

_IN_A_CELL = str.maketrans("\t\n\r", "   ")


def treebank_lines(sentence: Sentence) -> Iterator[str]:
    """CoNLL-U with a row for each word: no comments, ranges or empty nodes."""
    words = sentence.words or ()
    blank = ("_",) * len(words)
    columns = (words, sentence.lemmas, sentence.upos, sentence.xpos, sentence.features)
    filled = [one or blank for one in (*columns, sentence.heads, sentence.relations, None, None)]
    for number, cells in enumerate(zip(*filled, strict=True), 1):
        yield "\t".join(str(cell).translate(_IN_A_CELL) or "_" for cell in (number, *cells)) + "\n"
    yield "\n"
