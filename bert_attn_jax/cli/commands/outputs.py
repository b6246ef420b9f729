"""The commands that finish, redraw or convert a run, a 2019 tool's stand-in, and the benchmark."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import bert_attn_jax
from bert_attn_jax.cli import flags
from bert_attn_jax.cli.command import COMMANDS, command, print_table, printable
from bert_attn_jax.distributed.shares import Role
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, readable_size
from bert_attn_jax.settings.bench import BenchSettings
from bert_attn_jax.settings.compat import ExportSettings, ExtractAttentionSettings
from bert_attn_jax.settings.launch import MergeSettings
from bert_attn_jax.settings.pages import ReportSettings

if TYPE_CHECKING:
    from bert_attn_jax.report.document import Report


def _merge(settings: MergeSettings) -> None:
    from bert_attn_jax.runs.ownership import read_records

    folder = Folder(settings.output_dir)
    if not (sharded := [one["command"] for one in read_records(folder) if one["shards"]]):
        raise BertAttnError(f"{folder} holds no run that was made with --shard")
    for name in sharded:
        given = flags.parse(name, COMMANDS[name], [f"--flagfile={folder.path_of(name)}.flags"])
        given |= {"output_dir": folder.path, "profile": False}
        for switch in {"progress", "report"} & {one.name for one in COMMANDS[name].flags}:
            given[switch] = given.get(switch, True) and getattr(settings, switch)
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


_HEADER = ("", "per second", "seconds", "range", "set-up", "warm-up", "compile", "memory", "real")


@command(
    BenchSettings,
    summary="Time this project on your machine, beside PyTorch and ONNX Runtime.",
    example="bert-attn bench --input=dev.conllu --cases=extraction,analyses --output_dir=out",
)
def bench(result: Any, settings: BenchSettings) -> None:
    from bert_attn_jax.benchmarks.measuring import describe_ratio

    for case in result["cases"].values():
        print(f"\n{case['title']}")
        print_table(_HEADER, (_row(name, one) for name, one in case["contenders"].items()))
        for ratio in case["ratios"]:
            print(f"  → {describe_ratio(ratio)}")
    print("\nThe aims are for BERT-base on a CPU, unless they say otherwise.")
    for name, why in result["not_measured"].items():
        print(f"Not measured: {name} ({why}).")
    print(f"JSON, CSV and a plot: {printable(result['settings']['output_dir'])}")


def _row(name: str, one: Mapping[str, Any]) -> list[str | None]:
    def shown(key: str, form: str) -> str | None:
        return None if one.get(key) is None else format(one[key], form)

    rate, seconds = one["rate"]["median"], one["seconds"]
    return [
        name,
        f"{rate:,.{0 if rate >= 10 else 2}f} {one['unit']}",
        f"{seconds['median']:.2f}",
        f"{seconds['low']:.2f}–{seconds['high']:.2f}",
        *(shown(f"{phase}_seconds", ".1f") for phase in ("setup", "warm_up", "compile")),
        readable_size(one["peak_bytes"]) if one["peak_bytes"] else None,
        shown("real_share", ".1%"),
    ]
