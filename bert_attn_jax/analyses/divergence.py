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
_MOST_LANES = 128
# Entries in a run. An input's last run is half empty on average.
_RUN = 64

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
    maps: Float[Array, "head piece piece"], length: Int[Array, ""], start: Int[Array, ""] | int = 0
) -> Float[Array, " pair"]:
    """Σ_i JS(a_p[i], a_q[i]) over `length` rows and columns from `start`, in nats: a CPU's form."""
    heads, size, _ = maps.shape
    partners, lanes = _partners(heads), _lanes(heads, size)
    tiles, block = partners.shape[1], _UNROLLED * lanes
    flat = maps.reshape(heads, size * size)
    steps = (length * length + block - 1) // block

    def add_step(step: Array, sums: Array) -> Array:
        row, column = jnp.divmod(step * block + jnp.arange(block), jnp.maximum(length, 1))
        values = jnp.take(flat, (start + row) * size + start + column, axis=1, mode="clip").T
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
        return total + _divergences(sums, partners)

    total = jnp.zeros((*partners.shape, TILE, TILE), jnp.float32)
    return jax.lax.fori_loop(0, (steps + _STRETCH - 1) // _STRETCH, add_stretch, total).ravel()


def packed_divergences(
    maps: Float[Array, "head bin piece piece"], lengths: Int[Array, "bin slot"]
) -> Float[Array, "bin slot pair"]:
    """`summed_divergences` of every input of a batch: an accelerator's form.

    Each input's entries are cut into runs of one size, and all inputs' runs are laid end to end.
    One loop then takes a fixed number of runs at a time, whoever's they are.
    """
    heads, _, size, _ = maps.shape
    partners, width = _partners(heads), _runs_at_once(heads)
    tiles = partners.shape[1]
    # Otherwise a TPU transposes each layer apart, and pads its few heads to a whole tile.
    maps = jax.lax.optimization_barrier(maps)
    entries = jnp.pad(maps.reshape(heads, -1).T, ((0, 0), (0, tiles * TILE - heads)))
    starts, sizes = (lengths.cumsum(axis=1) - lengths).ravel(), lengths.ravel()
    corners = (jnp.arange(len(sizes)) // lengths.shape[1] * size + starts) * size + starts
    runs = (sizes * sizes + _RUN - 1) // _RUN
    ends = runs.cumsum()
    # Without the empty slots, the inputs of one step are neighbours in the totals.
    ranks = jnp.maximum((sizes > 0).cumsum() - 1, 0)

    def add_step(step: Array, totals: Array) -> Array:
        run = step * width + jnp.arange(width)
        slot = jnp.searchsorted(ends, run, side="right", method="compare_all")
        slot = jnp.minimum(slot, len(sizes) - 1)
        entry = ((run - (ends - runs)[slot]) * _RUN)[None, :] + jnp.arange(_RUN)[:, None]
        length = sizes[slot][None, :]
        row, column = jnp.divmod(entry, jnp.maximum(length, 1))
        values = jnp.take(entries, corners[slot][None, :] + row * size + column, 0, mode="clip")
        values = jnp.where((row < length)[:, :, None], values, 0)
        # With the runs last, each of a device's lanes adds up one of them.
        values = values.mT.reshape(_RUN, tiles, TILE, width)
        shifted = jnp.stack([jnp.roll(values, -shift, 1) for shift in range(len(partners))], 1)
        sums = x_log_x(values[:, None, :, :, None] + shifted[:, :, :, None]).sum(axis=0)
        by_run = jax.vmap(_divergences, (-1, None), -1)(sums, partners).reshape(-1, width)
        # A product, since a GPU's scatter adds in no fixed order.
        first = ranks[slot[0]]
        owners = jnp.arange(width)[:, None] == (ranks[slot] - first)[None, :]
        more = jnp.einsum("ir,pr->ip", owners.astype(jnp.float32), by_run, precision="highest")
        held = jax.lax.dynamic_slice_in_dim(totals, first, width)
        return jax.lax.dynamic_update_slice_in_dim(totals, held + more, first, 0)

    totals = jnp.zeros((len(sizes) + width, pairs(heads)), jnp.float32)
    totals = jax.lax.fori_loop(0, (ends[-1] + width - 1) // width, add_step, totals)
    return totals[ranks].reshape(*lengths.shape, -1)


def _divergences(
    sums: Float[Array, "shift tile p q"], partners: Int[np.ndarray, "shift tile"]
) -> Float[Array, "shift tile p q"]:
    own = jnp.diagonal(sums[0], axis1=1, axis2=2)
    return (own[None, :, :, None] + own[partners][:, :, None, :]) / 4 - sums / 2


def unfold(by_pair: Float[np.ndarray, "*pair"], heads: int) -> Float[np.ndarray, "a b"]:
    """The symmetric matrix, with a zero diagonal."""
    partners, tiled = _partners(heads), by_pair.reshape(tiled_shape(heads))
    tiles = partners.shape[1]
    square = np.zeros((tiles, TILE, tiles, TILE))
    for (shift, tile), partner in np.ndenumerate(partners):
        square[partner, :, tile, :] = tiled[shift, tile].T
        square[tile, :, partner, :] = tiled[shift, tile]
    upper = np.triu(square.reshape(tiles * TILE, -1)[:heads, :heads], k=1)
    return upper + upper.T


def tiled_shape(heads: int) -> tuple[int, ...]:
    """Of the pairs: [shift, tile, p, q]."""
    return (*_partners(heads).shape, TILE, TILE)


def pairs(heads: int) -> int:
    return math.prod(tiled_shape(heads))


def scratch_bytes(heads: int, platform: str) -> int:
    """What either form holds beside its arguments and its results: a few arrays of sums."""
    if platform == "cpu":
        return 4 * pairs(heads) * (6 * _lanes(heads, _MOST_LANES) + 4)
    return 4 * _runs_at_once(heads) * (4 * pairs(heads) + _RUN * (3 * heads + pairs(heads) // TILE))


def _partners(heads: int) -> Int[np.ndarray, "shift tile"]:
    tiles = math.ceil(heads / TILE)
    return (np.arange(tiles // 2 + 1)[:, None] + np.arange(tiles)[None, :]) % tiles


def _lanes(heads: int, size: int) -> int:
    """Sums kept side by side: enough to share a step among cores, few enough for a CPU's cache.

    The last step is half empty on average, so a short input takes fewer.
    """
    return max(1, min(100_000 // pairs(heads), size * size // (4 * _UNROLLED), _MOST_LANES))


def _runs_at_once(heads: int) -> int:
    """Whole tiles of them, with some three million sums in all."""
    return 128 * min(max(1, 3_000_000 // pairs(heads) // 128), 16)


def entries_at_once(heads: int) -> int:
    """In one step of `packed_divergences`."""
    return _RUN * _runs_at_once(heads)
