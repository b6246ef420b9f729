"""The benchmark."""

from collections.abc import Mapping
from typing import Any

from bert_attn_jax.cli.command import command, print_table, printable
from bert_attn_jax.files import readable_size
from bert_attn_jax.settings.bench import BenchSettings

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
