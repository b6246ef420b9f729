"""The section for syntax.json: every head as a parser."""

from collections.abc import Mapping

from bert_attn_jax.numbering import parse_head
from bert_attn_jax.report import blocks
from bert_attn_jax.report.attention.relation_figures import draw_scores, figure_five
from bert_attn_jax.report.drawing import Canvas
from bert_attn_jax.report.results import Results
from bert_attn_jax.results import attention, wording
from bert_attn_jax.results.wording import counted

MOST_PLOTTED = 20

_CLITICS = "A possessor that is followed by 's or ' is scored by that clitic's prediction."
_ONE_WAY = (
    "In a decoder, word → parent can find only a parent to the left, and parent → word only one to"
    " the right. A word with no candidate is a miss. The baseline may point either way."
)


def section(result: attention.SyntaxResult, results: Results) -> blocks.Section:
    rows = result["relations"]
    systems = 2 * result["layers"] * result["heads"]
    plotted = dict(list(rows.items())[:MOST_PLOTTED])
    examples = results.get(attention.SYNTAX_EXAMPLES), results.get(attention.COREFERENCE_EXAMPLES)
    body: list[blocks.Block] = [
        "Each head is used as a parser, with no training. A word's parent is taken to be the word"
        " that it attends to most (word → parent), or the word that attends most to it"
        " (parent → word). The baseline always answers with the word a fixed number of places away."
        f" The scores cover {counted(result['sentences'], 'sentence')}.",
        *([blocks.Note(_CLITICS)] if result.get("clitics") else []),
        *([blocks.Note(_ONE_WAY)] if result.get("causal") else []),
        *figure_five(*examples),
        blocks.Figure(
            "syntax_accuracy",
            lambda: _draw(plotted),
            "The best head for each of the commonest relations",
            "A head has learned more than word order only where it lies clearly to the right of the"
            " baseline. Lines, where the corpus is large enough for them, are 95% intervals.",
        ),
        _table(
            "syntax",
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
        body.append(
            blocks.Details(summary, [_table("syntax_rare", result["other_relations"], caption)])
        )
    return blocks.Section("Heads as parsers", body, _finding(rows))


def scores(result: attention.SyntaxResult) -> list[blocks.Score]:
    return [
        blocks.Score(
            *(relation, row["accuracy"], ".1%", row["interval"], row["head"], row["direction"]),
            statistic=("syntax", relation, row["direction"]),
            head=parse_head(row["head"]),
        )
        for relation, row in result["relations"].items()
    ]


def by_words_gained(rows: Mapping[str, attention.Relation]) -> list[str]:
    """Relations, from the one where the best head gets the most words more right than the baseline.

    By accuracy alone, the first would often be a small relation that was lucky.
    """
    gained = {name: _gain(row) * row["count"] for name, row in rows.items() if name != "all"}
    return sorted(gained, key=lambda name: (-gained[name], name))


def _gain(row: attention.Relation) -> float:
    return row["accuracy"] - row["baseline_accuracy"]


def _finding(rows: Mapping[str, attention.Relation]) -> str:
    def against(row: attention.Relation, of: str = "") -> str:
        return f"{row['accuracy']:.1%}{of} against {row['baseline_accuracy']:.1%}"

    overall = against(rows["all"], " of words,")
    text = f"The best head finds the parent of {overall} for a fixed offset."
    ranked = by_words_gained(rows)
    if ranked and _gain(best := rows[ranked[0]]) > 0:
        text += f" On {ranked[0]}, head {best['head']} has {against(best)}."
    return text


def _accuracy(row: attention.Relation | attention.HeldOutParser | None) -> blocks.Estimate:
    return blocks.Estimate(row["accuracy"], row["interval"]) if row else blocks.Estimate(None)


def _baseline(row: attention.Relation) -> blocks.Estimate:
    return blocks.Estimate(row["baseline_accuracy"], row["baseline_interval"])


def _draw(rows: Mapping[str, attention.Relation]) -> Canvas:
    labels = [f"{relation} ({row['head']})" for relation, row in rows.items()]
    best, offset = list(map(_accuracy, rows.values())), list(map(_baseline, rows.values()))
    return draw_scores(labels, [("best head", best), ("best fixed offset", offset)])


def _table(name: str, relations: Mapping[str, attention.Relation], caption: str) -> blocks.Table:
    rows = relations.values()
    directions = [wording.DIRECTIONS[row["direction"]].replace(" ", "\xa0") for row in rows]
    heads = [
        blocks.Head(row["head"], ("syntax", relation, row["direction"]))
        for relation, row in relations.items()
    ]
    columns = [
        blocks.Column("Relation", [wording.relation_label(name) for name in relations]),
        blocks.Column("Best head", heads),
        blocks.Column("Accuracy", [_accuracy(row) for row in rows], ".1%"),
        blocks.Column("Held out", [_accuracy(row["held_out"]) for row in rows], ".1%"),
        blocks.Column("Baseline", [_baseline(row) for row in rows], ".1%"),
        blocks.Column("Gain", [blocks.Change(_gain(row)) for row in rows], ".1%"),
        blocks.Column("Direction", directions),
        blocks.Column("Offset", [row["baseline_offset"] for row in rows], "+d"),
        blocks.Column("Words", [row["count"] for row in rows], ","),
    ]
    if all("ceiling" in row for row in rows):
        columns.insert(4, blocks.Column("Ceiling", [row["ceiling"] for row in rows], ".1%"))
        caption += f" {wording.CEILING}"
    return blocks.Table(columns, caption, name)
