"""The Jensen-Shannon divergence of every two heads on one input, each pair computed once.

JS = H(mixture) − the mean of the two entropies. With S[p,q] = Σ (a_p + a_q) ln(a_p + a_q) that is
(S[p,p] + S[q,q]) / 4 − S[p,q] / 2, a plain sum over the maps' entries. So the real entries are
taken a few at a time: padding costs nothing, and memory doesn't depend on the length.

Heads come in tiles. Tile t meets tile t + shift, round a circle, which reaches every pair by half
way.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

# Heads in a tile: the width of a CPU's vectors.
TILE = 8
# Entries that each lane adds in a step. Written out as a sum of terms, a step is one elementwise
# loop, which XLA runs about twice as fast on a CPU as a reduction.
_UNROLLED = 8
# Steps after which the sums are turned into divergences, before they grow enough to lose digits.
_STRETCH = 32

# ln(1 + f) / f for f in [√½ − 1, √2 − 1], lowest power first.
_LOG_SERIES = (
    np.polynomial.Chebyshev.interpolate(lambda f: np.log1p(f) / f, 7, [0.5**0.5 - 1, 2**0.5 - 1])
    .convert(kind=np.polynomial.Polynomial)
    .coef.tolist()
)
_MANTISSA_BITS = 23
_BITS_OF_ROOT_HALF = int(np.float32(0.5**0.5).view(np.int32))


@jax.jit
def x_log_x(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """x ln x for finite float32 x ≥ 0, within 3e-7 up to x = 2, and exactly 0 at 0.

    From x = 2^e · (1 + f). Half of `jnp.log`'s work goes on cases that attention doesn't have.
    """
    bits = jax.lax.bitcast_convert_type(x, jnp.int32)
    exponent = (bits - _BITS_OF_ROOT_HALF) & (-1 << _MANTISSA_BITS)
    f = jax.lax.bitcast_convert_type(bits - exponent, jnp.float32) - 1
    series = _LOG_SERIES[-1]
    for coefficient in _LOG_SERIES[-2::-1]:
        series = series * f + coefficient
    return x * (series * f + exponent.astype(jnp.float32) * (math.log(2) / 2**_MANTISSA_BITS))


def summed_divergences(
    maps: Float[Array, "head piece piece"], length: Int[Array, ""]
) -> Float[Array, "shift tile p q"]:
    """Σ_i JS(a_p[i], a_q[i]) over the first `length` rows and columns, in nats. See `unfold`."""
    heads, size, _ = maps.shape
    partners, lanes = _partners(heads), _lanes(heads, size)
    tiles, block = partners.shape[1], _UNROLLED * lanes
    flat = maps.reshape(heads, size * size)
    steps = (length * length + block - 1) // block

    def add_step(step: Array, sums: Array) -> Array:
        row, column = jnp.divmod(step * block + jnp.arange(block), jnp.maximum(length, 1))
        values = jnp.take(flat, row * size + column, axis=1, mode="clip").T
        values = jnp.where((row < length)[:, None], values, 0)
        values = jnp.pad(values, ((0, 0), (0, tiles * TILE - heads)))
        # Both sides come out of one look-up, so that XLA leaves the masking out of the loop below.
        shifted = values.reshape(_UNROLLED, lanes, tiles, TILE)[:, :, partners]
        return sums + sum(
            x_log_x(shifted[term, :, :1, :, :, None] + shifted[term, :, :, :, None, :])
            for term in range(_UNROLLED)
        )

    def add_stretch(number: Array, total: Array) -> Array:
        first, last = number * _STRETCH, jnp.minimum((number + 1) * _STRETCH, steps)
        zeros = jnp.zeros((lanes, *total.shape), jnp.float32)
        sums = jax.lax.fori_loop(first, last, add_step, zeros).sum(axis=0)
        own = jnp.diagonal(sums[0], axis1=1, axis2=2)
        return total + ((own[None, :, :, None] + own[partners][:, :, None, :]) / 4 - sums / 2)

    total = jnp.zeros((*partners.shape, TILE, TILE), jnp.float32)
    return jax.lax.fori_loop(0, (steps + _STRETCH - 1) // _STRETCH, add_stretch, total)


def unfold(tiled: Float[np.ndarray, "shift tile p q"], heads: int) -> Float[np.ndarray, "a b"]:
    """The symmetric matrix, with a zero diagonal."""
    partners = _partners(heads)
    tiles = partners.shape[1]
    square = np.zeros((tiles, TILE, tiles, TILE))
    for (shift, tile), partner in np.ndenumerate(partners):
        square[partner, :, tile, :] = tiled[shift, tile].T
        square[tile, :, partner, :] = tiled[shift, tile]
    upper = np.triu(square.reshape(tiles * TILE, -1)[:heads, :heads], k=1)
    return upper + upper.T


def working_bytes(heads: int, size: int) -> int:
    """All that `summed_divergences` holds beside the maps: a few arrays of sums, by lane."""
    return 4 * _pairs(heads) * (6 * _lanes(heads, size) + 4)


def _partners(heads: int) -> Int[np.ndarray, "shift tile"]:
    tiles = math.ceil(heads / TILE)
    return (np.arange(tiles // 2 + 1)[:, None] + np.arange(tiles)[None, :]) % tiles


def _pairs(heads: int) -> int:
    return _partners(heads).size * TILE * TILE


def _lanes(heads: int, size: int) -> int:
    """Sums kept side by side: enough to share a step among cores, few enough for a CPU's cache.

    The last step is half empty on average, so a short input takes fewer.
    """
    in_a_step = 100_000 if jax.default_backend() == "cpu" else 4_000_000
    return max(1, min(in_a_step // _pairs(heads), size * size // (4 * _UNROLLED)))
