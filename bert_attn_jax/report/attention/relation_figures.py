"""Clark et al.'s figure 5, and the best heads beside their baselines."""

from collections.abc import Sequence

import numpy as np

from bert_attn_jax.report import palette
from bert_attn_jax.report.attention.lines import Panel, draw_panels
from bert_attn_jax.report.blocks import Block, Estimate, Figure
from bert_attn_jax.report.drawing import Canvas, fitted, new_figure, percent_axis
from bert_attn_jax.results import attention, wording
from bert_attn_jax.results.statistics import grid

_MOST_PANELS = 6
# A link with less attention than this hardly shows beside the lines to special tokens.
_CLEAR_LINK = 0.2


def figure_five(
    syntax_examples: attention.SyntaxExamples | None,
    coreference_examples: attention.CoreferenceExamples | None,
) -> list[Block]:
    last = _coreference_panels(coreference_examples) if coreference_examples else []
    first = _syntax_panels(syntax_examples) if syntax_examples else []
    panels = first[: _MOST_PANELS - len(last)] + last
    if not panels:
        return []
    chosen = bool(first) * (
        " The relations are those where a head gains most over the baseline, preferring those with"
        " a clear example."
    )
    caption = (
        "A word on the left attends to the words on the right: the darker the line, the more. The"
        " word being scored and its lines are orange, and the right answer is in bold on the other"
        " side. All other lines are faded. Special tokens and the word itself never count as"
        f" answers.{chosen} Percentages are for the whole corpus; each word is the clearest hit"
        " among a few cases, not a typical one."
    )
    title = "Figure 5. Heads that follow a relation"
    return [Figure("figure5_relations", lambda: draw_panels(panels), title, caption)]


def draw_scores(rows: Sequence[str], series: Sequence[tuple[str, Sequence[Estimate]]]) -> Canvas:
    """A row for each label, with a mark and an interval for each of two named series."""
    step = 0.1 + 0.055 * len(series)
    figure = new_figure(5.4, 0.95 + step * len(rows))
    axes = figure.subplots()
    shifts = (np.arange(len(series)) - (len(series) - 1) / 2) * 0.62 / len(series)
    handles = []
    for shift, (_, scores), (colour, marker) in zip(shifts, series, palette.PAIR, strict=True):
        y = np.arange(len(rows)) + shift
        ends = grid([score.interval or (None, None) for score in scores])
        axes.hlines(y, ends[:, 0], ends[:, 1], color=colour, lw=1)
        values = grid([score.value for score in scores])
        handles += axes.plot(values, y, marker, color=colour, ms=4, clip_on=False)
    for row in range(0, len(rows), 2):
        axes.axhspan(row - 0.5, row + 0.5, color=palette.FAINT, alpha=0.45, lw=0, zorder=0)
    axes.set_yticks(range(len(rows)), [fitted(row, 1.7, 8.5) for row in rows])
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5), xlabel="Words whose parent is found")
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    percent_axis(axes.xaxis)
    labels = [fitted(name, 4.6 / len(series) - 0.3, 8.5) for name, _ in series]
    figure.legend(handles, labels, loc="outside upper right", ncols=len(series), handletextpad=0)
    return figure


def _syntax_panels(examples: attention.SyntaxExamples) -> list[Panel]:
    found = filter(None, (_syntax_panel(panel, examples) for panel in examples["panels"]))
    return [panel for _, panel in sorted(found, key=lambda pair: pair[0] < _CLEAR_LINK)]


def _syntax_panel(
    panel: attention.RelationPanel, examples: attention.SyntaxExamples
) -> tuple[float, Panel] | None:
    """The strongest hit in the panel's sentences: its weight, and a panel of it."""
    forward = panel["direction"] == "dependent_to_head"
    links = []
    for number, example in enumerate(panel["examples"]):
        sentence = examples["sentences"][example["sentence"]]
        weights = grid(example["attention"]) if forward else grid(example["attention"]).T
        rows = _word_rows(sentence["words"], example)
        for here, head, relation in zip(
            rows, sentence["heads"], sentence["relations"], strict=True
        ):
            if relation == panel["relation"] and head >= 0:
                parent, rivals = rows[head], weights[here, [row for row in rows if row != here]]
                # Where a mask forbids every candidate, all tie at zero.
                if weights[here, parent] >= rivals.max() and weights[here, parent] > 0:
                    links.append((weights[here, parent], number, here, parent))
    if not links:
        return None
    weight, number, here, parent = max(links)
    example = panel["examples"][number]
    sentence = examples["sentences"][example["sentence"]]
    return weight, Panel(
        f"Head {panel['head']}: {panel['relation']}",
        f"{panel['accuracy']:.1%} right, {wording.DIRECTIONS[panel['direction']]}",
        _with_special_tokens(sentence["words"], example, examples),
        grid(example["attention"]),
        sources=[here] if forward else (),
        targets=() if forward else [here],
        answers=[parent],
    )


def _coreference_panels(examples: attention.CoreferenceExamples) -> list[Panel]:
    """Marks the strongest hit: a mention that attends to an antecedent above all earlier words."""
    panel = examples["panels"][0]
    links = []
    for number, example in enumerate(panel["examples"]):
        window = examples["windows"][example["window"]]
        rows = _word_rows(window["words"], example)
        for anaphor in window["anaphors"]:
            for antecedent in anaphor["antecedents"]:
                here, there = rows[anaphor["word"]], rows[antecedent]
                weight = example["attention"][here][there]
                if not weight or weight < max(example["attention"][here][rows[0] : here]):
                    continue
                # A repeated word would show only that the head can match strings.
                words = {window["words"][word].lower() for word in (anaphor["word"], antecedent)}
                is_telling = len(words) > 1 and weight >= _CLEAR_LINK
                links.append((is_telling, weight, number, here, there))
    if not links:
        return []
    *_, number, here, there = max(links)
    example = panel["examples"][number]
    window = examples["windows"][example["window"]]
    return [
        Panel(
            f"Head {panel['head']}: coreference",
            f"{panel['accuracy']:.1%} right, mention → antecedent",
            _with_special_tokens(window["words"], example, examples),
            grid(example["attention"]),
            sources=[here],
            answers=[there],
        )
    ]


def _with_special_tokens(
    words: Sequence[str], example: attention.ShownMap, header: attention.HeadResult
) -> list[str]:
    rows, names = _word_rows(words, example), header["special_tokens"]
    opening = [names["cls"] for _ in range(rows.start)]
    return [*opening, *words, *(names["sep"] for _ in example["attention"][rows.stop :])]


def _word_rows(words: Sequence[str], example: attention.ShownMap) -> range:
    first = example.get("opening", 1)
    return range(first, first + len(words))
