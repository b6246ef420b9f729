"""What heads attend to: the classes of pieces, and the reducer of the surface statistics."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bert_attn_jax.analyses.divergence import x_log_x
from bert_attn_jax.engine.reducer import Arrays, Bin, Maps, Reducer
from bert_attn_jax.model.tokenization.tokenizer import Tokenizer
from bert_attn_jax.results.attention import SURFACE_STATISTICS

# Bare, and with the leading-space marks of byte-level BPE and of SentencePiece.
_PUNCTUATION_PIECES = tuple(mark + sign for sign in ".," for mark in ("", "Ġ", "▁"))


def punctuation_ids(tokenizer: Tokenizer) -> tuple[int, ...]:
    ids = map(tokenizer.backend.token_to_id, _PUNCTUATION_PIECES)
    return tuple(one for one in ids if one is not None)


def ordinary_ids(tokenizer: Tokenizer) -> Int[np.ndarray, " id"]:
    """The vocabulary less its special tokens."""
    known = np.flatnonzero([bool(piece) for piece in tokenizer.vocabulary])
    return np.setdiff1d(known, list(tokenizer.special_ids))


def target_classes(
    bin_: Bin, punctuation_ids: tuple[int, ...], causal: bool
) -> dict[str, Bool[Array, " piece"]]:
    """Four masks that share out the real pieces; padding is in none.

    In a decoder, "cls" is the first position, whatever stands there, and nothing is "sep".
    """
    if causal:
        opening = special = bin_.mask & (bin_.positions == 0)
    else:
        opening, special = bin_.is_special & (bin_.positions < bin_.opening), bin_.is_special
    ordinary = bin_.mask & ~special
    marks = jnp.asarray(punctuation_ids, jnp.int32)
    punctuation = ordinary & (bin_.ids[:, None] == marks[None, :]).any(axis=1)
    return {
        "sep": special & ~opening,
        "punctuation": punctuation,
        "cls": opening,
        "other": ordinary & ~punctuation,
    }


OFFSETS = range(-5, 6)
_TARGETS = ("cls", "sep", "punctuation")
# What the reducer gives for each head and input.
MEASURES = (*map(str, OFFSETS), *SURFACE_STATISTICS[3:])
# At least as many as there are offsets, and a divisor of every bin's length.
_FOLD = 16


@dataclass(frozen=True)
class SurfaceReducer(Reducer):
    """For an input of T pieces, special ones included and padding left out:

    offset k is (1/T) Σ_i a[i,i+k]; a class is (1/T) Σ_i Σ_{j in class} a[i,j]; `sep_to_sep` and
    `other_to_sep` are means over their own rows; a row's entropy is −Σ_j a[i,j] ln a[i,j].
    """

    punctuation_ids: tuple[int, ...]
    causal: bool = False

    def reduce(self, bin_: Bin, maps: Maps, labels: Arrays) -> Arrays:
        classes = target_classes(bin_, self.punctuation_ids, self.causal)
        by_piece = _sums_by_row if bin_.platform == "gpu" else _sums_by_column
        sums = by_piece(bin_, maps.weighted, classes)
        # The rows that each measure is a mean over.
        rows = [bin_.mask] * (len(OFFSETS) + len(_TARGETS))
        rows += [classes["sep"], bin_.mask & ~classes["sep"], bin_.mask, classes["cls"]]
        counts = bin_.sum_by_slot(jnp.stack(rows).astype(jnp.float32))
        return {"means": bin_.sum_by_slot(sums) / jnp.maximum(counts, 1)[None]}

    def bin_bytes(self, length: int, slots: int, dim: int) -> int:
        # A TPU rounds the last axis up to a whole tile.
        return 4 * self.needs.maps * len(MEASURES) * max(slots, 128)


def _sums_by_row(
    bin_: Bin, attention: Float[Array, "head piece piece"], classes: Arrays
) -> Float[Array, "head measure piece"]:
    """Each measure's part in each row, all of which a GPU finds in one reading of the maps."""
    size = len(bin_.ids)
    rows = jnp.arange(size)[None, :]
    columns = rows + jnp.array(OFFSETS)[:, None]
    near = attention[:, rows, columns.clip(0, size - 1)] * ((columns >= 0) & (columns < size))[None]
    to = {name: (attention * classes[name][None, None, :]).sum(axis=-1) for name in _TARGETS}
    entropy, is_sep = -x_log_x(attention).sum(axis=-1), classes["sep"][None, :]
    others = [to["sep"] * is_sep, to["sep"] * ~is_sep, entropy, entropy * classes["cls"][None, :]]
    return jnp.concatenate([near, jnp.stack([*to.values(), *others], 1)], axis=1)


def _sums_by_column(
    bin_: Bin, attention: Float[Array, "head piece piece"], classes: Arrays
) -> Float[Array, "head measure piece"]:
    """Each measure's part in each column, which costs a CPU and a TPU the least."""
    mask, is_sep = bin_.mask, classes["sep"]
    from_sep, from_other = (
        _folded(bin_, attention, rows[:, None]).sum(axis=1) for rows in (is_sep, mask & ~is_sep)
    )
    entropy_rows = jnp.stack([mask, classes["cls"]])
    entropy, cls_entropy = -bin_.sum_rows(x_log_x(attention), entropy_rows).swapaxes(0, 1)
    targets = jnp.stack([classes[name] for name in _TARGETS])
    by_class = (from_sep + from_other)[:, None, :] * targets[None]
    others = [from_sep * is_sep[None, :], from_other * is_sep[None, :], entropy, cls_entropy]
    return jnp.concatenate([_diagonals(bin_, attention), by_class, jnp.stack(others, 1)], axis=1)


def _folded(
    bin_: Bin, attention: Float[Array, "head piece piece"], kept: Bool[Array, "piece #piece"]
) -> Float[Array, "head fold piece"]:
    """Each column's sums of the kept entries, by their row modulo `_FOLD`.

    A product with one matrix for all bins, which costs a TPU a tenth of what a reduction does.
    """
    residues = jnp.arange(attention.shape[-1])[None, :] % _FOLD == jnp.arange(_FOLD)[:, None]
    return bin_.sum_rows(jnp.where(kept[None], attention, 0), residues)


def _diagonals(
    bin_: Bin, attention: Float[Array, "head piece piece"]
) -> Float[Array, "head offset piece"]:
    """For each offset k and each column j, a[j − k, j], or 0 where there is no such row.

    A column's entries near the diagonal differ in their row modulo `_FOLD`. So those rows can be
    added up first, and each offset is then picked from a small array, with no gather.
    """
    size = attention.shape[-1]
    rows, columns = jnp.arange(size)[:, None], jnp.arange(size)[None, :]
    folded = _folded(bin_, attention, jnp.abs(columns - rows) <= max(OFFSETS))
    ahead = (columns - rows[:_FOLD]) % _FOLD
    return jnp.stack([jnp.where((ahead == k % _FOLD)[None], folded, 0).sum(1) for k in OFFSETS], 1)
