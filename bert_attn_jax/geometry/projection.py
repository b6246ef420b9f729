"""Projections: of points onto a page, and the angles between the subspaces that two read."""

import importlib.util
import warnings

import numpy as np
from jaxtyping import Float

from bert_attn_jax.results.senses import Angles, SubspaceAngles

Points = Float[np.ndarray, "point dim"]
Layout = Float[np.ndarray, "point 2"]
# A probe maps a row vector h to h·P. Two probes may differ in rank.
Projection = Float[np.ndarray, "dim _rank"]

# UMAP's spectral start needs more points than it has eigenvectors to find.
FEWEST_POINTS = 5
_RANDOM_SUBSPACES = 20


def unit(vectors: Float[np.ndarray, "*any dim"]) -> Float[np.ndarray, "*any dim"]:
    """Scaled to length 1. A zero vector stays zero, so its cosine with anything is 0."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def project(
    vectors: Float[np.ndarray, "*any dim"], projection: Float[np.ndarray, "dim rank"]
) -> Float[np.ndarray, "*any rank"]:
    # One large product; NumPy would otherwise make a small one for each leading index.
    flat = vectors.reshape(-1, vectors.shape[-1]) @ projection
    return flat.reshape(*vectors.shape[:-1], projection.shape[1])


def principal_plane(points: Points) -> tuple[Layout, float]:
    """The first two principal components, and the share of the variance that they hold."""
    centred = points.astype(np.float64) - points.mean(axis=0, dtype=np.float64)
    plane = np.zeros((len(points), 2))
    total = np.sum(centred**2)
    if total == 0:
        return plane, 1.0
    few = len(points) <= points.shape[1]
    values, vectors = np.linalg.eigh(centred @ centred.T if few else centred.T @ centred)
    values, vectors = np.maximum(values[:-3:-1], 0), vectors[:, :-3:-1]
    plane[:, : len(values)] = vectors * np.sqrt(values) if few else centred @ vectors
    # An eigenvector's sign is arbitrary; fixing it gives every machine the same picture.
    farthest = plane[np.abs(plane).argmax(axis=0), [0, 1]]
    return plane * np.where(farthest < 0, -1, 1), float(min(values.sum() / total, 1))


def has_umap() -> bool:
    return importlib.util.find_spec("umap") is not None


def umap_plane(points: Points, seed: int) -> Layout:
    """UMAP with its usual 15 neighbours, on cosine distances, started from the principal plane."""
    points = unit(points)
    start, _ = principal_plane(points)
    if np.abs(start).max() < 1e-6:
        # UMAP would spread equal vectors into a cloud that means nothing.
        return np.zeros_like(start)
    distances = np.maximum(1 - points @ points.T, 0)
    np.fill_diagonal(distances, 0)
    # UMAP rescales each axis of its start, so neither may be constant.
    start += np.random.default_rng(seed).normal(0, 1e-4 * np.abs(start).max(), start.shape)
    with warnings.catch_warnings():
        # It remarks on optional packages and on the very settings that make it repeatable.
        warnings.simplefilter("ignore")
        import umap

        neighbours = min(15, len(points) - 1)
        mapper = umap.UMAP(neighbours, metric="precomputed", init=start, random_state=seed)
        return np.asarray(mapper.fit_transform(distances), dtype=np.float64)


def turned_towards(layout: Layout, target: Layout) -> Layout:
    """`layout`, centred, then rotated or mirrored to lie as near to `target` as it can."""
    centred = layout - layout.mean(axis=0)
    left, _, right = np.linalg.svd(centred.T @ (target - target.mean(axis=0)))
    return centred @ left @ right


def within_unit_square(layout: Layout) -> Layout:
    """Shifted and scaled to fill [-1, 1] along its longer side, keeping its proportions."""
    centred = layout - (layout.min(axis=0) + layout.max(axis=0)) / 2
    reach = np.abs(centred).max()
    return centred / reach if reach > 0 else centred


def orthonormal_basis(projection: Projection) -> Float[np.ndarray, "dim basis"]:
    """The directions that the probe reads. Those within float32 rounding of zero are not."""
    vectors, values, _ = np.linalg.svd(projection.astype(np.float64), full_matrices=False)
    return vectors[:, values > values[0] * 1e-6]


def principal_angles(first: Projection, second: Projection) -> Float[np.ndarray, " angle"]:
    """In degrees, ascending: the arccosines of the singular values of Q₁ᵀQ₂, for bases Q."""
    cosines = np.linalg.svdvals(orthonormal_basis(first).T @ orthonormal_basis(second))
    return np.degrees(np.arccos(np.minimum(cosines, 1)))


def compare_subspaces(first: Projection, second: Projection, seed: int) -> SubspaceAngles:
    """The principal angles, beside those of random subspaces of the same ranks.

    `overlap` is the mean squared cosine of the angles: 0 for orthogonal subspaces, 1 when one
    holds the other, and on average the larger rank over the dimension for random ones.
    """
    random = np.random.default_rng([seed, 0x5AB])
    shapes = [orthonormal_basis(projection).shape for projection in (first, second)]
    draws = np.stack(
        [principal_angles(*map(random.standard_normal, shapes)) for _ in range(_RANDOM_SUBSPACES)]
    )
    overlaps = [_described(draw[None])["overlap"] for draw in draws]
    return {
        "ranks": [rank for _, rank in shapes],
        **_described(principal_angles(first, second)[None]),
        "random": {
            "draws": _RANDOM_SUBSPACES,
            **_described(draws),
            "lowest_angles": draws.min(axis=0).tolist(),
            "highest_angles": draws.max(axis=0).tolist(),
            "overlap_range": [min(overlaps), max(overlaps)],
        },
    }


def _described(draws: Float[np.ndarray, "draw angle"]) -> Angles:
    angles, overlap = draws.mean(axis=0).tolist(), float(np.mean(np.cos(np.radians(draws)) ** 2))
    return {"angles": angles, "mean_angle": float(draws.mean()), "overlap": overlap}
