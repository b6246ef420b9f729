"""Each head's attention from a row's source to its target, and how that differs by condition."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.engine.batching import BatchResult
from bert_attn_jax.engine.reducer import Arrays, Bin, Maps, Reducer
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.experiments import conditions
from bert_attn_jax.experiments.conditions import Moments
from bert_attn_jax.experiments.stimuli import Design, Stimulus, stimulus_of
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.results.attention import HeadResult
from bert_attn_jax.results.common import as_band, rounded
from bert_attn_jax.results.contrast import ConditionPair, ContrastResult, ExampleRow
from bert_attn_jax.results.resampling import seeded_hash
from bert_attn_jax.results.rows import Row
from bert_attn_jax.results.significance import tested, tested_together
from bert_attn_jax.runs.chunks import Spool, in_runs
from bert_attn_jax.runs.ledger import Ledger, Totals, each_chunks_totals

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class ContrastReducer(Reducer):
    """The sum over the target's pieces, in the mean of the source's rows or in its first."""

    pooling: str

    def labels(self, sequence: Encoded) -> Mapping[str, np.ndarray]:
        source, target = stimulus_of(sequence.sentence).pieces
        source = source[:1] if self.pooling == "first" else source
        rows, columns = np.zeros((2, len(sequence.ids)), np.float32)
        rows[source], columns[target] = 1 / len(source), 1
        return {"rows": rows, "columns": columns}

    def reduce(self, bin_: Bin, maps: Maps, labels: Arrays) -> Arrays:
        to_target = (maps.weighted * labels["columns"][None, None, :]).sum(axis=-1)
        return {"weights": bin_.sum_by_slot(to_target * labels["rows"][None, :])}


def keep_weights(totals: Totals, batch: BatchResult) -> None:
    """A chunk's totals are its rows' own values here, and are never added to another's."""
    more = {"indices": np.array([one.index for one in batch.sequences]), **batch.outputs[0]}
    for name, values in more.items():
        totals[name] = np.concatenate([totals.get(name, values[:0]), values])


class Weighed(NamedTuple):
    index: int  # type: ignore[assignment]
    row: Sentence
    weights: Float[np.ndarray, "layer head"]

    @property
    def stimulus(self) -> Stimulus:
        return stimulus_of(self.row)


def weighed_rows(ledger: Ledger, chunks: Spool) -> Iterator[Weighed]:
    """In the table's order."""
    for totals in filter(None, each_chunks_totals(ledger, len(chunks.extents))):
        for place in np.argsort(totals["indices"]):
            row = chunks.item(index := int(totals["indices"][place]))
            assert isinstance(row, Sentence)
            yield Weighed(index, row, totals["weights"][place])


def row_table(rows: Iterable[Weighed], design: Design, *, with_text: bool) -> Iterator[Row]:
    """A column for each head, named so that a spreadsheet takes it for no date."""
    names: list[str] = []
    for one in rows:
        stimulus, places = one.stimulus, np.ndindex(one.weights.shape)
        names = names or [f"L{layer + 1}H{head + 1}" for layer, head in places]
        row: Row = {"file": one.row.source, "line": one.row.line, "item": stimulus.item}
        row["condition"] = design.conditions[stimulus.condition]
        for name, span in zip(("source", "target"), stimulus.spans, strict=True):
            row |= {name: stimulus.text[slice(*span)]} if with_text else {}
            row[f"{name}_offset"] = span.start
        row |= {"text": stimulus.text} if with_text else {}
        yield row | dict(zip(names, rounded(one.weights.ravel()), strict=True))


def _units(rows: Iterable[Weighed]) -> Iterator[list[Weighed]]:
    """Each item's rows, as soon as the last has come. A row without an item stands alone."""
    waiting = defaultdict(list)
    for one in rows:
        waiting[item := one.stimulus.item].append(one)
        if len(waiting[item]) == one.stimulus.item_rows:
            yield waiting.pop(item)


def _add(moments: Moments, units: Sequence[list[Weighed]]) -> None:
    def under(condition: int, rows: Iterable[Weighed]) -> Float[np.ndarray, "row layer head"]:
        its = [one.weights for one in rows if one.stimulus.condition == condition]
        return np.array(its, np.float64).reshape(-1, *units[0][0].weights.shape)

    numbers = range(len(moments.counts))
    if moments.paired:
        moments.add_items(np.array([[under(n, unit).mean(0) for n in numbers] for unit in units]))
    for number in () if moments.paired else numbers:
        moments.add_rows(number, under(number, (row for (row,) in units)))


def contrast_result(
    rows: Iterable[Weighed], design: Design, header: HeadResult, examples: int, seed: int
) -> ContrastResult:
    names, paired = design.conditions, bool(design.items)
    moments = Moments(len(names), (header["layers"], header["heads"]), paired=paired)
    # Drawn by a hash, never by their weights. Without items, so many under each condition.
    drawn: dict[int, list[list[Weighed]]] = defaultdict(list)
    row_count = 0
    for units, size in in_runs(_units(rows), len, _ROWS_AT_ONCE):
        _add(moments, units)
        row_count += size
        for unit in units:
            drawn[0 if paired else unit[0].stimulus.condition].append(unit)
        for kept in drawn.values():
            kept.sort(key=lambda unit: seeded_hash(seed, "example", unit[0].index))
            del kept[examples:]
    if not moments.counts.all():
        raise BertAttnError(f"no row is left under the condition {names[moments.counts.argmin()]}")

    shown = sorted((unit for kept in drawn.values() for unit in kept), key=lambda u: u[0].index)
    result: ContrastResult = {
        **header,
        "conditions": names,
        "paired": paired,
        "items": int(moments.counts[0]) if paired else row_count,
        "rows": row_count,
        "counts": dict(zip(names, moments.counts.tolist(), strict=True)),
        "means": {name: rounded(moments.mean(at)) for at, name in enumerate(names)},
        "intervals": {name: as_band(moments.bounds(at)) for at, name in enumerate(names)},
        "test": None,
        "difference": None,
        "p": None,
        "q": None,
        "pairs": (pairs := _pairs(moments, names)),
        "examples": [_example(one, names) for unit in shown for one in unit],
    }
    if len(names) == 2:
        result["test"] = "paired t-test" if paired else "Welch's t-test"
    elif len(names) > 2:
        result["test"] = "repeated-measures ANOVA" if paired else "Welch's ANOVA"
    if pairs:
        main = pairs[0] if len(pairs) == 1 else tested(conditions.overall(moments))
        result["difference"], result["p"], result["q"] = main["change"], main["p"], main["q"]
    return result


def _pairs(moments: Moments, names: Sequence[str]) -> list[ConditionPair]:
    pairs = conditions.pairs_of(len(names))
    each = tested_together({pair: conditions.difference(moments, *pair) for pair in pairs})
    return [{"first": names[a], "second": names[b], **one} for (a, b), one in each.items()]


def _example(one: Weighed, names: Sequence[str]) -> ExampleRow:
    stimulus = one.stimulus
    return {
        "source": one.row.source,
        "line": one.row.line,
        "item": stimulus.item,
        "condition": names[stimulus.condition],
        "text": stimulus.text,
        "source_span": list(stimulus.spans[0]),
        "target_span": list(stimulus.spans[1]),
        "weights": rounded(one.weights),
    }
