"""The viewer's page: every head of one input, within a size limit.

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
from bert_attn_jax.report.page import Page, build_page, render_template
from bert_attn_jax.report.viewer.corpus import Corpus
from bert_attn_jax.report.viewer.maps import (
    COLOURS,
    MOST_LINES,
    Display,
    HeadIndex,
    SentenceMaps,
    label,
)
from bert_attn_jax.results.wording import counted

_SCRIPTS = ("maps", "shapes", "lines", "heat", "panel", "grid", "corpus", "pdf", "save", "main")
_SHORT_INPUT = 128
_LONG_HEADING = 220
# Room for the note on what was left out, which is written after the maps are packed.
_NOTE_BYTES = 1000
# In thousandths. Weights that round to less than the floor are left out; 1 leaves out nothing.
FLOORS = (1, 2, 3, 5, 10, 20, 50, 100)
_ESCAPE = 255
_SAMPLED_HEADS = 12


class Packed(NamedTuple):
    """`heads` is in layer order, and then by weighting."""

    heads: list[dict[str, Any]]
    floor: int


class ViewerPage(NamedTuple):
    page: Page
    # Empty if the page has every weight.
    left_out: str


def viewer_page(
    maps: SentenceMaps,
    start: Display,
    corpus: Corpus | None = None,
    max_megabytes: float | None = None,
) -> ViewerPage:
    """By default, a page is under 5 MB up to 128 pieces, and under 25 MB beyond."""
    limit = 1e6 * (max_megabytes or (5 if maps.attention.shape[-1] <= _SHORT_INPUT else 25))
    frame = len(_page(maps, start, corpus, Packed([], 1), "").html.encode(errors="replace"))
    if frame + _NOTE_BYTES >= limit:
        raise BertAttnError(
            f"the page takes {readable_size(frame)} before any map. Raise --max_megabytes"
        )
    packed = pack(maps, limit - frame - _NOTE_BYTES)
    left_out = ""
    if packed.floor > 1:
        left_out = (
            f"To stay under {readable_size(limit)}, the page leaves out weights that round to less"
            f" than {packed.floor / 1000:.3f}. For all of them, raise --max_megabytes or choose"
            " fewer --layers."
        )
    return ViewerPage(_page(maps, start, corpus, packed, left_out), left_out)


def _page(
    maps: SentenceMaps, start: Display, corpus: Corpus | None, packed: Packed, left_out: str
) -> Page:
    position = {maps.name_of(head): index for index, head in enumerate(maps.head_indices)}
    best_heads = corpus.best_heads() if corpus else []
    text = " ".join(maps.segments)
    body = render_template(
        "viewer/assets/body.html",
        maps=maps,
        is_long=len(text) > _LONG_HEADING,
        facts=_facts(maps),
        notes=[note for note in (*maps.notes, left_out) if note],
        corpus=corpus,
        best_heads=[
            (position[name], f"{what}: {name}", f"Head {name} is the corpus's highest for {why}.")
            for name, what, why in best_heads
            if name in position
        ],
    )
    data = {
        **_input_data(maps),
        "packed": packed.heads,
        "floor": packed.floor,
        "leftOut": f"Weights under {packed.floor / 1000:.3f} are left out." if left_out else "",
        "profiles": corpus
        and {
            maps.name_of((i, j)): corpus.profile(maps.layers[i] - 1, maps.heads[j] - 1)
            for i, j in maps.head_indices
        },
        "start": {
            "head": position[maps.name_of(start.head)],
            "level": start.level,
            "weighting": start.weighting,
            "special": start.special_tokens,
            "arcs": start.arcs,
            "figure": start.figure,
        },
    }
    return build_page(
        f"Attention: {label(text, 60)}",
        body,
        styles=["viewer/assets/viewer.css"],
        scripts=[f"viewer/assets/{name}.js" for name in _SCRIPTS],
        data={"viewer": data},
        height=780,
    )


def _input_data(maps: SentenceMaps) -> dict[str, Any]:
    data: dict[str, Any] = {
        "model": label(maps.model),
        "secondSegment": maps.second_segment,
        "layers": maps.layers,
        "heads": maps.heads,
        "axes": {
            level: {"labels": list(map(label, maps.shown_labels(level))), "word": axis.word}
            for level, axis in maps.axes.items()
        },
        "tree": maps.tree
        and {
            "parents": maps.tree.parents,
            "relations": [label(relation) for relation in maps.tree.relations],
        },
        **_mask_data(maps),
        "colours": COLOURS,
        "mostLines": MOST_LINES,
    }
    if "token" in maps.axes:
        data["onlyPiece"] = np.where(maps.row_sizes == 1, maps.row_starts, -1)
    return data


def _mask_data(maps: SentenceMaps) -> dict[str, Any]:
    """The distinct masks, and which each layer has. A row's permitted columns lie side by side."""

    def described(head: HeadIndex, level: str) -> dict[str, Any] | None:
        if not (note := maps.about_mask(head, level)):
            return None
        permitted = maps.permitted(head, level)
        starts = permitted.argmax(axis=1)
        return {"note": note, "starts": starts, "ends": starts + permitted.sum(axis=1)}

    windows = [maps.window_of((layer, 0)) for layer in range(len(maps.layers))]
    distinct = list(dict.fromkeys(windows))
    return {
        "masks": [
            {level: described((windows.index(one), 0), level) for level in maps.axes}
            for one in distinct
        ],
        "maskOfLayer": list(map(distinct.index, windows)),
    }


def _facts(maps: SentenceMaps) -> list[str]:
    facts = [maps.model, counted(max(maps.axes["word"].word) + 1, "word")]
    if "token" in maps.axes:
        pieces = counted(len(maps.axes["token"].word), "piece")
        facts.append(pieces + " with the special tokens" * maps.has_special_tokens)
    if maps.pooling == "first":
        facts.append("a word attends by its first piece")
    return [*facts, maps.source] if maps.source else facts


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
            "found": np.flatnonzero(maps.parents_found(head, levels["word"])).tolist()
            if maps.tree
            else [],
        }
    return entry


def _new_cells(
    maps: SentenceMaps, levels: dict[str, Float[np.ndarray, "_n _n"]], level: str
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
