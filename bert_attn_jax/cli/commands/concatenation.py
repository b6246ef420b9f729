from typing import Any

from bert_attn_jax.cli.command import Command, print_table
from bert_attn_jax.settings.senses import ConcatenationSettings


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.pipelines.concatenation import concatenation

    result = concatenation(**arguments)
    header = ("layer", "alone", "joined", "control", "probe: alone", "joined", "control")
    by_layer = {n: [row for row in result["scores"] if row["layer"] == n] for n in result["layers"]}
    print(f"Mean similarity ratio over {result['pairs']:,} pairs of sentences:")
    print_table(header, ([n, *(r["ratio"]["mean"] for r in own)] for n, own in by_layer.items()))
    print("\nIts median, which a cosine near 0 can't inflate:")
    print_table(header, ([n, *(r["median_ratio"] for r in own)] for n, own in by_layer.items()))


COMMAND = Command(
    summary="Measure how joining two sentences blurs a word's sense.",
    example="bert-attn concatenation --train=semcor --sense_index=index.sense --output_dir=out",
    settings=ConcatenationSettings,
    run=_run,
)
