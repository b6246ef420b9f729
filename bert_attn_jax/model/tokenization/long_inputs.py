"""Cuts inputs that have more pieces than the model takes."""

import dataclasses
from typing import Any

from bert_attn_jax.corpora.sentence import Mention, Sentence
from bert_attn_jax.model.tokenization.encoded import Pieces, Segments

TRUNCATED = "truncated to --max_length"
SPLIT = "split at --max_length"


def truncate(segments: Segments, room: int) -> Segments:
    """Keeps `room` pieces, so the last word may be cut. A pair loses from its longer segment."""
    cut = segments.first_segment_words
    first, second = segments.pieces[:cut], segments.pieces[cut:]
    first_size, second_size = sum(map(len, first)), sum(map(len, second))
    shorter = min(first_size, second_size, room // 2)
    first_room = room - shorter if first_size > second_size else shorter
    first, second = _leading(first, first_room), _leading(second, room - first_room)
    words = segments.words[: len(first)] + segments.words[cut : cut + len(second)]
    sentence = _part(segments.sentence, words[: len(first)], 0, (TRUNCATED,))
    sentence = dataclasses.replace(sentence, words_pair=words[len(first) :] or None)
    return Segments(sentence, words, first + second, len(first), segments.separators)


def split(segments: Segments, room: int) -> list[Segments]:
    """Consecutive parts, cut between words. Only a word too long for a part loses pieces."""
    starts, used = [0], 0
    for position, pieces in enumerate(segments.pieces):
        if used and used + len(pieces) > room:
            starts.append(position)
            used = 0
        used += len(pieces)
    parts = []
    for start, end in zip(starts, [*starts[1:], len(segments.words)], strict=True):
        words = segments.words[start:end]
        notes = (SPLIT,) * (start == 0) + (TRUNCATED,) * (len(segments.pieces[start]) > room)
        sentence = _part(segments.sentence, words, start, notes)
        kept = _leading(segments.pieces[start:end], room)
        parts.append(Segments(sentence, words, kept, len(words), (), start))
    return parts


def _leading(words: list[Pieces], room: int) -> list[Pieces]:
    kept = []
    for pieces in words:
        if room <= 0:
            break
        kept.append(pieces[:room])
        room -= len(pieces)
    return kept


def _part(
    sentence: Sentence, words: tuple[str, ...], start: int, notes: tuple[str, ...]
) -> Sentence:
    """Words from `start` on, with the annotations that still hold. A tree does not."""
    end = start + len(words)
    tags: dict[str, Any] = {
        name: values[start:end]
        for name in ("upos", "xpos", "lemmas", "features")
        if (values := getattr(sentence, name)) is not None
    }
    return Sentence(
        source=sentence.source,
        line=sentence.line,
        document=sentence.document,
        words=words,
        mentions=tuple(
            Mention(mention.start - start, mention.end - start, mention.entity)
            for mention in sentence.mentions
            if start <= mention.start and mention.end <= end
        ),
        senses=tuple(
            tag._replace(word=tag.word - start)
            for tag in sentence.senses
            if start <= tag.word < end
        ),
        fields=sentence.fields,
        notes=(sentence.notes if start == 0 else ()) + notes,
        **tags,
    )
