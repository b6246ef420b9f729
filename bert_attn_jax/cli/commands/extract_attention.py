import re
from collections.abc import Sequence
from typing import Any

from bert_attn_jax.cli.command import Command, printable
from bert_attn_jax.settings.compat import ExtractAttentionSettings


def with_underscores(arguments: Sequence[str]) -> list[str]:
    """The original script spells some of its flags with hyphens, as in --bert-dir."""
    return [
        re.sub(r"(?<=^--)[\w-]+", lambda name: name[0].replace("-", "_"), argument)
        for argument in arguments
    ]


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.pipelines.extract_attention import extract_attention

    print(f"Wrote {printable(extract_attention(**arguments))}")


COMMAND = Command(
    summary="Stand in for Clark et al.'s script: X.json to X_attn.pkl. It keeps their conventions.",
    example="bert-attn extract_attention --preprocessed_data_file=dev.json"
    " --bert_dir=google-bert/bert-base-uncased --word_level",
    settings=ExtractAttentionSettings,
    run=_run,
)
