from typing import Any

from bert_attn_jax.cli.command import Command
from bert_attn_jax.files import readable_size
from bert_attn_jax.settings.extract import ExtractSettings


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.pipelines.extract import extract

    store = extract(**arguments)
    size, pieces = readable_size(store.manifest["bytes"]), store.manifest["pieces"]
    print(f"Stored {len(store):,} items ({pieces:,} tokens, {size}). In Python:")
    print(f"  store = bert_attn_jax.open_store({store.path!r})")


COMMAND = Command(
    summary="Store a corpus's attention maps and hidden states.",
    example="bert-attn extract --input=dev.conllu --level=word --output_dir=out",
    settings=ExtractSettings,
    run=_run,
    shards=True,
)
