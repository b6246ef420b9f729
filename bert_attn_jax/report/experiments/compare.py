"""The section for compare.json."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize

from bert_attn_jax.numbering import head_name
from bert_attn_jax.report import palette
from bert_attn_jax.report.blocks import (
    Block,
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
from bert_attn_jax.report.drawing import WIDE, Canvas, fitted, new_figure, percent_axis
from bert_attn_jax.report.experiments import common
from bert_attn_jax.report.experiments.common import Heat, change_columns, draw_heat, head_column
from bert_attn_jax.report.results import Results
from bert_attn_jax.results import comparison, wording
from bert_attn_jax.results.common import ends, entry
from bert_attn_jax.results.comparison import ComparedScore, CompareResult, HeadChange, short_names
from bert_attn_jax.results.statistics import (
    count_significant,
    falling,
    fitting_format,
    grid,
    highest_of,
)

_CURVES = 6
_DIVERGENCE = "Divergence (nats)"


def section(result: CompareResult, results: Results) -> Section:
    first, *_, last = short_names(result["models"])
    changes = comparison.largest_changes(result, common.MOST_LISTED)
    blocks: list[Block] = [
        f"The models read the same {wording.counted(result['inputs'], 'input')}. Each head is set"
        f" beside the same head of {first}.",
        Note(wording.MATCHED_BY_NUMBER),
        Figure(
            "compare_divergence",
            lambda: draw_heat([Heat(last, result["divergence"][-1])], _DIVERGENCE),
            "How far each head has moved",
            "The Jensen-Shannon divergence between a head's attention in the last model and in the"
            " first: 0 if it is the same, and 0.69 if it has nothing in common.",
        ),
        _divergence_table(result),
        comparison.tests_finding(result),
        *_changes(result, changes),
        *_curves(result, changes),
        Details("Every model", [_models_table(result)]),
    ]
    return Section(comparison.TITLE, blocks, comparison.finding(result))


def scores(result: CompareResult) -> list[Score]:
    values = grid(result["divergence"][-1])
    (head, most), format_ = highest_of(values), fitting_format(values)
    return [
        Score("Divergence of the last model, mean of all heads", values.mean(), format_),
        Score("Divergence of the last model, highest head", most, format_, detail=head),
    ]


def _divergence_table(result: CompareResult) -> Table:
    values, band = grid(result["divergence"][-1]), result["divergence_intervals"][-1]
    places = falling(values)[: common.MOST_LISTED // 2]
    cells = [Estimate(values[at], ends(band, *at)) for at in places]
    return Table(
        [head_column(places), Column("Divergence", cells, fitting_format(values))],
        f"The heads that moved most. {wording.INTERVALS} compare.csv has every head.",
        "compare",
    )


def _changes(result: CompareResult, changes: Sequence[HeadChange]) -> Iterator[Block]:
    if not changes:
        return
    firsts = [
        Estimate(entry(one.score["first"], *one.place), format=one.score["format"])
        for one in changes
    ]
    cells = [(one.last, one.place, one.score["format"]) for one in changes]
    yield Table(
        [
            head_column([one.place for one in changes]),
            Column("What changed most", [one.name for one in changes]),
            Column("In the first", firsts, ""),
            *change_columns("Change in the last", cells),
        ],
        "The heads with the largest change in a share of attention or an accuracy. Being the"
        f" largest of many, these overstate the truth on a small corpus. {common.TESTS} over all"
        " heads and scores. compare_scores.csv has every change.",
        "compare_changes",
    )
    by_score = list({id(one.score): one for one in changes}.values())[:4]
    panels = [
        Heat(one.short_name[0].upper() + one.short_name[1:], one.last["change"], one.last["q"])
        for one in by_score
    ]
    yield Figure(
        "compare_changes",
        lambda: draw_heat(panels, "Change (points)", signed=True, shares=True),
        "The scores that changed most, in every head",
        f"The last model less the first. {common.DOTS}",
    )


def _models_table(result: CompareResult) -> Table:
    divergences = [grid(values) for values in result["divergence"]]
    tests = (
        [score["later"][at]["q"] for score in result["scores"]] for at in range(len(divergences))
    )
    changed = [count_significant([q for q in each if q]) if any(each) else None for each in tests]
    means, format_ = [values.mean() for values in divergences], fitting_format(grid(divergences))
    return Table(
        [
            Column("Model", result["models"]),
            Column("Mean divergence", [None, *means], format_),
            Column("Highest head", [None, *(Head(highest_of(one)[0]) for one in divergences)]),
            Column("Scores that differ", [None, *changed], ","),
            Column("Revision", [revision and revision[:12] for revision in result["revisions"]]),
            Column("Weights, SHA-256", [digest[:12] for digest in result["weights_sha256"]]),
        ],
        name="compare_models",
    )


def _curves(result: CompareResult, changes: Sequence[HeadChange]) -> Iterator[Block]:
    if len(result["models"]) < 3:
        return
    yield Figure(
        "compare_layers",
        lambda: _draw_layers(result),
        "When each layer moved",
        "The mean divergence of each layer's heads from the first model's.",
    )
    if changes:
        yield Figure(
            "compare_curves",
            lambda: _draw_changes(result, changes[:_CURVES]),
            "The largest changes, model by model",
            "Bands are the 95% intervals of the change from the first model.",
        )
    if best := _best_parsers(result):
        yield Figure(
            "compare_syntax",
            lambda: _draw_parsers(result, best),
            "The best head for the commonest relations, model by model",
            "Each model's own best head, in its better direction.",
        )


def _model_axis(axes: Axes, result: CompareResult, *, named: bool) -> Sequence[int]:
    """Steps, if the names give them. Returns each model's place."""
    if steps := comparison.steps_of(result["models"]):
        # Checkpoints are often saved ever more seldom.
        if steps[-1] > 10 * np.median(steps):
            axes.set_xscale("symlog", linthresh=steps[0] or steps[1])
        else:
            axes.locator_params("x", nbins=6)
        axes.set_xlabel("Step")
        return steps
    places = range(1, len(result["models"]) + 1)
    if named:
        names = [fitted(name, 1.6, 8) for name in short_names(result["models"])]
        axes.set_xticks(places, names, rotation=35, ha="right", rotation_mode="anchor", size=8)
    else:
        axes.set(xlabel="Model", xticks=places[:: 1 + (len(places) - 1) // 7])
    return places


def _draw_layers(result: CompareResult) -> Canvas:
    figure, layers = new_figure(5.4, 3.4), result["layers"]
    axes = figure.subplots()
    x, colours = _model_axis(axes, result, named=True), Normalize(1, max(layers, 2))
    # Without its brightest yellow, in which a line fades on white.
    scale = ListedColormap(colormaps[palette.ORDERED](np.linspace(0, 0.88, 64)))
    by_layer = np.vstack([np.zeros(layers), grid(result["divergence"]).mean(axis=2)])
    for layer, curve in enumerate(by_layer.T, 1):
        axes.plot(x, curve, marker="o", ms=2.5, color=scale(colours(layer)))
    ticks = range(1, layers + 1, 1 + (layers - 1) // 8)
    figure.colorbar(ScalarMappable(colours, scale), ax=axes, label="Layer", ticks=ticks)
    axes.set(ylim=(0, None), ylabel=_DIVERGENCE)
    axes.grid(axis="y")
    return figure


def _by_model(score: ComparedScore) -> Float[np.ndarray, "model layer head"]:
    first = grid(score["first"])
    return np.stack([first, *(first + grid(one["change"]) for one in score["later"])])


def _draw_changes(result: CompareResult, changes: Sequence[HeadChange]) -> Canvas:
    columns = min(len(changes), 2)
    rows = -(-len(changes) // columns)
    figure = new_figure(WIDE, 1.9 * rows)
    for number, one in enumerate(changes, 1):
        axes = figure.add_subplot(rows, columns, number)
        x, values = _model_axis(axes, result, named=False), _by_model(one.score)[:, *one.place]
        axes.plot(x, values, marker="o", ms=3)
        if one.last["interval"]:
            bounds = [(0, 0), *(ends(its["interval"], *one.place) for its in one.score["later"])]
            axes.fill_between(x, *(values[0] + grid(bounds).T), alpha=0.15, lw=0)
        title = f"{head_name(*one.place)}: {one.short_name}"
        axes.set_title(fitted(title, WIDE / columns - 0.5, 8), size=8)
        percent_axis(axes.yaxis)
        axes.grid(axis="y")
    return figure


def _best_parsers(result: CompareResult) -> dict[str, Float[np.ndarray, " model"]]:
    best: dict[str, np.ndarray] = {}
    for score in result["scores"]:
        if score["analysis"] == "syntax" and not score["rare"]:
            highest = _by_model(score).max(axis=(1, 2))
            best[score["name"]] = np.maximum(best.get(score["name"], 0), highest)
    return dict(list(best.items())[: len(palette.SERIES)])


def _draw_parsers(result: CompareResult, best: dict[str, Float[np.ndarray, " model"]]) -> Canvas:
    figure = new_figure(5.4, 3.4)
    axes = figure.subplots()
    x = _model_axis(axes, result, named=True)
    for curve, marker in zip(best.values(), palette.MARKERS, strict=False):
        axes.plot(x, curve, marker=marker, ms=3.5)
    axes.set(ylim=(0, 1), ylabel="Accuracy")
    percent_axis(axes.yaxis)
    axes.grid(axis="y")
    figure.legend(axes.lines, [fitted(name, 1, 8.5) for name in best], loc="outside right upper")
    return figure
