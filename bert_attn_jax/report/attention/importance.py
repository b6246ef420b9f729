"""The section for importance.json, with Clark et al.'s figure 3."""

import numpy as np

from bert_attn_jax.report import blocks
from bert_attn_jax.report.attention.surface import LOOKS
from bert_attn_jax.report.drawing import Canvas, layer_axis, new_figure
from bert_attn_jax.report.results import Results
from bert_attn_jax.results import wording
from bert_attn_jax.results.attention import ImportanceResult
from bert_attn_jax.results.common import ends
from bert_attn_jax.results.statistics import fitting_format, grid
from bert_attn_jax.results.wording import counted

_GENERAL_NAMES = {
    "sep": "the separator",
    "punctuation": "periods and commas",
    "cls": "the first token",
    "other": "other tokens",
}


def section(result: ImportanceResult, results: Results) -> blocks.Section:
    curves = _curves(result)
    resting = "cls" if result.get("causal") else "sep"
    name = _names(result)[resting]
    finding = "The inputs gave too few tokens to compare the gradients."
    if {resting, "other"} <= curves.keys():
        slight = (np.flatnonzero(curves[resting] < curves["other"] / 2) + 1).tolist()
        finding = (
            f"Attention to {name} matters less than half as much as attention to ordinary tokens"
            f" {wording.in_layers(slight)}."
            if slight
            else f"In every layer, attention to {name} matters at least half as much as attention"
            " to ordinary tokens."
        )
    inputs = counted(result["inputs"], "input")
    task = (
        f"the model predicted {counted(result['predicted_pieces'], 'token')} in {inputs}, each from"
        " those before it"
        if result.get("causal")
        else f"{counted(result['masked_pieces'], 'token')} in {inputs} were chosen for the model to"
        " predict, most of them masked"
    )
    introduction = (
        f"Heavy attention to a token need not mean that the model uses it. To test that, {task}."
        " The gradient of its loss says how much a small change in an attention weight would change"
        " those predictions."
    )
    if result.get("causal") or "attention_windows" in result:
        introduction += " Only pairs of tokens that may attend are counted."
    if not curves:
        return blocks.Section("Which attention matters", [introduction, finding], finding)
    figure = blocks.Figure(
        "figure3_importance",
        lambda: _draw(result),
        f"Figure 3. How much the {wording.loss_name(result)} depends on attention",
        "The mean size of the gradient, by layer and by the token attended to. Where a line is low,"
        " attending a little more or less to that kind of token hardly changes the predictions."
        f" Bands, where the corpus is large enough for them, are 95% intervals. {finding}",
    )
    numbers = blocks.Details("The figure's numbers", [_table(result)])
    return blocks.Section("Which attention matters", [introduction, figure, numbers], finding)


def scores(result: ImportanceResult) -> list[blocks.Score]:
    names = _names(result) if result.get("causal") else _GENERAL_NAMES
    return [
        blocks.Score(
            *(f"Gradient for {names[name]}, mean", curve.mean(), fitting_format(curve)),
            statistic=("importance", name, ""),
        )
        for name, curve in _curves(result).items()
    ]


def _curves(result: ImportanceResult) -> dict[str, np.ndarray]:
    return {name: grid(values) for name, values in result["by_layer"].items() if values}


def _names(result: ImportanceResult) -> dict[str, str]:
    return {**_GENERAL_NAMES, **wording.targets(result)}


def _draw(result: ImportanceResult) -> Canvas:
    figure = new_figure(5.4, 3.0)
    axes = figure.subplots()
    layers = np.arange(1, result["layers"] + 1)
    for name, curve in _curves(result).items():
        colour, marker = LOOKS[name]
        axes.plot(layers, curve, color=colour, marker=marker, label=_names(result)[name])
        if band := result["intervals"].get(name):
            low, high = grid(ends(band))
            axes.fill_between(layers, low, high, color=colour, alpha=0.15, lw=0)
    layer_axis(axes, 1, result["layers"])
    axes.set(ylim=(0, None), ylabel="Mean |∂ loss / ∂ attention|")
    axes.grid(axis="y")
    figure.legend(loc="outside upper right", ncols=4, columnspacing=1.2, handletextpad=0.5)
    return figure


def _table(result: ImportanceResult) -> blocks.Table:
    curves = _curves(result)
    format_ = fitting_format(np.array(list(curves.values())) / 10)
    columns = [blocks.Column("Layer", range(1, result["layers"] + 1), "d")]
    for name, curve in curves.items():
        band = result["intervals"].get(name)
        cells = [blocks.Estimate(value, ends(band, layer)) for layer, value in enumerate(curve)]
        columns.append(blocks.Column(f"To {_names(result)[name]}", cells, format_))
    return blocks.Table(columns, wording.INTERVALS, "importance")
