"""Sense-tagged files: SemCor's SGML, and the XML of Raganato et al., of UFSAC and of NLTK.

SemCor has unquoted attributes and a bare &, which no XML parser takes. In XML, no entity is
expanded but its own five, and no DTD or other file is ever fetched.
"""

import functools
import re
from xml.parsers import expat

from bert_attn_jax.corpora.decoding import blocks, lines
from bert_attn_jax.corpora.sense_markup import WORD_ELEMENTS, SenseSentences, Word, read_word
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import MAX_CHARACTERS, MAX_NESTING, Documents, Stream
from bert_attn_jax.errors import BertAttnError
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


_OTHER_ENTITY = re.compile(r"&(?!(?:amp|lt|gt|quot|apos);)[\w.:-]{1,60};")
# Having been read as ASCII, a file is not UTF-16, whatever it says.
_DECLARATION = re.compile(rb"""(?i)\s*<\?xml[^>]*encoding=["'](?!utf|ucs|unicode)([\w-]+)""")
_NO_ENTITIES = "which is never expanded. Write out its characters"


def read_sense_xml(source: Source, settings: ReadSettings, documents: Documents) -> Stream:
    sentences = SenseSentences(source.name, documents)
    parser = _Parser(source.name, sentences)
    declared = _DECLARATION.match(source.start)
    for block in blocks(source, settings.encoding or (declared and declared[1].decode()) or None):
        parser.feed(block)
        yield from sentences.take()
    parser.feed("", final=True)
    yield from sentences.take()


class _Parser:
    def __init__(self, source: str, sentences: SenseSentences) -> None:
        self._source = source
        self._sentences = sentences
        self._expat = expat.ParserCreate("utf-8")
        self._expat.SetParamEntityParsing(expat.XML_PARAM_ENTITY_PARSING_NEVER)
        self._expat.specified_attributes = True
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self._characters
        self._expat.StartDoctypeDeclHandler = self._doctype
        self._expat.EntityDeclHandler = self._entity
        self._has_begun = self._has_doctype = False
        self._blank_lines = 0
        self._lines_fed = 0
        self._waiting = ""
        self._tail = ""
        self._since_tag = 0
        self._depth = 0
        self._word: tuple[str, dict[str, str], int] | None = None
        self._text: list[str] = []

    def feed(self, text: str, *, final: bool = False) -> None:
        if not self._has_begun:
            # XML allows nothing before its declaration, but editors leave blank lines there.
            stripped = text.lstrip()
            self._blank_lines += text.count("\n", 0, len(text) - len(stripped))
            text, self._has_begun = stripped, bool(stripped)
        self._waiting += text
        # Expat scans an unfinished tag anew on every call, so a long one gets longer helpings.
        if len(self._waiting) < self._since_tag // 2 and not final:
            return
        text, self._waiting = self._waiting, ""
        self._since_tag += len(text)
        try:
            self._expat.Parse(text, final)
        except expat.ExpatError as error:
            raise self._refusal(
                f"expected well-formed XML ({expat.ErrorString(error.code)}). Mend the file there",
                error.lineno,
            ) from None
        if self._since_tag > MAX_CHARACTERS:
            raise self._refusal(f"no tag ends within the limit of {MAX_CHARACTERS:,} characters")
        self._refuse_undeclared_entities(text)

    def _refuse_undeclared_entities(self, text: str) -> None:
        """Where a DTD that it has not read might declare them, Expat drops them in silence."""
        recent = self._tail + text
        self._tail = recent[-64:]
        self._lines_fed += text.count("\n")
        if self._has_doctype and (entity := _OTHER_ENTITY.search(recent)):
            line = self._lines_fed + 1 - recent.count("\n", entity.start())
            raise self._refusal(f"found the entity {entity[0]}, {_NO_ENTITIES}", line)

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._since_tag = 0
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self._refusal(f"elements nest deeper than the limit of {MAX_NESTING} levels")
        if self._word:
            self._sentences.fault(f"expected a word's text, but found <{name}>", self._line())
        if name in WORD_ELEMENTS:
            self._word, self._text = (name, attributes, self._line()), []
        elif name == "word" and "surface_form" in attributes:
            self._word, self._text = (name, attributes, self._line()), [attributes["surface_form"]]
        else:
            self._sentences.start(name, attributes, self._line())

    def _end(self, name: str) -> None:
        self._depth -= 1
        if self._word:
            element, attributes, line = self._word
            self._sentences.word(read_word(element, attributes, "".join(self._text)), line)
            self._word = None
        self._sentences.end(name)

    def _characters(self, text: str) -> None:
        if self._word:
            self._text.append(text)
        elif not text.isspace():
            self._sentences.stray_text(text.strip(), self._line())

    def _doctype(self, *_: object) -> None:
        self._has_doctype = True

    def _entity(self, name: str, *_: object) -> None:
        raise self._refusal(f"the file declares the entity &{name[:60]};, {_NO_ENTITIES}")

    def _line(self) -> int:
        return self._expat.CurrentLineNumber + self._blank_lines

    def _refusal(self, detail: str, line: int | None = None) -> BertAttnError:
        line = self._line() if line is None else line + self._blank_lines
        return BertAttnError(f"{self._source}:{line}: {detail}")
