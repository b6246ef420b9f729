"""A first read of a corpus: it checks, counts and hashes it, and spools its chunks.

Bad input thus stops a run before any work is done. In a job, only the first process reads.
"""

import dataclasses
import hashlib
import json
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.distributed import hosts
from bert_attn_jax.distributed.shares import Role
from bert_attn_jax.progress import Progress
from bert_attn_jax.runs.chunk_work import fewer_collections
from bert_attn_jax.runs.chunks import Spool, cut_chunks, pack
from bert_attn_jax.runs.provenance import require_same_work
from bert_attn_jax.settings.common import RunSettings

Items = Iterable[Sentence | Skipped]

_SAMPLE_SIZE = 2000
_CONTENT = (
    *("document", "text", "words", "tokens", "text_pair", "words_pair", "heads", "relations"),
    *("upos", "xpos", "lemmas", "features", "mentions", "senses"),
)


@dataclass
class Summary:
    """What all the processes of a job know of a corpus."""

    sentences: int = 0
    with_trees: int = 0
    with_mentions: int = 0
    # Of the sentences as read, wherever they came from. Only if it was asked for.
    content_sha256: str = ""


@dataclass
class Scan:
    """In a job, only the first process has the sample, and the chunks until a pass begins."""

    summary: Summary = field(default_factory=Summary)
    chunks: Spool = field(default_factory=Spool, repr=False)
    # Drawn uniformly.
    sample: list[Sentence] = field(default_factory=list, repr=False)
    # Each input's file and line, which the hash of the content leaves out. Only with that hash.
    places: list[tuple[str, int]] = field(default_factory=list, repr=False)


def first_inputs(items: Items, most: int | None) -> Iterator[Sentence | Skipped]:
    taken = 0
    for item in items:
        yield item
        taken += isinstance(item, Sentence)
        if taken == most:
            return


def scan_corpus(
    corpus: Corpus,
    settings: RunSettings,
    role: Role,
    most: int | None = None,
    items: Items | None = None,
) -> Scan:
    """For a command that has not started its run yet.

    `most` limits the sentences that are read. `items` stand for the corpus's own, if the command
    checks or changes those.
    """
    items = corpus if items is None else items
    with hosts.together() if settings.distributed else hosts.alone():
        require_same_work(settings, [corpus])
        return scan_items(first_inputs(items, most) if most else items, settings, role)


def scan_items(items: Items, settings: RunSettings, role: Role, *, hashed: bool = False) -> Scan:
    """All the processes of a run must call this."""
    scan = _read(items, settings, role, hashed) if hosts.is_first() else Scan()
    summary, scan.chunks.extents = hosts.gather(
        [dataclasses.asdict(scan.summary), scan.chunks.extents]
    )[0]
    scan.summary = Summary(**summary)
    return scan


def _read(items: Items, settings: RunSettings, role: Role, hashed: bool) -> Scan:
    scan, digest, chance = Scan(), hashlib.sha256(), random.Random(0)
    with (
        Progress("reading", None, unit="inputs", enabled=settings.progress, delay=3) as bar,
        fewer_collections(),
    ):
        for chunk in cut_chunks(items, settings.chunk_size):
            hosts.check()
            scan.chunks.extents.append(chunk.extent)
            if role.does(chunk.number):
                scan.chunks.put(chunk.number, pack(chunk))
            if hashed:
                digest.update(b"".join(map(_content, chunk.items)))
                scan.places += [(item.source, item.line) for item in chunk.items]
            _count(scan, chunk.items, chance)
            read = chunk.first_index + len(chunk.items)
            bar.advance(len(chunk.items), remark=f"{read:,} so far")
    scan.summary.content_sha256 = digest.hexdigest() if hashed else ""
    return scan


def _count(scan: Scan, items: Items, chance: random.Random) -> None:
    summary = scan.summary
    for item in items:
        if isinstance(item, Skipped):
            continue
        summary.sentences += 1
        summary.with_trees += item.heads is not None
        summary.with_mentions += bool(item.mentions)
        if summary.sentences <= _SAMPLE_SIZE:
            scan.sample.append(item)
        elif (place := int(chance.random() * summary.sentences)) < _SAMPLE_SIZE:
            scan.sample[place] = item


def _content(item: Sentence | Skipped) -> bytes:
    if isinstance(item, Skipped):
        return b"null"
    return json.dumps([*(getattr(item, name) for name in _CONTENT), dict(item.fields)]).encode()
