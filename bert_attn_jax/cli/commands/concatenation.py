from typing import Any

from bert_attn_jax.cli.command import Command, print_table
from bert_attn_jax.settings.senses import ConcatenationSettings


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.pipelines.concatenation import concatenation

    result = concatenation(**arguments)
    print(f"Mean similarity ratio over {result['pairs']:,} pairs of sentences:")
    header = ("layer", "alone", "joined", "control", "probe: alone", "joined", "control")
    rows = (
        [layer, *(row["ratio"]["mean"] for row in result["scores"] if row["layer"] == layer)]
        for layer in result["layers"]
    )
    print_table(header, rows)


COMMAND = Command(
    summary="Measure how joining two sentences blurs a word's sense.",
    example="bert-attn concatenation --train=semcor --sense_index=index.sense --output_dir=out",
    settings=ConcatenationSettings,
    run=_run,
)
