"""Every head as a dependency parser (Clark et al., section 4.2)."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from bert_attn_jax.analyses import resampling
from bert_attn_jax.analyses.analysis import EXAMPLE, Result, Totals
from bert_attn_jax.analyses.choices import ChoiceReducer
from bert_attn_jax.analyses.resampling import GROUPS, as_pair, as_range, bootstrap, rounded
from bert_attn_jax.engine.reducer import Arrays, Bin, Outputs
from bert_attn_jax.model.encoded import Encoded
from bert_attn_jax.numbering import head_name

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
        self, sequence: Encoded, rows: Int[np.ndarray, "row head_system"]
    ) -> Int[np.ndarray, "word system"]:
        """Parents as in CoNLL, by the heads and then by the offsets; -1 where there is none."""
        size = len(sequence.words)
        # The opening token is row 0, so a word's row is its CoNLL number.
        by_offset = (np.arange(1, size + 1)[:, None] + np.array(OFFSETS)[None, :]).clip(0, size)
        parents = np.concatenate([rows[1 : size + 1], by_offset.astype(rows.dtype)], axis=1)
        if self.clitics:
            for word, relation in enumerate((sequence.sentence.relations or ())[:-1]):
                if relation in POSSESSORS and sequence.words[word + 1].lower() in CLITICS:
                    parents[word] = parents[word + 1]
        return parents

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Totals:
        """Under each relation, [group, hits of each system and then the number of words]."""
        scored = [place for place, sequence in enumerate(sequences) if has_tree(sequence)]
        totals = {
            "sentences": np.asarray(len(scored), np.int64),
            "without_tree": np.asarray(len(sequences) - len(scored), np.int64),
        }
        if not scored:
            return totals
        numbers: dict[str, int] = {}
        hits, keys = [], []
        groups = resampling.groups_of((sequences[place].index for place in scored), self.seed)
        for place, group in zip(scored, groups.tolist(), strict=True):
            sequence = sequences[place]
            parents = self.predictions(sequence, outputs["rows"][place])
            if sequence.index in self.sampled:
                totals[f"{EXAMPLE}{sequence.index}"] = parents[:, : -len(OFFSETS)].astype(np.int64)
            hits.append(parents == np.array(sequence.sentence.heads, parents.dtype)[:, None])
            for relation in sequence.sentence.relations or ("",) * len(parents):
                keys.append(numbers.setdefault(relation, len(numbers)) * GROUPS + group)
        counted = np.pad(np.concatenate(hits), ((0, 0), (0, 1)), constant_values=True)
        sums = resampling.sum_by(np.array(keys), counted, len(numbers) * GROUPS)
        by_relation = sums.reshape(len(numbers), GROUPS, -1)
        return totals | {_RELATION + name: by_relation[number] for name, number in numbers.items()}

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
