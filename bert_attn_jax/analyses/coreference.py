"""Every head as a chooser of antecedents (Clark et al., section 4.3)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from bert_attn_jax.analyses import resampling
from bert_attn_jax.analyses.analysis import EXAMPLE, Result, Totals
from bert_attn_jax.analyses.antecedents import BASELINES, Anaphor, anaphors, baseline_choices
from bert_attn_jax.analyses.choices import ChoiceReducer
from bert_attn_jax.analyses.mentions import GUESSED_HEADS, GUESSED_TYPES, TYPES
from bert_attn_jax.analyses.resampling import GROUPS, as_pair, as_range, bootstrap, rounded
from bert_attn_jax.analyses.windows import mentions_in, opens_document
from bert_attn_jax.engine.reducer import Arrays, Bin, Outputs
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.numbering import head_name

CANDIDATES = ("earlier_words", "earlier_mentions")
_HEURISTICS = (GUESSED_HEADS, GUESSED_TYPES)


@dataclass(frozen=True)
class CoreferenceReducer(ChoiceReducer):
    """For each word i, argmax_j W[i,j] over the words j < i, and over the mention heads j < i."""

    def labels(self, sequence: Encoded) -> Mapping[str, np.ndarray]:
        is_head = np.zeros(len(sequence.ids), bool)
        is_head[[1 + mention.head for mention in mentions_in(sequence)]] = True
        return {"is_mention_head": is_head}

    def candidates(self, bin_: Bin, labels: Arrays) -> list[tuple[Bool[Array, "row row"], int]]:
        earlier = jnp.tri(len(bin_.ids), k=-1, dtype=bool) & bin_.word_pairs
        return [(earlier, -1), (earlier & labels["is_mention_head"][None, :], -1)]


def predictions(
    sequence: Encoded, scored: Sequence[Anaphor], rows: Int[np.ndarray, "row head_system"]
) -> Int[np.ndarray, "anaphor system"]:
    """The word chosen by each head under each of CANDIDATES, and then by each of BASELINES."""
    mentions = mentions_in(sequence)
    by_head = rows[[1 + anaphor.mention.head for anaphor in scored]] - 1
    by_rule = [baseline_choices(sequence.words, mentions, anaphor.mention) for anaphor in scored]
    return np.concatenate([by_head, np.array(by_rule, np.int64)], axis=1)


@dataclass(frozen=True)
class Coreference:
    """Accuracy pooled over anaphors. Documents are resampled, or windows if those are too few."""

    reducer: CoreferenceReducer
    seed: int
    sampled: frozenset[int] = frozenset()

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Totals:
        """By either unit, [type, group, hits of each system and then the number of anaphors]."""
        totals: dict[str, np.ndarray] = {}
        hits, types, owners, guesses = [], [], [], []
        for place, sequence in enumerate(sequences):
            mentions = mentions_in(sequence)
            if not (scored := anaphors(mentions)):
                continue
            guesses += [guess for mention in mentions for guess in mention.guesses]
            chosen = predictions(sequence, scored, outputs["rows"][place])
            if sequence.index in self.sampled:
                totals[f"{EXAMPLE}{sequence.index}"] = chosen
            for anaphor, words in zip(scored, chosen, strict=True):
                is_hit = np.zeros(len(sequence.words), bool)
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
            keys = np.array(types) * GROUPS + resampling.groups_of(positions, self.seed)[owners]
            sums = resampling.sum_by(keys, np.stack(hits), len(TYPES) * GROUPS)
            totals[f"by_{unit}"] = sums.reshape(len(TYPES), GROUPS, -1)
        return totals

    def finalize(self, totals: Totals) -> Result:
        filled = np.count_nonzero(totals["by_documents"][..., -1].sum(axis=0))
        unit = "documents" if filled >= resampling.FEWEST_GROUPS else "windows"
        by_type = totals[f"by_{unit}"]
        sums = {"all": by_type.sum(axis=0), **dict(zip(TYPES, by_type, strict=True))}
        counts = {kind: values[:, -1] for kind, values in sums.items()}
        shape = (len(self.reducer.needs.layers), len(self.reducer.needs.heads))
        heads = shape[0] * shape[1]

        def scores(hits: Mapping[str, np.ndarray]) -> Result:
            return {
                **{
                    kind: rounded(hits[kind].sum() / count.sum()) if count.any() else None
                    for kind, count in counts.items()
                },
                "intervals": {
                    kind: as_pair(bootstrap(hits[kind], count, self.seed))
                    for kind, count in counts.items()
                },
            }

        def table(hits: np.ndarray, count: np.ndarray) -> Result | None:
            if not count.any():
                return None
            grids = hits.reshape(GROUPS, *shape)
            return {
                "accuracy": rounded(grids.sum(axis=0) / count.sum()),
                "interval": as_range(bootstrap(grids, count, self.seed)),
            }

        def name_of(flat: int) -> str:
            return head_name(*divmod(flat, shape[1]))

        result: Result = {
            "documents": int(totals["documents"]),
            "windows": int(totals["windows"]),
            "resampled": unit,
            "count": {kind: int(count.sum()) for kind, count in counts.items()},
            "heuristics": [_HEURISTICS[place] for place in np.flatnonzero(totals["guesses"])],
        }
        for system, name in enumerate(BASELINES, start=len(CANDIDATES) * heads):
            result[name] = scores({kind: values[:, system] for kind, values in sums.items()})
        tables = {}
        for place, name in enumerate(CANDIDATES):
            hits = {kind: v[:, place * heads : (place + 1) * heads] for kind, v in sums.items()}
            best = int(hits["all"].sum(axis=0).argmax())
            held_out = None
            if (chosen := resampling.choose_held_out(hits["all"], counts["all"])) is not None:
                held_out = scores({k: resampling.held_out_hits(v, chosen) for k, v in hits.items()})
                held_out["heads"] = [
                    {"head": name_of(flat), "folds": folds}
                    for flat, folds in resampling.times_chosen(chosen)
                ]
            result[name] = {
                "head": name_of(best),
                **scores({kind: values[:, best] for kind, values in hits.items()}),
                "held_out": held_out,
            }
            tables[name] = {kind: table(hits[kind], counts[kind]) for kind in sums}
        return result | {"table": tables}
