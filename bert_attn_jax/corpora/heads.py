"""The one check of a dependency tree, whichever format it came in."""

from collections.abc import Sequence

from bert_attn_jax.corpora.stream import Malformed, shown


def checked_heads(values: Sequence[object], lines: Sequence[int] | None = None) -> tuple[int, ...]:
    """Heads as numbers, 0 being the root. Several roots pass; a cycle does not.

    `lines` has each word's line, in formats that give a word a line of its own.
    """
    count = len(values)
    heads = tuple(map(_as_number, values))
    for word, head in enumerate(heads):
        if not 0 <= head <= count:
            raise Malformed(
                f"expected the head of word {word + 1} to be a number from 0 (the root) to"
                f" {count}, but found {shown(values[word])}",
                lines[word] if lines else None,
            )
    # Each walk towards the root stops at the first word that any walk has passed.
    walk_through = [0] * (count + 1)
    walk_through[0] = -1
    for start in range(1, count + 1):
        word = start
        while not walk_through[word]:
            walk_through[word] = start
            word = heads[word - 1]
        if walk_through[word] == start:
            raise Malformed(
                f"expected a tree, but the heads form a cycle through word {word}",
                lines[word - 1] if lines else None,
            )
    return heads


def _as_number(value: object) -> int:
    """-1 for anything that is not a whole number."""
    if isinstance(value, str):
        return int(value) if value.isdecimal() and len(value) < 10 else -1
    if isinstance(value, float):
        return int(value) if value.is_integer() else -1
    return value if type(value) is int else -1
