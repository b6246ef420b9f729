from typing import Any

from bert_attn_jax.cli.command import Command, print_table
from bert_attn_jax.files import Folder
from bert_attn_jax.settings.atlas import AtlasSettings


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.pipelines.atlas import atlas
    from bert_attn_jax.report.atlas_page.page import PAGE_FILE

    result = atlas(**arguments)
    rows = (
        [
            *(word["word"], word["found"], len(word["occurrences"])),
            ", ".join(label["text"] for label in word["layers"][-1]["labels"][:6]),
        ]
        for word in result["words"]
    )
    print_table(("word", "found", "mapped", f"regions at layer {result['layers'][-1]}"), rows)
    page = Folder(arguments["output_dir"]).path_of(PAGE_FILE)
    print(f"Projected by {result['projection']}. Open {page}")


COMMAND = Command(
    summary="Map the contexts in which a word occurs, layer by layer.",
    example="bert-attn atlas --words=bank,light --input=corpus.txt --output_dir=out",
    settings=AtlasSettings,
    run=_run,
)
