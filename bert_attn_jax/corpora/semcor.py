"""SemCor's tagfiles: SGML with unquoted attributes and a bare &, which no XML parser takes."""

import functools
import re

from bert_attn_jax.corpora.decoding import lines
from bert_attn_jax.corpora.sense_markup import WORD_ELEMENTS, SenseSentences, Word, read_word
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import Documents, Stream
from bert_attn_jax.settings.common import ReadSettings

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
        if len(line) < 200 and (word := _lone_word(line)):
            sentences.word(word, number)
        else:
            yield from _read_line(line, number, sentences)
    sentences.end_of_sentences()
    yield from sentences.take()


# Nearly every line is one word, and most of them have occurred before.
@functools.lru_cache(maxsize=1 << 15)
def _lone_word(line: str) -> Word | None:
    item = _ITEM.fullmatch(line)
    return _word(item) if item and item[1] else None


def _read_line(line: str, number: int, sentences: SenseSentences) -> Stream:
    for item in _ITEM.finditer(line):
        element, _, _, slash, name, attributes, stray = item.groups()
        if element:
            sentences.word(_word(item), number)
        elif stray or name.lower() in WORD_ELEMENTS:
            sentences.stray_text(line[item.start() :].strip(), number)
            break
        elif slash:
            sentences.end(name.lower())
        else:
            sentences.start(name.lower(), _attributes(attributes), number)
    yield from sentences.take()


def _word(item: re.Match[str]) -> Word:
    return read_word("wf", _attributes(item[2]), _unescaped(item[3]))


def _attributes(text: str) -> dict[str, str]:
    return {
        name.lower(): _unescaped(quoted or bare) for name, quoted, bare in _ATTRIBUTE.findall(text)
    }


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: _ESCAPES[match[0]], text) if "&" in text else text
