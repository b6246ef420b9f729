"""What the sections on treebank probes share: their data, and their learning curves."""

import math
from collections.abc import Mapping

from matplotlib.ticker import MaxNLocator

from bert_attn_jax.report import palette
from bert_attn_jax.report.blocks import Block, Figure, Note
from bert_attn_jax.report.drawing import WIDE, Canvas, new_figure
from bert_attn_jax.results.probes import LearningCurve, ProbeResult, scored_sets
from bert_attn_jax.results.wording import counted

_STOPS_TRAINING = "decided which epoch of each was kept, so dev scores lean slightly high"


def about_data(result: ProbeResult, role_of_dev: str = _STOPS_TRAINING) -> list[Block]:
    data = result["data"]
    sizes = {split: counted(part["sentences"], "sentence") for split, part in data.items()}
    test = f" The {sizes['test']} of test played no part in training." if "test" in data else ""
    if named := [f"{name} ({data[name]['sentences']:,})" for name in list(data)[3:]]:
        test += f" They are those of {', '.join(named)}."
    blocks: list[Block] = [
        f"The probes learned from {sizes['train']}. The {sizes['dev']} of dev {role_of_dev}.{test}"
    ]
    for split in scored_sets(result):
        if data[split]["also_in_train"] > data[split]["sentences"] / 4:
            blocks.append(
                Note(
                    f"{data[split]['also_in_train']:,} of the {sizes[split]} of {split} are also"
                    " in the training data, so its scores are too high."
                )
            )
    return blocks


def learning_curves(name: str, histories: Mapping[str, LearningCurve]) -> Figure:
    return Figure(
        f"{name}_curves",
        lambda: _draw_curves(histories),
        "Learning curves",
        "The loss during each epoch of training, and on dev after it. The ring marks the epoch"
        " whose parameters were kept.",
    )


def _draw_curves(histories: Mapping[str, LearningCurve]) -> Canvas:
    rows, columns = math.ceil(len(histories) / 2), min(len(histories), 2)
    figure = new_figure(min(WIDE, 3.4 * columns), 0.3 + 2.1 * rows)
    panels = [figure.add_subplot(rows, columns, n + 1) for n in range(len(histories))]
    for axes, (title, history) in zip(panels, histories.items(), strict=True):
        epochs, best = range(1, len(history["dev_loss"]) + 1), history["best_epoch"]
        axes.plot(epochs, history["train_loss"], ".--", color=palette.MUTED, label="Train", lw=1)
        axes.plot(epochs, history["dev_loss"], ".-", color=palette.BLUE, label="Dev")
        axes.plot(best, history["dev_loss"][best - 1], "o", ms=8, mfc="none", color=palette.INK)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.set(title=title, xlabel="Epoch")
        axes.grid(axis="y")
    for axes in panels[::columns]:
        axes.set_ylabel("Loss")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper left", ncols=2)
    return figure
