"""WordNet's sense keys: in its index.sense, and in the gold key files of sense-tagged corpora."""

import dataclasses
import os
import re
from collections.abc import Collection, Iterable, Mapping

from bert_attn_jax.corpora.decoding import lines
from bert_attn_jax.corpora.finding import one_file, resource_files
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import Stream, shown
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.base import Paths

# lemma%type:file:id:head word:head id
SENSE_KEY = re.compile(r"[^\s%]+%[1-5]:\d\d:\d\d:\S*")

# Type 5 is the satellite adjectives, which share their sense numbers with type 3.
_PART_OF_SPEECH = {"1": "NOUN", "2": "VERB", "3": "ADJ", "4": "ADV", "5": "ADJ"}
_POSITION_MARK = re.compile(r"\((?:a|p|ip)\)")


def plain_key(key: str) -> str:
    """As index.sense has it: in lower case, without an adjective's (a), (p) or (ip)."""
    key = key.strip().lower()
    return _POSITION_MARK.sub("", key) if "(" in key else key


def part_of_speech(key: str) -> str:
    return _PART_OF_SPEECH[key.partition("%")[2][0]]


class SenseIndex:
    """The senses of each lemma and part of speech (NOUN, VERB, ADJ or ADV), commonest first."""

    def __init__(self, numbers: Mapping[str, int]) -> None:
        """`numbers` maps each sense key to its sense number."""
        self._numbers = numbers
        self._senses: dict[tuple[str, str], list[str]] = {}
        for key in sorted(numbers, key=numbers.__getitem__):
            self._senses.setdefault((key.partition("%")[0], part_of_speech(key)), []).append(key)

    def __contains__(self, key: object) -> bool:
        return key in self._numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def words(self) -> Collection[tuple[str, str]]:
        """Every lemma with its part of speech."""
        return self._senses.keys()

    def senses(self, lemma: str, pos: str) -> tuple[str, ...]:
        return tuple(self._senses.get((lemma.lower().replace(" ", "_"), pos), ()))

    def first_sense(self, lemma: str, pos: str) -> str | None:
        return next(iter(self.senses(lemma, pos)), None)


def read_sense_index(path: str | os.PathLike[str], encoding: str | None = None) -> SenseIndex:
    """`path` is index.sense, or a WordNet folder that holds it."""
    source = one_file(path, "WordNet senses", named=r"^index\.sense")
    numbers = {}
    for number, line in enumerate(lines(source, encoding), 1):
        if not (cells := line.split()):
            continue
        key = plain_key(cells[0])
        is_numbered = len(cells) == 4 and cells[2].isdecimal() and len(cells[2]) < 10
        if not (is_numbered and SENSE_KEY.fullmatch(key)):
            raise BertAttnError(
                f"{source.name}:{number}: expected a sense key, an offset, a sense number and a"
                f" count, but found {shown(line)}. Give WordNet's index.sense"
            )
        numbers[key] = int(cells[2])
    if not numbers:
        raise BertAttnError(f"{source.name} is empty. Give WordNet's index.sense")
    return SenseIndex(numbers)


GoldKeys = Mapping[str, tuple[str, ...]]


def read_gold_keys(paths: Paths, encoding: str | None = None) -> dict[str, tuple[str, ...]]:
    """Maps each instance to its keys. In a folder, the files with "key" in their names are read."""
    gold: dict[str, tuple[str, ...]] = {}
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        sources = resource_files(path, "(?i)key")
        if not sum(_read_file(source, encoding, gold) for source in sources):
            raise BertAttnError(f"expected gold sense keys, but {path} has none")
    return gold


def _read_file(source: Source, encoding: str | None, gold: dict[str, tuple[str, ...]]) -> int:
    count = 0
    for number, line in enumerate(lines(source, encoding), 1):
        # Senseval's files may end a line with a comment.
        if not (cells := line.partition("!!")[0].split()):
            continue
        # They also name the document before the instance.
        if len(cells) > 2 and cells[1].startswith(f"{cells[0]}.") and "%" not in cells[1]:
            del cells[0]
        name, keys = cells[0], tuple(map(plain_key, cells[1:]))
        if not keys or not all(map(SENSE_KEY.fullmatch, keys)):
            raise BertAttnError(
                f"{source.name}:{number}: expected an instance and its WordNet sense keys, as in"
                f" 'd000.s000.t000 art%1:09:00::', but found {shown(line)}"
            )
        if set(gold.setdefault(name, keys)) != set(keys):
            raise BertAttnError(
                f"{source.name}:{number}: the instance {shown(name)} already has other keys."
                " Data sets reuse names, so score one at a time, or use the joined set ALL"
            )
        count += 1
    return count


def with_gold_keys(stream: Iterable[Sentence | Skipped], gold: GoldKeys) -> Stream:
    """Fills in each tag's keys. A tag that `gold` does not name stays as it is."""
    for item in stream:
        if isinstance(item, Sentence) and item.senses:
            tags = (tag._replace(keys=gold.get(tag.instance, tag.keys)) for tag in item.senses)
            item = dataclasses.replace(item, senses=tuple(tags))
        yield item
