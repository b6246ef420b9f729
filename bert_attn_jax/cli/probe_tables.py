"""What the probes' commands print after their tables."""

from collections.abc import Mapping
from typing import Any

from bert_attn_jax.cli.command import printable


def scored_splits(result: Mapping[str, Any]) -> list[str]:
    return [split for split in result["data"] if split != "train"]


def print_where(arguments: Mapping[str, Any], name: str) -> None:
    report = ", report.html" if arguments.get("report", True) else ""
    print(
        f"\nIn {printable(arguments['output_dir'])}: {name}.json, {name}.csv{report}, and probes/"
    )
