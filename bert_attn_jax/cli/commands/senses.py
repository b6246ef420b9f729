from typing import Any

from bert_attn_jax.cli.command import Command, print_table
from bert_attn_jax.settings.senses import SensesSettings


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.pipelines.senses import senses

    result = senses(**arguments)
    print_table(("layer", "F1"), enumerate(result["f1_by_layer"]))
    print()
    parts = [{"name": "all", **result}, *result["by_data_set"], *result["by_pos"]]
    keys = ("name", "instances", "fallbacks", "first_sense_f1", "f1")
    print_table(
        ("", "words", "no centroid", "first sense", f"layer {result['layer']}"),
        ([part[key] for key in keys] for part in parts),
    )


COMMAND = Command(
    summary="Tell word senses apart by their nearest centroid, at every layer.",
    example="bert-attn senses --train=semcor --test=ALL.data.xml --gold=ALL.gold.key.txt"
    " --sense_index=index.sense --output_dir=out",
    settings=SensesSettings,
    run=_run,
    shards=True,
)
