"""Which mentions are scored, what counts as a hit, and the three baselines' choices."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bert_attn_jax.analyses.mentions import Described

BASELINES = ("nearest", "head_match", "sieves")


class Anaphor(NamedTuple):
    """A mention that has a mention of the same entity with an earlier head in its window."""

    mention: Described
    # The heads of those mentions: predicting any of these words is a hit.
    antecedents: tuple[int, ...]


def anaphors(mentions: Sequence[Described]) -> list[Anaphor]:
    heads: dict[str, set[int]] = {}
    for mention in mentions:
        heads.setdefault(mention.entity, set()).add(mention.head)
    found = [
        Anaphor(mention, tuple(sorted(h for h in heads[mention.entity] if h < mention.head)))
        for mention in mentions
    ]
    return [anaphor for anaphor in found if anaphor.antecedents]


def baseline_choices(
    words: Sequence[str], mentions: Sequence[Described], mention: Described
) -> list[int]:
    """The word that each of BASELINES predicts: the head of an earlier mention."""
    earlier = [other for other in mentions if other.head < mention.head]

    def same_string(other: Described) -> bool:
        return other.end - other.start == mention.end - mention.start and all(
            words[other.start + place].lower() == word.lower()
            for place, word in enumerate(words[mention.start : mention.end])
        )

    def same_head(other: Described) -> bool:
        return words[other.head].lower() == words[mention.head].lower()

    def agreeing(other: Described) -> bool:
        return other.agreement.agrees_with(mention.agreement)

    def nearest(*rules: Callable[[Described], bool]) -> int:
        for rule in rules:
            if passing := [other.head for other in earlier if rule(other)]:
                return max(passing)
        return max(other.head for other in earlier)

    return [nearest(), nearest(same_head), nearest(same_string, same_head, agreeing)]
