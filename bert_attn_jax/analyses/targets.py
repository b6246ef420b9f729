"""The classes of attended pieces: the opening token, separators, and periods and commas."""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from bert_attn_jax.engine.reducer import Activations

# Bare, and with the leading-space marks of byte-level BPE and of SentencePiece.
PUNCTUATION_PIECES = tuple(mark + sign for sign in ".," for mark in ("", "Ġ", "▁"))


def target_classes(
    seen: Activations, punctuation_ids: tuple[int, ...]
) -> dict[str, Bool[Array, " piece"]]:
    """Four masks that share out the real pieces; padding is in none."""
    special = seen.is_special & seen.mask
    opening = special & (jnp.arange(seen.ids.shape[0]) == 0)
    ordinary = seen.mask & ~special
    marks = jnp.asarray(punctuation_ids, jnp.int32)
    punctuation = ordinary & (seen.ids[:, None] == marks[None, :]).any(axis=1)
    return {
        "sep": special & ~opening,
        "punctuation": punctuation,
        "cls": opening,
        "other": ordinary & ~punctuation,
    }
