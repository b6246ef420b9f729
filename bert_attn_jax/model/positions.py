"""Positions that enter at attention: rotary ones, and terms that depend on a pair's offset."""

import math

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from bert_attn_jax.model.block import ByHead
from bert_attn_jax.model.config import FULL, SLIDING, ConfigFile, Rotary
from bert_attn_jax.model.layers import Constant

_TRAINED_LENGTH = "original_max_position_embeddings"
# "dynamic" changes nothing up to max_position_embeddings, which no input passes.
_SCALINGS = ("default", "linear", "dynamic", "llama3", "yarn")


def rope_settings(file: ConfigFile) -> ConfigFile:
    """Under the name that transformers 4 gave them, or else under that of transformers 5."""
    key = "rope_scaling" if file.raw.get("rope_scaling") else "rope_parameters"
    if {FULL, SLIDING} & file.inner(key).raw.keys():
        file.refuse(f"its {key} differ by the type of layer")
    return file.inner(key)


def read_rotary(rope: ConfigFile, whole: ConfigFile, dim: int) -> Rotary:
    """`rope` has the base and the scaling, and `whole` is all of config.json."""
    longest = whole.size("max_position_embeddings")
    rope = rope.over(rope_type=rope.raw.get("type"), **{_TRAINED_LENGTH: longest})
    scaling = rope.choice("rope_type", "default", _SCALINGS)
    if dim % 2:
        rope.refuse(f"its rotary positions would turn {dim} dimensions, which don't make pairs")
    if scaling in ("default", "dynamic"):
        return Rotary(dim, rope.number("rope_theta"))
    trained = whole.size(_TRAINED_LENGTH, rope.size(_TRAINED_LENGTH))
    settings = {"factor": rope.number("factor", longest / trained if scaling == "yarn" else None)}
    if scaling == "llama3":
        low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
        settings |= {"trained": trained, "slow": low, "fast": high}
    elif scaling == "yarn":
        slow, fast = rope.number("beta_slow", 0) or 1.0, rope.number("beta_fast", 0) or 32.0
        settings |= {"trained": trained, "slow": slow, "fast": fast}
        settings["whole"] = rope.flag("truncate", True)
        settings["gain"] = rope.number("attention_factor", _yarn_gain(rope, settings["factor"]))
    return Rotary(dim, rope.number("rope_theta"), scaling, tuple(settings.items()))


def _yarn_gain(rope: ConfigFile, factor: float) -> float:
    growth = 0.1 * math.log(max(factor, 1))
    above, below = rope.number("mscale", 0), rope.number("mscale_all_dim", 0)
    return (1 + above * growth) / (1 + below * growth) if above and below else 1 + growth


def frequencies(rotary: Rotary) -> Float[np.ndarray, " pair"]:
    """In radians for each position. Scaling divides the slow ones, and leaves the fast ones.

    They are rounded where PyTorch rounds, since a position in the thousands magnifies the last bit.
    """
    exponents = np.arange(0, rotary.dim, 2, dtype=np.float32) / np.float32(rotary.dim)
    plain = 1 / (rotary.base ** exponents.astype(np.float64)).astype(np.float32)
    if rotary.scaling == "default":
        return plain
    given, kept = dict(rotary.settings), np.zeros_like(plain)
    if rotary.scaling == "llama3":
        turns = given["trained"] * plain / (2 * math.pi)
        kept = ((turns - given["slow"]) / (given["fast"] - given["slow"])).clip(0, 1)
    elif rotary.scaling == "yarn":
        # The pairs that make so many turns over the trained length.
        first, last = (
            rotary.dim / 2 * math.log(given["trained"] / (2 * math.pi * given[end]), rotary.base)
            for end in ("fast", "slow")
        )
        if given["whole"]:
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, rotary.dim - 1)
        kept = 1 - ((np.arange(len(plain)) - first) / (last - first or 1e-3)).clip(0, 1)
    return (plain * kept + plain / given["factor"] * (1 - kept)).astype(np.float32)


class Rotation(nnx.Module):
    """Turns dimension i of a head with dimension i + dim/2, by an angle for each position."""

    def __init__(self, rotary: Rotary) -> None:
        self.frequencies = Constant(jnp.asarray(frequencies(rotary)))
        self.gain = dict(rotary.settings).get("gain", 1.0)

    def __call__(self, x: ByHead, positions: Int[Array, " piece"]) -> ByHead:
        angles = positions.astype(jnp.float32)[:, None, None] * self.frequencies[...][None, None, :]
        cos, sin, half = self.gain * jnp.cos(angles), self.gain * jnp.sin(angles), angles.shape[-1]
        first, second, rest = jnp.split(x, [half, 2 * half], axis=-1)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], -1)


def offsets_of(length: int) -> Int[np.ndarray, " offset"]:
    """Every value of column − row in a square of this side, and one more for `by_pair`."""
    return np.arange(1 - length, length + 1)


def by_pair(by_offset: Float[Array, "head piece offset"]) -> Float[Array, "head piece piece"]:
    """From each row's values along `offsets_of` to its values along the columns, with no gather.

    Read in rows that are one entry shorter, each row starts one offset earlier than the last. An
    input's pieces are neighbours, so this holds wherever in a bin it lies.
    """
    heads, length, width = by_offset.shape
    flat = by_offset.reshape(heads, -1)[:, length - 1 :][:, : length * (width - 1)]
    return flat.reshape(heads, length, width - 1)[:, :, :length]
