"""The classes of attended pieces: the opening token, separators, and periods and commas."""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from bert_attn_jax.engine.reducer import Bin

# Bare, and with the leading-space marks of byte-level BPE and of SentencePiece.
PUNCTUATION_PIECES = tuple(mark + sign for sign in ".," for mark in ("", "Ġ", "▁"))


def target_classes(bin_: Bin, punctuation_ids: tuple[int, ...]) -> dict[str, Bool[Array, " piece"]]:
    """Four masks that share out the real pieces; padding is in none."""
    opening = bin_.is_special & (bin_.positions == 0)
    ordinary = bin_.mask & ~bin_.is_special
    marks = jnp.asarray(punctuation_ids, jnp.int32)
    punctuation = ordinary & (bin_.ids[:, None] == marks[None, :]).any(axis=1)
    return {
        "sep": bin_.is_special & ~opening,
        "punctuation": punctuation,
        "cls": opening,
        "other": ordinary & ~punctuation,
    }
