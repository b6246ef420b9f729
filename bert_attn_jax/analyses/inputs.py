"""What an analysis reads: sentences, coreference windows, or packs of sentences."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from bert_attn_jax.analyses.masks import Masks
from bert_attn_jax.analyses.mentions import Described, anaphors, describe
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.engine.reducer import Needs
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.results.resampling import seeded_hash
from bert_attn_jax.runs.chunk_work import Prepare
from bert_attn_jax.runs.scan import first_inputs
from bert_attn_jax.settings.attention import AnalyzeSettings

Item = Sentence | Skipped
CountPieces = Callable[[Sentence], int]

ONE_SEGMENT = "a pack holds one sentence, so it has one segment"


class Inputs(NamedTuple):
    """Analyses with equal ones share a pass, whose work folder has this name."""

    name: str
    items: Callable[[], Iterable[Item]]
    prepare: Prepare | None = None


class Setup:
    """What a run's analyses are made from."""

    def __init__(self, settings: AnalyzeSettings, model: Model, corpus: Iterable[Item]) -> None:
        self.settings, self.model, self._corpus = settings, model, corpus
        self.aligner = Aligner(model, settings)
        self.masks = Masks(model.config.causal, model.config.windows)
        # Every map, weighted as the settings say.
        self.needs = Needs.all_heads(model.config, value_norms=settings.weighting == "norm")
        self.window_room = self._room(settings.window_length)
        self.sentences = Inputs("sentences", lambda: first_inputs(corpus, settings.max_inputs))
        self.packs, self.windows = Inputs("packs", self._packs), Inputs("windows", self._windows)
        self.sentences_or_packs = self.packs if settings.pack else self.sentences

    def _room(self, length: int, *, pair: bool = False) -> int:
        return min(length, self.aligner.max_length) - self.aligner.special_count(pair)

    def _packs(self) -> Iterable[Item]:
        pairs, count = not self.masks.causal, self.aligner.count_pieces
        room = self._room(self.settings.pack_length, pair=pairs)
        made = packs(self._corpus, count, room, self.settings.seed, pairs=pairs)
        return first_inputs(made, self.settings.max_inputs)

    def _windows(self) -> Iterable[Item]:
        skips = self.settings.long_inputs == "skip"
        longest = self._room(self.aligner.max_length) if skips else math.inf
        made = windows(self._corpus, self.aligner.count_pieces, self.window_room, longest)
        return first_inputs(made, self.settings.max_inputs)


class _Run(NamedTuple):
    sentences: list[Sentence]
    pieces: int

    def joined(self, **content: object) -> Sentence:
        first = self.sentences[0]
        notes = tuple(chain.from_iterable(sentence.notes for sentence in self.sentences))
        whole = Sentence(first.source, first.line, first.document, notes=notes)
        return dataclasses.replace(whole, **content)  # type: ignore[arg-type]


def _runs(
    items: Iterable[Item], count: CountPieces, room: int, *, spaced: bool = False
) -> Iterator[_Run | Skipped]:
    """Greedy runs within a document, of at most `room` pieces; a longer sentence stands alone.

    A skipped input ends a run, since its neighbours are not consecutive. With `spaced`, text that
    follows other text is counted with the space between them, which may change its pieces.
    """
    held: list[Sentence] = []
    used = 0
    for item in items:
        size = alone = count(item) if isinstance(item, Sentence) else 0
        if spaced and held and isinstance(item, Sentence) and item.text is not None:
            size = count(dataclasses.replace(item, text=f" {item.text}"))
        if held and (
            isinstance(item, Skipped)
            or item.document != held[0].document
            or (item.words is None) != (held[0].words is None)
            or used + size > room
        ):
            yield _Run(held, used)
            held, used, size = [], 0, alone
        if isinstance(item, Skipped):
            yield item
        else:
            held.append(item)
            used += size
    if held:
        yield _Run(held, used)


def windows(
    items: Iterable[Item], count: CountPieces, room: int, longest: float = math.inf
) -> Iterator[Item]:
    """The windows that have a mention to score or a note to count.

    Their mentions travel in `fields`, which outlast truncating and splitting. Windows of more than
    `longest` pieces are going to be skipped, so they don't count as a document's first.
    """
    counted_document = None
    for run in _runs(items, count, room):
        if isinstance(run, Skipped):
            yield run
            continue
        words: list[str] = []
        mentions: list[Described] = []
        for sentence in run.sentences:
            mentions += [mention.moved(len(words)) for mention in describe(sentence)]
            words += sentence.words or ()
        document, is_scored = run.sentences[0].document, bool(anaphors(mentions))
        is_first = is_scored and run.pieces <= longest and document != counted_document
        if is_first:
            counted_document = document
        window = run.joined(words=tuple(words), fields={"mentions": mentions, "first": is_first})
        if words and (is_scored or window.notes):
            yield window


def mentions_in(sequence: Encoded) -> list[Described]:
    """A window's mentions; for a part of one that was cut, those that lie wholly in the part."""
    start, end = sequence.first_word, sequence.first_word + len(sequence.words)
    return [
        mention.moved(-start)
        for mention in sequence.sentence.fields["mentions"]
        if start <= mention.start and mention.end <= end
    ]


def opens_document(sequence: Encoded) -> bool:
    return bool(sequence.sentence.fields["first"]) and sequence.first_word == 0


def packs(
    items: Iterable[Item], count: CountPieces, room: int, seed: int, *, pairs: bool = True
) -> Iterator[Item]:
    """Inputs of at most `room` pieces in all. `pairs` are cut at a seeded sentence boundary."""
    for number, run in enumerate(_runs(map(_packable, items), count, room, spaced=not pairs)):
        if isinstance(run, Skipped):
            yield run
        elif run.pieces > room:
            size = f"at least {run.pieces} pieces"
            yield run.sentences[0].skipped("longer than --pack_length", size)
        elif not pairs:
            yield run.joined(**_segment(run.sentences))
        elif len(run.sentences) == 1:
            yield run.joined(
                **_segment(run.sentences), notes=(*run.sentences[0].notes, ONE_SEGMENT)
            )
        else:
            cut = 1 + seeded_hash(seed, "pack", number) % (len(run.sentences) - 1)
            first, second = run.sentences[:cut], run.sentences[cut:]
            yield run.joined(**_segment(first), **_segment(second, "_pair"))


def _segment(sentences: list[Sentence], ending: str = "") -> dict[str, object]:
    """These sentences as one, under the name of the field that holds it."""
    if sentences[0].words is None:
        return {f"text{ending}": " ".join(one.text or "" for one in sentences)}
    return {f"words{ending}": tuple(word for one in sentences for word in one.words or ())}


def _packable(item: Item) -> Item:
    if isinstance(item, Sentence) and (item.tokens or item.text_pair or item.words_pair):
        found = "ready-made tokens" if item.tokens else "a pair"
        raise BertAttnError(
            f"{item.where}: --pack joins sentences given as text or words, but found {found}."
            " Leave out --pack"
        )
    return item
