"""A record with named fields, from JSON, CSV or Parquet, to a sentence."""

import base64
import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from bert_attn_jax.corpora import stream
from bert_attn_jax.corpora.conllu import UPOS_TAGS
from bert_attn_jax.corpora.decoding import without_surrogates
from bert_attn_jax.corpora.mentions import document_sentences, is_document
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import EMPTY, Documents, Malformed, checked_heads, shown
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.common import ReadSettings

# In order of preference.
INPUT_NAMES = ("words", "tokens", "text", "sentence")
_TAG_NAMES = ("upos", "xpos", "lemmas")
LIST_NAMES = (
    *_TAG_NAMES,
    "words",
    "words_pair",
    "tokens",
    "heads",
    "relns",
    "relations",
    "deprels",
)
DOCUMENT_NAMES = ("doc_id", "document_id", "docid")

BAD_CHARACTER = "half a surrogate pair replaced with U+FFFD"
NOT_FINITE = "NaN or infinity in a field replaced with null"
NOT_TEXT = "bytes that are not UTF-8 kept as Base64"
UNUSED_HEADS = "heads not used as a tree: the record has no list of words"
OTHER_WORDS = (
    "words or tokens read as the input, though they don't spell the record's text"
    " (--text_column chooses)"
)
TOO_DEEP = f"this record is nested deeper than the limit of {stream.MAX_NESTING} levels"


class _Roles(NamedTuple):
    """The fields that mean something, by the names that this file gives them."""

    inputs: tuple[str, ...]
    pairs: tuple[str, ...]
    heads: str | None
    relations: str | None
    document: str | None
    tags: tuple[tuple[str, str], ...]


def plain_name(name: str) -> str:
    """Spreadsheets and people vary a column's letter case and the spaces around it."""
    return "_".join(name.casefold().replace("-", " ").split())


@functools.lru_cache(maxsize=64)
def _roles(names: tuple[str, ...], text_column: str | None, pair_column: str | None) -> _Roles:
    def among(*wanted: str) -> tuple[str, ...]:
        found = []
        for name in wanted:
            alike = [other for other in names if plain_name(other) == plain_name(name)]
            if len(alike) > 1 and name not in alike:
                raise Malformed(f"expected one field named {name}, but found {shown(alike)}")
            found += [name] if name in alike else alike
        return tuple(found)

    return _Roles(
        inputs=among(text_column) if text_column else among(*INPUT_NAMES),
        pairs=among(pair_column) if pair_column else among("words_pair", "text_pair"),
        heads=next(iter(among("heads")), None),
        relations=next(iter(among("relns", "relations", "deprels")), None),
        document=next(iter(among(*DOCUMENT_NAMES)), None),
        tags=tuple((tag, name) for tag in _TAG_NAMES for name in among(tag)),
    )


