from typing import Any

from bert_attn_jax.cli.command import Command, printable
from bert_attn_jax.settings.compat import ExportSettings


def _run(arguments: dict[str, Any]) -> None:
    from bert_attn_jax.pipelines.export import export

    print(f"Wrote {printable(export(**arguments))}")


COMMAND = Command(
    summary="Write a store as Clark et al.'s pickles, or as HDF5 for Hewitt's probes.",
    example="bert-attn export out dev_attn.pkl\n"
    "bert-attn export out head_distances.pkl\n"
    "bert-attn export out dev.hdf5",
    settings=ExportSettings,
    run=_run,
    positional=("folder", "output"),
)
