"""Every head as a dependency parser (Clark et al., section 4.2)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from bert_attn_jax.analyses import resampling
from bert_attn_jax.analyses.analysis import EXAMPLE, Increments, Result, Totals
from bert_attn_jax.analyses.choices import ChoiceReducer
from bert_attn_jax.analyses.resampling import GROUPS, as_pair, as_range, bootstrap, rounded
from bert_attn_jax.engine.reducer import Arrays, Bin, Outputs
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.numbering import head_name
from bert_attn_jax.runs.totals import SomeRows

# Both in the order that settles ties.
DIRECTIONS = ("dependent_to_head", "head_to_dependent")
OFFSETS = (-3, -2, -1, 1, 2, 3)

POSSESSORS = ("poss", "nmod:poss")
CLITICS = ("'s", "'", "’s", "’")
_RELATION = "relation:"


@dataclass(frozen=True)
class SyntaxReducer(ChoiceReducer):
    """For each word d, argmax_j W[d,j] and argmax_j W[j,d], over the other words j.

    W is the word-level map. Special tokens and padding are never chosen.
    """

    def candidates(self, bin_: Bin, labels: Arrays) -> list[tuple[Bool[Array, "row row"], int]]:
        others = bin_.word_pairs & ~jnp.eye(len(bin_.ids), dtype=bool)
        return [(others, -1), (others, -2)]


def has_tree(sequence: Encoded) -> bool:
    """False for a pair, and for what was truncated or split."""
    heads = sequence.sentence.heads
    return heads is not None and len(heads) == len(sequence.words) == sequence.first_segment_words


@dataclass(frozen=True)
class Syntax:
    """Accuracy pooled over words. A *system* is a head in one direction, or a fixed offset."""

    reducer: SyntaxReducer
    seed: int
    min_count: int
    clitics: bool
    sampled: frozenset[int] = frozenset()

    def predictions(
        self, sequences: Sequence[Encoded], rows: Sequence[Int[np.ndarray, "_row head_system"]]
    ) -> Int[np.ndarray, "word system"]:
        """Parents as in CoNLL, by the heads and then by the offsets; -1 where there is none."""
        sizes = np.array([len(sequence.words) for sequence in sequences])
        firsts = np.cumsum(sizes) - sizes
        # The opening token is row 0, so a word's row is its CoNLL number.
        by_head = np.concatenate([its[1 : 1 + n] for its, n in zip(rows, sizes, strict=True)])
        numbers = np.arange(1, sizes.sum() + 1) - np.repeat(firsts, sizes)
        by_offset = (numbers[:, None] + np.array(OFFSETS)).clip(0, np.repeat(sizes, sizes)[:, None])
        parents = np.concatenate([by_head, by_offset.astype(by_head.dtype)], axis=1)
        for sequence, first in zip(sequences, firsts, strict=True) if self.clitics else ():
            for word, relation in enumerate((sequence.sentence.relations or ())[:-1]):
                if relation in POSSESSORS and sequence.words[word + 1].lower() in CLITICS:
                    parents[first + word] = parents[first + word + 1]
        return parents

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
        parents = self.predictions(scored, [outputs["rows"][place] for place in places])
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
        groups = resampling.groups_of((sequence.index for sequence in scored), self.seed)
        keys = np.repeat(groups, [len(sequence.words) for sequence in scored])
        keys += GROUPS * np.fromiter(map(numbers.__getitem__, relations), np.int64)
        # A batch meets few of the pairs of a relation and a group.
        met, among_met = np.unique(keys, return_inverse=True)
        sums = resampling.sum_by(among_met, counted, len(met))
        ends = np.searchsorted(met, GROUPS * np.arange(len(numbers) + 1))
        for name, number in numbers.items():
            own = slice(ends[number], ends[number + 1])
            totals[_RELATION + name] = SomeRows(met[own] % GROUPS, sums[own], GROUPS)
        return totals

    def finalize(self, totals: Totals) -> Result:
        found = {
            key.removeprefix(_RELATION): sums
            for key, sums in totals.items()
            if key.startswith(_RELATION)
        }
        by_name = {"all": np.sum(list(found.values()), axis=0)}
        for name in sorted(found, key=lambda name: (-found[name][:, -1].sum(), name)):
            if name.lower() not in ("root", "", "_"):
                by_name["all (the relation)" if name == "all" else name] = found[name]
        result: Result = {
            "sentences": int(totals["sentences"]),
            "without_tree": int(totals["without_tree"]),
            "min_count": self.min_count,
            "clitics": self.clitics,
            "relations": {},
            "other_relations": {},
            "table": {},
        }
        for name, sums in by_name.items():
            row, result["table"][name] = self._score(sums[:, :-1], sums[:, -1])
            shown = name == "all" or (row["count"] >= self.min_count and name.lower() != "punct")
            result["relations" if shown else "other_relations"][name] = row
        return result

    def _score(
        self, hits: Int[np.ndarray, "group system"], counts: Int[np.ndarray, " group"]
    ) -> tuple[Result, Result]:
        """A relation's row of winners, and its whole table."""
        shape = (len(DIRECTIONS), len(self.reducer.needs.layers), len(self.reducer.needs.heads))
        heads = hits.shape[1] - len(OFFSETS)
        accuracy = hits.sum(axis=0) / counts.sum()
        bounds = bootstrap(hits, counts, self.seed)
        best, offset = int(accuracy[:heads].argmax()), int(accuracy[heads:].argmax())

        def name_of(system: int) -> Result:
            direction, layer, head = map(int, np.unravel_index(system, shape))
            return {"head": head_name(layer, head), "direction": DIRECTIONS[direction]}

        held_out = None
        chosen = resampling.choose_held_out(hits[:, :heads], counts)
        chosen_offsets = resampling.choose_held_out(hits[:, heads:], counts)
        if chosen is not None and chosen_offsets is not None:
            fair = resampling.held_out_hits(hits[:, :heads], chosen)
            fair_baseline = resampling.held_out_hits(hits[:, heads:], chosen_offsets)
            held_out = {
                "accuracy": rounded(fair.sum() / counts.sum()),
                "interval": as_pair(bootstrap(fair, counts, self.seed)),
                "baseline_accuracy": rounded(fair_baseline.sum() / counts.sum()),
                "heads": [
                    name_of(system) | {"folds": folds}
                    for system, folds in resampling.times_chosen(chosen)
                ],
            }
        row = {
            "count": int(counts.sum()),
            **name_of(best),
            "accuracy": rounded(accuracy[best]),
            "interval": None if bounds is None else as_pair(bounds[:, best]),
            "baseline_offset": OFFSETS[offset],
            "baseline_accuracy": rounded(accuracy[heads + offset]),
            "baseline_interval": None if bounds is None else as_pair(bounds[:, heads + offset]),
            "held_out": held_out,
        }
        grids = None if bounds is None else bounds[:, :heads].reshape(2, *shape)
        table: Result = {
            direction: {
                "accuracy": rounded(accuracy[:heads].reshape(shape)[place]),
                "interval": None if grids is None else as_range(grids[:, place]),
            }
            for place, direction in enumerate(DIRECTIONS)
        }
        table["offsets"] = dict(zip(map(str, OFFSETS), rounded(accuracy[heads:]), strict=True))
        return row, table
