"""The section for syntax.json: every head as a parser."""

from collections.abc import Mapping

from bert_attn_jax.report import palette
from bert_attn_jax.report.attention.relation_figures import Series, draw_scores, figure_five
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
        Score(
            relation,
            row["accuracy"],
            interval=row["interval"],
            detail=row["head"],
            direction=row["direction"],
        )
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


def _held_out(row: Relation) -> Estimate:
    held_out = row["held_out"]
    return Estimate(held_out["accuracy"], held_out["interval"]) if held_out else Estimate(None)


def _draw(rows: Mapping[str, Relation]) -> Canvas:
    best = [Estimate(row["accuracy"], row["interval"]) for row in rows.values()]
    offset = [Estimate(row["baseline_accuracy"], row["baseline_interval"]) for row in rows.values()]
    return draw_scores(
        [f"{relation} ({row['head']})" for relation, row in rows.items()],
        [
            Series("best head", palette.BLUE, "o", best),
            Series("best fixed offset", palette.VERMILION, "s", offset),
        ],
        "Words whose parent is found",
    )


def _table(rows: Mapping[str, Relation], caption: str) -> Table:
    return Table(
        [
            "Relation",
            "Best head",
            Column("Accuracy", ".1%"),
            Column("Held out", ".1%"),
            Column("Baseline", ".1%"),
            Column("Gain", ".1%"),
            "Direction",
            Column("Offset", "+d"),
            Column("Words", ","),
        ],
        [
            [
                wording.relation_label(relation),
                Head(row["head"]),
                Estimate(row["accuracy"], row["interval"]),
                _held_out(row),
                Estimate(row["baseline_accuracy"], row["baseline_interval"]),
                Change(_gain(row)),
                wording.DIRECTIONS[row["direction"]].replace(" ", "\xa0"),
                row["baseline_offset"],
                row["count"],
            ]
            for relation, row in rows.items()
        ],
        caption,
    )
