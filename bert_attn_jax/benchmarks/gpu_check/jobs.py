"""What the workers do: give answers to compare with another device's, and take measurements."""

import functools
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

import bert_attn_jax
from bert_attn_jax.benchmarks.contender import SURFACE_STATISTICS, Answer
from bert_attn_jax.benchmarks.gpu_check.materials import CHECKED_SENTENCES, Materials
from bert_attn_jax.engine.devices import describe
from bert_attn_jax.results.attention import DIRECTIONS
from bert_attn_jax.results.record import Devices
from bert_attn_jax.settings.common import Level

_loaded = functools.cache(bert_attn_jax.load_model)
_analyze = functools.partial(bert_attn_jax.analyze, examples=0, report=False, progress=False)


def reach(activations: Any) -> Float[Array, "layer head"]:
    """A user's own analysis: what share of the input away each head looks."""
    places = jnp.arange(len(activations.ids))
    gaps = jnp.abs(places[:, None] - places[None, :])
    return (activations.attention * gaps).sum(axis=(2, 3)) / activations.length**2


def token_maps(materials: Materials, output: Path) -> Answer:
    return _extracted(materials, materials.long_input, output, "token")


def word_maps(materials: Materials, output: Path) -> Answer:
    return _extracted(materials, materials.treebank, output, "word")


def analyses(materials: Materials, output: Path) -> Answer:
    names = ("surface", "distances", "syntax", "coreference")
    found = _analyzed(materials, output, analyses=names, custom=reach)
    syntax, coreference = found["syntax"], found["coreference"]
    # As counts, since a tie may go either way for one word, however many there are.
    return {
        "surface": np.array([found["surface"][name] for name in SURFACE_STATISTICS]),
        "distances": np.array(found["distances"]["divergence"]),
        "syntax_hits": syntax["relations"]["all"]["count"]
        * np.array([syntax["table"]["all"][name]["accuracy"] for name in DIRECTIONS]),
        "coreference_hits": coreference["count"]["all"]
        * np.array([one["all"]["accuracy"] for one in coreference["table"].values()]),
        "custom": np.array(found["custom_reach"]["means"]["value"]),
    }


def importance(materials: Materials, output: Path) -> Answer:
    by_head = _analyzed(materials, output, analyses="importance")["importance"]["by_head"]
    return {"log_importance": np.log([grid for grid in by_head.values() if grid is not None])}


def norm_weighting(materials: Materials, output: Path) -> Answer:
    surface = _analyzed(materials, output, analyses="surface", weighting="norm")["surface"]
    return {"surface": np.array([surface[name] for name in SURFACE_STATISTICS])}


def probe_step(materials: Materials, output: Path) -> Answer:
    """One batch holds every sentence, so these are the losses before and after one step."""
    result = bert_attn_jax.probe_structure(
        train=materials.treebank,
        dev=materials.treebank,
        output_dir=output,
        model=_loaded(materials.model),
        layers=1,
        baselines="none",
        epochs=1,
        batch_size=CHECKED_SENTENCES,
        report=False,
        progress=False,
    )
    histories = [probe["training"] for probe in result["probes"]]
    return {"log_loss": np.log([[one["train_loss"], one["dev_loss"]] for one in histories])}


def _extracted(materials: Materials, corpus: Path, output: Path, level: Level) -> Answer:
    store = bert_attn_jax.extract(
        corpus,
        output,
        model=_loaded(materials.model),
        level=level,
        hidden_layers="all",
        dtype="float32",
        progress=False,
    )
    return {
        part: np.concatenate([getattr(item, part).ravel() for item in store])
        for part in ("attention", "hidden")
    }


def _analyzed(materials: Materials, output: Path, **settings: Any) -> dict[str, Any]:
    return _analyze(materials.treebank, output, model=_loaded(materials.model), **settings)


_SHOWN_OPERATIONS = 20
# Their time is that of the operations inside them.
_ENCLOSING = ("while", "cond", "call")


def device() -> Devices:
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
        _analyze(materials.timed, folder, model=model, precision="bfloat16", profile=traced)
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
    seconds: dict[str, float] = defaultdict(float)
    planes = list(jax.profiler.ProfileData.from_file(str(trace)).planes)
    on_device = [plane for plane in planes if plane.name.startswith("/device:GPU")]
    for plane in on_device or planes:
        for event in (event for line in plane.lines for event in line.events):
            # A GPU's events are kernels and copies. A CPU's operations lie among its other events.
            stats = dict(event.stats)
            if on_device or ("hlo_module" in stats and not event.name.startswith(_ENCLOSING)):
                name = f"{stats.get('hlo_module', '')} {event.name}".strip()
                seconds[name] += event.duration_ns / 1e9
    return seconds