class Records:
    """Turns the records of one file into sentences."""

    def __init__(self, source: Source, settings: ReadSettings, documents: Documents) -> None:
        self._source, self._warn = source.name, source.warn
        self._text_column = None if settings.text_column is None else str(settings.text_column)
        self._pair_column = None if settings.pair_column is None else str(settings.pair_column)
        self._documents = documents
        self._document: Any = None
        self._has_read_one = False

    def read(self, record: Any, line: int) -> Sequence[Sentence | Skipped]:
        """`record` may be the fault that kept it from being decoded."""
        try:
            if isinstance(record, Malformed):
                raise record
            return self._sentences(record, line)
        except Malformed as fault:
            return [fault.skipped(self._source, line)]

    def _sentences(self, record: Any, line: int) -> Sequence[Sentence | Skipped]:
        if isinstance(record, str | list) and not self._text_column:
            if isinstance(record, list) and record and all(map(_is_phrase, record)):
                raise Malformed(
                    f"expected a list of words, but found {shown(record)}; write a pair as an"
                    " object with text and text_pair"
                )
            record = {"text" if isinstance(record, str) else "words": record}
        notes: list[str] = []
        fields = _as_json(record, notes, 1)
        if not isinstance(fields, dict):
            raise Malformed(f"expected an object with text or words, but found {shown(fields)}")
        roles = _roles(tuple(fields), self._text_column, self._pair_column)
        if not roles.inputs and not self._text_column and is_document(fields):
            self._has_read_one = True
            return document_sentences(fields, notes, self._source, line, self._documents)
        self._require_columns(roles, fields, line)
        given = [name for name in roles.inputs if not _is_blank(fields[name])]
        if len(roles.inputs) > 1:
            given = [name for name in given if not _is_count_or_ids(name, fields[name])]
        if not given:
            return [Skipped(self._source, line, EMPTY)]
        name = given[0]
        segments = self._segments(name, roles, fields)
        words = segments.get("words", ()) if self._text_column else ()
        if len(words) > 1 and all(map(_is_phrase, words)):
            self._warn(
                f"{name} is read as a list of words, but each has a space in it. If they are"
                " sentences, give each a record of its own",
                line,
            )
        if len(given) > 1 and not _spells(segments, fields.get(given[-1])):
            notes.append(OTHER_WORDS)
            self._warn(
                f"{name} is the input, but does not spell the text. To read the text, give"
                f" --text_column={given[-1]}",
                line,
            )
        heads, relations = _tree(segments, roles, fields, notes)
        if roles.document and fields[roles.document] != self._document:
            self._document = fields[roles.document]
            self._documents.end()
        sentence = Sentence(
            source=self._source,
            line=line,
            document=self._documents.current(),
            heads=heads,
            relations=relations,
            fields=fields,
            notes=tuple(dict.fromkeys(notes)),
            **segments,
            **_tags(segments, roles, fields),
        )
        return [sentence]

    def _require_columns(self, roles: _Roles, fields: dict[str, Any], line: int) -> None:
        if roles.inputs and (roles.pairs or not self._pair_column):
            self._has_read_one = True
            return
        if roles.inputs:
            wanted, flag = self._pair_column, "--pair_column"
        else:
            wanted, flag = self._text_column or "text, words or tokens", "--text_column"
        found = ", ".join(shown(name, 30) for name in list(fields)[:12]) or "none"
        detail = f"expected a field or column named {wanted}, but found {found}"
        if self._has_read_one or not fields:
            raise Malformed(detail)
        # Skipping would not help: the whole file has other names.
        if any(isinstance(v, list) and v and isinstance(v[0], dict) for v in fields.values()):
            raise BertAttnError(
                f"{self._source}:{line}: {detail}. If the records are in a list inside this object,"
                f" save the list alone; otherwise choose a field with {flag}"
            )
        also = "" if roles.inputs else ", and a pair's second with --pair_column"
        raise BertAttnError(f"{self._source}:{line}: {detail}. Choose one with {flag}{also}")

    def _segments(self, name: str, roles: _Roles, fields: dict[str, Any]) -> dict[str, Any]:
        """Takes the input, and its second segment, out of `fields`."""
        value = fields.pop(name)
        if self._text_column:
            form = "words" if isinstance(value, list) else "text"
        else:
            form = plain_name(name).replace("sentence", "text")
        segments = {form: _segment(name, value, form)}
        pairs = [pair for pair in roles.pairs if not _is_blank(fields.get(pair))]
        # Pieces hold both segments already.
        if pairs and form != "tokens":
            alike = [pair for pair in pairs if isinstance(fields[pair], str) == (form == "text")]
            pair = (alike or pairs)[0]
            segments[f"{form}_pair"] = _segment(pair, fields.pop(pair), form)
        return segments


