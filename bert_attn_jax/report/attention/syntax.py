"""The section for syntax.json: every head as a parser."""

from collections.abc import Mapping

from bert_attn_jax.report.attention.relation_figures import draw_scores, figure_five
from bert_attn_jax.report.blocks import (
    Block,
    Change,
    Column,
    Details,
    Estimate,
    Figure,
    Head,
    Note,
    Score,
    Section,
    Table,
)
from bert_attn_jax.report.drawing import Canvas
from bert_attn_jax.report.results import Results
from bert_attn_jax.results import wording
from bert_attn_jax.results.attention import (
    COREFERENCE_EXAMPLES,
    SYNTAX_EXAMPLES,
    HeldOutParser,
    Relation,
    SyntaxResult,
)
from bert_attn_jax.results.wording import counted

MOST_PLOTTED = 20

_CLITICS = "A possessor that is followed by 's or ' is scored by that clitic's prediction."


def section(result: SyntaxResult, results: Results) -> Section:
    rows = result["relations"]
    systems = 2 * result["layers"] * result["heads"]
    plotted = dict(list(rows.items())[:MOST_PLOTTED])
    blocks: list[Block] = [
        "Each head is used as a parser, with no training. A word's parent is taken to be the word"
        " that it attends to most (word → parent), or the word that attends most to it"
        " (parent → word). The baseline always answers with the word a fixed number of places away."
        f" The scores cover {counted(result['sentences'], 'sentence')}.",
        *([Note(_CLITICS)] if result.get("clitics") else []),
        *figure_five(results.get(SYNTAX_EXAMPLES), results.get(COREFERENCE_EXAMPLES)),
        Figure(
            "syntax_accuracy",
            lambda: _draw(plotted),
            "The best head for each of the commonest relations",
            "A head has learned more than word order only where it lies clearly to the right of the"
            " baseline. Lines, where the corpus is large enough for them, are 95% intervals.",
        ),
        _table(
            rows,
            f"Accuracy is that of the best of {systems:,} systems, chosen on the words that it is"
            " scored on, which flatters it. Held out is the fairer score: the head is chosen on"
            " some sentences and scored on the others. Gain is accuracy less the baseline."
            f" {wording.INTERVALS}",
        ),
    ]
    if result["other_relations"]:
        summary = f"Punctuation, and relations with under {counted(result['min_count'], 'word')}"
        caption = f"On a few words, one of {systems:,} systems will do well by chance alone."
        blocks.append(Details(summary, [_table(result["other_relations"], caption)]))
    return Section("Heads as parsers", blocks, _finding(rows))


def scores(result: SyntaxResult) -> list[Score]:
    return [
        Score(relation, row["accuracy"], ".1%", row["interval"], row["head"], row["direction"])
        for relation, row in result["relations"].items()
    ]


def by_words_gained(rows: Mapping[str, Relation]) -> list[str]:
    """Relations, from the one where the best head gets the most words more right than the baseline.

    By accuracy alone, the first would often be a small relation that was lucky.
    """
    gained = {name: _gain(row) * row["count"] for name, row in rows.items() if name != "all"}
    return sorted(gained, key=lambda name: (-gained[name], name))


def _gain(row: Relation) -> float:
    return row["accuracy"] - row["baseline_accuracy"]


def _finding(rows: Mapping[str, Relation]) -> str:
    def against(row: Relation, of: str = "") -> str:
        return f"{row['accuracy']:.1%}{of} against {row['baseline_accuracy']:.1%}"

    overall = against(rows["all"], " of words,")
    text = f"The best head finds the parent of {overall} for a fixed offset."
    ranked = by_words_gained(rows)
    if ranked and _gain(best := rows[ranked[0]]) > 0:
        text += f" On {ranked[0]}, head {best['head']} has {against(best)}."
    return text


def _accuracy(row: Relation | HeldOutParser | None) -> Estimate:
    return Estimate(row["accuracy"], row["interval"]) if row else Estimate(None)


def _baseline(row: Relation) -> Estimate:
    return Estimate(row["baseline_accuracy"], row["baseline_interval"])


def _draw(rows: Mapping[str, Relation]) -> Canvas:
    labels = [f"{relation} ({row['head']})" for relation, row in rows.items()]
    best, offset = list(map(_accuracy, rows.values())), list(map(_baseline, rows.values()))
    return draw_scores(labels, [("best head", best), ("best fixed offset", offset)])


def _table(relations: Mapping[str, Relation], caption: str) -> Table:
    rows = relations.values()
    directions = [wording.DIRECTIONS[row["direction"]].replace(" ", "\xa0") for row in rows]
    columns = [
        Column("Relation", [wording.relation_label(name) for name in relations]),
        Column("Best head", [Head(row["head"]) for row in rows]),
        Column("Accuracy", [_accuracy(row) for row in rows], ".1%"),
        Column("Held out", [_accuracy(row["held_out"]) for row in rows], ".1%"),
        Column("Baseline", [_baseline(row) for row in rows], ".1%"),
        Column("Gain", [Change(_gain(row)) for row in rows], ".1%"),
        Column("Direction", directions),
        Column("Offset", [row["baseline_offset"] for row in rows], "+d"),
        Column("Words", [row["count"] for row in rows], ","),
    ]
    return Table(columns, caption)
