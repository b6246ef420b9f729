"""The atlas's page: a word's occurrences as points, layer by layer."""

from typing import Any

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.report import palette
from bert_attn_jax.report.page import build_page, render_template
from bert_attn_jax.results.geometry import Atlas, Context, MappedWord

PAGE_FILE = "atlas.html"

_SCRIPTS = ("occurrences", "plot", "main")


def atlas_page(result: Atlas) -> str:
    """The HTML of a page that shows the content of atlas.json."""
    words = result["words"]
    if not words:
        raise BertAttnError("the atlas has no word to show")
    data = {
        "layers": result["layers"],
        "words": [_word(word) for word in words],
        "colours": {"series": palette.SERIES, "other": palette.GREY},
    }
    names = ", ".join(word["word"] for word in words[:3]) + (", …" if len(words) > 3 else "")
    page = build_page(
        f"Context atlas: {names}",
        render_template("atlas_page/assets/body.html", atlas=result),
        styles=["atlas_page/assets/atlas.css"],
        scripts=[f"atlas_page/assets/{name}.js" for name in _SCRIPTS],
        data={"atlas": data},
    )
    return page.html


def _word(word: MappedWord) -> dict[str, Any]:
    return {
        "word": word["word"],
        "found": word["found"],
        "occurrences": [_occurrence(occurrence) for occurrence in word["occurrences"]],
        "layers": [
            {
                "points": layer["points"],
                "labels": [
                    {key: label.get(key) for key in ("text", "x", "y", "occurrences")}
                    for label in layer["labels"]
                ],
            }
            for layer in word["layers"]
        ],
    }


def _occurrence(occurrence: Context) -> dict[str, Any]:
    # Cut here, as offsets count code points and JavaScript's strings do not.
    text, start, end = occurrence["text"], occurrence["start"], occurrence["end"]
    return {
        "parts": [text[:start], text[start:end], text[end:]],
        "sense": occurrence["sense"],
        "pos": occurrence["pos"],
    }
