"""Points of many dimensions laid out on a page."""

import importlib.util
import warnings

import numpy as np
from jaxtyping import Float

Points = Float[np.ndarray, "point dim"]
Layout = Float[np.ndarray, "point 2"]

# UMAP's spectral start needs more points than it has eigenvectors to find.
FEWEST_POINTS = 5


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
    unit = points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)
    start, _ = principal_plane(unit)
    if np.abs(start).max() < 1e-6:
        # UMAP would spread equal vectors into a cloud that means nothing.
        return np.zeros_like(start)
    distances = np.maximum(1 - unit @ unit.T, 0)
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
