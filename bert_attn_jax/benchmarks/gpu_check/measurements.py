"""The work that takes the device alone. Each function runs in a worker."""

import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import bert_attn_jax
from bert_attn_jax.benchmarks.gpu_check.materials import Materials
from bert_attn_jax.results.record import Devices

_SHOWN_OPERATIONS = 20
# Their time is that of the operations inside them.
_ENCLOSING = ("while", "cond", "call")


def device() -> Devices:
    import jax

    from bert_attn_jax.engine.devices import describe

    return describe(jax.local_devices())


def speed(materials: Materials, output: Path, **settings: Any) -> dict[str, Any]:
    return bert_attn_jax.bench(
        output,
        input=materials.timed,
        model=str(materials.model),
        cases="analyses",
        peers="pytorch",
        progress=False,
        **settings,
    )


def profile(materials: Materials, output: Path) -> dict[str, Any]:
    """Traces `analyze` in bfloat16, after a run that compiles it."""
    model = bert_attn_jax.load_model(materials.model)
    for traced, folder in ((False, materials.folder / "untraced"), (True, output)):
        start = time.perf_counter()
        bert_attn_jax.analyze(
            materials.timed,
            folder,
            model=model,
            precision="bfloat16",
            profile=traced,
            examples=0,
            report=False,
            progress=False,
        )
        seconds = time.perf_counter() - start
    (trace,) = output.rglob("*.xplane.pb")
    by_operation = _seconds_by_operation(trace)
    longest = sorted(by_operation.items(), key=lambda item: -item[1])
    return {
        "device": device(),
        "trace": str(trace),
        "run_seconds": seconds,
        "operation_seconds": sum(by_operation.values()),
        "longest_operations": dict(longest[:_SHOWN_OPERATIONS]),
    }


def _seconds_by_operation(trace: Path) -> dict[str, float]:
    from jax.profiler import ProfileData

    seconds: dict[str, float] = defaultdict(float)
    planes = list(ProfileData.from_file(str(trace)).planes)
    on_device = [plane for plane in planes if plane.name.startswith("/device:GPU")]
    for plane in on_device or planes:
        for event in (event for line in plane.lines for event in line.events):
            # A GPU's events are kernels and copies. A CPU's operations lie among its other events.
            stats = dict(event.stats)
            if on_device or ("hlo_module" in stats and not event.name.startswith(_ENCLOSING)):
                name = f"{stats.get('hlo_module', '')} {event.name}".strip()
                seconds[name] += event.duration_ns / 1e9
    return seconds
