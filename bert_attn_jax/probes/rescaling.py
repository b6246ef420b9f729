"""A change of basis for training, so that one learning rate serves any model's layers.

A pre-norm model's layers differ a hundredfold in size, and in one direction a few words may lie
thousands of times as far out as the rest. Adam moves every weight by about as much, so that
direction would decide all else. The map is linear and has an inverse, so a probe absorbs it, and
can express just what it could before.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bert_attn_jax.probes.examples import Examples, Field

# The root mean square that the vectors are given, around their mean.
SIZE = 0.5
# One direction in this many is shrunk.
_SHRUNK = 8
# Beside the largest direction, a smaller one is only rounding.
_NOISE = 1e-6
_SENTENCES_IN_A_BLOCK = 64


class Rescaling(NamedTuple):
    """Takes `excess` off the principal `directions`, and multiplies the rest by `factor`."""

    directions: Float[np.ndarray, "dim shrunk"]
    excess: Float[np.ndarray, " shrunk"]
    factor: float

    @classmethod
    def of(
        cls, mean: Float[np.ndarray, " dim"], products: Float[np.ndarray, "dim dim"]
    ) -> "Rescaling":
        """From the means of h and of h hᵀ. The largest directions get the size of the next."""
        # The covariance, and a little of the mean. A depth probe needs the mean as its bias, so
        # that is shrunk only if it is longer than all the rest together.
        values, vectors = np.linalg.eigh(products - np.outer(mean, mean) * (1 - 1 / len(mean)))
        sizes = np.sqrt(np.maximum(values[::-1], 0))
        count = np.count_nonzero(sizes > _NOISE * sizes[0]) // _SHRUNK
        left = float(np.sqrt(np.mean(np.minimum(sizes, sizes[count]) ** 2)))
        directions, excess = vectors[:, ::-1][:, :count].copy(), 1 - sizes[count] / sizes[:count]
        return cls(directions, excess, SIZE / left if left else 1.0)

    def __call__(self, rows: Float[np.ndarray, "row dim"]) -> Float[np.ndarray, "row dim"]:
        """The map is symmetric, so it also turns a matrix for rescaled vectors into one for raw."""
        taken = (rows @ self.directions * self.excess) @ self.directions.T
        return ((rows - taken) * self.factor).astype(np.float32)


def fit_rescalings(examples: Examples, names: Iterable[str]) -> dict[str, Rescaling]:
    """For each of these fields of [word, dim]."""
    sums, words = dict.fromkeys(names, (np.zeros(1), np.zeros(1))), examples.sizes.sum()
    for start in range(0, len(examples), _SENTENCES_IN_A_BLOCK):
        block = range(len(examples))[start : start + _SENTENCES_IN_A_BLOCK]
        for name, (total, products) in sums.items():
            vectors = np.concatenate([*map(examples.fields[name].read, block)], dtype=np.float64)
            sums[name] = total + vectors.sum(axis=0), products + vectors.T @ vectors
    return {name: Rescaling.of(*(one / words for one in both)) for name, both in sums.items()}


def rescaled_examples(examples: Examples, by: Mapping[str, Rescaling]) -> Examples:
    def field(name: str) -> Field:
        return Field(lambda index: by[name](examples.fields[name].read(index)))

    return Examples(examples.sizes, {**examples.fields, **{name: field(name) for name in by}})
