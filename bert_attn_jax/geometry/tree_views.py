"""What it takes to draw an embedded tree on a page."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from bert_attn_jax.geometry.projection import principal_plane, turned_towards, within_unit_square
from bert_attn_jax.geometry.tree_embeddings import path_lengths, squared_distances

# Words with no edge between them are marked when their squared distance is below this.
NEAR = 1.5


def panels(
    embeddings: Mapping[str, Float[np.ndarray, "word dim"]], heads: Sequence[int]
) -> list[dict[str, Any]]:
    """Each embedding's principal plane, turned to match the first's, with its true distances."""
    lengths = path_lengths(heads)
    views, first = [], None
    for name, points in embeddings.items():
        plane, share = principal_plane(points)
        first = plane if first is None else first
        squared = squared_distances(points)
        views.append(
            {
                "embedding": name,
                "points": within_unit_square(turned_towards(plane, first)).round(4).tolist(),
                "variance_shown": share,
                "edges": _pairs(lengths == 1, squared, lengths),
                "near": _pairs((lengths > 1) & (squared < NEAR), squared, lengths),
            }
        )
    return views


def _pairs(chosen: np.ndarray, squared: np.ndarray, lengths: np.ndarray) -> list[dict[str, Any]]:
    return [
        {
            "words": [i, j],
            "squared_distance": float(squared[i, j]),
            "tree_distance": int(lengths[i, j]),
        }
        for i, j in np.argwhere(np.triu(chosen)).tolist()
    ]
