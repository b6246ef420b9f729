"""The report's section on saved probes that were scored on new corpora."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from bert_attn_jax.report.blocks import Block, Column, Figure, Score, Section, Table
from bert_attn_jax.report.drawing import WIDE, Canvas, new_figure, printable
from bert_attn_jax.report.probes import sets
from bert_attn_jax.report.results import Results
from bert_attn_jax.results.probes import (
    METRIC_TITLES,
    ScoredProbe,
    ScoredProbes,
    interval_on,
    scored_sets,
    scores_on,
    summary,
)
from bert_attn_jax.results.wording import counted, number


def section(result: ScoredProbes, results: Results) -> Section:
    probes, names = result["probes"], scored_sets(result)
    blocks: list[Block] = [
        f"{counted(len(probes), 'saved probe')}, scored on"
        f" {counted(result['data']['test']['sentences'], 'sentence')} with no further training. A"
        " probe's file does not hold its training sentences, so nothing here checks that these"
        " are others."
    ]
    by_task = defaultdict(list)
    for entry in probes + result["baselines"]:
        by_task[entry["task"]].append(entry)
    for task, entries in by_task.items():
        stem = sets.table_name("probe_scores", task, list(by_task))
        draw = partial(_draw, entries, scored_sets(result, pooled=False))
        blocks.append(Figure(stem, draw, f"Scores of {task}", "With 95% intervals over sentences."))
        blocks.append(_table(stem, entries, names))
    blocks += sets.gains_table("probe_scores", [(p["name"], p, _main(p)) for p in probes], names)
    own = [probe for probe in probes if probe["task"] == probes[0]["task"]]
    metric = _main(own[0])
    best = max(own, key=lambda probe: probe["test"][metric] or 0)
    finding = (
        f"{METRIC_TITLES[metric]} on test is {number(best['test'][metric], '.1%')} for"
        f" {best['name']}" + f", the highest of {len(own)}" * (len(own) > 1)
    )
    return Section("Saved probes", blocks, finding + ".")


def scores(result: ScoredProbes) -> list[Score]:
    return [
        Score(
            f"{METRIC_TITLES[metric]}, {probe['name']}, {name}",
            *(score, sets.format_of(metric), interval_on(probe, name, metric)),
        )
        for probe in result["probes"]
        for name in scored_sets(result)
        for metric, score in scores_on(probe, name).items()
    ]


def _main(entry: ScoredProbe) -> str:
    return next(iter(entry["test"]))


def _table(stem: str, entries: Sequence[ScoredProbe], names: Sequence[str]) -> Table:
    columns = [Column("System", [sets.system_title(one["name"]) for one in entries])]
    columns += [
        sets.score_column(f"{METRIC_TITLES[metric]}, {name}", entries, name, metric)
        for name in names
        for metric in entries[0]["test"]
    ]
    return Table(columns, sets.INTERVALS, stem)


def _draw(entries: Sequence[ScoredProbe], names: Sequence[str]) -> Canvas:
    metrics, probes = list(entries[0]["test"]), [one for one in entries if "file" in one]
    by_layer = len({one["layer"] for one in probes}) == len(probes) > 1
    figure = new_figure(WIDE, 2.8 if by_layer else sets.systems_height(len(entries), len(names)))
    panels = figure.subplots(1, len(metrics), squeeze=False, sharey=not by_layer)[0]
    for axes, metric in zip(panels, metrics, strict=True):
        axes.set_title(f"{METRIC_TITLES[metric]}, {printable(entries[0]['task'], 16)}")
        if by_layer:
            sets.plot_layers(axes, probes, names, metric)
            continue
        rows = {
            sets.system_title(one["name"]): {name: summary([one], name, metric) for name in names}
            for one in entries
        }
        sets.plot_systems(axes, rows, metric)
    sets.add_legend(figure)
    return figure
