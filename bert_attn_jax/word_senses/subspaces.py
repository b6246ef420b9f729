"""How far two probes look in the same directions. A probe maps a row vector h to h·P."""

from typing import Any

import numpy as np
from jaxtyping import Float

Projection = Float[np.ndarray, "dim rank"]

RANDOM_DRAWS = 20


def orthonormal_basis(projection: Projection) -> Float[np.ndarray, "dim basis"]:
    """The directions that the probe reads. Those within float32 rounding of zero are not."""
    vectors, values, _ = np.linalg.svd(projection.astype(np.float64), full_matrices=False)
    return vectors[:, values > values[0] * 1e-6]


def principal_angles(first: Projection, second: Projection) -> Float[np.ndarray, " angle"]:
    """In degrees, ascending: the arccosines of the singular values of Q₁ᵀQ₂, for bases Q."""
    cosines = np.linalg.svdvals(orthonormal_basis(first).T @ orthonormal_basis(second))
    return np.degrees(np.arccos(np.minimum(cosines, 1)))


def compare_subspaces(first: Projection, second: Projection, seed: int) -> dict[str, Any]:
    """The principal angles, beside those of random subspaces of the same ranks.

    `overlap` is the mean squared cosine of the angles: 0 for orthogonal subspaces, 1 when one
    holds the other, and on average the larger rank over the dimension for random ones.
    """
    random = np.random.default_rng([seed, 0x5AB])
    shapes = [orthonormal_basis(projection).shape for projection in (first, second)]
    angles = principal_angles(first, second)
    draws = np.stack(
        [principal_angles(*map(random.standard_normal, shapes)) for _ in range(RANDOM_DRAWS)]
    )
    overlaps = _overlap(draws)
    return {
        "ranks": [rank for _, rank in shapes],
        "angles": angles.tolist(),
        "mean_angle": float(angles.mean()),
        "overlap": float(_overlap(angles)),
        "random": {
            "draws": RANDOM_DRAWS,
            "angles": draws.mean(axis=0).tolist(),
            "lowest_angles": draws.min(axis=0).tolist(),
            "highest_angles": draws.max(axis=0).tolist(),
            "mean_angle": float(draws.mean()),
            "overlap": float(overlaps.mean()),
            "overlap_range": [float(overlaps.min()), float(overlaps.max())],
        },
    }


def _overlap(angles: Float[np.ndarray, "*draws angle"]) -> Float[np.ndarray, "*draws"]:
    return np.mean(np.cos(np.radians(angles)) ** 2, axis=-1)
