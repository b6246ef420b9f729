"""The map of heads (Clark et al., figure 6): where each lies, and what it is known to do."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from bert_attn_jax.numbering import head_name
from bert_attn_jax.results import attention
from bert_attn_jax.results.common import rounded
from bert_attn_jax.results.statistics import grid, uniform_by_layer

THRESHOLDS: dict[attention.SurfaceStatistic, float] = {
    "next": 0.5,
    "previous": 0.5,
    "cls": 0.6,
    "sep": 0.6,
    "punctuation": 0.6,
}
# The paper's 3.8 nats are for 128 pieces. As a share of the uniform entropy they serve any input.
BROAD_SHARE = 3.8 / math.log(128)
# In the paper's table 1, these two single out pobj, det, dobj, poss and auxpass.
SPECIALIST_ACCURACY = 0.75
SPECIALIST_GAIN = 0.2
NEIGHBOURS = 5


def head_map(
    divergence: Float[np.ndarray, "head head"], heads: int, seed: int
) -> attention.HeadMap:
    """Coordinates, neighbours and mean divergences, for a model with `heads` in each layer."""
    names = [head_name(*divmod(flat, heads)) for flat in range(len(divergence))]
    layer = np.arange(len(names)) // heads
    same_layer = layer[:, None] == layer[None, :]
    within = divergence[same_layer & ~np.eye(len(names), dtype=bool)]
    between = divergence[~same_layer]
    points, stress = scale(divergence, seed)

    def nearest(flat: int) -> list[attention.Neighbour]:
        others = [other for other in np.argsort(divergence[flat], kind="stable") if other != flat]
        return [
            {"head": names[other], "divergence": rounded(divergence[flat, other])}
            for other in others[:NEIGHBOURS]
        ]

    return {
        "names": names,
        "coordinates": rounded(points),
        "stress": rounded(stress),
        "nearest": {name: nearest(flat) for flat, name in enumerate(names)},
        "within_layer": rounded(within.mean()) if within.size else None,
        "between_layers": rounded(between.mean()) if between.size else None,
    }


def scale(
    divergence: Float[np.ndarray, "head head"], seed: int
) -> tuple[Float[np.ndarray, "head 2"], float]:
    """Metric MDS, and its stress √(Σ (distance − divergence)² / Σ divergence²)."""
    if not divergence.any():
        return np.zeros((len(divergence), 2)), 0.0
    # Importing scikit-learn takes a second, which the other analyses needn't pay.
    from sklearn.manifold import smacof

    # From random starts, a head can stay stranded across the map from its twin. The noise lets
    # points that the classical solution puts on one line, or one spot, move off it.
    noise = np.random.default_rng(seed).normal(0, 1e-3 * divergence.max(), (len(divergence), 2))
    points, _ = smacof(divergence, init=_classical(divergence) + noise, n_init=1, max_iter=500)
    distances = np.linalg.norm(points[:, None] - points[None, :], axis=-1)
    return points, float(np.linalg.norm(distances - divergence) / np.linalg.norm(divergence))


def _classical(divergence: Float[np.ndarray, "head head"]) -> Float[np.ndarray, "head 2"]:
    """Classical MDS. Unlike scikit-learn's, it takes a negative eigenvalue as zero."""
    centring = np.eye(len(divergence)) - 1 / len(divergence)
    values, vectors = np.linalg.eigh(-centring @ np.square(divergence) @ centring / 2)
    points = vectors[:, [-1, -2]] * np.sqrt(np.maximum(values[[-1, -2]], 0))[None, :]
    # An eigenvector's sign depends on the linear algebra library.
    return points * np.where(points[0] < 0, -1, 1)[None, :]


def behaviours(results: Mapping[str, Any]) -> dict[str, list[str]]:
    """Labels from the surface result, and from syntax and coreference where they are there."""
    surface, syntax = attention.SURFACE.among(results), attention.SYNTAX.among(results)
    assert surface is not None
    passing = {str(n): grid(surface[n]) > least for n, least in THRESHOLDS.items() if surface[n]}
    if surface.get("causal"):
        # On short inputs, the first position's attention to itself would lift any head.
        del passing["cls"]
        if "sink" in surface:
            passing["cls"] = grid(surface["sink"]) > surface["sink_threshold"]
    even = uniform_by_layer(surface, "entropy")[:, None]
    passing["broad"] = grid(surface["entropy"]) > BROAD_SHARE * even
    found = [(head_name(*at), name) for name, its in passing.items() for at in np.argwhere(its)]
    if coreference := attention.COREFERENCE.among(results):
        best = coreference["earlier_words"]
        if best["all"] >= coreference["nearest"]["all"] + SPECIALIST_GAIN:
            found.append((best["head"], "coreference"))
    for relation, row in syntax["relations"].items() if syntax else ():
        least = max(SPECIALIST_ACCURACY, row["baseline_accuracy"] + SPECIALIST_GAIN)
        if relation != "all" and row["accuracy"] >= least:
            found.append((row["head"], relation))
    labels: dict[str, list[str]] = {}
    for head, label in found:
        labels.setdefault(head, []).append(label)
    return labels
