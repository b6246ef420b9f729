"""Numbers as text, and the plain names of what the attention analyses measure."""

import math
from collections.abc import Sequence

from bert_attn_jax.results.attention import (
    Candidates,
    Direction,
    HeadResult,
    MentionType,
    SurfaceResult,
)
from bert_attn_jax.results.common import Interval

DIRECTIONS: dict[Direction, str] = {
    "dependent_to_head": "word → parent",
    "head_to_dependent": "parent → word",
}
CANDIDATES: dict[Candidates, str] = {
    "earlier_words": "among earlier words",
    "earlier_mentions": "among earlier mentions",
}
MENTION_TYPES: dict[MentionType, str] = {
    "all": "All mentions",
    "pronoun": "Pronouns",
    "proper": "Proper names",
    "nominal": "Other nominals",
}
# Of a statistic. EITHER is the better of the two directions, for each head.
EITHER = "either"
VARIANTS: dict[str, str] = dict(
    [(EITHER, "either direction"), *DIRECTIONS.items(), *CANDIDATES.items()]
)
INTERVALS = "Small grey numbers are 95% bootstrap intervals."
MATCHED_BY_NUMBER = (
    "Heads are matched by number. That has a meaning only if one model was trained from the other,"
    " or both from the same start: in models trained apart, numbers are arbitrary."
)
CEILING = (
    "The ceiling is the share of the right answers that the model's mask lets that head reach."
)

# Stanford Dependencies and Universal Dependencies; another scheme's labels go unexplained.
_RELATIONS = {
    "all": "every word",
    "acl": "clause that modifies a noun",
    "acl:relcl": "relative clause",
    "advcl": "adverbial clause",
    "advmod": "adverb",
    "amod": "adjective",
    "appos": "apposition",
    "aux": "auxiliary",
    "aux:pass": "passive auxiliary",
    "auxpass": "passive auxiliary",
    "case": "adposition or case marker",
    "cc": "coordinating conjunction",
    "ccomp": "clausal complement",
    "compound": "part of a compound",
    "compound:prt": "verb particle",
    "conj": "conjunct",
    "cop": "copula",
    "dep": "unspecified",
    "det": "determiner",
    "dobj": "direct object",
    "flat": "part of a name",
    "iobj": "indirect object",
    "mark": "subordinating word",
    "neg": "negation",
    "nmod": "nominal modifier",
    "nmod:poss": "possessor",
    "nn": "part of a noun compound",
    "nsubj": "subject",
    "nsubj:pass": "passive subject",
    "nsubjpass": "passive subject",
    "num": "number",
    "nummod": "number",
    "obj": "direct object",
    "obl": "oblique nominal",
    "pcomp": "clause after a preposition",
    "pobj": "object of a preposition",
    "poss": "possessor",
    "possessive": "possessive marker",
    "prep": "preposition",
    "prt": "verb particle",
    "punct": "punctuation",
    "rcmod": "relative clause",
    "vmod": "non-finite modifier",
    "xcomp": "open complement",
}


def relation_label(relation: str) -> str:
    return f"{relation} ({_RELATIONS[relation]})" if relation in _RELATIONS else relation


def phrase(template: str, label: str, variant: str) -> str:
    """A statistic as a sentence names it, from its `phrase`."""
    lowered = label[0].lower() + label[1:]
    return template.format(name=label, label=lowered, variant=VARIANTS.get(variant))


def targets(result: HeadResult) -> dict[str, str]:
    """What this model's attention can go to, with its own names for its special tokens."""
    own = {"next": "the next token", **result["special_tokens"]}
    return {
        "previous": "the previous token",
        "self": "the token itself",
        **({"cls": "the first position"} if result.get("causal") else own),
        "punctuation": "periods and commas",
    }


def loss_name(result: HeadResult) -> str:
    return "next-token loss" if result.get("causal") else "masked-word loss"


def mask_notes(result: HeadResult) -> list[str]:
    """What the model's masks rule out, which a reader must know of every number."""
    notes, windows = [], result.get("attention_windows", [])
    if result.get("causal"):
        first = (
            f"The first position of each input holds {opener}."
            if (opener := result["special_tokens"].get("cls"))
            else "No token was put before the text, so the first position holds part of the input"
            " itself, and draws attention whatever it is."
        )
        notes.append(
            f"The model is a decoder: a token attends only to itself and to earlier tokens. {first}"
        )
    for size in sorted({window for window in windows if window is not None}):
        layers = [number for number, window in enumerate(windows, 1) if window == size]
        notes.append(
            f"Attention goes at most {counted(size, 'token')} away {in_layers(layers)}. On longer"
            " inputs, that alone sets those heads apart from others."
        )
    return notes


def sink_count(result: SurfaceResult) -> str:
    return (
        f"Sinks: {result['sink_heads']:,} of {counted(result['layers'] * result['heads'], 'head')},"
        f" in which later tokens give the first position over {result['sink_threshold']:.0%} of"
        " their attention."
    )


def behaviours(labels: list[str], result: HeadResult) -> list[str]:
    """What a head with these labels does."""
    known = {name: f"attends to {target}" for name, target in targets(result).items()}
    known["broad"] = "attends broadly"
    return [known.get(name, f"tracks {name}") for name in labels]


def spans(numbers: list[int]) -> str:
    """Sorted numbers as runs: "2, 5–8"."""
    starts = [n for n in numbers if n - 1 not in numbers]
    ends = [n for n in numbers if n + 1 not in numbers]
    return ", ".join(str(a) if a == b else f"{a}–{b}" for a, b in zip(starts, ends, strict=True))


def in_layers(numbers: list[int]) -> str:
    return f"in layer{'s' if len(numbers) > 1 else ''} {spans(numbers)}"


MISSING = "–"


def number(value: float | None, format_: str) -> str:
    """A number as text, with a true minus sign; a dash if it is undefined."""
    if value is None or not math.isfinite(value):
        return MISSING
    text = format(value, format_)
    # What rounds to zero has no sign.
    return text.replace("-", "−") if text.strip("+-0.,%") else text.lstrip("+-")


def by_layer(values: list[float], format_: str) -> str:
    """A number that may depend on the layer's mask."""
    least, most = (number(value, format_) for value in (min(values), max(values)))
    return least if least == most else f"{least} to {most} (by layer)"


def change(value: float | None, format_: str) -> str:
    """A difference as text, with its sign; in points if the format is a percentage."""
    return number(value, "+" + format_).replace("%", "\xa0pts")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def interval_text(interval: Interval) -> str | None:
    return None if interval is None else f"{interval[0]:.3f}–{interval[1]:.3f}"


def change_interval(bounds: Sequence[float | None], format_: str) -> str | None:
    """That of a difference, whose ends may have either sign."""
    shown = (number(end, "+" + format_).removesuffix("%") for end in bounds)
    return None if None in bounds else " to ".join(shown)


def probability(value: float | None) -> str:
    """A p-value or a q-value."""
    return MISSING if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"
