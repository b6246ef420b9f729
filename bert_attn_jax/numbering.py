"""Layers and heads as people write them: counted from 1, so that head 8-10 is `[7, 9]`."""

import re
from collections.abc import Sequence

from bert_attn_jax.errors import BertAttnError

_NUMBER_OR_RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")


def head_name(layer_index: int, head_index: int) -> str:
    """The name of the head at these array indices, which count from 0."""
    return f"{layer_index + 1}-{head_index + 1}"


def parse_head(name: str, layers: int | None = None, heads: int | None = None) -> tuple[int, int]:
    """The array indices of the head with this name, checked against the model's size if given."""
    match = _NUMBER_OR_RANGE.fullmatch(str(name).strip())
    if not match or match[2] is None:
        raise BertAttnError(f"expected a head as LAYER-HEAD, such as 8-10, but got {name!r}")
    layer, head = int(match[1]), int(match[2])
    if layers and heads and not (1 <= layer <= layers and 1 <= head <= heads):
        raise BertAttnError(
            f"there is no head {name}: the model has layers 1 to {layers} and heads 1 to {heads}"
        )
    return layer - 1, head - 1


def listed(choice: str | int | Sequence[int] | Sequence[str]) -> list[str]:
    """The comma-separated parts of a setting, whether it came as text or as a list."""
    text = str(choice) if isinstance(choice, str | int) else ",".join(map(str, choice))
    return [part.strip() for part in text.split(",") if part.strip()]


def choose(flag: str, choice: str | int | Sequence[int], first: int, last: int) -> tuple[int, ...]:
    """The sorted numbers that a setting such as "1-4,7", "all" or "none" names."""
    parts = listed(choice)
    if parts == ["all"]:
        return tuple(range(first, last + 1))
    if parts == ["none"]:
        return ()
    chosen: set[int] = set()
    for part in parts:
        match = _NUMBER_OR_RANGE.fullmatch(part)
        if not match:
            raise BertAttnError(f"--{flag} takes numbers such as 1-4,7, or all, but got {part!r}")
        low, high = int(match[1]), int(match[2] or match[1])
        if not first <= low <= high <= last:
            raise BertAttnError(f"--{flag} has {part}, but the valid range is {first} to {last}")
        chosen.update(range(low, high + 1))
    return tuple(sorted(chosen))


def choose_heads(
    layer_choice: str | int | Sequence[int],
    head_choice: str | int | Sequence[int] | Sequence[str],
    layers: int,
    heads: int,
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Layer and head numbers. Names such as 8-10 select the smallest grid that holds them all."""
    chosen_layers = choose("layers", layer_choice, 1, layers)
    parts = listed(head_choice)
    if not any("-" in part for part in parts):
        chosen_heads = choose("heads", ",".join(parts), 1, heads)
        return (chosen_layers if chosen_heads else ()), chosen_heads
    named = [parse_head(part, layers, heads) for part in parts]
    named_layers = tuple(sorted({layer + 1 for layer, _ in named}))
    if listed(layer_choice) != ["all"] and chosen_layers != named_layers:
        raise BertAttnError(
            f"--heads={','.join(parts)} names heads as LAYER-HEAD, in other layers than --layers."
            " Leave out --layers, or list plain head numbers such as --heads=1,2,3"
        )
    return named_layers, tuple(sorted({head + 1 for _, head in named}))
