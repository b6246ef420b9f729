"""Runs the stages in turn, each within its share of the time, and keeps gpu_check.json current."""

import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bert_attn_jax.benchmarks.cases import OURS
from bert_attn_jax.benchmarks.contender import Answer
from bert_attn_jax.benchmarks.gpu_check.materials import Materials
from bert_attn_jax.benchmarks.measuring import describe_ratio, largest_difference
from bert_attn_jax.benchmarks.worker import Worker
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.results.common import Format

GPU_CHECK = Format("gpu_check", dict[str, Any], 1)
# Each stage's claim on the time. Those that follow a stage keep half of theirs, come what may.
STAGES = {"parity": 3, "bfloat16": 3, "float32": 3, "profile": 1}
PARITY_CHECKS = (
    "word_maps",
    "analyses",
    "probe_step",
    "token_maps",
    "norm_weighting",
    "importance",
)
TOLERANCES = {
    **dict.fromkeys(("attention", "surface", "distances", "custom", "log_loss"), 1e-4),
    **dict.fromkeys(("hidden", "log_importance"), 1e-3),
    # Where two weights are all but equal, rounding decides which word a head chooses.
    **dict.fromkeys(("syntax_hits", "coreference_hits"), 1.5),
}

_TIMES_PYTORCH = 3
_BFLOAT16_RATE = 1_000_000


@dataclass(frozen=True)
class Options:
    output_dir: Path
    stages: Collection[str] = tuple(STAGES)
    seconds: float = 460
    shape: str = "base"
    tokens: int = 262_144
    repeats: int = 10
    allow_cpu: bool = False


def check(options: Options, say: Callable[[str], None]) -> dict[str, Any]:
    """Returns the content of gpu_check.json. `passed` is about faults and parity, not speed."""
    if options.output_dir.is_dir() and any(options.output_dir.iterdir()):
        raise BertAttnError(f"{options.output_dir} is not empty. Choose another --output_dir")
    with tempfile.TemporaryDirectory(prefix="bert-attn-gpu-check-") as scratch:
        return _Check(options, Path(scratch), say).run()


def parity_of(expected: Answer, found: Answer) -> dict[str, dict[str, Any]]:
    gaps = {part: largest_difference(expected[part], found[part]) for part in expected}
    return {
        # As text, since JSON has no NaN.
        part: {"difference": f"{gap:.2g}", "allowed": TOLERANCES[part]}
        | {"agrees": gap <= TOLERANCES[part]}
        for part, gap in gaps.items()
    }


