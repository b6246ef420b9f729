"""The Jensen-Shannon divergence between every two heads (Clark et al., section 6)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from bert_attn_jax.analyses.analysis import AttentionReducer, Outputs, Result, Totals
from bert_attn_jax.analyses.resampling import FEWEST_GROUPS, rounded
from bert_attn_jax.engine.reducer import Activations
from bert_attn_jax.model.encoded import Encoded

# Heads in a tile: each loaded value then serves eight pairs.
TILE = 8


def summed_divergences(
    maps: Float[Array, "head piece piece"], length: Int[Array, ""], block: int
) -> Float[Array, "shift tile p q"]:
    """Σ_i JS(a_p[i], a_q[i]) over the first `length` rows and columns, in nats.

    JS = H(mixture) − the mean of the two entropies. With S[p,q] = Σ (a_p + a_q) ln(a_p + a_q)
    that is (S[p,p] + S[q,q]) / 4 − S[p,q] / 2, a plain sum over entries: so the real entries are
    taken `block` at a time, and padding costs nothing. Tile t meets tile t + shift, round a circle,
    which reaches every pair once by half way. `unfold` makes a matrix of the result.
    """
    heads, size, _ = maps.shape
    tiles = math.ceil(heads / TILE)
    shifts = np.arange(tiles // 2 + 1)
    partners = (np.arange(tiles)[None, :] + shifts[:, None]) % tiles
    flat = maps.reshape(heads, size * size)

    def add_block(number: Array, total: Array) -> Array:
        row, column = jnp.divmod(number * block + jnp.arange(block), jnp.maximum(length, 1))
        values = jnp.take(flat, row * size + column, axis=1, mode="clip")
        values = jnp.where((row < length)[None, :], values, 0)
        values = jnp.pad(values, ((0, tiles * TILE - heads), (0, 0)))
        values = values.reshape(tiles, TILE, block) + jnp.finfo(jnp.float32).tiny

        # One broadcast sum, one logarithm and one reduction: the form that XLA fuses.
        def against(partner: Array) -> Array:
            mixed = values[:, :, None, :] + values[partner][:, None, :, :]
            return (mixed * jnp.log(mixed)).sum(axis=-1)

        sums = jax.lax.map(against, partners)
        own = jnp.diagonal(sums[0], axis1=1, axis2=2)
        # Subtracting in each block keeps the terms small, and equal heads at exactly zero.
        return total + ((own[None, :, :, None] + own[partners][:, :, None, :]) / 4 - sums / 2)

    blocks = (length * length + block - 1) // block
    return jax.lax.fori_loop(0, blocks, add_block, jnp.zeros((len(shifts), tiles, TILE, TILE)))


def unfold(tiled: Float[np.ndarray, "shift tile p q"], heads: int) -> Float[np.ndarray, "a b"]:
    """The symmetric matrix, with a zero diagonal."""
    shifts, tiles = tiled.shape[:2]
    square = np.zeros((tiles, TILE, tiles, TILE))
    for shift, tile in np.ndindex(shifts, tiles):
        partner = (tile + shift) % tiles
        square[partner, :, tile, :] = tiled[shift, tile].T
        square[tile, :, partner, :] = tiled[shift, tile]
    upper = np.triu(square.reshape(tiles * TILE, -1)[:heads, :heads], k=1)
    return upper + upper.T


@dataclass(frozen=True)
class DistanceReducer(AttentionReducer):
    # Under vmap, every input would loop for as long as the longest.
    one_at_a_time: ClassVar[bool] = True

    def reduce(self, seen: Activations, labels: Mapping[str, Array]) -> Mapping[str, Array]:
        attention = self.weighted(seen).attention
        size = attention.shape[-1]
        maps = attention.reshape(-1, size, size)
        return {"divergence": summed_divergences(maps, seen.length, _block(size))}

    def working_bytes(self, length: int) -> int:
        # One shift's mixtures, twice over, on a backend that doesn't fuse them.
        heads = len(self.needs.layers) * len(self.needs.heads) + TILE
        return 2 * 4 * heads * TILE * _block(length) + 4 * heads * heads


def _block(size: int) -> int:
    """Larger blocks run faster, but the last one is half empty on average."""
    return 128 if size <= 16 else 256 if size <= 48 else 512


@dataclass(frozen=True)
class Distances:
    """The mean over all the corpus's pieces: D = Σ x / Σ T, for inputs with sums x and T pieces.

    A bootstrap's groups would hold a hundred copies of the matrix. Its limit needs only two more:
    over n inputs, the variance of D is n / (n − 1) · Σ (x − D·T)² / (Σ T)².
    """

    reducer: DistanceReducer

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Totals:
        sums = outputs["divergence"].astype(np.float64)
        lengths = np.array([len(sequence.ids) for sequence in sequences], np.int64)
        return {
            "inputs": np.asarray(len(sequences), np.int64),
            "pieces": np.asarray(lengths.sum()),
            "squared_pieces": np.asarray(np.square(lengths).sum()),
            "sums": sums.sum(axis=0),
            "squares": np.square(sums).sum(axis=0),
            "products": np.einsum("s,s...->...", lengths, sums),
        }

    def finalize(self, totals: Totals) -> Result:
        heads = len(self.reducer.needs.layers) * len(self.reducer.needs.heads)
        inputs, pieces = int(totals["inputs"]), int(totals["pieces"])
        mean = totals["sums"] / pieces
        half_width = None
        if inputs >= FEWEST_GROUPS:
            residuals = totals["squares"] - 2 * mean * totals["products"]
            residuals = np.maximum(residuals + np.square(mean) * totals["squared_pieces"], 0)
            error = np.sqrt(residuals * inputs / (inputs - 1)) / pieces
            half_width = rounded(unfold(1.96 * error, heads))
        return {
            "inputs": inputs,
            "pieces": pieces,
            "divergence": rounded(unfold(np.maximum(mean, 0), heads)),
            "interval_half_width": half_width,
        }
