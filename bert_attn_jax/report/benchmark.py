"""The benchmark's plot: a panel for each case that has something to compare."""

import textwrap
from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from bert_attn_jax.report import palette
from bert_attn_jax.report.drawing import WIDE, new_figure, printable, render

_COLUMNS = 2


def figure_files(result: Mapping[str, Any]) -> dict[str, bytes]:
    """By format; nothing if no case was measured."""
    cases = list(result["cases"].values())
    shown = [case for case in cases if len(case["contenders"]) > 1] or cases

    def draw() -> Canvas:
        rows = -(-len(shown) // _COLUMNS)
        figure = new_figure(WIDE * 1.2, 0.5 + 1.55 * rows)
        for place, case in enumerate(shown, 1):
            _panel(figure.add_subplot(rows, min(_COLUMNS, len(shown)), place), case)
        device, host = result["device"], result["host"]
        hardware = f"{device['count']} × {device['kind']}"
        if device["platform"] == "cpu":
            hardware = f"{host['cores']} cores of {host['processor']}"
        model, repeats = printable(result["model"]["name"], 50), result["settings"]["repeats"]
        figure.suptitle(f"{model} on {hardware}: median and range of {repeats} runs", fontsize=10)
        return figure

    return render(draw) if shown else {}


def _panel(axes: Axes, case: Mapping[str, Any]) -> None:
    unit = next(iter(case["contenders"].values()))["unit"]
    rates = {name: one["rate"] for name, one in case["contenders"].items() if one["unit"] == unit}
    for place, (name, rate) in enumerate(rates.items()):
        is_peer = name.startswith(("PyTorch", "ONNX Runtime"))
        axes.barh(place, rate["median"], 0.65, color=palette.GREY if is_peer else palette.BLUE)
        axes.hlines(place, rate["low"], rate["high"], color=palette.INK, linewidth=1)
        label = f"{rate['median']:,.{0 if rate['median'] >= 10 else 2}f}"
        axes.annotate(label, (rate["high"], place), (4, -3), textcoords="offset points", size=8)
    axes.set_yticks(range(len(rates)), list(rates))
    axes.set_ylim(len(rates) - 0.5, -0.5)
    axes.set_xlim(0, 1.25 * max(rate["high"] for rate in rates.values()))
    axes.set_xlabel(f"{unit.capitalize()} a second")
    axes.set_title(textwrap.fill(case["title"], 40), fontsize=9)
