"""The pieces of single words, from the tokenizer the first time and from memory after that."""

import bisect
import functools
import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, filterfalse, groupby

import tokenizers

from bert_attn_jax.model.tokenization.encoded import Pieces
from bert_attn_jax.model.tokenization.tokenizer import is_same_by_word, own_space

# Without the control characters that Python counts as space, but BERT deletes.
SPACES = " \t\n\r\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
# The tokenizer takes up to a kilobyte for each character, so longer text reaches it in parts.
MOST_CHARACTERS = 10_000
# Cutting a word changes its last pieces: up to 100 in WordPiece, and a few in other models.
_UNSETTLED_PIECES = 1000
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
        self._space_mark, self._own_space = space_mark, own_space(backend)
        self._bare_space = {backend.token_to_id(space_mark)}
        self._divider, self._divider_id = "", -1
        for mark in _DIVIDERS if after_space else ():
            [ids] = self._encode([f" {mark}"])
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
            known[word] = self._unless_blank(word, ids)

    def look_up(self, words: Sequence[str], before: str = "") -> list[Pieces]:
        """The pieces of known words that follow each other, and `before`, in a text."""
        if self._context is None or not self.needs_context(text := before + "".join(words)):
            return list(map(self.known.__getitem__, words))
        given = text.removeprefix(self._own_space)
        ends = list(accumulate(map(len, words), initial=len(before) + len(given) - len(text)))
        found: list[list[int]] = [[] for _ in ends]
        whole = self._backend.encode(given, add_special_tokens=False)
        for piece, (start, _) in zip(whole.ids, whole.offsets, strict=True):
            found[min(bisect.bisect_right(ends, start), len(words))].append(piece)
        return list(map(self._unless_blank, words, found[1:]))

    def needs_context(self, text: str) -> bool:
        """Whether a word of this text may get other pieces alone than in its place."""
        return self._context is not None and self._context.search(text) is not None

    def leading(self, word: str, most: int) -> Pieces:
        """The first pieces of a huge word, from no more of it than they take.

        Its length alone tells nothing, as blanks may give no piece, and any run may give one.
        """
        end = estimate = 0
        wanted = enough = most + _UNSETTLED_PIECES
        while True:
            while estimate < wanted and end < len(word):
                estimate += len(self._encode([word[end : end + MOST_CHARACTERS]])[0])
                end += MOST_CHARACTERS
            [ids] = self._encode([word[:end]])
            if end >= len(word):
                return self._unless_blank(word, ids)[:most]
            if len(ids) >= enough:
                return tuple(ids[:most])
            wanted = 2 * estimate

    @functools.cached_property
    def _context(self) -> re.Pattern[str] | None:
        """Finds what changes the next word's pieces in this tokenizer, if anything does.

        A marker may swallow the space after it. And a tokenizer that puts a space before its
        input would put one before a word that follows a tab. Qwen's joins a line break to the
        punctuation before it, and Llama's may put a space after an added token.
        """
        trials = [(gap, [end, f"{gap}a"]) for gap in (*SPACES[1:], "  ") for end in ("a", "a.")]
        added = [
            one for one in self._backend.get_added_tokens_decoder().values() if not one.special
        ]
        trials += [
            (token.content, ["a", f" {token.content}", " a"])
            for token in added
            if token.rstrip or token.content.endswith(" ")
        ]
        found = [cause for cause, words in trials if not is_same_by_word(self._backend, words)]
        found += [token.content for token in added if self._own_space]
        # In the text, it is a space to the tokenizer, but a part of a word to us.
        found += ["▁"] * (self._space_mark == "▁")
        return re.compile("|".join(map(re.escape, found)), re.IGNORECASE) if found else None

    def _unless_blank(self, word: str, ids: list[int]) -> Pieces:
        return () if not word.strip(SPACES) or self._bare_space.issuperset(ids) else tuple(ids)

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
        texts = [text.removeprefix(self._own_space) for text in texts] if self._own_space else texts
        return [one.ids for one in encode(texts, add_special_tokens=False)] if texts else []
