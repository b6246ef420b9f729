from typing import Any

from bert_attn_jax.cli.command import Command, print_table
from bert_attn_jax.cli.probe_tables import print_where, scored_splits
from bert_attn_jax.settings.probe_edges import ProbeEdgesSettings


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.pipelines.probe_edges import probe_edges

    result = probe_edges(**arguments)
    splits = scored_splits(result)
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
    print_where(arguments, "edge_probe")


COMMAND = Command(
    summary="Classify word pairs by their attention: edge, and relation.",
    example="bert-attn probe_edges --train=train.conllu --dev=dev.conllu --output_dir=out",
    settings=ProbeEdgesSettings,
    run=_run,
)
