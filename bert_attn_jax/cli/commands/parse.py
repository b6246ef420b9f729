import sys
from typing import Any

from bert_attn_jax.cli.command import Command, printable
from bert_attn_jax.settings.parse import ParseSettings


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.pipelines.parse import PARSED, parse_each

    settings = ParseSettings(**arguments)
    if settings.output_dir is None:
        parse_each(settings, lambda parse: _print(parse.conllu()))
    else:
        parse_each(settings, lambda _: None)
        print(f"In {settings.output_dir}: {PARSED}")


def _print(conllu: str) -> None:
    # A pipe gets the words as they are.
    shown = "\t".join(map(printable, conllu.split("\t"))) if sys.stdout.isatty() else conllu
    print(shown, end="")


COMMAND = Command(
    summary="Parse new sentences with a saved probe, into CoNLL-U.",
    example="bert-attn parse out/probes/distance-layer7-rank128-seed0.safetensors"
    ' "The chef who ran to the store was out of food."',
    settings=ParseSettings,
    run=_run,
    positional=("probe", "text"),
)
