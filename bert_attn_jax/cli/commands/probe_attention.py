from typing import Any

from bert_attn_jax.cli.command import Command, print_table
from bert_attn_jax.cli.probe_tables import print_where, scored_splits
from bert_attn_jax.settings.probe_attention import ProbeAttentionSettings


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.pipelines.probe_attention import probe_attention

    result = probe_attention(**arguments)
    columns = {
        f"{split} {title}": (split, key)
        for split in scored_splits(result)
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
    print_where(arguments, "attention_probe")


COMMAND = Command(
    summary="Train parsers on attention maps, as in Clark et al.'s Table 3.",
    example="bert-attn probe_attention --train=train.conllu --dev=dev.conllu"
    " --word_vectors=glove.6B.100d.txt --output_dir=out",
    settings=ProbeAttentionSettings,
    run=_run,
)
