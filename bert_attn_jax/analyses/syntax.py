"""Every head as a dependency parser (Clark et al., section 4.2)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from bert_attn_jax.analyses.analysis import Analysis, Labels
from bert_attn_jax.analyses.choices import ChoiceReducer
from bert_attn_jax.analyses.examples import EXAMPLE, OF_SYNTAX
from bert_attn_jax.analyses.inputs import Inputs, Setup
from bert_attn_jax.engine.reducer import Arrays, Bin, Outputs
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.numbering import head_name, parse_head
from bert_attn_jax.results import resampling, wording
from bert_attn_jax.results.attention import (
    DIRECTIONS,
    SYNTAX,
    Accuracies,
    HeadResult,
    HeldOutParser,
    Parser,
    Relation,
    RelationTable,
    SyntaxResult,
)
from bert_attn_jax.results.common import as_band, as_interval, rounded
from bert_attn_jax.results.resampling import GROUPS, bootstrap
from bert_attn_jax.results.rows import Printed, Row, accuracy_rows, head_columns, interval_columns
from bert_attn_jax.results.significance import Grouped
from bert_attn_jax.results.statistics import Key, Statistic, bounds_of, grid
from bert_attn_jax.results.wording import counted, number
from bert_attn_jax.runs.ledger import Increments, SomeRows, Totals

OFFSETS = (-3, -2, -1, 1, 2, 3)

POSSESSORS = ("poss", "nmod:poss")
CLITICS = ("'s", "'", "’s", "’")
_RELATION, _REACHABLE = "relation:", "reachable:"
_MOST_PRINTED = 16


@dataclass(frozen=True)
class SyntaxReducer(ChoiceReducer):
    """For each word d, argmax_j W[d,j] and argmax_j W[j,d], over the other words j.

    W is the word-level map. Special tokens, padding and pairs that a mask forbids are never chosen.
    """

    def candidates(self, bin_: Bin, labels: Arrays) -> list[tuple[Bool[Array, "row row"], int]]:
        others = bin_.word_pairs & ~jnp.eye(len(bin_.ids), dtype=bool)
        return [(others, -1), (others, -2)]


def has_tree(sequence: Encoded) -> bool:
    """False for a pair, and for what was truncated or split."""
    heads = sequence.sentence.heads
    return heads is not None and len(heads) == len(sequence.words) == sequence.first_segment_words


class Syntax(Analysis[SyntaxResult]):
    """Accuracy pooled over words. A *system* is a head in one direction, or a fixed offset."""

    title = "Syntax"
    format, examples = SYNTAX, OF_SYNTAX
    is_default = True
    labels = Labels(
        lambda found: found.with_trees,
        "has no trees, which syntax needs. Give a treebank in CoNLL-U or CoNLL-X",
    )
    counted = "sentences", "no sentence with a tree was whole after --max_length"

    def __init__(self, setup: Setup) -> None:
        settings = setup.settings
        self.reducer, self._seed = SyntaxReducer(setup.needs, settings.pooling), settings.seed
        self._min_count, self._clitics = settings.min_count, settings.clitics
        self._masks, self._pooling = setup.masks, settings.pooling

    def inputs(self, setup: Setup) -> Inputs:
        return setup.sentences

    def predictions(
        self, sequences: Sequence[Encoded], words: Sequence[Int[np.ndarray, "_word head_system"]]
    ) -> Int[np.ndarray, "word system"]:
        """Parents as in CoNLL, by the heads and then by the offsets; -1 where there is none."""
        sizes = np.array([len(sequence.words) for sequence in sequences])
        firsts = np.cumsum(sizes) - sizes
        numbers = np.arange(1, sizes.sum() + 1) - np.repeat(firsts, sizes)
        by_offset = (numbers[:, None] + np.array(OFFSETS)).clip(0, np.repeat(sizes, sizes)[:, None])
        parents = np.empty((len(numbers), words[0].shape[1] + len(OFFSETS)), words[0].dtype)
        np.concatenate(words, out=parents[:, : -len(OFFSETS)])
        parents[:, -len(OFFSETS) :] = by_offset
        for sequence, first in zip(sequences, firsts, strict=True) if self._clitics else ():
            asked = first + self._asked(sequence)
            parents[first : first + len(asked)] = parents[asked]
        return parents

    def _asked(self, sequence: Encoded) -> Int[np.ndarray, " word"]:
        """Whose prediction each word is scored by: its own, or for a possessor its clitic's."""
        asked, relations = np.arange(len(sequence.words)), sequence.sentence.relations or ()
        for word, relation in enumerate(relations[:-1]) if self._clitics else ():
            asked[word] += relation in POSSESSORS and sequence.words[word + 1].lower() in CLITICS
        return asked

    def _reachable(self, sequence: Encoded) -> Bool[np.ndarray, "word direction layer"]:
        """Whether the masks let a head choose each word's parent. None chooses the root."""
        asked, parents = self._asked(sequence), np.array(sequence.sentence.heads) - 1
        arcs = np.stack([asked, parents])
        reached = self._masks.reach(sequence, np.stack([arcs, arcs[::-1]], -1), self._pooling)
        return reached & ((parents >= 0) & (parents != asked))[:, None, None]

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Increments:
        """Under each relation, [group, hits of each system and then the number of words]."""
        places = [place for place, sequence in enumerate(sequences) if has_tree(sequence)]
        totals: dict[str, Any] = {
            "sentences": np.asarray(len(places), np.int64),
            "without_tree": np.asarray(len(sequences) - len(places), np.int64),
        }
        if not places:
            return totals
        scored = [sequences[place] for place in places]
        parents = self.predictions(scored, [outputs["words"][place] for place in places])
        gold: list[int] = []
        relations: list[str] = []
        for sequence in scored:
            size = len(sequence.words)
            if sequence.index in self.sampled:
                shown = parents[len(gold) : len(gold) + size, : -len(OFFSETS)]
                totals[f"{EXAMPLE}{sequence.index}"] = shown.astype(np.int64)
            gold += sequence.sentence.heads or ()
            relations += sequence.sentence.relations or ("",) * size
        counted = np.ones((len(parents), parents.shape[1] + 1), bool)
        np.equal(parents, np.array(gold, parents.dtype)[:, None], out=counted[:, :-1])

        numbers = {name: number for number, name in enumerate(dict.fromkeys(relations))}
        groups = resampling.groups_of((sequence.index for sequence in scored), self._seed)
        keys = np.repeat(groups, [len(sequence.words) for sequence in scored])
        kinds = np.fromiter(map(numbers.__getitem__, relations), np.int64)
        keys += GROUPS * kinds
        # A batch meets few of the pairs of a relation and a group.
        met, among_met = np.unique(keys, return_inverse=True)
        sums = resampling.sum_by(among_met, counted, len(met))
        ends = np.searchsorted(met, GROUPS * np.arange(len(numbers) + 1))
        for name, at in numbers.items():
            own = slice(ends[at], ends[at + 1])
            totals[_RELATION + name] = SomeRows(met[own] % GROUPS, sums[own], GROUPS)
        # Only under masks, since an unfinished run of the first release lacks these sums.
        if self._masks.forbid_pairs:
            reachable = np.concatenate(list(map(self._reachable, scored)))
            within = resampling.sum_by(kinds, reachable, len(numbers))
            totals |= {_REACHABLE + name: within[at] for name, at in numbers.items()}
        return totals

    def notes(self, totals: Totals) -> Mapping[str, int]:
        unscored = int(totals.get("without_tree", 0))
        return {"an input has no tree, or was cut, so it is not scored": unscored}

    def finalize(
        self, totals: Totals, header: HeadResult, earlier: Mapping[str, Any]
    ) -> SyntaxResult:
        result: SyntaxResult = {
            **header,
            "sentences": int(totals["sentences"]),
            "without_tree": int(totals["without_tree"]),
            "min_count": self._min_count,
            "clitics": self._clitics,
            "relations": {},
            "other_relations": {},
            "table": {},
        }
        for name, relations, sums in _rows(totals):
            row, table = self._score(sums[:, :-1], sums[:, -1])
            if self._masks.forbid_pairs:
                within = np.sum([totals[_REACHABLE + one] for one in relations], axis=0)
                for direction, by_layer in zip(DIRECTIONS, within, strict=True):
                    table[direction]["ceiling"] = rounded(by_layer / row["count"])
                row["ceiling"] = table[row["direction"]]["ceiling"][parse_head(row["head"])[0]]
            result["table"][name] = table
            shown = name == "all" or (row["count"] >= self._min_count and name.lower() != "punct")
            (result["relations"] if shown else result["other_relations"])[name] = row
        return result

    def _score(
        self, hits: Int[np.ndarray, "group system"], counts: Int[np.ndarray, " group"]
    ) -> tuple[Relation, RelationTable]:
        """A relation's row of winners, and its whole table."""
        shape = (len(DIRECTIONS), len(self.reducer.needs.layers), len(self.reducer.needs.heads))
        heads = hits.shape[1] - len(OFFSETS)
        accuracy = hits.sum(axis=0) / counts.sum()
        bounds = bootstrap(hits, counts, self._seed)
        best, offset = int(accuracy[:heads].argmax()), int(accuracy[heads:].argmax())

        def name_of(system: int) -> Parser:
            direction, layer, head = map(int, np.unravel_index(system, shape))
            return {"head": head_name(layer, head), "direction": DIRECTIONS[direction]}

        held_out: HeldOutParser | None = None
        chosen = resampling.choose_held_out(hits[:, :heads], counts)
        chosen_offsets = resampling.choose_held_out(hits[:, heads:], counts)
        if chosen is not None and chosen_offsets is not None:
            fair = resampling.held_out_hits(hits[:, :heads], chosen)
            fair_baseline = resampling.held_out_hits(hits[:, heads:], chosen_offsets)
            held_out = {
                "accuracy": rounded(fair.sum() / counts.sum()),
                "interval": as_interval(bootstrap(fair, counts, self._seed)),
                "baseline_accuracy": rounded(fair_baseline.sum() / counts.sum()),
                "heads": [
                    {**name_of(system), "folds": folds}
                    for system, folds in resampling.times_chosen(chosen)
                ],
            }
        row: Relation = {
            "count": int(counts.sum()),
            **name_of(best),
            "accuracy": rounded(accuracy[best]),
            "interval": None if bounds is None else as_interval(bounds[:, best]),
            "baseline_offset": OFFSETS[offset],
            "baseline_accuracy": rounded(accuracy[heads + offset]),
            "baseline_interval": None if bounds is None else as_interval(bounds[:, heads + offset]),
            "held_out": held_out,
        }
        grids = None if bounds is None else bounds[:, :heads].reshape(2, *shape)
        forward, backward = (
            Accuracies(
                accuracy=rounded(accuracy[:heads].reshape(shape)[place]),
                interval=None if grids is None else as_band(grids[:, place]),
            )
            for place in range(len(DIRECTIONS))
        )
        offsets = dict(zip(map(str, OFFSETS), rounded(accuracy[heads:]), strict=True))
        return row, {
            "dependent_to_head": forward,
            "head_to_dependent": backward,
            "offsets": offsets,
        }

    @classmethod
    def statistics(cls, result: SyntaxResult) -> Iterator[Statistic]:
        for relation, row in (result["relations"] | result["other_relations"]).items():
            which = "" if relation == "all" else f" with the relation {relation}"
            meaning = (
                f"How often a head finds the parent, over {counted(row['count'], 'word')}{which}."
                f" The best fixed offset ({number(row['baseline_offset'], '+d')}) gets"
                f" {number(row['baseline_accuracy'], '.1%')}."
            )
            if "ceiling" in row:
                tables = result["table"][relation]
                ceilings = (
                    f"{wording.by_layer(tables[way]['ceiling'], '.1%')} for {label}"
                    for way, label in wording.DIRECTIONS.items()
                )
                meaning += f" The most that a head could get is {', and '.join(ceilings)}."
            forward, backward = (
                Statistic(
                    *("syntax", cls.title, relation, wording.relation_label(relation), meaning),
                    values=grid(result["table"][relation][direction]["accuracy"]),
                    bounds=bounds_of(result["table"][relation][direction]["interval"]),
                    variant=direction,
                    baseline=row["baseline_accuracy"],
                    rare=relation not in result["relations"],
                    phrase="accuracy on {name}, {variant}",
                )
                for direction in DIRECTIONS
            )
            yield from (_better(forward, backward), forward, backward)

    @classmethod
    def grouped(cls, totals: Totals, result: SyntaxResult) -> Iterator[tuple[Key, Grouped]]:
        for name, _, sums in _rows(totals):
            hits = sums[:, : -len(OFFSETS) - 1].reshape(
                GROUPS, -1, result["layers"], result["heads"]
            )
            for place, direction in enumerate(DIRECTIONS):
                yield ("syntax", name, direction), Grouped(hits[:, place], sums[:, -1])

    @classmethod
    def tables(cls, name: str, result: SyntaxResult) -> dict[str, list[Row]]:
        winners: list[Row] = []
        everyone: list[Row] = []
        for relation, row in (result["relations"] | result["other_relations"]).items():
            keys, held_out = {"relation": relation, "count": row["count"]}, row["held_out"]
            winners.append(
                {
                    **keys,
                    **head_columns(row["head"]),
                    "direction": row["direction"],
                    "accuracy": row["accuracy"],
                    **interval_columns(row["interval"]),
                    "held_out_accuracy": held_out["accuracy"] if held_out else None,
                    **interval_columns(
                        held_out["interval"] if held_out else None, prefix="held_out_"
                    ),
                    "baseline_offset": row["baseline_offset"],
                    "baseline_accuracy": row["baseline_accuracy"],
                    **interval_columns(row["baseline_interval"], prefix="baseline_"),
                    **({"ceiling": row["ceiling"]} if "ceiling" in row else {}),
                }
            )
            for way in DIRECTIONS:
                everyone += accuracy_rows(
                    result, result["table"][relation][way], **keys, direction=way
                )
        return {name: winners, f"{name}_heads": everyone}

    @classmethod
    def printed(cls, result: SyntaxResult) -> Printed:
        has_ceilings = "ceiling" in result["relations"]["all"]
        rows = [
            [
                *(relation, row["count"], row["head"] + "*" * (row["direction"] == DIRECTIONS[1])),
                *(row["accuracy"], wording.interval_text(row["interval"])),
                row["held_out"]["accuracy"] if row["held_out"] else None,
                *(row["baseline_accuracy"], f"{row['baseline_offset']:+d}"),
                *[row.get("ceiling")] * has_ceilings,
            ]
            for relation, row in result["relations"].items()
        ]
        more = len(rows[_MOST_PRINTED:]) + len(result["other_relations"])
        return Printed(
            f"Syntax: {result['sentences']:,} sentences (* the head word attends to its dependent)",
            [
                "relation",
                "words",
                "head",
                "accuracy",
                "95% interval",
                "held out",
                "baseline",
                "offset",
                *["ceiling"] * has_ceilings,
            ],
            rows[:_MOST_PRINTED],
            [f"and {more} more in syntax.csv"] * bool(more) + [wording.CEILING] * has_ceilings,
        )


def _rows(totals: Totals) -> Iterator[tuple[str, list[str], Int[np.ndarray, "group column"]]]:
    """Each row's name, the relations that it is of, and their sums. The commonest come first."""
    found = {
        key.removeprefix(_RELATION): sums
        for key, sums in totals.items()
        if key.startswith(_RELATION)
    }
    yield "all", list(found), np.sum(list(found.values()), axis=0)
    for name in sorted(found, key=lambda name: (-found[name][:, -1].sum(), name)):
        if name.lower() not in ("root", "", "_"):
            yield "all (the relation)" if name == "all" else name, [name], found[name]


def _better(forward: Statistic, backward: Statistic) -> Statistic:
    # Ties go to the first direction, as they do when the best head is chosen.
    second = backward.values > forward.values
    bounds = None
    if forward.bounds is not None and backward.bounds is not None:
        bounds = np.where(second, backward.bounds, forward.bounds)
    values = np.where(second, backward.values, forward.values)
    heads = tuple(np.flatnonzero(second).tolist())
    return replace(forward, values=values, bounds=bounds, variant=wording.EITHER, backward=heads)


ANALYSIS = Syntax
