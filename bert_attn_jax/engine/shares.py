"""Which of a pass's chunks a process does."""

import math
from typing import NamedTuple


class Share(NamedTuple):
    """The chunks whose number leaves the remainder `part` when divided by `parts`."""

    part: int = 0
    parts: int = 1

    def has(self, chunk_number: int) -> bool:
        return chunk_number % self.parts == self.part

    def overlaps(self, other: "Share") -> bool:
        return (self.part - other.part) % math.gcd(self.parts, other.parts) == 0


EVERYTHING = Share()
