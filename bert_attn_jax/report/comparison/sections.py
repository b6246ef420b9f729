"""A section for each result that both runs have, with its figures."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bert_attn_jax.report import blocks, palette
from bert_attn_jax.report.attention import syntax
from bert_attn_jax.report.attention.relation_figures import draw_scores
from bert_attn_jax.report.drawing import WIDE, Canvas, fitted, layer_axis, new_figure, percent_axis
from bert_attn_jax.report.results import section_module
from bert_attn_jax.results import wording
from bert_attn_jax.results.attention import (
    HeadResult,
    ImportanceResult,
    SurfaceResult,
    SurfaceStatistic,
    SyntaxResult,
)
from bert_attn_jax.results.statistics import grid
from bert_attn_jax.results.wording import change, counted, number

Both = tuple[Any, Any]


class Row(NamedTuple):
    """A score in both runs. Where a run lacks it, its value is None."""

    a: blocks.Score
    b: blocks.Score

    @property
    def change(self) -> float | None:
        return None if self.a.value is None or self.b.value is None else self.b.value - self.a.value

    @property
    def format(self) -> str:
        return max(self.a.format, self.b.format, key=lambda format_: len(format(0, format_)))


def paired_scores(name: str, both: Both) -> list[Row]:
    if name == "syntax":
        # A relation that is common in one corpus is still compared where it is rare in the other.
        common = {**both[0]["relations"], **both[1]["relations"]}
        known = [{**result["relations"], **result["other_relations"]} for result in both]
        first, second = ({"relations": {r: rows[r] for r in common if r in rows}} for rows in known)
        both = first, second
    a, b = ({s.label: s for s in section_module(name).scores(result)} for result in both)
    absent = {label: blocks.Score(label, None, score.format) for label, score in (a | b).items()}
    return [Row(a.get(label, none), b.get(label, none)) for label, none in absent.items()]


def compared_section(name: str, title: str, both: Both, names: Sequence[str]) -> blocks.Section:
    rows = paired_scores(name, both)
    body = _FIGURES[name](both, rows, names) if name in _FIGURES else []
    if not rows:
        finding = "This result has no scores to compare; see each run's own report."
        return blocks.Section(title, [finding], finding)
    uncommon = {one for result in both for one in result.get("other_relations", ())}
    rare = [row.a.label for row in rows if row.a.label in uncommon]
    if rare:
        caution = "Rare in one run, where some head will score high by chance alone"
        body.append(blocks.Note(f"{caution}: {', '.join(rare)}."))
    finding = _finding([row for row in rows if row.a.label not in rare])
    return blocks.Section(title, [*body, _table(rows, name == "syntax")], finding)


def _estimates(rows: Sequence[Row], side: int) -> list[blocks.Estimate]:
    return [blocks.Estimate(row[side].value, row[side].interval, row.format) for row in rows]


def _finding(rows: Sequence[Row]) -> str:
    moved = [(row, by) for row in rows if (by := row.change) is not None]
    if not moved:
        return "The two runs have no score in common."
    if not any(by for _, by in moved):
        return "No score has changed."
    moved = [(row, by) for row, by in moved if number(by, row.format) != number(0, row.format)]
    if not moved:
        return "Every change rounds to zero."
    # Only scores in one unit can be ranked by their change.
    shares = [(row, by) for row, by in moved if row.format.endswith("%")]
    row, by = max(shares or moved, key=lambda entry: abs(entry[1]))
    before, after = (number(score.value, row.format) for score in row)
    return f"Largest change: {row.a.label}, from {before} to {after} ({change(by, row.format)})."


def _where(score: blocks.Score) -> str | None:
    direction = wording.VARIANTS.get(score.direction)
    return f"{score.detail}, {direction}" if direction else score.detail or None


def _apart(row: Row) -> str | None:
    ends = grid([score.interval or (None, None) for score in row])
    if np.isnan(ends).any():
        return None
    return "apart" if ends[:, 0].max() > ends[:, 1].min() else "overlap"


def _table(rows: Sequence[Row], of_relations: bool) -> blocks.Table:
    labels = [wording.relation_label(a.label) if of_relations else a.label for a, _ in rows]
    columns = [blocks.Column("Relation" if of_relations else "Score", labels)]
    for side, run in enumerate("AB"):
        columns.append(blocks.Column(run, _estimates(rows, side), ""))
        if any(a.detail or b.detail for a, b in rows):
            columns.append(blocks.Column(f"At, in {run}", [_where(row[side]) for row in rows]))
    columns.append(
        blocks.Column("Change", [blocks.Change(row.change, row.format) for row in rows], "")
    )
    caption = "Change is B less A."
    if of_relations:
        caption = f"The accuracy of each run's own best head, in its own best direction. {caption}"
    if any(apart := [_apart(row) for row in rows]):
        columns.append(blocks.Column("Intervals", apart))
        caption += (
            " Small grey numbers are 95% intervals. If they lie apart, the change is unlikely to be"
            " chance. If they overlap it may still be real, above all on the same sentences."
        )
    return blocks.Table(columns, caption)


def _surface(
    both: Sequence[SurfaceResult], rows: Sequence[Row], names: Sequence[str]
) -> list[blocks.Block]:
    def curves(key: SurfaceStatistic, reduce: Callable[..., np.ndarray]) -> list[np.ndarray]:
        return [reduce(grid(result[key]), axis=1) for result in both]

    panels = [
        (f"To {_token(both, 'sep')}", curves("sep", np.mean), True),
        (f"To {_token(both, 'cls')}", curves("cls", np.mean), True),
        ("To periods and commas", curves("punctuation", np.mean), True),
        ("Next token, top head", curves("next", np.max), True),
        ("Previous token, top head", curves("previous", np.max), True),
        ("Entropy (nats)", curves("entropy", np.mean), False),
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
    titles = {
        "sep": _token(both, "sep"),
        "punctuation": "periods and commas",
        "other": "other tokens",
    }
    panels = [
        (f"To {title}", [grid(result["by_layer"][key]) for result in both], False)
        for key, title in titles.items()
        if all(result["by_layer"].get(key) for result in both)
    ]
    if not panels:
        return []
    title = "How much the masked-word loss depends on attention"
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


def _token(both: Sequence[HeadResult], key: str) -> str:
    return " or ".join(dict.fromkeys(result["special_tokens"][key] for result in both))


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
