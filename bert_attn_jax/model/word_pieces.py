"""The pieces of single words, from the tokenizer the first time and from memory after that."""

from collections.abc import Iterable, Sequence
from itertools import filterfalse, groupby

import tokenizers

from bert_attn_jax.model.long_inputs import Pieces

# Without the control characters that Python counts as space, but BERT deletes.
SPACES = " \t\n\r\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_MOST_REMEMBERED = 60_000
_WORDS_IN_A_TEXT = 100
# Rare as words, yet a single piece in most vocabularies.
_DIVIDERS = "~|^@*=+&"


class WordPieces:
    """`known` maps a word to its pieces, which are none if it is blank to the tokenizer.

    With `after_space`, words come without spaces, and are read as if one stood before each.
    """

    def __init__(
        self, backend: tokenizers.Tokenizer, space_mark: str, unknown_id: int, *, after_space: bool
    ) -> None:
        self.known: dict[str, Pieces] = {}
        self._backend, self._prefix = backend, " " if after_space else ""
        self._bare_space = {backend.token_to_id(space_mark)}
        self._divider, self._divider_id = "", -1
        for mark in _DIVIDERS if after_space else ():
            ids = backend.encode(f" {mark}", add_special_tokens=False).ids
            if len(ids) == 1 and ids[0] != unknown_id:
                self._divider, self._divider_id = mark, ids[0]
                break

    def learn(self, words: Iterable[str]) -> None:
        """Makes these words known. Earlier ones may be forgotten, so that memory stays flat."""
        known = self.known
        if len(known) > _MOST_REMEMBERED:
            known.clear()
        new = set(filterfalse(known.__contains__, words))
        if self._divider:
            self._learn_together([w for w in new if w.isascii() and self._divider not in w])
        rest = list(filterfalse(known.__contains__, new))
        for word, ids in zip(rest, self._encode([self._prefix + w for w in rest]), strict=True):
            is_blank = not word.strip(SPACES) or self._bare_space.issuperset(ids)
            known[word] = () if is_blank else tuple(ids)

    def _learn_together(self, words: Sequence[str]) -> None:
        """Many words in one text, with a divider between: a text costs more than a word does."""
        starts = range(0, len(words), _WORDS_IN_A_TEXT)
        groups = [words[start : start + _WORDS_IN_A_TEXT] for start in starts]
        texts = [" " + f" {self._divider} ".join(group) for group in groups]
        for group, ids in zip(groups, self._encode(texts), strict=True):
            runs = groupby(ids, self._divider_id.__eq__)
            pieces = [tuple(run) for is_divider, run in runs if not is_divider]
            is_exact = len(pieces) == len(group) == ids.count(self._divider_id) + 1
            if is_exact and not any(map(self._bare_space.issuperset, pieces)):
                self.known.update(zip(group, pieces, strict=True))

    def _encode(self, texts: list[str]) -> list[list[int]]:
        """On all cores."""
        encode = self._backend.encode_batch_fast
        return [one.ids for one in encode(texts, add_special_tokens=False)] if texts else []
