"""Sentences → pieces, with exactly one row for each word.

Each word is tokenized alone, with the space before it. So alignment can't slip, and a word that
was seen before costs one dictionary look-up.
"""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from itertools import chain

from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.encoded import Encoded
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.long_inputs import Pieces, Segments, split, truncate
from bert_attn_jax.settings.common import TokenSettings

# Without the control characters that Python counts as space, but BERT deletes.
_SPACES = " \t\n\r\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_WORD_WITH_ITS_SPACE = re.compile(f"[{_SPACES}]*[^{_SPACES}]+")
_MOST_REMEMBERED_WORDS = 200_000

NO_PIECES = "a word gave no piece, so the unknown token stands in"


class Aligner:
    """Not for use by two threads at once."""

    def __init__(self, model: Model, settings: TokenSettings) -> None:
        config, tokenizer = model.config, model.tokenizer
        self.max_length = config.max_length if settings.max_length is None else settings.max_length
        if not 3 <= self.max_length <= config.max_length:
            raise BertAttnError(
                f"--max_length is {self.max_length}, but {model.name} takes 3 to"
                f" {config.max_length} pieces"
            )
        if settings.segment_ids == "ones" and config.segments < 2:
            raise BertAttnError(f"--segment_ids=ones: {model.name} has no second segment")
        if settings.keep_mask and tokenizer.mask_id is None:
            raise BertAttnError(f"--keep_mask: {model.name} has no mask token")
        self._settings, self._tokenizer = settings, tokenizer
        self._backend = tokenizer.backend_with_mask if settings.keep_mask else tokenizer.backend
        self._marks_pairs = (
            settings.segment_ids == "pairs"
            and tokenizer.marks_second_segment
            and config.segments > 1
        )
        self._bare_space = {tokenizer.backend.token_to_id(tokenizer.space_mark)}
        self._known: dict[str, Pieces] = {}

    def encode(
        self, items: Sequence[Sentence | Skipped], first_index: int = 0
    ) -> list[Encoded | Skipped]:
        """One entry for each item, in order; several for one that is split."""
        spaced = [_spaced_words(item) if isinstance(item, Sentence) else [] for item in items]
        self._learn(chain.from_iterable(chain.from_iterable(spaced)))
        encoded: list[Encoded | Skipped] = []
        for index, (item, words) in enumerate(zip(items, spaced, strict=True), first_index):
            if isinstance(item, Skipped):
                encoded.append(item)
                continue
            segments = self._from_words(item, words) if words else self._from_tokens(item)
            for part in [segments] if isinstance(segments, Skipped) else self._fit(segments):
                encoded.append(part if isinstance(part, Skipped) else self._finish(part, index))
        return encoded

    def count_pieces(self, sentence: Sentence) -> int:
        """The sentence's pieces without the special tokens, however many they are."""
        spaced = _spaced_words(sentence)
        if not spaced:
            segments = self._from_tokens(sentence)
            return 0 if isinstance(segments, Skipped) else sum(map(len, segments.pieces))
        self._learn(chain.from_iterable(spaced))
        return sum(len(self._known[word]) or 1 for word in chain.from_iterable(spaced))

    def _learn(self, spaced_words: Iterable[str]) -> None:
        if len(self._known) > _MOST_REMEMBERED_WORDS:
            self._known.clear()
        new = list(set(spaced_words).difference(self._known))
        encodings = self._backend.encode_batch_fast(new, add_special_tokens=False) if new else []
        for word, encoding in zip(new, encodings, strict=True):
            ids = encoding.ids
            is_blank = not word.strip(_SPACES) or self._bare_space.issuperset(ids)
            self._known[word] = () if is_blank else tuple(ids)

    def _from_words(self, sentence: Sentence, spaced: list[list[str]]) -> Segments:
        pieces = list(map(self._known.__getitem__, chain.from_iterable(spaced)))
        if sentence.words is not None:
            words = sentence.words + (sentence.words_pair or ())
        else:
            words = tuple([word.strip(_SPACES) for word in chain.from_iterable(spaced)])
        if missing := pieces.count(()):
            pieces = [ids or (self._tokenizer.unknown_id,) for ids in pieces]
            sentence = dataclasses.replace(sentence, notes=sentence.notes + (NO_PIECES,) * missing)
        separators = self._tokenizer.separator_ids if len(words) > len(spaced[0]) else ()
        return Segments(sentence, words, pieces, len(spaced[0]), separators)

    def _from_tokens(self, sentence: Sentence) -> Segments | Skipped:
        tokenizer = self._tokenizer
        tokens = sentence.tokens or ()
        ids = [tokenizer.backend.token_to_id(token) for token in tokens]
        for token, piece_id in zip(tokens, ids, strict=True):
            if piece_id is None or piece_id == tokenizer.pad_id:
                problem = "is not in the model's vocabulary" if piece_id is None else "is padding"
                if getattr(self._settings, "malformed", "error") == "skip":
                    return sentence.skipped(f"a token {problem}", token)
                raise BertAttnError(
                    f"{sentence.where}: the token {token!r} {problem}. `tokens` are this model's"
                    " own pieces, unpadded. If they are words, pass --text_column=tokens, or name"
                    " the field `words`"
                )
        start = 1 if ids[:1] == [tokenizer.cls_id] else 0
        end = len(ids) - (1 if ids[-1:] == [tokenizer.sep_id] else 0)

        groups: list[list[int]] = []
        separators: list[int] = []
        first_words = None
        for position in range(start, end):
            piece_id = ids[position]
            if piece_id == tokenizer.sep_id and groups and first_words in (None, len(groups)):
                first_words = len(groups)
                separators.append(piece_id)
            elif (
                len(groups) in (0, first_words)
                or tokenizer.starts_word(tokens[position])
                or piece_id == tokenizer.mask_id
            ):
                groups.append([piece_id])
            else:
                groups[-1].append(piece_id)
        decode = tokenizer.backend.decode
        words = tuple(decode(group, skip_special_tokens=False).strip() for group in groups)
        pieces = [tuple(group) for group in groups]
        return Segments(sentence, words, pieces, first_words or len(words), tuple(separators))

    def _fit(self, segments: Segments) -> Sequence[Segments | Skipped]:
        if not segments.words:
            return [segments.sentence.skipped("no words")]
        room = self.max_length - 2 - len(segments.separators)
        count = sum(map(len, segments.pieces))
        if count <= room:
            return [segments]
        if self._settings.long_inputs == "truncate" and room >= 1 + bool(segments.separators):
            return [truncate(segments, room)]
        if self._settings.long_inputs == "split" and not segments.separators:
            return split(segments, room)
        reason = f"longer than {self.max_length} pieces (see --long_inputs)"
        return [segments.sentence.skipped(reason, f"{count + self.max_length - room} pieces")]

    def _finish(self, segments: Segments, index: int) -> Encoded:
        first = segments.first_segment_words
        rows = [
            (self._tokenizer.cls_id,),
            *segments.pieces[:first],
            *zip(segments.separators),
            *segments.pieces[first:],
            (self._tokenizer.sep_id,),
        ]
        ids, sizes = list(chain.from_iterable(rows)), list(map(len, rows))
        if self._settings.segment_ids == "ones":
            ones_from = 0
        elif self._marks_pairs and segments.separators:
            ones_from = sum(sizes[: 1 + first + len(segments.separators)])
        else:
            ones_from = len(ids)
        return Encoded(
            sentence=segments.sentence,
            ids=ids,
            row_sizes=sizes,
            words=segments.words,
            first_segment_words=first,
            separators=len(segments.separators),
            ones_from=ones_from,
            index=index,
            first_word=segments.first_word,
        )


def split_text(text: str) -> list[str]:
    """The words of plain text: what lies between spaces."""
    return [word.strip(_SPACES) for word in _WORD_WITH_ITS_SPACE.findall(text)]


def _spaced_words(sentence: Sentence) -> list[list[str]]:
    """For each segment, its words as the tokenizer is to see them; nothing for `tokens`."""
    if sentence.words is not None:
        return [
            [" " + word for word in part or ()] for part in (sentence.words, sentence.words_pair)
        ]
    if sentence.text is None:
        return []
    segments = []
    for text in (sentence.text, sentence.text_pair or ""):
        words = _WORD_WITH_ITS_SPACE.findall(text)
        if words and text[-1] in _SPACES:
            words[-1] += text[len(text.rstrip(_SPACES)) :]
        segments.append(words)
    return segments
