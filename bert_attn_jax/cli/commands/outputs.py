"""The commands that finish, redraw and convert what was made, and the stand-in for a 2019 tool."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import bert_attn_jax
from bert_attn_jax.cli import flags
from bert_attn_jax.cli.command import COMMANDS, command, printable
from bert_attn_jax.distributed.shares import Role
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.settings.compat import ExportSettings, ExtractAttentionSettings
from bert_attn_jax.settings.launch import MergeSettings
from bert_attn_jax.settings.pages import ReportSettings

if TYPE_CHECKING:
    from bert_attn_jax.report.document import Report


def _merge(settings: MergeSettings) -> None:
    from bert_attn_jax.runs.records import read_records

    folder = Folder(settings.output_dir)
    if not (sharded := [one["command"] for one in read_records(folder) if one["shards"]]):
        raise BertAttnError(f"{folder} holds no run that was made with --shard")
    for name in sharded:
        given = flags.parse(name, COMMANDS[name], [f"--flagfile={folder.path_of(name)}.flags"])
        given |= {"output_dir": folder.path, "profile": False}
        for switch in given.keys() & {"progress", "report"}:
            given[switch] &= getattr(settings, switch)
        COMMANDS[name].run(given, Role(is_merge=True))


@command(
    MergeSettings,
    summary="Finish a run whose parts were done with --shard. It needs the same inputs and model,"
    " but no accelerator, and names the shards that are not done.",
    example="bert-attn merge out",
    positional=("output_dir",),
    pipeline=_merge,
)
def merge(result: None, settings: MergeSettings) -> None:
    """The commands that were merged have printed their own results."""


@command(
    ReportSettings,
    summary="Draw a run's report and figures again, or compare two runs. Needs no model or corpus.",
    example="bert-attn report out\nbert-attn report before after --output_dir=comparison",
    positional=("folder", "other"),
    pipeline=lambda settings: bert_attn_jax.make_report(**vars(settings)),
)
def report(page: "Report", settings: ReportSettings) -> None:
    for title, finding in page.findings.items():
        print(printable(f"{title}: {finding}".replace("\N{NO-BREAK SPACE}", " ")))
    print(f"\nReport: {printable(page.path)}")


@command(
    ExportSettings,
    summary="Write a store as Clark et al.'s pickles, or as HDF5 for Hewitt's probes.",
    example="bert-attn export out dev_attn.pkl\n"
    "bert-attn export out head_distances.pkl\n"
    "bert-attn export out dev.hdf5",
    positional=("folder", "output"),
)
def export(path: str, settings: ExportSettings) -> None:
    print(f"Wrote {printable(path)}")


@command(
    ExtractAttentionSettings,
    summary="Stand in for Clark et al.'s script: X.json to X_attn.pkl. It keeps their conventions.",
    example="bert-attn extract_attention --preprocessed_data_file=dev.json"
    " --bert_dir=google-bert/bert-base-uncased --word_level",
)
def extract_attention(path: str, settings: ExtractAttentionSettings) -> None:
    print(f"Wrote {printable(path)}")


def with_underscores(arguments: Sequence[str]) -> list[str]:
    """The original script spells some of its flags with hyphens, as in --bert-dir."""
    return [
        re.sub(r"(?<=^--)[\w-]+", lambda name: name[0].replace("-", "_"), argument)
        for argument in arguments
    ]
