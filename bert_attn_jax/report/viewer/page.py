"""The viewer's page: every head of one input, within a size limit."""

from typing import Any, NamedTuple

import numpy as np

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import readable_size
from bert_attn_jax.report.page import Page, build_page, render_template
from bert_attn_jax.report.tables import counted
from bert_attn_jax.report.viewer import look
from bert_attn_jax.report.viewer.corpus import Corpus
from bert_attn_jax.report.viewer.maps import Display, SentenceMaps
from bert_attn_jax.report.viewer.packing import Packed, pack

_SCRIPTS = ("maps", "shapes", "lines", "heat", "panel", "grid", "corpus", "pdf", "save", "main")
_SHORT_INPUT = 128
_LONG_HEADING = 220
# Room for the note on what was left out, which is written after the maps are packed.
_NOTE_BYTES = 1000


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
            (position[name], f"{what}: {name}") for name, what in best_heads if name in position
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
        f"Attention: {look.label(text, 60)}",
        body,
        styles=["viewer/assets/viewer.css"],
        scripts=[f"viewer/assets/{name}.js" for name in _SCRIPTS],
        data={"viewer": data},
        height=780,
    )


def _input_data(maps: SentenceMaps) -> dict[str, Any]:
    data: dict[str, Any] = {
        "model": look.label(maps.model),
        "layers": maps.layers,
        "heads": maps.heads,
        "axes": {
            level: {"labels": [look.label(text) for text in axis.labels], "word": axis.word}
            for level, axis in maps.axes.items()
        },
        "tree": maps.tree
        and {
            "parents": maps.tree.parents,
            "relations": [look.label(relation) for relation in maps.tree.relations],
        },
        "colours": look.COLOURS,
        "mostLines": look.MOST_LINES,
    }
    if "token" in maps.axes:
        data["onlyPiece"] = np.where(maps.row_sizes == 1, maps.row_starts, -1)
    return data


def _facts(maps: SentenceMaps) -> list[str]:
    facts = [maps.model, counted(max(maps.axes["word"].word) + 1, "word")]
    if "token" in maps.axes:
        facts.append(counted(len(maps.axes["token"].word), "piece") + " with the special tokens")
    if maps.pooling == "first":
        facts.append("a word attends by its first piece")
    return [*facts, maps.source] if maps.source else facts