def _is_blank(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def _is_phrase(value: Any) -> bool:
    return isinstance(value, str) and " " in value


def _is_count_or_ids(name: str, value: Any) -> bool:
    """Beside a text, `words` may be its length, and `tokens` some tokenizer's numbers."""
    if plain_name(name) not in LIST_NAMES:
        return False
    if isinstance(value, list):
        return all(isinstance(item, int) for item in value)
    return isinstance(value, int | float) or (isinstance(value, str) and value.isdecimal())


def _spells(segments: dict[str, Any], text: Any) -> bool:
    """Whether a list that outranks a text is that text cut up, rather than its keywords, say."""
    if not isinstance(text, str) or "text" in segments:
        return True
    if "tokens" in segments:
        return len(segments["tokens"]) >= len(text.split())
    if (words := "".join(segments["words"])) == text.replace(" ", ""):
        return True
    # Tokenizers rewrite quotes, case and contractions, so only most of the letters must agree.
    ours, theirs = (Counter(filter(str.isalnum, one.casefold())) for one in (words, text))
    return 2 * (ours & theirs).total() >= 0.85 * (ours + theirs).total()


def _segment(name: str, value: Any, form: str) -> str | tuple[str, ...]:
    if form == "text":
        if not isinstance(value, str):
            raise Malformed(f"expected {name} to be a string, but found {shown(value)}")
        if len(value) > stream.MAX_CHARACTERS:
            raise Malformed(
                f"{name} is longer than the limit of {stream.MAX_CHARACTERS:,} characters"
            )
        return value
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise Malformed(f"expected {name} to be a list of strings, but found {shown(value)}")
    if len(value) > stream.MAX_WORDS:
        raise Malformed(f"{name} is longer than the limit of {stream.MAX_WORDS:,} words")
    return tuple(value)


def _tree(
    segments: dict[str, Any], roles: _Roles, fields: dict[str, Any], notes: list[str]
) -> tuple[tuple[int, ...] | None, tuple[str, ...] | None]:
    heads = fields.get(roles.heads) if roles.heads else None
    if _is_blank(heads):
        return None, None
    if "words" not in segments:
        notes.append(UNUSED_HEADS)
        return None, None
    count = len(segments["words"])
    relations = fields.get(roles.relations) if roles.relations else None
    for name, values in ((roles.heads, heads), (roles.relations, relations)):
        if values is not None and (not isinstance(values, list) or len(values) != count):
            found = len(values) if isinstance(values, list) else shown(values)
            raise Malformed(f"expected {count} {name}, one for each word, but found {found}")
    assert isinstance(heads, list)
    if all(head in ("_", None) for head in heads):
        return None, None
    tree = checked_heads(heads)
    # Whoever reads the field later expects numbers, not "2" or 2.0.
    fields[str(roles.heads)] = list(tree)
    if relations is None:
        return tree, None
    return tree, tuple(_segment(str(roles.relations), relations, "words"))


def _tags(segments: dict[str, Any], roles: _Roles, fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that give each word a tag. Class numbers, say, remain mere fields."""
    tags = {}
    for tag, name in roles.tags:
        values = fields.get(name)
        fits = isinstance(values, list) and 0 < len(values) == len(segments.get("words", ()))
        if values and fits and all(isinstance(value, str) for value in values):
            tags[tag] = tuple(values)
    if not UPOS_TAGS.issuperset(tags.get("upos", ())):
        tags.setdefault("xpos", tags.pop("upos"))
    return tags


def _as_json(value: Any, notes: list[str], depth: int) -> Any:
    """A copy that any later stage can write as strict JSON in UTF-8."""
    if isinstance(value, str):
        if value.isascii() or (mended := without_surrogates(value)) == value:
            return value
        notes.append(BAD_CHARACTER)
        return mended
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        notes.append(NOT_FINITE)
        return None
    if depth > stream.MAX_NESTING:
        raise Malformed(TOO_DEEP)
    if isinstance(value, list | tuple):
        # Most items are words, which need no call.
        return [
            item if type(item) is str and item.isascii() else _as_json(item, notes, depth + 1)
            for item in value
        ]
    if isinstance(value, dict):
        return {
            key if key.isascii() else _as_json(key, notes, depth): _as_json(item, notes, depth + 1)
            for key, item in value.items()
        }
    # Parquet has types that JSON lacks.
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            notes.append(NOT_TEXT)
            return base64.b64encode(value).decode()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
