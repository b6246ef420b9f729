"""A first read of a corpus, so that bad input stops a run before any work is done."""

import hashlib
import json
import random
from collections.abc import Iterable
from dataclasses import dataclass, field

from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.engine.chunks import size_of
from bert_attn_jax.progress import Progress

Items = Iterable[Sentence | Skipped]

_SAMPLE_SIZE = 2000
_CONTENT = (
    *("document", "text", "words", "tokens", "text_pair", "words_pair", "heads", "relations"),
    *("upos", "xpos", "lemmas", "features", "mentions", "senses"),
)


@dataclass
class Survey:
    """Counts of sentences, their size as chunks measure it, and a uniform sample."""

    sentences: int = 0
    with_trees: int = 0
    with_mentions: int = 0
    with_senses: int = 0
    characters: int = 0
    sample: list[Sentence] = field(default_factory=list, repr=False)
    # Of the sentences as read, wherever they came from. Only if it was asked for.
    content_sha256: str = ""


def survey(items: Items, *, hashed: bool = False, progress: bool = True) -> Survey:
    found, digest, chance = Survey(), hashlib.sha256(), random.Random(0)
    with Progress("reading", None, unit="inputs", enabled=progress, delay=3) as bar:
        for position, item in enumerate(items, 1):
            found.characters += size_of(item)
            if hashed:
                digest.update(_content(item))
            if position % 1000 == 0:
                bar.advance(1000, remark=f"{position:,} so far")
            if isinstance(item, Skipped):
                continue
            found.sentences += 1
            found.with_trees += item.heads is not None
            found.with_mentions += bool(item.mentions)
            found.with_senses += bool(item.senses)
            if found.sentences <= _SAMPLE_SIZE:
                found.sample.append(item)
            elif (place := int(chance.random() * found.sentences)) < _SAMPLE_SIZE:
                found.sample[place] = item
    found.content_sha256 = digest.hexdigest() if hashed else ""
    return found


def _content(item: Sentence | Skipped) -> bytes:
    if isinstance(item, Skipped):
        return b"null"
    return json.dumps([*(getattr(item, name) for name in _CONTENT), dict(item.fields)]).encode()
