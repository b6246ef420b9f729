"""What a user should hear about a text: where it is read in an odd way, and how much is unknown."""

import re
from collections.abc import Iterable

from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.model.tokenization.tokenizer import USUAL_NAMES, Tokenizer

UNSPACED = (
    "words are cut at spaces, so a whole phrase of Chinese, Japanese or Thai counts as one word"
    " (put spaces between its words, or use --level=token)"
)

_CHINESE_AND_JAPANESE = "\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U000323af"
# Thai, Lao, Tibetan, Burmese and Khmer.
_ALPHABETS = "\u0e00-\u109f\u1780-\u17ff"
UNSPACED_LETTER = re.compile(f"[{_CHINESE_AND_JAPANESE}{_ALPHABETS}]")
_FEW_UNSPACED = re.compile(f"{UNSPACED_LETTER.pattern}{{3}}")
# Longer than nearly any word, so that a quoted name or text that is already cut passes.
_MANY_UNSPACED = re.compile(f"[{_CHINESE_AND_JAPANESE}]{{9}}|[{_ALPHABETS}]{{20}}")


def is_unspaced(text: str) -> bool:
    """Whether it is written without spaces between its words."""
    if text.isascii():
        return False
    return bool((_MANY_UNSPACED if " " in text.strip() else _FEW_UNSPACED).search(text))


class SpelledTokens:
    """Finds text that spells a special token, of this model or of another family."""

    def __init__(self, tokenizer: Tokenizer, *, keeps_mask: bool) -> None:
        mask = tokenizer.mask_token
        usual = {name for names in USUAL_NAMES.values() for name in names}
        self._notes = {
            name: f"{name} in the text is read as ordinary text, not as a special token"
            for name in sorted((usual | tokenizer.reserved) - tokenizer.added_words)
        }
        other_masks = self._notes.keys() & set(USUAL_NAMES["mask"]) - {mask}
        for name in other_masks if mask else ():
            self._notes[name] += f" (this model's mask is {mask}: write that, with --keep_mask)"
        if mask and keeps_mask:
            del self._notes[mask]
        elif mask:
            self._notes[mask] += " (--keep_mask reads it as the mask)"
        self._openers = tuple({name[0] for name in self._notes})

    def notes(self, text: str) -> tuple[str, ...]:
        # Looking for a character takes a fraction of the time of a regular expression.
        for opener in self._openers:
            if opener in text:
                return tuple([note for name, note in self._notes.items() if name in text])
        return ()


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
