"""Sentences → pieces, with exactly one row for each word.

Each word is tokenized alone, with the space before it. So alignment can't slip, and a word that
was seen before costs one dictionary look-up.
"""

import dataclasses
import functools
import math
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.encoded import Encoded, Pieces, Segments, split, truncate
from bert_attn_jax.model.tokenization.notes import UNSPACED, SpelledTokens, is_unspaced
from bert_attn_jax.model.tokenization.punctuation import PunctuationCutter
from bert_attn_jax.model.tokenization.tokenizer import Spacing, own_space
from bert_attn_jax.model.tokenization.word_pieces import MOST_CHARACTERS, SPACES, WordPieces
from bert_attn_jax.settings.common import TokenSettings

# The last word has the spaces after it too. For a blank text, this would take quadratic time.
_WORD_WITH_ITS_SPACE = re.compile(f"[{SPACES}]*+[^{SPACES}]++(?:[{SPACES}]++\\Z)?")

NO_PIECES = "a word gave no piece, so the unknown token stands in"
ONLY_A_SPACE = "a word gave no piece, so a bare space stands in"


class _Spaces(NamedTuple):
    # What the tokenizer puts before any text. A text's own first space comes on top of that.
    own: str
    # Between the segments of a pair, where no token keeps their words apart.
    joining: str


