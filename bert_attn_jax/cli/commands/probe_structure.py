from collections import defaultdict
from statistics import fmean
from typing import Any

from bert_attn_jax.cli.command import Command, print_table
from bert_attn_jax.cli.probe_tables import print_where, scored_splits
from bert_attn_jax.settings.probe_structure import ProbeStructureSettings

_COLUMNS = {
    "UUAS": ("distance", "uuas"),
    "distance ρ": ("distance", "spearman"),
    "root": ("depth", "root_accuracy"),
    "depth ρ": ("depth", "spearman"),
}


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.pipelines.probe_structure import probe_structure

    result = probe_structure(**arguments)
    groups = defaultdict(list)
    for entry in result["probes"] + result["baselines"]:
        groups[entry.get("name", "probe"), entry["layer"], entry["rank"]].append(entry)
    columns = {title: key for title, key in _COLUMNS.items() if key[0] in result["best"]}

    def mean(entries: list[Any], split: str, task: str, metric: str) -> float | None:
        values = [entry[split][metric] for entry in entries if entry["task"] == task]
        return None if None in values else fmean(values)

    seeds = len({entry["seed"] for entry in result["probes"]})
    for split in scored_splits(result):
        print(f"\nOn {split}" + (f", the mean of {seeds} seeds:" if seeds > 1 else ":"))
        rows = [
            (*key, *(mean(entries, split, *column) for column in columns.values()))
            for key, entries in groups.items()
        ]
        print_table(("", "layer", "rank", *columns), rows)
    print_where(arguments, "structural_probe")


COMMAND = Command(
    summary="Train distance and depth probes on hidden states. A whole sweep is one run.",
    example="bert-attn probe_structure --train=train.conllu --dev=dev.conllu --layers=6-8"
    " --ranks=32,128 --output_dir=out",
    settings=ProbeStructureSettings,
    run=_run,
)
