"""The commands that train and use probes of treebanks."""

import sys
from collections import defaultdict
from statistics import fmean
from typing import Any

from bert_attn_jax.cli.command import command, print_table, printable
from bert_attn_jax.settings.probes import (
    ParseSettings,
    ProbeAttentionSettings,
    ProbeEdgesSettings,
    ProbeSettings,
    ProbeStructureSettings,
)

_COLUMNS = {
    "UUAS": ("distance", "uuas"),
    "distance ρ": ("distance", "spearman"),
    "root": ("depth", "root_accuracy"),
    "depth ρ": ("depth", "spearman"),
}


@command(
    ProbeStructureSettings,
    summary="Train distance and depth probes on hidden states. A whole sweep is one run.",
    example="bert-attn probe_structure --train=train.conllu --dev=dev.conllu --layers=6-8"
    " --ranks=32,128 --output_dir=out",
)
def probe_structure(result: Any, settings: ProbeStructureSettings) -> None:
    groups = defaultdict(list)
    for entry in result["probes"] + result["baselines"]:
        groups[entry.get("name", "probe"), entry["layer"], entry["rank"]].append(entry)
    columns = {title: key for title, key in _COLUMNS.items() if key[0] in result["best"]}

    def mean(entries: list[Any], split: str, task: str, metric: str) -> float | None:
        values = [entry[split][metric] for entry in entries if entry["task"] == task]
        return None if None in values else fmean(values)

    seeds = len({entry["seed"] for entry in result["probes"]})
    for split in _scored_splits(result):
        print(f"\nOn {split}" + (f", the mean of {seeds} seeds:" if seeds > 1 else ":"))
        rows = [
            (*key, *(mean(entries, split, *column) for column in columns.values()))
            for key, entries in groups.items()
        ]
        print_table(("", "layer", "rank", *columns), rows)
    _print_where(settings, "structural_probe")


@command(
    ProbeAttentionSettings,
    summary="Train parsers on attention maps, as in Clark et al.'s Table 3.",
    example="bert-attn probe_attention --train=train.conllu --dev=dev.conllu"
    " --word_vectors=glove.6B.100d.txt --output_dir=out",
)
def probe_attention(result: Any, settings: ProbeAttentionSettings) -> None:
    columns = {
        f"{split} {title}": (split, key)
        for split in _scored_splits(result)
        for title, key in (("UAS", "uas"), ("as a tree", "tree_uas"))
    }
    rows = [
        (entry["name"], *(entry[split][key] for split, key in columns.values()))
        for entry in result["probes"]
    ]
    print()
    print_table(("probe", *columns), rows)
    print()
    for entry in result["probes"]:
        if heads := [one["head"] for one in entry.get("heads", ())[:5] if one["uas_drop"] > 0]:
            print(f"{entry['name']} relies most on heads {', '.join(heads)}.")
    if result["word_vectors"]["source"] != "file":
        print(
            "Word vectors are the model's own embeddings; --word_vectors reads GloVe or word2vec."
        )
    _print_where(settings, "attention_probe")


@command(
    ProbeEdgesSettings,
    summary="Classify word pairs by their attention: edge, and relation.",
    example="bert-attn probe_edges --train=train.conllu --dev=dev.conllu --output_dir=out",
)
def probe_edges(result: Any, settings: ProbeEdgesSettings) -> None:
    splits = _scored_splits(result)
    titles = {
        "binary": "edge or not",
        "multiclass": f"which of {len(result['relations'])} relations",
    }
    rows = [
        (
            titles[entry["name"]],
            *(entry[split]["accuracy"] for split in splits),
            entry.get("scikit_learn", {}).get("dev_accuracy"),
            entry["dev"]["majority"],
        )
        for entry in result["probes"]
    ]
    print()
    print_table(("accuracy", *splits, "scikit-learn, dev", "commonest class, dev"), rows)
    _print_where(settings, "edge_probe")


def _parse(settings: ParseSettings) -> None:
    from bert_attn_jax.pipelines.parse import parse_each

    def show(conllu: str) -> None:
        # A pipe gets the words as they are.
        shown = "\t".join(map(printable, conllu.split("\t"))) if sys.stdout.isatty() else conllu
        print(shown, end="")

    parse_each(settings, lambda one: None if settings.output_dir else show(one.conllu()))


@command(
    ParseSettings,
    summary="Parse new sentences with a saved probe, into CoNLL-U.",
    example="bert-attn parse out/probes/distance-layer7-rank128-seed0.safetensors"
    ' "The chef who ran to the store was out of food."',
    positional=("probe", "text"),
    pipeline=_parse,
)
def parse(result: None, settings: ParseSettings) -> None:
    from bert_attn_jax.pipelines.parse import PARSED

    if settings.output_dir:
        print(f"In {settings.output_dir}: {PARSED}")


def _scored_splits(result: Any) -> list[str]:
    return [split for split in result["data"] if split != "train"]


def _print_where(settings: ProbeSettings, name: str) -> None:
    files = f"{name}.json, {name}.csv{', report.html' * settings.report}, and probes/"
    print(f"\nIn {printable(str(settings.output_dir))}: {files}")
