"""A section for each result that both runs have, with its figures."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bert_attn_jax.analyses.surface import Surface
from bert_attn_jax.numbering import head_name
from bert_attn_jax.report import blocks, palette
from bert_attn_jax.report.attention import syntax
from bert_attn_jax.report.attention.relation_figures import draw_scores
from bert_attn_jax.report.comparison.pairing import Pairing
from bert_attn_jax.report.drawing import WIDE, Canvas, fitted, layer_axis, new_figure, percent_axis
from bert_attn_jax.report.results import is_about_heads, section_module
from bert_attn_jax.results import wording
from bert_attn_jax.results.attention import (
    HeadResult,
    ImportanceResult,
    SurfaceResult,
    SyntaxResult,
)
from bert_attn_jax.results.common import Tested, ends
from bert_attn_jax.results.rows import tested_columns
from bert_attn_jax.results.statistics import grid
from bert_attn_jax.results.wording import change, counted, number

Both = tuple[Any, Any]

TEST_COLUMNS = ("low", "high", "p", "q")

# An accuracy is on the same task in any model. A share of attention depends on the pairs that may
# attend, and a gradient on the loss.
_ACCURACIES = ("attention_probe", "syntax", "coreference")
_UNLIKE = (
    "One model is an encoder and the other a decoder, so these numbers don't mean the same in both,"
    " and are not subtracted."
)


class Row(NamedTuple):
    """A score in both runs. Where a run lacks it, its value is None."""

    a: blocks.Score
    b: blocks.Score
    # Whether it means the same in both.
    is_alike: bool
    paired: Tested | None = None

    @property
    def scores(self) -> tuple[blocks.Score, blocks.Score]:
        return self.a, self.b

    @property
    def change(self) -> float | None:
        if self.a.value is None or self.b.value is None or not self.is_alike:
            return None
        return self.b.value - self.a.value

    @property
    def format(self) -> str:
        return max(self.a.format, self.b.format, key=lambda format_: len(format(0, format_)))


def are_of_one_kind(both: Sequence[Any]) -> bool:
    """False for an encoder's result beside a decoder's."""
    return len({bool(result.get("causal")) for result in both}) == 1


def paired_cells(paired: Tested | None, *indices: int) -> list[float | None]:
    """Under `TEST_COLUMNS`."""
    columns = tested_columns(paired, *indices) if paired else {}
    return [columns.get(name) for name in TEST_COLUMNS]


def paired_scores(name: str, both: Both, pairing: Pairing) -> list[Row]:
    is_alike = are_of_one_kind(both) or name in _ACCURACIES or not is_about_heads(name)
    if name == "syntax":
        # A relation that is common in one corpus is still compared where it is rare in the other.
        common = {**both[0]["relations"], **both[1]["relations"]}
        known = [{**result["relations"], **result["other_relations"]} for result in both]
        first, second = ({"relations": {r: rows[r] for r in common if r in rows}} for rows in known)
        both = first, second
    a, b = ({s.label: s for s in section_module(name).scores(result)} for result in both)
    absent = {label: blocks.Score(label, None, score.format) for label, score in (a | b).items()}
    pairs = [(a.get(label, none), b.get(label, none)) for label, none in absent.items()]
    tests = pairing.of_scores(pairs if is_alike else [])
    return [Row(*pair, is_alike, tests.get(place)) for place, pair in enumerate(pairs)]


def compared_section(
    name: str, title: str, both: Both, names: Sequence[str], pairing: Pairing
) -> blocks.Section:
    rows = paired_scores(name, both, pairing)
    body = _FIGURES[name](both, rows, names) if name in _FIGURES else []
    if not rows:
        finding = "This result has no scores to compare; see each run's own report."
        return blocks.Section(title, [finding], finding)
    if not rows[0].is_alike:
        return blocks.Section(
            title, [blocks.Note(_UNLIKE), *body, _table(name, rows, False)], _UNLIKE
        )
    if name == "syntax" and not are_of_one_kind(both):
        caution = (
            "A decoder's head finds parents on one side only, so its ceiling may be lower than the"
            " encoder's. Each run's own report has the ceilings."
        )
        body.append(blocks.Note(caution))
    uncommon = {one for result in both for one in result.get("other_relations", ())}
    rare = [row.a.label for row in rows if row.a.label in uncommon]
    if rare:
        caution = "Rare in one run, where some head will score high by chance alone"
        body.append(blocks.Note(f"{caution}: {', '.join(rare)}."))
    finding = _finding([row for row in rows if row.a.label not in rare])
    return blocks.Section(title, [*body, _table(name, rows, name == "syntax")], finding)


def _estimates(rows: Sequence[Row], side: int) -> list[blocks.Estimate]:
    return [
        blocks.Estimate(row.scores[side].value, row.scores[side].interval, row.format)
        for row in rows
    ]


def _finding(rows: Sequence[Row]) -> str:
    moved = [(row, by) for row in rows if (by := row.change) is not None]
    if not moved:
        return "The two runs have no score in common."
    if not any(by for _, by in moved):
        return f"No score{' that both runs have' * (len(moved) < len(rows))} has changed."
    moved = [(row, by) for row, by in moved if number(by, row.format) != number(0, row.format)]
    if not moved:
        return "Every change rounds to zero."
    # Only scores in one unit can be ranked by their change.
    shares = [(row, by) for row, by in moved if row.format.endswith("%")]
    row, by = max(shares or moved, key=lambda entry: abs(entry[1]))
    before, after = (number(score.value, row.format) for score in row.scores)
    return f"Largest change: {row.a.label}, from {before} to {after} ({change(by, row.format)})."


def _where(score: blocks.Score, run: int) -> blocks.Cell:
    direction = wording.VARIANTS.get(score.direction)
    remark = f", {direction}" if direction else ""
    if score.head and score.detail.endswith(name := head_name(*score.head)):
        return blocks.Head(name, score.statistic, remark, run)
    return score.detail + remark or None


def _apart(row: Row) -> str | None:
    bounds = grid([score.interval or (None, None) for score in row.scores])
    if np.isnan(bounds).any():
        return None
    return "apart" if bounds[:, 0].max() > bounds[:, 1].min() else "overlap"


def _table(name: str, rows: Sequence[Row], of_relations: bool) -> blocks.Table:
    labels = [wording.relation_label(r.a.label) if of_relations else r.a.label for r in rows]
    columns = [blocks.Column("Relation" if of_relations else "Score", labels)]
    for side, run in enumerate("AB"):
        columns.append(blocks.Column(run, _estimates(rows, side), ""))
        if any(row.a.detail or row.b.detail for row in rows):
            columns.append(
                blocks.Column(f"At, in {run}", [_where(row.scores[side], side) for row in rows])
            )
    if not rows[0].is_alike:
        return blocks.Table(columns, wording.INTERVALS, name)
    changes = [
        blocks.Change(row.change, row.format, ends(row.paired and row.paired["interval"]))
        for row in rows
    ]
    columns.append(blocks.Column("Change", changes, ""))
    caption = "Change is B less A."
    if of_relations:
        caption = f"The accuracy of each run's own best head, in its own best direction. {caption}"
    q = [row.paired and row.paired["q"] for row in rows]
    if any(one is not None for one in q):
        columns.append(blocks.Column("q", list(map(wording.probability, q)), ""))
        caption += (
            " Small grey numbers are 95% intervals. The runs had the same inputs, so that of a"
            " change is paired, and q is its p-value after Benjamini and Hochberg's correction over"
            " this table. Neither allows for the choice of the best head."
        )
    elif any(apart := [_apart(row) for row in rows]):
        columns.append(blocks.Column("Intervals", apart))
        caption += (
            " Small grey numbers are 95% intervals. If they lie apart, the change is unlikely to be"
            " chance. If they overlap it may still be real, above all on the same sentences."
        )
    return blocks.Table(columns, caption, name)


def _surface(
    both: Sequence[SurfaceResult], rows: Sequence[Row], names: Sequence[str]
) -> list[blocks.Block]:
    kinds: list[tuple[str, str, Callable[..., np.ndarray]]] = [
        ("sep", f"To {_target(both, 'sep')}", np.mean),
        ("cls", f"To {_target(both, 'cls')}", np.mean),
        ("sink", "The same, from later tokens", np.mean),
        ("punctuation", "To periods and commas", np.mean),
        ("next", "Next token, top head", np.max),
        ("previous", "Previous token, top head", np.max),
        ("entropy", "Entropy (nats)", np.mean),
    ]
    a, b = ({one.name: one.values for one in Surface.statistics(result)} for result in both)
    panels = [
        (title, [reduce(grids[key], axis=1) for grids in (a, b)], key != "entropy")
        for key, title, reduce in kinds
        if key in a and key in b
    ]
    lengths = [f"{result['mean_length']:.1f}" for result in both]
    caption = (
        "Each layer's mean over its heads, or its highest head where the title says so. All of"
        f" these depend on the length of the inputs: {lengths[0]} tokens on average in A, and"
        f" {lengths[1]} in B."
    )
    title = "Where attention goes, by layer"
    return [blocks.Figure("compared_surface", lambda: draw_curves(panels, names), title, caption)]


def _importance(
    both: Sequence[ImportanceResult], rows: Sequence[Row], names: Sequence[str]
) -> list[blocks.Block]:
    resting = "cls" if both[0].get("causal") else "sep"
    titles = {
        resting: _target(both, resting),
        "punctuation": "periods and commas",
        "other": "other tokens",
    }
    panels = [
        (f"To {title}", [grid(result["by_layer"][key]) for result in both], False)
        for key, title in titles.items()
        if all(result["by_layer"].get(key) for result in both)
    ]
    # Gradients of two different losses share no scale.
    if not panels or not are_of_one_kind(both):
        return []
    title = f"How much the {wording.loss_name(both[0])} depends on attention"
    caption = "The mean size of the gradient, by layer and by the token attended to."
    return [
        blocks.Figure("compared_importance", lambda: draw_curves(panels, names), title, caption)
    ]


def _syntax(
    both: Sequence[SyntaxResult], rows: Sequence[Row], names: Sequence[str]
) -> list[blocks.Block]:
    shown = rows[: syntax.MOST_PLOTTED]
    series = [(name, _estimates(shown, side)) for side, name in enumerate(names)]
    sizes = [counted(result["sentences"], "sentence") for result in both]
    return [
        blocks.Figure(
            "compared_syntax",
            lambda: draw_scores([row.a.label for row in shown], series),
            "The best head of each run, for the commonest relations",
            f"A is scored on {sizes[0]} and B on {sizes[1]}. Lines are 95% intervals. A model with"
            " more heads has more chances of a good one.",
        )
    ]


def _target(both: Sequence[HeadResult], key: str) -> str:
    if key == "cls" and not are_of_one_kind(both):
        return "the first position"
    return " or ".join(dict.fromkeys(wording.targets(result).get(key, "") for result in both))


_FIGURES: dict[str, Callable[..., list[blocks.Block]]] = {
    "surface": _surface,
    "importance": _importance,
    "syntax": _syntax,
}


Curves = Sequence[Float[np.ndarray, " layer"]]


def draw_curves(panels: Sequence[tuple[str, Curves, bool]], names: Sequence[str]) -> Canvas:
    """Each panel is a title, a curve for each run, and whether the values are shares."""
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = -(-len(panels) // columns)
    figure = new_figure(WIDE, 0.4 + 1.95 * rows)
    depths = [len(curve) for curve in panels[0][1]]
    for place, (title, curves, are_shares) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        for curve, (colour, marker), style in zip(curves, palette.PAIR, ("-", "--"), strict=True):
            x = np.arange(1, len(curve) + 1) / (1 if depths[0] == depths[1] else len(curve))
            axes.plot(x, curve, style, color=colour, marker=marker, ms=3, lw=1.3)
        if depths[0] == depths[1]:
            layer_axis(axes, 1, depths[0])
            axes.set_xticks(range(1, depths[0] + 1, 1 + (depths[0] - 1) // 8))
        else:
            axes.set(xlim=(0, 1.04), xticks=(0, 0.5, 1), xlabel="Layer ÷ number of layers")
        axes.set_title(fitted(title, WIDE / columns - 0.6, 8.5), size=8.5)
        axes.set_ylim(0, 1.08 * max(np.nanmax(curve) for curve in curves) or 1)
        axes.grid(axis="y")
        if are_shares:
            percent_axis(axes.yaxis)
    labels = [fitted(name, 2.8, 8.5) for name in names]
    figure.legend(figure.axes[0].lines, labels, loc="outside upper left", ncols=2)
    return figure
