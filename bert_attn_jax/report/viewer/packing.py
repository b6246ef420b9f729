"""Makes the maps small enough for a page, without changing a digit that the page shows.

Every weight is rounded here, once, to the thousandths that are displayed. The page does no
arithmetic on them, since a sum of rounded weights would be wrong in its last digit.
"""

import base64
import json
import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import readable_size
from bert_attn_jax.report.viewer.maps import HeadIndex, SentenceMaps

# In thousandths. Weights that round to less than the floor are left out; 1 leaves out nothing.
FLOORS = (1, 2, 3, 5, 10, 20, 50, 100)
_ESCAPE = 255
_SAMPLED_HEADS = 12


class Packed(NamedTuple):
    """`heads` is in layer order, and then by weighting."""

    heads: list[dict[str, Any]]
    floor: int


def pack(maps: SentenceMaps, budget: float) -> Packed:
    """All heads in at most `budget` bytes of JSON, with as low a floor as fits."""
    everything = maps.head_indices
    # An odd step, so that the sample is not one column of the grid.
    sample = everything[:: len(everything) // _SAMPLED_HEADS | 1]
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:

        def packed(heads: list[HeadIndex], floor: int) -> tuple[list[dict[str, Any]], float]:
            entries = list(pool.map(lambda head: _pack_head(maps, head, floor), heads))
            return entries, len(json.dumps(entries)) * len(everything) / len(heads)

        for floor in FLOORS:
            entries, size = packed(sample, floor)
            if sample != everything and size <= 1.05 * budget:
                entries, size = packed(everything, floor)
            if size <= budget:
                return Packed(entries, floor)
    raise BertAttnError(
        f"these maps take about {readable_size(size)} even without their small weights."
        " Raise --max_megabytes, or choose fewer --layers or --heads"
    )


def _pack_head(maps: SentenceMaps, head: HeadIndex, floor: int) -> dict[str, Any]:
    entry = {}
    for weighting in maps.weightings:
        levels = maps.weights(head, weighting)
        if not all(np.isfinite(weights).all() for weights in levels.values()):
            raise BertAttnError(
                f"head {maps.name_of(head)} of {maps.model} gives weights that are not numbers."
                " Check the model's parameters for NaN or infinity"
            )
        entry[weighting] = {
            "maps": {level: _encode(_new_cells(maps, levels, level), floor) for level in levels},
            "special": {
                level: round(maps.special_share(weights, level), 3)
                for level, weights in levels.items()
            },
            "found": np.flatnonzero(maps.parents_found(levels["word"])).tolist()
            if maps.tree
            else [],
        }
    return entry


def _new_cells(
    maps: SentenceMaps, levels: dict[str, Float[np.ndarray, "n n"]], level: str
) -> Float[np.ndarray, " cell"]:
    """Between two words of one piece each, the page takes the weight from the map of pieces."""
    if level == "token" or "token" not in levels:
        return levels[level].ravel()
    is_split = maps.row_sizes > 1
    return levels[level][is_split[:, None] | is_split[None, :]]


def _encode(weights: Float[np.ndarray, " cell"], floor: int) -> str:
    """Base64 of deflate of a byte for each cell, then 16 bits for each cell whose byte is 255."""
    thousandths = np.rint(weights * 1000).astype("<u2")
    thousandths *= thousandths >= floor
    small = np.minimum(thousandths, _ESCAPE).astype(np.uint8)
    # Only runs of zeros repeat here: a search for longer matches is slower and gains nothing.
    deflate = zlib.compressobj(strategy=zlib.Z_RLE)
    stream = deflate.compress(small.tobytes() + thousandths[small == _ESCAPE].tobytes())
    return base64.b64encode(stream + deflate.flush()).decode("ascii")
