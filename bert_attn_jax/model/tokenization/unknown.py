"""How much of a text the model's vocabulary does not cover."""

from collections.abc import Iterable

from bert_attn_jax.model.tokenization.encoded import Encoded

_HIGH_SHARE = 0.05


def count_unknown(sequences: Iterable[Encoded], unknown_id: int) -> tuple[int, int]:
    """The unknown pieces, and all pieces other than the special tokens that were added."""
    unknown = pieces = 0
    for sequence in sequences:
        unknown += sequence.ids.count(unknown_id)
        pieces += len(sequence.ids) - (len(sequence.row_sizes) - len(sequence.words))
    return unknown, pieces


def unknown_caution(unknown: int, pieces: int) -> str | None:
    """What to tell the user, if so many pieces are unknown that results would mislead."""
    if not unknown or unknown / pieces < _HIGH_SHARE:
        return None
    return (
        f"{unknown / pieces:.1%} of the pieces ({unknown:,} of {pieces:,}) are the model's unknown"
        " token, so the results say little about the text itself. It is probably in a language or"
        " script that this model's vocabulary lacks: try another --model"
    )
