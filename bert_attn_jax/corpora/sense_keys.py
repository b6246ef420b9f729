"""Gold key files: on each line, an instance's name and the sense keys that count as right."""

import dataclasses
import os
from collections.abc import Iterable, Mapping

from bert_attn_jax.corpora.decoding import lines
from bert_attn_jax.corpora.finding import resource_files
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.corpora.source import Source
from bert_attn_jax.corpora.stream import Stream, shown
from bert_attn_jax.corpora.wordnet import SENSE_KEY, plain_key
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.base import Paths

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
