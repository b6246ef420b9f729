from typing import Any

from bert_attn_jax.cli.command import Command, printable
from bert_attn_jax.settings.view import ViewSettings


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.pipelines.view import output_paths, write_view

    settings = ViewSettings(**arguments)
    paths = output_paths(settings)
    view = write_view(settings, paths)
    for path in paths:
        what = "Page, for a browser" if path.lower().endswith(".html") else f"Head {view.head}"
        print(f"{what}: {printable(path)}")


COMMAND = Command(
    summary=(
        "Look at one input's attention, head by head. Writes a page that needs no server, or a"
        " figure of one head."
    ),
    example=(
        'bert-attn view "The keys to the cabinet are on the table."\n'
        "bert-attn view --input=dev.conllu --item=12 --head=8-10 --output=page.html,head.pdf"
    ),
    settings=ViewSettings,
    run=_run,
    positional=("text", "pair"),
)
