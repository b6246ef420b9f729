"""The inputs that all contenders get: JSON Lines files of words, made once from the corpus."""

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Record = dict[str, Any]

SEGMENT_LENGTH = 128
LONG_SEGMENT_LENGTH = 512
SWEPT_LENGTHS = (16, 64, 128, 512)
PROCESS_SENTENCES = 1000
_CHECKED_INPUTS = 16


@dataclass(frozen=True)
class Inputs:
    path: Path
    count: int
    # Special tokens count; padding never does.
    tokens: int

    @classmethod
    def write(cls, path: Path, records: Sequence[Record]) -> "Inputs":
        """A record has `words`, its number of `pieces`, and perhaps `heads` and `relns`."""
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return cls(path, len(records), sum(record["pieces"] for record in records))


@dataclass(frozen=True)
class Workload:
    """What the cases need to know of the corpus, the model and the machine."""

    corpus: Inputs
    first_sentences: Inputs
    # An even sample of the corpus, of about `BenchSettings.tokens` tokens.
    part: Inputs
    half_part: Inputs
    quarter_part: Inputs
    segments: Inputs
    long_segments: Inputs
    by_length: Mapping[int, Inputs]
    trees: Inputs | None
    part_has_trees: bool
    part_words: int
    text: Inputs
    left_out: Counter[str]
    # `Model.source`. The peers take the name or folder apart from the hub's commit.
    source: str
    model: str
    revision: str | None
    # The id that opens a decoder's inputs; None for an encoder.
    opener: int | None
    heads: int
    # What keeps the model from having a loss on pieces, if anything does.
    lacking_for_pieces: str | None
    flops_per_token: int
    batch_tokens: int
    provenance: Mapping[str, Any]

    @property
    def platform(self) -> str:
        return self.provenance["device"]["platform"]

    @property
    def devices(self) -> int:
        return self.provenance["device"]["count"]


def read_records(path: Path) -> list[Record]:
    with path.open() as lines:
        return [json.loads(line) for line in lines]


def checked_positions(count: int) -> range:
    """The inputs on which the contenders' answers are compared."""
    return range(0, count, -(-count // _CHECKED_INPUTS))


def even_part(records: Sequence[Record], tokens: int) -> list[Record]:
    total = sum(record["pieces"] for record in records)
    return list(records[:: max(1, round(total / tokens))])


def segments_of(
    words: Iterable[tuple[str, int]], length: int, tokens: int, special_count: int
) -> list[Record]:
    """Running text in inputs of exactly `length` pieces, from words and their numbers of pieces.

    A short corpus starts over, and a word that would overshoot is passed over.
    """
    # Without a word of one piece, some input could never be filled.
    stream = itertools.cycle([*words, (".", 1)])
    segments = []
    for _ in range(max(1, tokens // length)):
        chosen, room = [], length - special_count
        while room:
            word, pieces = next(stream)
            if pieces <= room:
                chosen.append(word)
                room -= pieces
        segments.append({"words": chosen, "pieces": length})
    return segments
