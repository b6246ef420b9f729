"""Every head as a chooser of antecedents (Clark et al., section 4.3)."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from bert_attn_jax.analyses.analysis import Analysis, Labels
from bert_attn_jax.analyses.choices import ChoiceReducer
from bert_attn_jax.analyses.examples import EXAMPLE, OF_COREFERENCE
from bert_attn_jax.analyses.inputs import Inputs, Setup, mentions_in, opens_document
from bert_attn_jax.analyses.mentions import (
    GUESSED_HEADS,
    GUESSED_TYPES,
    TYPES,
    Anaphor,
    anaphors,
    baseline_choices,
)
from bert_attn_jax.engine.reducer import Arrays, Bin, Outputs
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.numbering import head_name
from bert_attn_jax.results import resampling, wording
from bert_attn_jax.results.attention import (
    BASELINES,
    CANDIDATES,
    COREFERENCE,
    MENTION_TYPES,
    Accuracies,
    Baseline,
    CoreferenceResult,
    HeadResult,
    HeldOutResolver,
    MentionScores,
    MentionType,
    Resolver,
)
from bert_attn_jax.results.common import as_band, as_interval, rounded
from bert_attn_jax.results.resampling import GROUPS, bootstrap
from bert_attn_jax.results.rows import Printed, Row, accuracy_rows, head_columns, interval_columns
from bert_attn_jax.results.significance import Grouped
from bert_attn_jax.results.statistics import Key, Statistic, bounds_of, grid
from bert_attn_jax.results.wording import counted, number
from bert_attn_jax.runs.ledger import Increments, Totals

_HEURISTICS = (GUESSED_HEADS, GUESSED_TYPES)


@dataclass(frozen=True)
class CoreferenceReducer(ChoiceReducer):
    """For each word i, argmax_j W[i,j] over the words j < i, and over the mention heads j < i."""

    def labels(self, sequence: Encoded) -> Mapping[str, np.ndarray]:
        is_head = np.zeros(len(sequence.ids), bool)
        rows = sequence.word_rows
        is_head[[rows[mention.head] for mention in mentions_in(sequence)]] = True
        return {"is_mention_head": is_head}

    def candidates(self, bin_: Bin, labels: Arrays) -> list[tuple[Bool[Array, "row row"], int]]:
        earlier = jnp.tri(len(bin_.ids), k=-1, dtype=bool) & bin_.word_pairs
        return [(earlier, -1), (earlier & labels["is_mention_head"][None, :], -1)]


def predictions(
    sequence: Encoded, scored: Sequence[Anaphor], words: Int[np.ndarray, "word head_system"]
) -> Int[np.ndarray, "anaphor system"]:
    """The word chosen by each head under each of CANDIDATES, and then by each of BASELINES.

    It is -1 where a layer's window holds no candidate.
    """
    mentions = mentions_in(sequence)
    by_head = np.maximum(words[[anaphor.mention.head for anaphor in scored]] - 1, -1)
    by_rule = [baseline_choices(sequence.words, mentions, anaphor.mention) for anaphor in scored]
    return np.concatenate([by_head, np.array(by_rule, np.int64)], axis=1)


class Coreference(Analysis[CoreferenceResult]):
    """Accuracy pooled over anaphors. Documents are resampled, or windows if those are too few."""

    title = "Coreference"
    format, examples = COREFERENCE, OF_COREFERENCE
    is_default = True
    labels = Labels(
        lambda found: found.with_mentions,
        "has no mentions, which coreference needs. Give CoNLL-U with Entity= in its last column, or"
        " CoNLL-2012",
    )
    counted = "windows", "no window has a mention with an earlier one of the same entity"

    def __init__(self, setup: Setup) -> None:
        self.reducer = CoreferenceReducer(setup.needs, setup.settings.pooling)
        self._seed, self._masks = setup.settings.seed, setup.masks
        self._pooling = setup.settings.pooling

    def inputs(self, setup: Setup) -> Inputs:
        return setup.windows

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Increments:
        """By either unit, [type, group, hits of each system and then the number of anaphors]."""
        totals: dict[str, np.ndarray] = {}
        hits, types, owners, guesses = [], [], [], []
        reachable: list[np.ndarray] = []
        for place, sequence in enumerate(sequences):
            mentions = mentions_in(sequence)
            if not (scored := anaphors(mentions)):
                continue
            guesses += [guess for mention in mentions for guess in mention.guesses]
            chosen = predictions(sequence, scored, outputs["words"][place])
            if sequence.index in self.sampled:
                totals[f"{EXAMPLE}{sequence.index}"] = chosen
            if self._masks.has_windows:
                reachable.extend(self._reachable(sequence, scored))
            for anaphor, words in zip(scored, chosen, strict=True):
                # The further place is that of -1, which is no choice.
                is_hit = np.zeros(len(sequence.words) + 1, bool)
                is_hit[list(anaphor.antecedents)] = True
                hits.append(np.append(is_hit[words], True))
                types.append(TYPES.index(anaphor.mention.type))
                owners.append(place)
        totals["documents"] = np.asarray(sum(map(opens_document, sequences)), np.int64)
        if not hits:
            return totals
        totals["windows"] = np.asarray(len(set(owners)), np.int64)
        totals["guesses"] = np.array([guesses.count(text) for text in _HEURISTICS], np.int64)
        for unit, positions in {
            "documents": [sequence.sentence.document for sequence in sequences],
            "windows": [sequence.index for sequence in sequences],
        }.items():
            keys = np.array(types) * GROUPS + resampling.groups_of(positions, self._seed)[owners]
            sums = resampling.sum_by(keys, np.stack(hits), len(TYPES) * GROUPS)
            totals[f"by_{unit}"] = sums.reshape(len(TYPES), GROUPS, -1)
        if reachable:
            totals["reachable"] = resampling.sum_by(
                np.array(types), np.stack(reachable), len(TYPES)
            )
        return totals

    def _reachable(
        self, sequence: Encoded, scored: Sequence[Anaphor]
    ) -> Bool[np.ndarray, "anaphor layer"]:
        """For each anaphor, whether a layer's window holds any of its antecedents."""
        pairs = [(one.mention.head, word) for one in scored for word in one.antecedents]
        reached = self._masks.reach(sequence, np.array(pairs).T, self._pooling)
        firsts = np.cumsum([0, *(len(one.antecedents) for one in scored[:-1])])
        return np.logical_or.reduceat(reached, firsts)

    def finalize(
        self, totals: Totals, header: HeadResult, earlier: Mapping[str, Any]
    ) -> CoreferenceResult:
        filled = np.count_nonzero(totals["by_documents"][..., -1].sum(axis=0))
        unit = "documents" if filled >= resampling.FEWEST_GROUPS else "windows"
        by_type = totals[f"by_{unit}"]
        sums = dict(zip(MENTION_TYPES, [by_type.sum(axis=0), *by_type], strict=True))
        counts = {kind: values[:, -1] for kind, values in sums.items()}
        shape = (header["layers"], header["heads"])
        heads = shape[0] * shape[1]

        def ceiling(kind: MentionType) -> list[float]:
            by_kind = [totals["reachable"].sum(axis=0), *totals["reachable"]]
            return rounded(by_kind[MENTION_TYPES.index(kind)] / counts[kind].sum())

        def scores(hits_of: Callable[[np.ndarray], np.ndarray]) -> MentionScores:
            """`hits_of` picks one system's hits by group from all the systems'."""
            hits = {kind: hits_of(values) for kind, values in sums.items()}
            overall, pronoun, proper, nominal = (
                rounded(hits[kind].sum() / count.sum()) if count.any() else None
                for kind, count in counts.items()
            )
            assert overall is not None
            intervals = {
                str(k): as_interval(bootstrap(hits[k], counts[k], self._seed)) for k in sums
            }
            return MentionScores(
                all=overall, pronoun=pronoun, proper=proper, nominal=nominal, intervals=intervals
            )

        def best_head(first: int) -> Resolver:
            hits = sums["all"][:, first : first + heads]
            best, held_out = int(hits.sum(axis=0).argmax()), None
            if (chosen := resampling.choose_held_out(hits, counts["all"])) is not None:
                held_out = HeldOutResolver(
                    **scores(lambda its: resampling.held_out_hits(its[:, first:], chosen)),
                    heads=[
                        {"head": head_name(*divmod(flat, shape[1])), "folds": folds}
                        for flat, folds in resampling.times_chosen(chosen)
                    ],
                )
            name, its_scores = (
                head_name(*divmod(best, shape[1])),
                scores(lambda its: its[:, first + best]),
            )
            found: Resolver = {"head": name, **its_scores, "held_out": held_out}
            if self._masks.has_windows:
                found["ceiling"] = ceiling("all")[best // shape[1]]
            return found

        def table(first: int, kind: MentionType) -> Accuracies | None:
            if not counts[kind].any():
                return None
            grids = sums[kind][:, first : first + heads].reshape(GROUPS, *shape)
            found: Accuracies = {
                "accuracy": rounded(grids.sum(axis=0) / counts[kind].sum()),
                "interval": as_band(bootstrap(grids, counts[kind], self._seed)),
            }
            if self._masks.has_windows:
                found["ceiling"] = ceiling(kind)
            return found

        def baseline(name: Baseline) -> Resolver:
            return {**scores(lambda its: its[:, len(CANDIDATES) * heads + BASELINES.index(name)])}

        return {
            **header,
            "documents": int(totals["documents"]),
            "windows": int(totals["windows"]),
            "resampled": unit,
            "count": {kind: int(count.sum()) for kind, count in counts.items()},
            "heuristics": [_HEURISTICS[place] for place in np.flatnonzero(totals["guesses"])],
            "nearest": baseline("nearest"),
            "head_match": baseline("head_match"),
            "sieves": baseline("sieves"),
            "earlier_words": best_head(0),
            "earlier_mentions": best_head(heads),
            "table": {
                name: {kind: table(place * heads, kind) for kind in sums}
                for place, name in enumerate(CANDIDATES)
            },
        }

    @classmethod
    def statistics(cls, result: CoreferenceResult) -> Iterator[Statistic]:
        for (kind, label), among in itertools.product(wording.MENTION_TYPES.items(), CANDIDATES):
            if table := result["table"][among].get(kind):
                baseline = result["nearest"][kind]
                meaning = (
                    "How often a head finds an antecedent, over"
                    f" {counted(result['count'][kind], 'mention')} that have one. Taking the"
                    f" nearest mention gets {number(baseline, '.1%')}."
                )
                if "ceiling" in table:
                    most = wording.by_layer(table["ceiling"], ".1%")
                    meaning += f" The most that a head could get is {most}."
                is_main = (kind, among) == ("all", "earlier_words")
                yield Statistic(
                    *("coreference", cls.title, kind, label, meaning, grid(table["accuracy"])),
                    bounds=bounds_of(table["interval"]),
                    variant=among,
                    baseline=baseline,
                    phrase="accuracy on coreference, {variant}" * is_main,
                )

    @classmethod
    def grouped(cls, totals: Totals, result: CoreferenceResult) -> Iterator[tuple[Key, Grouped]]:
        by_type = totals[f"by_{result['resampled']}"]
        for kind, sums in zip(MENTION_TYPES, [by_type.sum(axis=0), *by_type], strict=True):
            hits = sums[:, : -len(BASELINES) - 1].reshape(
                GROUPS, -1, result["layers"], result["heads"]
            )
            for place, among in enumerate(CANDIDATES):
                yield ("coreference", kind, among), Grouped(hits[:, place], sums[:, -1])

    @classmethod
    def tables(cls, name: str, result: CoreferenceResult) -> dict[str, list[Row]]:
        systems: dict[str, Any] = {one: result[one] for one in BASELINES + CANDIDATES}
        systems |= {f"{one}_held_out": result[one]["held_out"] for one in CANDIDATES}
        winners: list[Row] = [
            {"system": system, **head_columns(scores.get("head")), "type": kind, "count": count}
            | {"accuracy": scores[kind], **interval_columns(scores["intervals"][kind])}
            for system, scores in systems.items()
            if scores is not None
            for kind, count in result["count"].items()
        ]
        for row in winners if "attention_windows" in result else ():
            table = result["table"].get(row["system"], {}).get(row["type"])
            row["ceiling"] = table["ceiling"][row["layer"] - 1] if table else None
        everyone = [
            row
            for system, by_type in result["table"].items()
            for kind, table in by_type.items()
            if table is not None
            for row in accuracy_rows(
                result, table, system=system, type=kind, count=result["count"][kind]
            )
        ]
        return {name: winners, f"{name}_heads": everyone}

    @classmethod
    def printed(cls, result: CoreferenceResult) -> Printed:
        rows, has_ceilings = [], "attention_windows" in result
        for system in BASELINES + CANDIDATES:
            scores, held_out = result[system], result[system].get("held_out")
            overall: list[Any] = [scores["all"], wording.interval_text(scores["intervals"]["all"])]
            by_type = [scores[kind] for kind in MENTION_TYPES[1:]]
            overall += [held_out and held_out["all"], *[scores.get("ceiling")] * has_ceilings]
            rows.append([system, scores.get("head"), *overall, *by_type])
        return Printed(
            f"Coreference: {result['count']['all']:,} mentions in {result['windows']:,} windows",
            [
                "system",
                "head",
                "all",
                "95% interval",
                "held out",
                *["ceiling"] * has_ceilings,
                *MENTION_TYPES[1:],
            ],
            rows,
            result["heuristics"] + [wording.CEILING] * has_ceilings,
        )


ANALYSIS = Coreference