class _Check:
    def __init__(self, options: Options, scratch: Path, say: Callable[[str], None]) -> None:
        self._options, self._scratch, self._say = options, scratch, say
        self._started, self._materials = time.monotonic(), Materials(scratch)
        self._deadline = self._started + options.seconds
        self._result: dict[str, Any] = {"shape": options.shape, "passed": False, "faults": {}}

    def run(self) -> dict[str, Any]:
        options, result = self._options, self._result
        self._find_device()
        self._materials.write(options.shape, options.tokens)
        end, left = self._deadline, [name for name in STAGES if name in options.stages]
        while left:
            kept = sum(STAGES[name] for name in left[1:]) / sum(map(STAGES.__getitem__, left)) / 2
            self._deadline, stage = end - kept * (end - time.monotonic()), left.pop(0)
            try:
                if stage == "parity":
                    self._parity()
                elif stage == "profile":
                    self._profile()
                else:
                    self._speed(stage)
            except BertAttnError as error:
                self._fault(stage, str(error))
        result["passed"] = not result["faults"]
        self._note(f"{'Passed' if result['passed'] else 'FAILED'} on {self._where}.")
        return self._written

    def _find_device(self) -> None:
        with self._worker() as worker:
            device = self._result["device"] = worker.run("gpu_check.jobs:device")
        self._where = f"{device['count']} × {device['kind']}"
        if device["platform"] != "gpu":
            self._where = f"the {device['platform'].upper()}, NOT A GPU"
            if not self._options.allow_cpu:
                raise BertAttnError(
                    f"JAX found no GPU, only the {device['platform'].upper()}. Install the cuda"
                    " extra and check JAX_PLATFORMS, or pass --allow_cpu for a rehearsal"
                )
        self._note(f"Running on {self._where}, for at most {self._options.seconds:.0f} s.")

    def _parity(self) -> None:
        self._result["parity"] = {}
        with (
            ThreadPoolExecutor(2) as pool,
            self._worker({"JAX_PLATFORMS": "cpu"}) as on_cpu,
            self._worker() as on_device,
        ):
            self._require_same(on_device.run("gpu_check.jobs:device"))
            for name in PARITY_CHECKS:
                jobs = [
                    pool.submit(
                        worker.run,
                        f"gpu_check.jobs:{name}",
                        materials=self._materials,
                        output=self._scratch / f"{name}-{side}",
                    )
                    for side, worker in enumerate((on_cpu, on_device))
                ]
                if errors := [error for job in jobs if (error := job.exception())]:
                    self._fault(f"parity of {name}", str(errors[-1]))
                    continue
                parts = self._result["parity"][name] = parity_of(*(job.result() for job in jobs))
                gaps = ", ".join(f"{part} {one['difference']}" for part, one in parts.items())
                if all(one["agrees"] for one in parts.values()):
                    self._note(f"parity of {name}: agrees with the CPU ({gaps})")
                else:
                    self._fault(f"parity of {name}", f"differs from the CPU ({gaps})")

    def _speed(self, precision: str) -> None:
        options = self._options
        settings = {"precision": precision, "tokens": options.tokens, "repeats": options.repeats}
        bench = self._measured("speed", precision, **settings)
        case = bench["cases"]["analyses"]
        rate = case["contenders"][OURS]["rate"]["median"]
        ratio = next((one for one in case["ratios"] if one["to"] == "PyTorch"), None)
        ratio = ratio and ratio | {"aim": _TIMES_PYTORCH, "note": "on a GPU"}
        self._result[precision] = {"tokens_per_second": rate, "times_pytorch": ratio}
        aim = f" (aim {_BFLOAT16_RATE:,} on an H100)" * (precision == "bfloat16")
        beside = (
            describe_ratio(ratio) if ratio else f"no PyTorch: {bench['not_measured']['PyTorch']}"
        )
        self._note(f"{precision} on {self._where}: {rate:,.0f} tokens a second{aim}; {beside}")

    def _profile(self) -> None:
        found = self._result["profile"] = self._measured("profile", "profile")
        longest = list(found["longest_operations"].items())[:5]
        self._note(
            f"profile: operations take {found['operation_seconds']:.2f} s of a run of"
            f" {found['run_seconds']:.2f} s"
            + "".join(f"\n{seconds:16.3f} s  {name[:70]}" for name, seconds in longest)
        )

    def _measured(self, function: str, folder: str, **settings: Any) -> dict[str, Any]:
        output = self._options.output_dir / folder
        with self._worker() as worker:
            name = f"gpu_check.jobs:{function}"
            found = worker.run(name, materials=self._materials, output=output, **settings)
        self._require_same(found["device"])
        return found

    def _require_same(self, device: Mapping[str, Any]) -> None:
        """JAX turns to the CPU if the GPU fails to start, in any one process."""
        if device["platform"] != self._result["device"]["platform"]:
            raise BertAttnError(f"it ran on the {device['platform'].upper()}, not on {self._where}")

    def _worker(self, more: Mapping[str, str] | None = None) -> Worker:
        environment = {
            "HF_HUB_OFFLINE": "1",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "BERT_ATTN_CACHE": str(self._scratch / "cache"),
            # So that a stage which is stopped leaves no files behind.
            "TMPDIR": str(self._scratch),
        }
        return Worker(environment | dict(more or {}), self._deadline - time.monotonic())

    def _fault(self, what: str, why: str) -> None:
        self._result["faults"][what] = why
        self._note(f"{what}: FAILED: {why}")

    def _note(self, text: str) -> None:
        self._result["seconds"] = round(time.monotonic() - self._started, 1)
        self._written = GPU_CHECK.write(Folder(self._options.output_dir), self._result)
        self._say(f"{self._result['seconds']:4.0f} s  {text}")
