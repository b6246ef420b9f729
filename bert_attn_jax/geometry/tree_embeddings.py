"""Trees as points in Euclidean space (Coenen et al., section 3.2).

An embedding f is power-p when ‖f(x) − f(y)‖^p is the length of the path from x to y. A tree is
given by its `heads`, as in CoNLL: node k's entry is its parent, counted from 1, or 0 for the root.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from bert_attn_jax.errors import BertAttnError

# Relative to the largest eigenvalue. Some trees lie exactly on the limit, such as the star with
# four leaves at p = 1.5, where rounding gives the zero eigenvalue either sign.
_ROUNDING = 1e-10


def pythagorean_embedding(heads: Sequence[int]) -> Float[np.ndarray, "node edge"]:
    """The power-2 embedding: a child is its parent plus a unit step along an axis of its own."""
    parents = np.asarray(heads) - 1
    size = len(parents)
    if parents.ndim != 1 or parents.dtype.kind != "i" or np.sum(parents == -1) != 1:
        raise BertAttnError(f"a tree has whole-number heads, exactly one of them 0; got {heads}")
    if parents.min() < -1 or parents.max() >= size:
        raise BertAttnError(f"the heads of {size} nodes must be from 0 to {size}; got {heads}")
    on_path = np.zeros((size, size))
    nodes = ancestors = np.arange(size)
    while len(nodes):
        if on_path[nodes, ancestors].any():
            raise BertAttnError(f"the heads {heads} have a cycle, so they are not a tree")
        on_path[nodes, ancestors] = 1
        climbing = parents[ancestors] >= 0
        nodes, ancestors = nodes[climbing], parents[ancestors[climbing]]
    return on_path[:, parents >= 0]


def squared_distances(points: Float[np.ndarray, "node dim"]) -> Float[np.ndarray, "node node"]:
    gram = points @ points.T
    norms = np.diag(gram)
    return np.maximum(norms[:, None] + norms[None, :] - 2 * gram, 0)


def path_lengths(heads: Sequence[int]) -> Int[np.ndarray, "node node"]:
    return squared_distances(pythagorean_embedding(heads)).astype(np.int64)


def random_branch_embedding(
    heads: Sequence[int], dimensions: int, seed: int | np.random.Generator = 0
) -> Float[np.ndarray, "node dim"]:
    """A tree as points [node, m]: a child is its parent plus a step drawn from N(0, I/m).

    In m `dimensions`, the squared distance at tree distance d has mean d and standard deviation
    d·√(2/m) (Coenen et al. 2019, section 3.2). `heads` is as for `power_embedding`.

    Example:
        random_branch_embedding([2, 0, 2], dimensions=64).shape  # (3, 64)
    """
    if dimensions < 1:
        raise BertAttnError(f"an embedding needs at least one dimension, but got {dimensions}")
    paths = pythagorean_embedding(heads)
    steps = np.random.default_rng(seed).standard_normal((paths.shape[1], dimensions))
    return paths @ steps / np.sqrt(dimensions)


def has_power_embedding(heads: Sequence[int], power: float | int) -> bool:
    """Whether `power_embedding` has points for this tree at the power p.

    It has if −J·D^(2/p)·J/2 is positive semidefinite, for path lengths D and centring J.

    Example:
        has_power_embedding([0, 1, 1, 1, 1], 1.4)  # False: a star of four leaves needs 1.42
    """
    return lengths_embed(path_lengths(heads), power)


def power_embedding(heads: Sequence[int], power: float | int = 2) -> Float[np.ndarray, "node dim"]:
    """Points [node, dim] with ‖f(x) − f(y)‖^power equal to the tree's path length from x to y.

    `heads` gives each node's parent, counted from 1, and 0 for the root. The root lies at the
    origin. Every tree has such points for a power of 2 or more; below that, it may be refused
    (Coenen et al. 2019, section 3.2).

    Example:
        power_embedding([2, 0, 2])  # [[1, 0], [0, 0], [0, 1]]
    """
    if power == 2:
        return pythagorean_embedding(heads)
    lengths = path_lengths(heads)
    if not lengths_embed(lengths, power):
        lowest = np.ceil(lowest_power(lengths) * 1000) / 1000
        raise BertAttnError(f"this tree has no power-{power:g} embedding; it has one at {lowest:g}")
    values, vectors = np.linalg.eigh(_centred_gram(lengths, power))
    kept = values > _ROUNDING * values[-1]
    points = (vectors[:, kept] * np.sqrt(values[kept]))[:, ::-1]
    return points - points[list(heads).index(0)]


def lengths_embed(lengths: Int[np.ndarray, "node node"], power: float | int) -> bool:
    if not 0 < power < np.inf:
        raise BertAttnError(f"the power must be a number above 0, but is {power}")
    if power < 1:
        # Two edges in a row would break the triangle inequality.
        return len(lengths) <= 2
    values = np.linalg.eigvalsh(_centred_gram(lengths, power))
    return bool(values[0] >= -_ROUNDING * values[-1])


def lowest_power(lengths: Int[np.ndarray, "node node"]) -> float:
    """The least p from 1 up with an embedding, to within 1e-6. All higher powers have one too."""
    low, high = 1.0, 2.0
    if lengths_embed(lengths, low):
        return low
    while high - low > 1e-6:
        middle = (low + high) / 2
        low, high = (low, middle) if lengths_embed(lengths, middle) else (middle, high)
    return high


def _centred_gram(
    lengths: Int[np.ndarray, "node node"], power: float | int
) -> Float[np.ndarray, "node node"]:
    squared = lengths ** (2 / power)
    means = squared.mean(axis=0)
    return (means[:, None] + means[None, :] - squared - means.mean()) / 2
