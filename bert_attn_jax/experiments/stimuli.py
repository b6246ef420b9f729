"""A table of stimuli → rows that know their pieces, their condition and their item."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.corpora.records import plain_name
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.corpora.stream import shown
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.experiments.columns import cell, column_named, no_column, refused, whole_number
from bert_attn_jax.experiments.spans import CUT_OFF, AlignedText, Span, Unusable, find_span
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.progress import Progress
from bert_attn_jax.runs.chunks import cut_chunks
from bert_attn_jax.settings.experiments import ContrastSettings

MOST_CONDITIONS = 100
_STIMULUS = "stimulus"

_NO_PARTNER = "its item has no row under some condition"
_STRADDLES = "a piece of the source or the target also holds text beside it"
_BY_CASE = "a source or target occurs again in another letter case, and the one as spelled is taken"
_REPEATED = "an item has several rows under one condition, so their mean is taken"
_RESPELLED = "a condition differs from an earlier one only in letter case, and is taken for it"


class Stimulus(NamedTuple):
    text: str
    spans: tuple[Span, Span]
    # The places of the source's pieces in the input, and of the target's.
    pieces: tuple[list[int], list[int]]
    # Empty if the table has no items.
    item: str
    # Its place in `Design.conditions`.
    condition: int
    # Of its item, under all conditions.
    item_rows: int


def stimulus_of(row: Sentence) -> Stimulus:
    return row.fields[_STIMULUS]


def with_stimulus(row: Sentence, stimulus: Stimulus, notes: tuple[str, ...] = ()) -> Sentence:
    fields = {**row.fields, _STIMULUS: stimulus}
    return dataclasses.replace(row, fields=fields, notes=row.notes + notes)


class _Item:
    """There is one for each item, so it is small."""

    __slots__ = ("met", "respelled", "rows", "too_long")

    def __init__(self) -> None:
        # A bit for each condition that it has, and for those in another letter case.
        self.met = self.respelled = 0
        self.rows, self.too_long = 0, False

    def add(self, row: Sentence) -> None:
        bit = 1 << stimulus_of(row).condition
        respelled = bit * (_RESPELLED in row.notes)
        if self.met & bit and self.respelled & bit != respelled:
            raise BertAttnError(
                f"{row.where}: item {shown(stimulus_of(row).item)} has two conditions that differ"
                " only in letter case. Spell them alike, or give them different names"
            )
        self.met, self.respelled, self.rows = (
            self.met | bit,
            self.respelled | respelled,
            self.rows + 1,
        )


class _Condition(NamedTuple):
    # As its first row spells it, and where that is.
    name: str
    where: str


class Design(NamedTuple):
    conditions: list[str]
    items: dict[str, _Item]


class Stimuli:
    """Reads the table twice: for its design, and then for its rows. A bad one stops the first."""

    def __init__(self, corpus: Corpus, model: Model, settings: ContrastSettings) -> None:
        self._corpus, self._settings, self._aligner = corpus, settings, Aligner(model, settings)
        tokenizer, self._is_causal = model.tokenizer, model.config.causal
        self._space_mark = tokenizer.space_mark
        self._backend = tokenizer.backend_with_mask if settings.keep_mask else tokenizer.backend

    @functools.cached_property
    def _labels(self) -> tuple[dict[str, _Condition], bool]:
        """The conditions by their folded names, in order, and whether rows have items."""
        settings, conditions = self._settings, dict[str, _Condition]()
        has_items, is_first = False, True
        for row in self._corpus:
            if isinstance(row, Skipped):
                continue
            if is_first:
                self._require_columns(row)
            is_first, has_items = False, has_items or bool(cell(row, settings.item_column))
            if condition := cell(row, settings.condition_column):
                conditions.setdefault(condition.casefold(), _Condition(condition, row.where))
            if len(conditions) > MOST_CONDITIONS:
                raise BertAttnError(
                    f"{row.where}: {settings.condition_column} has more than the limit of"
                    f" {MOST_CONDITIONS} conditions. Check --condition_column"
                )
        return conditions or {"": _Condition("all", "")}, has_items

    def _require_columns(self, row: Sentence) -> None:
        for flag in ("source_column", "target_column"):
            name = getattr(self._settings, flag)
            if not any(column_named(row, one) for one in _word_and_offset(name)):
                raise no_column(row, name, flag)
        for flag in ("condition_column", "item_column"):
            name = getattr(self._settings, flag)
            if name and name != getattr(ContrastSettings, flag) and not column_named(row, name):
                raise no_column(row, name, flag)

    @functools.cached_property
    def design(self) -> Design:
        items: dict[str, _Item] = {}
        progress = self._settings.progress
        with Progress("checking", None, unit="rows", enabled=progress, delay=3) as bar:
            for row, found in self._located():
                bar.advance()
                if isinstance(row, Sentence) and (name := cell(row, self._settings.item_column)):
                    item = items.setdefault(name, _Item())
                    if isinstance(found, Skipped):
                        item.too_long = True
                    else:
                        item.add(found)
        return Design([one.name for one in self._labels[0].values()], items)

    def __iter__(self) -> Iterator[Sentence | Skipped]:
        conditions, items = self._labels[0].values(), self.design.items
        for _, row in self._located():
            if isinstance(row, Skipped) or not (stimulus := stimulus_of(row)).item:
                yield row
                continue
            item = items[stimulus.item]
            if lacking := [one for at, one in enumerate(conditions) if not item.met >> at & 1]:
                detail = (
                    f"item {shown(stimulus.item)} has no usable row under {shown(lacking[0].name)},"
                    f" a condition that is first in {lacking[0].where}. If the conditions are not"
                    " meant to share items, pass --item_column= with no name"
                )
                # Every command skips a row that is too long, so its partners go unasked too.
                yield refused(
                    row.skipped(_NO_PARTNER, detail),
                    "skip" if item.too_long else self._settings.malformed,
                )
                continue
            notes = (_REPEATED,) * (item.rows > len(conditions))
            yield with_stimulus(row, stimulus._replace(item_rows=item.rows), notes)

    def _located(self) -> Iterator[tuple[Sentence | Skipped, Sentence | Skipped]]:
        """Each row as it was read, and with its `Stimulus`."""
        for chunk in cut_chunks(self._corpus, self._settings.chunk_size):
            for row, encoded in zip(chunk.items, self._aligner.encode(chunk.items), strict=True):
                if isinstance(row, Skipped) or isinstance(encoded, Skipped):
                    yield row, encoded if isinstance(encoded, Skipped) else row
                    continue
                try:
                    yield row, self._placed(row, encoded)
                except Unusable as fault:
                    wish = "skip" if fault.reason == CUT_OFF else self._settings.malformed
                    yield row, refused(row.skipped(fault.reason, fault.detail), wish)

    def _placed(self, row: Sentence, sequence: Encoded) -> Sentence:
        settings, (conditions, has_items) = self._settings, self._labels
        item, condition = cell(row, settings.item_column), cell(row, settings.condition_column)
        if (has_items and not item) or condition.casefold() not in conditions:
            column = settings.item_column if has_items and not item else settings.condition_column
            raise Unusable("the item or the condition is empty", f"{column} is empty")
        aligned = AlignedText(row, sequence, self._backend, self._space_mark)
        columns = settings.source_column, settings.target_column
        spans, by_case = zip(*(_span(row, aligned.text, one) for one in columns), strict=True)
        (source, target), straddling = zip(*map(aligned.pieces, spans), strict=True)
        if self._is_causal and min(target) > max(source):
            raise Unusable(
                "the target follows the source, which a decoder can't attend to",
                f"a decoder attends only backwards, but {settings.target_column} comes after"
                f" {settings.source_column}. To measure the other way, swap the two columns",
            )
        number = list(conditions).index(condition.casefold())
        stimulus = Stimulus(aligned.text, (spans[0], spans[1]), (source, target), item, number, 1)
        notes = (_STRADDLES,) * any(straddling) + (_BY_CASE,) * any(by_case)
        notes += (_RESPELLED,) * bool(
            condition and condition != conditions[condition.casefold()].name
        )
        return with_stimulus(row, stimulus, notes)


def _word_and_offset(column: str) -> tuple[str, str]:
    """The names of both columns, given that of either."""
    if plain_name(column).endswith("_offset"):
        return column.rstrip()[: -len("_offset")].rstrip(), column
    return column, f"{column}_offset"


def _span(row: Sentence, text: str, column: str) -> tuple[Span, bool]:
    word_column, offset_column = _word_and_offset(column)
    given = cell(row, offset_column)
    if (offset := whole_number(given)) is None and given:
        raise Unusable(
            "an offset is not a number",
            f"expected {offset_column} to be a whole number from 0, but found {shown(given)}",
        )
    return find_span(text, cell(row, word_column), offset, word_column)
