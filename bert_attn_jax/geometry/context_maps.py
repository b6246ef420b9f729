"""A word's maps in the atlas, whose regions are named by context words that lie close together."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from jaxtyping import Float

from bert_attn_jax.geometry.projection import (
    principal_plane,
    turned_towards,
    umap_plane,
    within_unit_square,
)
from bert_attn_jax.results.geometry import ContextMap, Method, Region

FEWEST_SENTENCES = 4
# A label's sentences spread over at most this share of the whole map's spread.
WIDEST_SPREAD = 0.5
# Hundreds of words are tried, so a label must be tighter than every one of these random sets.
RANDOM_SETS = 1000


def map_layers(
    vectors: Sequence[Float[np.ndarray, "layer dim"]],
    layers: Sequence[int],
    contexts: Sequence[Collection[str]],
    sentences: Sequence[str],
    method: Method,
    most: int,
    seed: int,
) -> Iterator[ContextMap]:
    """Each layer's map is turned to match the one before, so that the eye can follow a point."""
    before = None
    for place, layer in enumerate(layers):
        points = np.array([vector[place] for vector in vectors], np.float32)
        plane = umap_plane(points, seed) if method == "UMAP" else principal_plane(points)[0]
        plane = plane if before is None else turned_towards(plane, before)
        # Four digits are finer than a pixel at the page's closest zoom.
        plane = before = within_unit_square(plane).round(4)
        labels = label_regions(plane, contexts, sentences, most=most, seed=seed)
        yield {"layer": layer, "points": plane.tolist(), "labels": labels}


def label_regions(
    layout: Float[np.ndarray, "point 2"],
    contexts: Sequence[Collection[str]],
    sentences: Sequence[str],
    *,
    most: int,
    seed: int,
) -> list[Region]:
    """The best labels first. Point i comes from `sentences[i]`, which holds `contexts[i]`.

    The spread of some points is their median distance from their coordinate-wise median. A
    sentence with several points counts once, by its first, or it would vouch for itself.
    """
    first = {sentence: point for point, sentence in reversed(list(enumerate(sentences)))}
    distinct = np.array(sorted(first.values()))
    holders = defaultdict(list)
    for point in distinct:
        for word in contexts[point]:
            holders[word].append(point)
    whole = _spread(layout[distinct])
    if whole == 0:
        return []
    spreads = {
        word: float(_spread(layout[points]))
        for word, points in holders.items()
        if len(points) >= FEWEST_SENTENCES
    }
    tight = {word: spread for word, spread in spreads.items() if spread <= WIDEST_SPREAD * whole}
    shuffles = np.random.default_rng(seed).permuted(np.tile(distinct, (RANDOM_SETS, 1)), axis=1)
    by_chance = {
        size: _spread(layout[shuffles[:, :size]]).min()
        for size in {len(holders[word]) for word in tight}
    }
    regions = []
    for word, spread in tight.items():
        if spread < by_chance[len(holders[word])]:
            own = layout[holders[word]]
            # On one of its own points, since the median may fall in the gap between two islands.
            x, y = own[np.linalg.norm(own - np.median(own, axis=0), axis=1).argmin()].tolist()
            points = [point for point, context in enumerate(contexts) if word in context]
            score = float(1 - spread / whole)
            regions.append(
                Region(text=word, x=x, y=y, count=len(own), score=score, occurrences=points)
            )
    # Of two words that are about as tight, the commoner says more about its region.
    regions.sort(key=lambda region: (-region["score"] * np.log(region["count"]), region["text"]))
    return regions[:most]


def _spread(points: Float[np.ndarray, "*sets point 2"]) -> Float[np.ndarray, "*sets"]:
    middle = np.median(points, axis=-2, keepdims=True)
    return np.asarray(np.median(np.linalg.norm(points - middle, axis=-1), axis=-1))