class Aligner:
    """Not for use by two threads at once. It keeps no hold on the model, so it can be pickled."""

    def __init__(self, model: Model, settings: TokenSettings) -> None:
        config, tokenizer = model.config, model.tokenizer
        self._special, self.unknown_id = tokenizer.special_tokens, tokenizer.unknown_id
        if not settings.opening_token:
            if not config.causal:
                raise BertAttnError(
                    f"--noopening_token is for decoders. {model.name} was trained with its special"
                    " tokens, and would give misleading maps without them"
                )
            self._special = self._special._replace(opening=())
        self.max_length = config.max_length if settings.max_length is None else settings.max_length
        if not (least := self.special_count() + 1) <= self.max_length <= config.max_length:
            raise BertAttnError(
                f"--max_length is {self.max_length}, but {model.name} takes {least} to"
                f" {config.max_length} pieces"
            )
        if settings.segment_ids == "ones" and config.segments < 2:
            raise BertAttnError(f"--segment_ids=ones: {model.name} has no second segment")
        if settings.keep_mask and tokenizer.mask_id is None:
            raise BertAttnError(f"--keep_mask: {model.name} has no mask token")
        self._tokenizer, self._keeps_mask = tokenizer, settings.keep_mask
        self._spaces = _Spaces(own_space(tokenizer.backend), " " * (not self._special.separating))
        self._spacings: dict[int, Spacing] = {}
        self._long_inputs, self._segment_ids = settings.long_inputs, settings.segment_ids
        self._skips_malformed = getattr(settings, "malformed", "error") == "skip"
        self._has_word_rows = getattr(settings, "level", None) == "word"
        self._spelled = SpelledTokens(tokenizer, keeps_mask=settings.keep_mask)
        marks_pairs = tokenizer.marks_second_segment and config.segments > 1
        if self._segment_ids == "pairs" and not marks_pairs:
            self._segment_ids = "zeros"
        self._splits_punctuation = settings.split_punctuation
        self._forget_words()

    def __getstate__(self) -> dict[str, Any]:
        remembering = WordPieces | PunctuationCutter
        return {name: one for name, one in vars(self).items() if not isinstance(one, remembering)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_words()

    def _forget_words(self) -> None:
        tokenizer = self._tokenizer
        backend = tokenizer.backend_with_mask if self._keeps_mask else tokenizer.backend
        marks = (backend, tokenizer.space_mark, tokenizer.unknown_id)
        self._spaced = WordPieces(*marks, after_space=False)
        self._after_space = WordPieces(*marks, after_space=True)
        self._cutter = PunctuationCutter(backend, tokenizer.whole_words)

    def encode(
        self, items: Sequence[Sentence | Skipped], first_index: int = 0
    ) -> list[Encoded | Skipped]:
        """One entry for each item, in order; several for one that is split."""
        simple = [None if self._splits_punctuation else _simple_words(item) for item in items]
        self._spaced.learn(words[0] for words in simple if words)
        self._after_space.learn(chain.from_iterable(filter(None, simple)))
        finished = self._from_simple_words(items, simple, first_index)
        others = [
            item
            for item, done in zip(items, finished, strict=True)
            if done is None and isinstance(item, Sentence)
        ]
        segmented = self._segments(others)
        frame, kind = self._special.frame, self._segment_ids
        encoded: list[Encoded | Skipped] = []
        for index, item, done in zip(count(first_index), items, finished):
            if done is not None:
                encoded.append(done)
                continue
            segments = item if isinstance(item, Skipped) else next(segmented)
            for part in [segments] if isinstance(segments, Skipped) else self._fit(segments):
                encoded.append(part if isinstance(part, Skipped) else frame(part, index, kind))
        return encoded

    def special_count(self, pair: bool = False) -> int:
        """How many special tokens an input gets. Each is one piece."""
        opening, separating, closing = map(len, self._special)
        return opening + separating * pair + closing

    def special_names(self) -> dict[str, str]:
        """How the token that opens an input ("cls") and the one that closes it ("sep") are spelled.

        A token that is not added has no entry.
        """
        ids = {"cls": self._special.opening[:1], "sep": self._special.closing[-1:]}
        return {role: self._tokenizer.pieces([*one])[0] for role, one in ids.items() if one}

    def count_pieces(self, sentence: Sentence) -> int:
        """Its pieces without the special tokens. Counting may stop once past `max_length`."""
        if sentence.text is None and sentence.words is None:
            segments = self._from_tokens(sentence)
            return 0 if isinstance(segments, Skipped) else sum(map(len, segments.pieces))
        if spaced := _spaced_words(sentence, self._spaces):
            self._spaced.learn(spaced[0] + spaced[1])
            first, second = map(self._spaced.look_up, spaced)
        else:
            streams = _streams(sentence, self._spaces)
            first, second = (self._leading(one, self.max_length)[1] for one in streams)
        return _size(first + second)

    def _segments(self, sentences: list[Sentence]) -> Iterator[Segments | Skipped]:
        spaced = [_spaced_words(sentence, self._spaces) for sentence in sentences]
        # Words are learned together, for speed. Learning may forget, so huge inputs come first.
        others = [
            self._from_huge(sentence) if _is_huge(sentence) else self._from_tokens(sentence)
            for sentence, words in zip(sentences, spaced, strict=True)
            if not words
        ]
        self._spaced.learn(chain.from_iterable(chain.from_iterable(spaced)))
        ready, look_up = iter(others), self._spaced.look_up
        for sentence, words in zip(sentences, spaced, strict=True):
            yield self._from_words(sentence, words, map(look_up, words)) if words else next(ready)

    def _from_huge(self, sentence: Sentence) -> Segments:
        """With only as many words as it takes to skip it or cut it."""
        is_pair = bool(sentence.text_pair or sentence.words_pair)
        # A pair is truncated by the sizes of both its segments.
        needs_all = self._long_inputs == ("truncate" if is_pair else "split")
        enough = math.inf if needs_all else self.max_length
        found = [self._leading(words, enough) for words in _streams(sentence, self._spaces)]
        return self._from_words(sentence, [one[0] for one in found], [one[1] for one in found])

    def _leading(self, words: Iterable[str], enough: float) -> tuple[list[str], list[Pieces]]:
        """Words and their pieces, until these are more than enough."""
        kept: list[str] = []
        pieces: list[Pieces] = []
        size = 0
        for block in _blocks(words):
            if len(block[0]) > MOST_CHARACTERS:
                found = [self._spaced.leading(block[0], self.max_length)]
            else:
                self._spaced.learn(block)
                found = self._spaced.look_up(block, kept[-1][-MOST_CHARACTERS:] if kept else "")
            kept += block
            pieces += found
            size += _size(found)
            if size > enough:
                break
        return kept, pieces

    def _noted(self, sentence: Sentence, text: str, notes: tuple[str, ...] = ()) -> Sentence:
        """With these notes, and with those that its text calls for."""
        called_for = self._spelled.notes(text)
        if self._has_word_rows and sentence.words is None and is_unspaced(text):
            called_for += (UNSPACED,)
        if not (notes or called_for):
            return sentence
        notes += tuple(note for note in called_for if note not in sentence.notes)
        return dataclasses.replace(sentence, notes=sentence.notes + notes)

    def _from_simple_words(
        self, items: Sequence[Any], simple: Sequence[list[str] | None], first_index: int
    ) -> list[Encoded | None]:
        """A short cut for most lines of plain text, on which a GPU would otherwise wait.

        None for an input that needs more care, as when a word has no piece, or it is too long.
        """
        first, later = self._spaced.known.__getitem__, self._after_space.known.__getitem__
        opening, closing = list(zip(self._special.opening)), list(zip(self._special.closing))
        needs_context, all_ones = self._spaced.needs_context, self._segment_ids == "ones"
        finished: list[Encoded | None] = [None] * len(items)
        for place, words in enumerate(simple):
            if words is None:
                continue
            rows = [*opening, *map(later, words), *closing]
            rows[len(opening)] = first(words[0])
            ids: list[int] = functools.reduce(operator.iadd, rows, [])
            sentence = items[place]
            if len(ids) <= self.max_length and all(rows) and not needs_context(sentence.text):
                layout = len(opening), len(words), 0, 0 if all_ones else len(ids)
                noted, sizes = self._noted(sentence, sentence.text), list(map(len, rows))
                index = first_index + place
                finished[place] = Encoded(noted, ids, sizes, tuple(words), *layout, index)
        return finished

    def _from_words(
        self, sentence: Sentence, spaced: list[list[str]], found: Iterable[list[Pieces]]
    ) -> Segments:
        first, second = spaced
        pieces = operator.add(*found)
        if sentence.words is not None:
            words = sentence.words[: len(first)] + (sentence.words_pair or ())[: len(second)]
        else:
            words = tuple([word.strip(SPACES) for word in first + second])
        if missing := pieces.count(()):
            pieces = [ids or (self._tokenizer.blank_id,) for ids in pieces]
        text = "".join(first) + ("\n" + "".join(second) if second else "")
        note = NO_PIECES if self.unknown_id >= 0 else ONLY_A_SPACE
        sentence = self._noted(sentence, text, (note,) * missing)
        separators = self._special.separating if second else ()
        segments = Segments(sentence, words, pieces, len(first), separators)
        if self._splits_punctuation and sentence.words is None:
            return self._cutter.cut(segments, first + second)
        return segments

    def _from_tokens(self, sentence: Sentence) -> Segments | Skipped:
        tokenizer = self._tokenizer
        tokens = sentence.tokens or ()
        ids = []
        for token in tokens:
            piece_id = tokenizer.backend.token_to_id(token)
            if piece_id is None or piece_id == tokenizer.pad_id:
                problem = "is not in the model's vocabulary" if piece_id is None else "is padding"
                if self._skips_malformed:
                    return sentence.skipped(f"a token {problem}", token)
                raise BertAttnError(
                    f"{sentence.where}: the token {token!r} {problem}. `tokens` are this model's"
                    " own pieces, unpadded. If they are words, pass --text_column=tokens, or name"
                    " the field `words`"
                )
            ids.append(piece_id)

        opener = tokenizer.special_tokens.opening
        if opener != self._special.opening and tuple(ids[: len(opener)]) == opener:
            problem = "the tokens start with the opening token, which --noopening_token leaves out"
            if self._skips_malformed:
                return sentence.skipped(problem)
            raise BertAttnError(f"{sentence.where}: {problem}")

        inside = [ids[position] for position in self._special.inside(tuple(ids))]
        dividing = self._special.separating + self._special.closing
        start = end = next(
            (at for at, one in enumerate(inside) if at and one in dividing), len(ids)
        )
        while end < len(inside) and inside[end] in dividing:
            end += 1
        first = self._grouped(inside[:start])
        pieces = first + self._grouped(inside[end:])
        decode = tokenizer.backend.decode
        words = tuple(decode(list(group), skip_special_tokens=False).strip() for group in pieces)
        return Segments(sentence, words, pieces, len(first), tuple(inside[start:end]))

    def _grouped(self, ids: list[int]) -> list[Pieces]:
        """Into words. As in text, white space belongs to the word after it, or else to the last."""
        groups: list[list[int]] = []
        is_blank = is_closed = False
        for piece_id in ids:
            if (spacing := self._spacings.get(piece_id)) is None:
                spacing = self._spacings[piece_id] = self._tokenizer.spacing(piece_id)
            starts = is_closed or spacing.before or piece_id == self._tokenizer.mask_id
            if not groups or (starts and not is_blank):
                groups.append([])
                is_blank = True
            groups[-1].append(piece_id)
            is_blank, is_closed = is_blank and spacing.only, spacing.after
        if is_blank and len(groups) > 1:
            groups[-2:] = [groups[-2] + groups[-1]]
        return list(map(tuple, groups))

    def _fit(self, segments: Segments) -> Sequence[Segments | Skipped]:
        if not segments.words:
            return [segments.sentence.skipped("no words")]
        room = self.max_length - self.special_count() - len(segments.separators)
        size = sum(map(len, segments.pieces))
        if size <= room:
            return [segments]
        if self._long_inputs == "truncate" and room >= 1 + segments.is_pair:
            return [truncate(segments, room)]
        if self._long_inputs == "split" and not segments.is_pair:
            return split(segments, room)
        reason = f"longer than {self.max_length} pieces (see --long_inputs)"
        sentence = segments.sentence
        if _is_huge(sentence):
            return [sentence.skipped(reason, f"over {MOST_CHARACTERS:,} characters")]
        return [sentence.skipped(reason, f"{size + self.max_length - room} pieces")]


def split_text(text: str) -> list[str]:
    """The words of plain text: what lies between spaces."""
    return [word.strip(SPACES) for word in _words_with_spaces(text)]


def _simple_words(item: Sentence | Skipped) -> list[str] | None:
    """The words of one segment of text, if they lie between single ordinary spaces."""
    if isinstance(item, Skipped) or item.words is not None or not item.text or item.text_pair:
        return None
    if len(item.text) >= MOST_CHARACTERS:
        return None
    words = item.text.split(" ")
    # No other kind of space is printable.
    return words if item.text.isprintable() and all(words) else None


def _is_huge(sentence: Sentence) -> bool:
    return sentence.tokens is None and sentence.characters > MOST_CHARACTERS


def _size(words: list[Pieces]) -> int:
    """The unknown token stands in for a word without pieces."""
    return sum(map(len, words)) + words.count(())


def _spaced_words(sentence: Sentence, spaces: _Spaces) -> list[list[str]]:
    """Each segment's words as the tokenizer is to see them; nothing for `tokens` or a huge one."""
    if _is_huge(sentence):
        return []
    if sentence.words is not None:
        return [
            [" " + word for word in part or ()] for part in (sentence.words, sentence.words_pair)
        ]
    if sentence.text is None:
        return []
    return list(map(_words_with_spaces, _texts(sentence, spaces)))


def _texts(sentence: Sentence, spaces: _Spaces) -> list[str]:
    texts = sentence.text or "", sentence.text_pair or ""
    first, second = (spaces.own + text if text.startswith(" ") else text for text in texts)
    return [first, second if second[:1].isspace() else spaces.joining + second]


def _words_with_spaces(text: str) -> list[str]:
    return _WORD_WITH_ITS_SPACE.findall(text) if text.lstrip(SPACES) else []


def _streams(sentence: Sentence, spaces: _Spaces) -> Iterator[Iterator[str]]:
    """As `_spaced_words`, for a huge input, of which only the start may be needed."""
    if sentence.words is not None:
        for part in (sentence.words, sentence.words_pair):
            yield (" " + word for word in part or ())
    else:
        for text in _texts(sentence, spaces):
            matches = _WORD_WITH_ITS_SPACE.finditer(text if text.lstrip(SPACES) else "")
            yield (match[0] for match in matches)


def _blocks(words: Iterable[str]) -> Iterator[list[str]]:
    """Runs of at most MOST_CHARACTERS. A longer word stands alone."""
    block: list[str] = []
    size = 0
    for word in words:
        size += len(word)
        if size > MOST_CHARACTERS and block:
            yield block
            block, size = [], len(word)
        block.append(word)
    if block:
        yield block
