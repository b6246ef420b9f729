"""Which of a pass's chunks a job does, and each of its processes."""

import math
import re
from typing import NamedTuple

from bert_attn_jax.errors import BertAttnError


class Share(NamedTuple):
    """The chunks whose number leaves the remainder `part` when divided by `parts`."""

    part: int = 0
    parts: int = 1

    @classmethod
    def parse(cls, text: str) -> "Share":
        """Job arrays count from 0 or from 1, so N/N is another name for 0/N."""
        found = re.fullmatch(r"([0-9]+)/([1-9][0-9]*)", text)
        if not found or int(found[1]) > int(found[2]):
            raise BertAttnError(f"--shard must be I/N with I at most N, as in 3/8, but is {text!r}")
        return cls(int(found[1]) % int(found[2]), int(found[2]))

    def has(self, chunk_number: int) -> bool:
        return chunk_number % self.parts == self.part

    def overlaps(self, other: "Share") -> bool:
        return (self.part - other.part) % math.gcd(self.parts, other.parts) == 0

    def divided(self, part: int, parts: int) -> "Share":
        """One of several equal parts of this share."""
        return Share(self.part + part * self.parts, self.parts * parts)


EVERYTHING = Share()


class Role(NamedTuple):
    """In a job array, each shard does its chunks and stops, and a merge finishes the run."""

    shard: Share | None = None
    is_merge: bool = False

    @property
    def is_shard(self) -> bool:
        return self.shard is not None

    @property
    def share(self) -> Share:
        return self.shard or EVERYTHING

    def does(self, chunk_number: int) -> bool:
        return not self.is_merge and self.share.has(chunk_number)


WHOLE_RUN = Role()
