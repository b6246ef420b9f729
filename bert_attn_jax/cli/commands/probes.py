"""The commands that train and use probes of treebanks."""

import sys
from typing import TYPE_CHECKING

from bert_attn_jax.cli.command import command, print_table, printable
from bert_attn_jax.settings import probes

# The results need NumPy, which --help must not wait for.
if TYPE_CHECKING:
    from bert_attn_jax.results.probes import AttentionProbes, EdgeProbes, Metric, StructuralProbes

_COLUMNS: "dict[str, tuple[probes.Task, Metric]]" = {
    "UUAS": ("distance", "uuas"),
    "distance ρ": ("distance", "spearman"),
    "root": ("depth", "root_accuracy"),
    "depth ρ": ("depth", "spearman"),
}


@command(
    probes.ProbeStructureSettings,
    summary="Train distance and depth probes on hidden states. A whole sweep is one run.",
    example="bert-attn probe_structure --train=train.conllu --dev=dev.conllu --layers=6-8"
    " --ranks=32,128 --output_dir=out",
)
def probe_structure(result: "StructuralProbes", settings: probes.ProbeStructureSettings) -> None:
    from bert_attn_jax.results.probes import by_system, scored_splits, spread

    columns = {title: key for title, key in _COLUMNS.items() if key[0] in result["best"]}
    seeds = len({entry["seed"] for entry in result["probes"]})
    for split in scored_splits(result):
        print(f"\nOn {split}" + (f", the mean of {seeds} seeds:" if seeds > 1 else ":"))
        rows = [
            (*system, *(spread(scores[key])[0] for key in columns.values()))
            for system, scores in by_system(result, split).items()
        ]
        print_table(("", "layer", "rank", *columns), rows)
    _print_where(settings, "structural_probe")


@command(
    probes.ProbeAttentionSettings,
    summary="Train parsers on attention maps, as in Clark et al.'s Table 3.",
    example="bert-attn probe_attention --train=train.conllu --dev=dev.conllu"
    " --word_vectors=glove.6B.100d.txt --output_dir=out",
)
def probe_attention(result: "AttentionProbes", settings: probes.ProbeAttentionSettings) -> None:
    from bert_attn_jax.results.probes import attachment_columns

    columns = attachment_columns(result)
    print()
    names = [entry["name"] for entry in result["probes"]]
    print_table(("probe", *columns), zip(names, *columns.values(), strict=True))
    print()
    for entry in result["probes"]:
        if heads := [one["head"] for one in entry.get("heads", [])[:5] if one["uas_drop"] > 0]:
            print(f"{entry['name']} relies most on heads {', '.join(heads)}.")
    if result["word_vectors"]["source"] != "file":
        print(
            "Word vectors are the model's own embeddings; --word_vectors reads GloVe or word2vec."
        )
    _print_where(settings, "attention_probe")


@command(
    probes.ProbeEdgesSettings,
    summary="Classify word pairs by their attention: edge, and relation.",
    example="bert-attn probe_edges --train=train.conllu --dev=dev.conllu --output_dir=out",
)
def probe_edges(result: "EdgeProbes", settings: probes.ProbeEdgesSettings) -> None:
    from bert_attn_jax.results.probes import accuracies, scored_splits

    titles = {
        "binary": "edge or not",
        "multiclass": f"which of {len(result['relations'])} relations",
    }
    rows = [(titles[probe["name"]], *accuracies(result, probe)) for probe in result["probes"]]
    header = ("accuracy", *scored_splits(result), "scikit-learn, dev", "commonest class, dev")
    print()
    print_table((*header, *["word order, dev"] * result.get("causal", False)), rows)
    _print_where(settings, "edge_probe")


def _parse(settings: probes.ParseSettings) -> None:
    from bert_attn_jax.pipelines.parse import parse_each

    def show(conllu: str) -> None:
        # A pipe gets the words as they are.
        shown = "\t".join(map(printable, conllu.split("\t"))) if sys.stdout.isatty() else conllu
        print(shown, end="")

    parse_each(settings, lambda one: None if settings.output_dir else show(one.conllu()))


@command(
    probes.ParseSettings,
    summary="Parse new sentences with a saved probe, into CoNLL-U.",
    example="bert-attn parse out/probes/distance-layer7-rank128-seed0.safetensors"
    ' "The chef who ran to the store was out of food."',
    positional=("probe", "text"),
    pipeline=_parse,
)
def parse(result: None, settings: probes.ParseSettings) -> None:
    from bert_attn_jax.pipelines.parse import PARSED

    if settings.output_dir:
        print(f"In {settings.output_dir}: {PARSED}")


def _print_where(settings: probes.ProbeSettings, name: str) -> None:
    files = f"{name}.json, {name}.csv{', report.html' * settings.report}, and probes/"
    print(f"\nIn {printable(str(settings.output_dir))}: {files}")
