"""The section for ablation.json."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from bert_attn_jax.numbering import head_name
from bert_attn_jax.report import palette
from bert_attn_jax.report.blocks import (
    Block,
    Change,
    Column,
    Details,
    Figure,
    Heading,
    Note,
    Score,
    Section,
    Table,
)
from bert_attn_jax.report.drawing import NARROW, WIDE, Canvas, fitted, new_figure, percent_axis
from bert_attn_jax.report.experiments import common
from bert_attn_jax.report.experiments.common import Heat, change_columns, draw_heat, head_column
from bert_attn_jax.report.results import Results
from bert_attn_jax.results import ablation, wording
from bert_attn_jax.results.ablation import LOSSES, AblationResult, ByRelation, RemovedSet
from bert_attn_jax.results.common import Nested, Tested, ends, entry
from bert_attn_jax.results.comparison import COMPARE, CompareResult, short_names
from bert_attn_jax.results.statistics import correlation, falling, fitting_format, grid
from bert_attn_jax.results.wording import counted, number

_NAMED_POINTS = 4
_MOST_PLOTTED = 20
_CHANGE = "Change in loss (nats)"


def section(result: AblationResult, results: Results) -> Section:
    loss, is_measured = LOSSES[result["loss_kind"]], result["method"] != "gradient"
    introduction = (
        f"On {counted(result['inputs'], 'input')}, the intact model's {loss} is"
        f" {result['loss']:.3f} nats. Each head's output was then {ablation.treatment(result)}"
        f"{'' if is_measured else ', by the estimate of one backward pass'}. A head whose removal"
        " costs nothing may still be used: others may make up for it."
    )
    blocks: list[Block] = [introduction]
    if result["loss_kind"] == "own_predictions":
        text = (
            "There were no labels, so the intact model's prediction counts as right. A rise then"
            " means that the model doubts or changes its answer, not that the answer is worse."
        )
        blocks.append(Note(text))
    blocks += [] if is_measured else [Note(ablation.ESTIMATE)]
    title = f"{'Change' if is_measured else 'Estimated change'} in the {loss}"
    q = result["q"] if is_measured else None
    heat = Heat(f"Each head {ablation.treatment(result)}", result["change"], q)
    colours = "Orange is a rise in the loss, and purple a fall."
    blocks += [
        Figure(
            "ablation_heads",
            lambda: draw_heat([heat], _CHANGE, signed=True),
            title,
            f"{colours} {common.DOTS}" if q else colours,
        ),
        _heads_table(result),
        *_gradient(result),
        *_against_divergence(result, results.get(COMPARE)),
        *_named_set(result),
        *_by_relation(result),
        *_pruning(result),
    ]
    finding = " ".join(filter(None, [ablation.finding(result), ablation.set_finding(result)]))
    return Section(ablation.TITLE, blocks, finding)


def scores(result: AblationResult) -> list[Score]:
    loss, top = LOSSES[result["loss_kind"]], ablation.most_needed(result)[0]
    how, format_ = ablation.treatment(result), ablation.change_format(result)
    name = "estimate" if result["method"] == "gradient" else "change"
    intact = ablation.key_of(result, ablation.INTACT)
    found = [
        Score(f"Intact {loss}", result["loss"], ".3f", statistic=intact),
        Score(
            f"Largest {name} in the {loss}, with a head {how}",
            *(entry(result["change"], *top), format_),
            *(ends(result["interval"], *top), head_name(*top)),
            statistic=ablation.key_of(result, name),
            head=top,
        ),
    ]
    if named := result["removed"]:
        label = f"Change in the {loss}, with {', '.join(named['heads'])} {how}"
        key = ablation.key_of(result, ablation.NAMED_SET)
        found.append(Score(label, named["change"], format_, ends(named["interval"]), statistic=key))
    return found


def _heads_table(result: AblationResult) -> Table:
    places, gradient = ablation.most_needed(result)[: common.MOST_LISTED], result["gradient"]
    format_, is_measured = ablation.change_format(result), result["method"] != "gradient"
    title = "Change in loss" if is_measured else "Estimated change"
    columns = [
        head_column(places),
        *change_columns(title, [(result, at, format_) for at in places]),
    ]
    if is_measured:
        estimates = [Change(entry(gradient["change"], *at), format_) for at in places]
        columns.append(Column("Gradient's estimate", estimates, ""))
    importance = [entry(gradient["importance"], *at) for at in places]
    columns.append(Column("Importance", importance, fitting_format(grid(importance))))
    return Table(
        columns,
        f"The heads that matter most. {common.TESTS} over all heads. Importance is the mean size"
        " of each input's own estimate. ablation.csv has every head.",
        "ablation",
    )


def _gradient(result: AblationResult) -> Iterator[Block]:
    def draw() -> Canvas:
        figure = _scatter(result["gradient"]["change"], result["change"], "Gradient's estimate")
        figure.axes[0].axline((0, 0), slope=1, color=palette.GREY, lw=0.8, ls="--", zorder=0)
        return figure

    if agreement := ablation.agreement(result):
        caption = f"Each point is a head. On the dashed line, the two are equal. {agreement}"
        yield Figure("ablation_gradient", draw, "How good the one-pass estimate is", caption)


def _against_divergence(result: AblationResult, compared: CompareResult | None) -> Iterator[Block]:
    if not compared or result["weights_sha256"] not in compared["weights_sha256"][1:]:
        return
    place = compared["weights_sha256"].index(result["weights_sha256"], 1)
    moved, first = compared["divergence"][place - 1], short_names(compared["models"])[0]
    if (rho := correlation(grid(moved), grid(result["change"]), of_ranks=True)) is not None:
        yield Figure(
            "ablation_divergence",
            lambda: _scatter(moved, result["change"], "Divergence from the first model (nats)"),
            "Whether the heads that changed are those that matter",
            f"Each point is a head: how far it has moved from {first}, and how much the loss rises"
            f" without it. Spearman's ρ = {number(rho, '.2f')}.",
        )


def _scatter(across: Nested, up: Nested, label: str) -> Canvas:
    figure, x, y = new_figure(NARROW, 3.3), grid(across), grid(up)
    axes = figure.subplots()
    layers = np.indices(x.shape)[0] + 1
    points = axes.scatter(x, y, c=layers, s=14, lw=0.3, edgecolors=palette.MUTED)
    figure.colorbar(points, label="Layer", ticks=range(1, len(x) + 1, 1 + (len(x) - 1) // 8))
    named: list[tuple[int, int]] = []
    for at in [*falling(y)[:_NAMED_POINTS], falling(x)[0]]:
        is_clear = (
            abs(x[at] - x[one]) > np.ptp(x) / 7 or abs(y[at] - y[one]) > np.ptp(y) / 18
            for one in named
        )
        if all(is_clear):
            named.append(at)
            name, point = head_name(*at), (x[at], y[at])
            axes.annotate(name, point, (0, 4), textcoords="offset points", ha="center", size=7.5)
    axes.margins(0.09)
    axes.set(xlabel=label, ylabel=_CHANGE)
    axes.locator_params(nbins=5)
    axes.grid()
    return figure


def _named_set(result: AblationResult) -> Iterator[Block]:
    if named := result["removed"]:
        yield from (Heading("A set of heads"), f"The set is {', '.join(named['heads'])}.")
        yield Figure(
            "ablation_set",
            lambda: _draw_set(named),
            "The named set beside random ones",
            f"{ablation.set_finding(result)}"
            + " Each random set has as many heads in each layer." * bool(named["random_sets"]),
        )


def _draw_set(named: RemovedSet) -> Canvas:
    figure, others = new_figure(5.4, 1.5), [one["change"] for one in named["random_sets"]]
    axes = figure.subplots()
    _estimate(axes, named, 0)
    spread = 1 + 0.18 * np.sin(2.4 * np.arange(len(others)))
    axes.scatter(others, spread, s=16, marker="s", color=palette.BLUE, alpha=0.7, lw=0)
    axes.set_yticks([0, 1], ["Named set", counted(len(others), "random set")])
    axes.set(ylim=(1.6, -0.6), xlabel=_CHANGE)
    axes.locator_params("x", nbins=6)
    return figure


def _estimate(axes: Axes, tested: Tested, height: float) -> None:
    if tested["interval"]:
        axes.hlines(height, *ends(tested["interval"]), color=palette.VERMILION, lw=1.3)
    axes.plot(tested["change"], height, "o", color=palette.VERMILION, label="Named set")
    axes.axvline(0, color=palette.GREY, lw=0.8, zorder=0)


def _by_relation(result: AblationResult) -> Iterator[Block]:
    if not result["relations"]:
        return
    rows = {
        name: row
        for name, row in result["relations"].items()
        if row["count"] >= result["min_count"]
    }
    yield Heading("By the masked word's relation")
    if left_out := result["without_relation"]:
        yield Note(
            f"This leaves out {left_out:,} of {counted(result['scored_pieces'], 'masked piece')}:"
            " those of inputs that have no tree, or were cut at --max_length."
        )
    if result["method"] == "gradient" and not result["removed"]:
        yield "This takes --method=zero or mean, or --remove: the gradient is of the whole loss."
        return
    if not rows:
        yield (
            f"No relation has {counted(result['min_count'], 'masked piece')}, which --min_count"
            " asks for. ablation_relations.csv has them all."
        )
        return
    columns = [
        Column("Relation", [wording.relation_label(name) for name in rows]),
        Column("Masked pieces", [row["count"] for row in rows.values()], ","),
        Column("Intact loss", [row["loss"] for row in rows.values()], ".2f"),
    ]
    if named := [row["removed"] for row in rows.values() if row["removed"]]:
        format_ = fitting_format(grid([one["change"] for one in named]))
        random = [Change(row["random_change"], format_) for row in rows.values()]
        yield Figure(
            "ablation_relations",
            lambda: _draw_relations(dict(list(rows.items())[:_MOST_PLOTTED])),
            "What the named set does to each kind of word",
            "The change in loss on the masked pieces of words with each of the commonest relations."
            " Lines are 95% intervals.",
        )
        tests = change_columns("Named set", [(one, (), format_) for one in named])
        caption = f"{common.TESTS} over all relations."
        yield Table(
            [*columns, *tests, Column("Mean of the random sets", random, "")],
            caption,
            "ablation_set",
        )
    if alone := [row["heads"] for row in rows.values() if row["heads"]]:
        tops = [falling(grid(one["change"]))[0] for one in alone]
        format_ = fitting_format(grid([one["change"] for one in alone]))
        cells = [(one, at, format_) for one, at in zip(alone, tops, strict=True)]
        yield Table(
            [*columns, head_column(tops), *change_columns("Change in loss", cells)],
            "The head that each relation needs most. Being the largest of many, its change"
            f" overstates the truth on a small corpus, so go by q. {common.TESTS} over all"
            " relations and heads.",
            "ablation_relations",
        )


def _draw_relations(rows: dict[str, ByRelation]) -> Canvas:
    figure = new_figure(NARROW, 0.9 + 0.19 * len(rows))
    axes = figure.subplots()
    for height, row in enumerate(rows.values()):
        assert row["removed"]
        _estimate(axes, row["removed"], height)
        if (random := row["random_change"]) is not None:
            axes.plot(random, height, "s", color=palette.BLUE, ms=3, label="Mean of random sets")
    axes.set_yticks(range(len(rows)), [fitted(name, 1.1, 8.5) for name in rows])
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel=_CHANGE)
    axes.locator_params("x", nbins=5)
    handles = dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    figure.legend(handles.values(), handles, loc="outside upper right", ncols=2)
    return figure


def _pruning(result: AblationResult) -> Iterator[Block]:
    if not (steps := result["pruning"]):
        return
    caption = (
        "The least important tenth of the heads goes at each step, and the rest are scored again."
        " They are chosen on the same inputs that they are measured on. The band is the 95%"
        f" interval of the change. {ablation.pruning_finding(result) or ''}"
    )
    columns = [
        Column("Heads gone", [one["removed"] for one in steps], "d"),
        Column("Loss", [one["loss"] for one in steps], ".3f"),
        Column("Change", [common.change_at(one, (), ".3f") for one in steps], ""),
        Column("At random", [one["random_loss"] for one in steps], ".3f"),
        Column(ablation.accuracy_name(result).capitalize(), [o["accuracy"] for o in steps], ".1%"),
        Column("At random", [one["random_accuracy"] for one in steps], ".1%"),
        Column("Removed in this step", [", ".join(one["heads"]) for one in steps]),
    ]
    yield Heading("Pruning")
    yield Figure("ablation_pruning", lambda: _draw_pruning(result), "How many can go", caption)
    yield Details("The figure's numbers", [Table(columns, name="ablation_pruning")])


def _draw_pruning(result: AblationResult) -> Canvas:
    figure, steps = new_figure(WIDE, 2.8), result["pruning"]
    shares = [one["removed"] / steps[-1]["removed"] for one in steps]
    labels = {"loss": "Loss (nats)", "accuracy": ablation.accuracy_name(result).capitalize()}
    for axes, (key, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        for prefix, (colour, marker), style in zip(
            ("", "random_"), palette.PAIR, ("-", "--"), strict=True
        ):
            axes.plot(
                shares, [one.get(prefix + key) for one in steps], style, c=colour, marker=marker
            )
        axes.set(xlabel="Heads removed", ylabel=label, ylim=(0, None))
        axes.grid(axis="y")
        percent_axis(axes.xaxis)
    loss, accuracy = figure.axes
    percent_axis(accuracy.yaxis)
    accuracy.set_ylim(
        0, 1.05 * max(max(one["accuracy"], one["random_accuracy"]) for one in steps) or 1
    )
    if result["interval"]:
        low, high = result["loss"] + grid([ends(one["interval"]) for one in steps]).T
        loss.fill_between(shares, low, high, color=palette.BLUE, alpha=0.15, lw=0)
    names = ["Least important first", "In random order"]
    figure.legend(loss.lines, names, loc="outside upper left", ncols=2)
    return figure
