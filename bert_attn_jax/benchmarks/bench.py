"""Times this project beside its peers, and writes the figures as JSON, CSV and a plot."""

import contextlib
import dataclasses
import datetime
import importlib.util
import logging
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bert_attn_jax.benchmarks.cases import PEER_NAMES, Cases
from bert_attn_jax.benchmarks.measuring import measure
from bert_attn_jax.benchmarks.worker import Worker
from bert_attn_jax.benchmarks.workload import Workload
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.progress import Progress
from bert_attn_jax.results.common import Format
from bert_attn_jax.runs.ownership import OutputFolder, our_json
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.bench import BenchSettings
from bert_attn_jax.settings.flagfile import as_flagfile

logger = logging.getLogger(__name__)

BENCH = Format("bench", dict[str, Any], 1)

_FIGURES = ("bench.png", "bench.svg", "bench.pdf")
_FILES = (BENCH.file, "bench.flags", "bench.csv", "bench_ratios.csv", *_FIGURES)
_MODULES = {"pytorch": ("torch",), "onnxruntime": ("torch", "onnx", "onnxruntime")}
# Left to itself, JAX would take most of a GPU's memory from the peers.
_ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_DETAILS = (
    *("setup_seconds", "warm_up_seconds", "compile_seconds", "peak_bytes", "peak_device_bytes"),
    *("real_share", "batch_tokens", "lanes"),
)


@takes(BenchSettings)
def bench(settings: BenchSettings) -> dict[str, Any]:
    """Times this project beside its peers, and returns the content of bench.json.

    Example:
        ```python
        bench("out", input="dev.conllu", cases="analyses")["cases"]["analyses"]["ratios"]
        ```
    """
    folder = Folder(settings.output_dir)
    earlier = _FILES if our_json(folder, BENCH.file, "cases") else ()
    inputs = settings.input if isinstance(settings.input, list | tuple) else [settings.input]
    folder = OutputFolder(folder, "bench", earlier=earlier, inputs=map(str, inputs))
    if folder.exists(BENCH.file) and not settings.overwrite:
        raise BertAttnError(
            f"{folder} holds another bench run. Choose another --output_dir, or pass --overwrite"
        )
    folder.require_free(_FILES)
    settings = dataclasses.replace(settings, model=_loadable(settings.model))
    with tempfile.TemporaryDirectory(prefix="bert-attn-bench-") as name:
        scratch = Path(name)
        with Worker(_ENVIRONMENT) as worker:
            worker.make(
                "reading", "preparing:Preparation", {"settings": settings, "folder": scratch}
            )
            work: Workload = worker.call("reading", "workload")
        absent = dict(_absent_peers(settings, work))
        result: dict[str, Any] = {
            "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "settings": settings.as_json(),
            **work.provenance,
            "skipped": work.left_out,
            "not_measured": {PEER_NAMES[peer]: why for peer, why in absent.items()},
            "cases": {},
        }
        flags = as_flagfile("bench", settings, {"model": work.source})
        folder.remove_stale()
        folder.write_text("bench.flags", flags)
        peers = [peer for peer in dict.fromkeys(settings.peers) if peer not in absent]
        cases = Cases(settings, work, peers, scratch)
        for name in dict.fromkeys(settings.cases):
            if isinstance(case := getattr(cases, name)(), str):
                result["not_measured"][name] = case
                continue
            # Each case starts with no compiled code.
            environment = _ENVIRONMENT | {"BERT_ATTN_CACHE": str(scratch / f"cache-{name}")}
            repeats = min(settings.repeats, case.most_repeats or settings.repeats)
            total = len(case.entries) * (1 + repeats)
            with Progress(name, total, unit="runs", enabled=settings.progress) as progress:
                result["cases"][name] = measure(case, repeats, environment, progress)
            # So that a run which is stopped leaves what it has measured.
            BENCH.write(folder, result)
    result = BENCH.write(folder, result)
    _write_tables_and_figure(folder, result)
    for reason, count in work.left_out.items():
        logger.warning("left out %d: %s", count, reason)
    return result


def _loadable(model: Any) -> str:
    """Other processes load the model, and its speed does not depend on the weights' values."""
    if isinstance(model, str):
        return model
    if model.revision is None and not Path(model.name).is_dir():
        raise BertAttnError(f"bench needs a model's name or folder; {model.name} is only in memory")
    return model.source


def _absent_peers(settings: BenchSettings, work: Workload) -> Iterator[tuple[str, str]]:
    for peer in settings.peers:
        if missing := [name for name in _MODULES[peer] if not importlib.util.find_spec(name)]:
            yield peer, f"{missing[0]} is not installed; the peers extra has it"
        elif peer == "onnxruntime" and settings.precision == "bfloat16":
            yield peer, "it is not run in bfloat16"
        elif work.platform != "cpu" and not _reaches_devices(peer, work):
            yield peer, f"this build of it can't use every {work.platform.upper()} that JAX does"


def _reaches_devices(peer: str, work: Workload) -> bool:
    with Worker({}) as worker, contextlib.suppress(BertAttnError):
        worker.run("peers.lanes:require_gpus", onnx=peer == "onnxruntime", devices=work.devices)
        return work.platform == "gpu"
    return False


def _write_tables_and_figure(folder: Folder, result: Mapping[str, Any]) -> None:
    from bert_attn_jax.report.benchmark import figure_files

    cases, ends = result["cases"].items(), ("median", "low", "high")
    header = ("case", "contender", "work", "unit", *(f"seconds_{end}" for end in ends), *_DETAILS)
    timed = []
    for case, found in cases:
        for name, one in found["contenders"].items():
            seconds, details = map(one["seconds"].get, ends), map(one.get, _DETAILS)
            timed.append((case, name, one["work"], one["unit"], *seconds, *details))
    folder.write_csv("bench.csv", header, timed)
    columns = ("name", "of", "to", *ends, "aim")
    rows = ((case, *map(ratio.get, columns)) for case, found in cases for ratio in found["ratios"])
    folder.write_csv("bench_ratios.csv", ("case", *columns), rows)
    for format_, content in figure_files(result).items():
        folder.write_bytes(f"bench.{format_}", content)
