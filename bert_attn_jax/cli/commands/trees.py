from typing import Any

from bert_attn_jax.cli.command import Command, print_table
from bert_attn_jax.settings.trees import TreesSettings

_SHOWN_RELATIONS = 20


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.pipelines.trees import trees

    result = trees(**arguments)
    print(f"Distance from the exact embedding, over {result['sentences']:,} sentences:")
    print_table(
        ("embedding", "disparity", "relative error"),
        (
            [row["embedding"], row["disparity"]["mean"], row["relative_error"]["mean"]]
            for row in result["closeness"]
        ),
    )
    if common := sorted(result["edge_lengths"], key=lambda row: -row["edges"])[:_SHOWN_RELATIONS]:
        print()
        rows = ([row["relation"], row["edges"], row["mean"]] for row in common)
        print_table(("relation", "edges", "squared length"), sorted(rows, key=lambda row: row[2]))
    print()
    rows = ([f"{row['power']:g}", row["trees"], row["share"]] for row in result["powers"])
    print_table(("power", "trees that embed", "share"), rows)


COMMAND = Command(
    summary="Draw a model's parse trees beside their exact embeddings.",
    example="bert-attn trees --input=dev.conllu"
    " --probe=structure/probes/distance-layer7-rank128-seed0.safetensors --output_dir=out",
    settings=TreesSettings,
    run=_run,
)
