"""Plain text: a line is one input, and a blank line ends a document."""

from bert_attn_jax.corpora.decoding import lines
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import Documents, Stream
from bert_attn_jax.settings.common import ReadSettings


def read_text(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    for number, line in enumerate(lines(source, settings.encoding), 1):
        if text := line.strip():
            yield Sentence(source.name, number, documents.current(), text)
        else:
            documents.end()
