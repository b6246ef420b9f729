from typing import Any

from bert_attn_jax.cli.command import Command, print_table
from bert_attn_jax.settings.senses import ProbeSensesSettings


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.pipelines.probe_senses import probe_senses

    result = probe_senses(**arguments)
    keys = ("layer", "rank", "f1", "random_f1", "unprojected_f1", "clamp")
    header = ("layer", "rank", "trained F1", "random", "no projection", "clamp")
    for entries in filter(None, (result["by_rank"], result["by_layer"])):
        print_table(header, ([entry[key] for key in keys] for entry in entries))
        print()
    if subspaces := result["subspaces"]:
        print(
            f"At layer {subspaces['layer']} the subspaces overlap by {subspaces['overlap']:.3f};"
            f" random ones overlap by {subspaces['random']['overlap']:.3f}."
        )
        rows = (list(row.values()) for row in subspaces["scores"])
        print_table(("projection", "sense F1", "UUAS"), rows)


COMMAND = Command(
    summary="Learn a projection that tells word senses apart.",
    example="bert-attn probe_senses --train=semcor --test=ALL.data.xml --gold=ALL.gold.key.txt"
    " --sense_index=index.sense --output_dir=out",
    settings=ProbeSensesSettings,
    run=_run,
)
