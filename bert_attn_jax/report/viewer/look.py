"""What the page's pictures and the printed figure have in common."""

import unicodedata

from bert_attn_jax.report import palette

# From no weight to the largest, ever darker, so that it reads in grey too.
RAMP = ("#ffffff", "#d3e6f3", "#7db6dc", palette.BLUE, "#08274a")
# Dark enough for small text, and apart from the blues for every kind of colour vision.
GOLD = "#c25400"
COLOURS = {
    "INK": palette.INK,
    "MUTED": palette.MUTED,
    "GREY": palette.GREY,
    "BLUE": palette.BLUE,
    "GOLD": GOLD,
    "RAMP": RAMP,
}
# More lines than this only blur, and slow down scrolling.
MOST_LINES = 3000


def label(text: str, limit: int = 200) -> str:
    """Text that XML allows and that shows: an empty or invisible word gets its code points."""
    if all(unicodedata.category(c)[0] in "CZ" or c == "\ufe0f" for c in text):
        text = " ".join(f"U+{ord(c):04X}" for c in text) or "(empty)"
    shown = "".join(map(_allowed, text))
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


def _allowed(character: str) -> str:
    # Persian and Indic words are spelled with the two joiners.
    if character.isprintable() or character in "\u200c\u200d":
        return character
    return " " if character.isspace() else "\ufffd"
