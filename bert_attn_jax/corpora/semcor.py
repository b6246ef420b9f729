"""SemCor's tagfiles: SGML with unquoted attributes and a bare &, which no XML parser takes."""

import re

from bert_attn_jax.corpora.decoding import lines
from bert_attn_jax.corpora.sense_markup import WORD_ELEMENTS, SenseSentences
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import Documents, Stream
from bert_attn_jax.settings.reading import ReadSettings

# A whole word, any other tag, or stray text. Possessive, so that a broken line costs linear time.
_ITEM = re.compile(
    r"<(wf|punc)\b([^<>]*+)>([^<]*+|<)</\1>|<(/?)([a-z]++)([^<>]*+)>|(\S[^<]*+)", re.IGNORECASE
)
_ATTRIBUTE = re.compile(r"""\b(\w++)=(?:"([^"]*+)"|(\S*+))""")
_ESCAPES = {"&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&apos;": "'"}
_ESCAPE = re.compile("|".join(_ESCAPES))


def read_semcor(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    sentences = SenseSentences(source.name, documents)
    for number, line in enumerate(lines(source, settings.encoding), 1):
        _read_line(line, number, sentences)
        yield from sentences.take()
    sentences.end_of_sentences()
    yield from sentences.take()


def _read_line(line: str, number: int, sentences: SenseSentences) -> None:
    for item in _ITEM.finditer(line):
        element, attributes, word, slash, name, others, stray = item.groups()
        if element:
            tags = _attributes(attributes) if "lexsn" in attributes.lower() else {}
            sentences.word("wf", tags, _unescaped(word), number)
        elif stray or name.lower() in WORD_ELEMENTS:
            sentences.stray_text(line[item.start() :].strip(), number)
            return
        elif slash:
            sentences.end(name.lower())
        else:
            sentences.start(name.lower(), _attributes(others), number)


def _attributes(text: str) -> dict[str, str]:
    return {
        name.lower(): _unescaped(quoted or bare) for name, quoted, bare in _ATTRIBUTE.findall(text)
    }


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: _ESCAPES[match[0]], text) if "&" in text else text
