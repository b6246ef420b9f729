"""The commands that train and use probes of treebanks."""

import sys
from typing import TYPE_CHECKING, Any

from bert_attn_jax.cli.command import command, print_table, printable
from bert_attn_jax.settings import probes

# The results need NumPy, which --help must not wait for.
if TYPE_CHECKING:
    from bert_attn_jax.results.probes import (
        AttentionProbes,
        EdgeProbes,
        LabelProbes,
        Metric,
        ScoredProbes,
        StructuralProbes,
        Summary,
    )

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
    from bert_attn_jax.results.probes import by_system, scored_sets

    columns = {title: key for title, key in _COLUMNS.items() if key[0] in result["best"]}
    seeds = len({entry["seed"] for entry in result["probes"]})
    for split in scored_sets(result):
        print(f"\nOn {printable(split)}" + (f", the mean of {seeds} seeds:" if seeds > 1 else ":"))
        rows = [
            (*system, *(_with_spread(scores[key]) for key in columns.values()))
            for system, scores in by_system(result, split).items()
        ]
        print_table(("", "layer", "rank", *columns), rows)
    print(
        "\nIn brackets: "
        + ("the seeds' range; for the chain, " * (seeds > 1))
        + "the 95% interval."
    )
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
    scores = (map(_with_spread, column) for column in columns.values())
    print_table(("probe", *map(printable, columns)), zip(names, *scores, strict=True))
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
    from bert_attn_jax.results.probes import edge_baselines, scored_sets, summary

    titles = {
        "binary": "edge or not",
        "multiclass": f"which of {len(result['relations'])} relations",
    }
    sets = scored_sets(result)
    rows = [
        (
            titles[one["name"]],
            *(_with_spread(summary([one], s, "accuracy")) for s in sets),
            *edge_baselines(one),
        )
        for one in result["probes"]
    ]
    header = ("accuracy", *map(printable, sets), "scikit-learn, dev", "commonest class, dev")
    print()
    print_table((*header, *["word order, dev"] * result.get("causal", False)), rows)
    _print_where(settings, "edge_probe")


@command(
    probes.ProbeLabelsSettings,
    summary="Train classifiers of tags on hidden states, with selectivity and code length.",
    example="bert-attn probe_labels --train=train.conllu --dev=dev.conllu --labels=upos,Tense"
    " --output_dir=out",
)
def probe_labels(result: "LabelProbes", settings: probes.ProbeLabelsSettings) -> None:
    for label in result["labels"]:
        entries = [one for one in result["probes"] + result["baselines"] if one["label"] == label]
        _print_scores(result, f"{label} on", entries)
    _print_where(settings, "label_probe")


@command(
    probes.ScoreProbeSettings,
    summary="Score saved probes on new treebanks, with no training.",
    example="bert-attn score_probe out --test=french=fr.conllu,german=de.conllu --output_dir=new",
    positional=("probe",),
)
def score_probe(result: "ScoredProbes", settings: probes.ScoreProbeSettings) -> None:
    entries = result["probes"] + result["baselines"]
    for task in dict.fromkeys(entry["task"] for entry in entries):
        _print_scores(result, f"{task} on", [entry for entry in entries if entry["task"] == task])
    files = "probe_scores.json, probe_scores.csv" + ", report.html" * settings.report
    print(f"\nIn {printable(str(settings.output_dir))}: {files}")


def _with_spread(summary: "Summary") -> str | None:
    from bert_attn_jax.results.wording import interval_text

    score, low, high = summary
    if score is None:
        return None
    return f"{score:.3f}" + (
        "" if low is None or high is None else f" ({interval_text([low, high])})"
    )


def _print_scores(result: "LabelProbes | ScoredProbes", title: str, entries: list[Any]) -> None:
    """The first metric has its interval. Compression is of the training set, so it stands once."""
    from bert_attn_jax.results.probes import interval_on, scored_sets, scores_on
    from bert_attn_jax.results.wording import interval_text

    for place, name in enumerate(scored_sets(result)):
        first, *others = scores_on(entries[0], name)
        has_code = place == 0 and "code" in entries[0]
        print(printable(f"\n{title} {name}:"))
        rows = [
            [
                *(entry.get("name", "probe"), entry["layer"], scores_on(entry, name)[first]),
                interval_text(interval_on(entry, name, first)),
                *map(scores_on(entry, name).get, others),
                *[entry.get("code", {}).get("compression")] * has_code,
            ]
            for entry in entries
        ]
        header = ("", "layer", first, "95% interval", *others, *["compression"] * has_code)
        print_table([column.replace("_", " ") for column in header], rows)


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
