"""Runs one case: warm-up, a check that the contenders agree, then timed rounds."""

import contextlib
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert_attn_jax.benchmarks.contender import Answer, Case, Entry, Ratio
from bert_attn_jax.benchmarks.worker import Worker
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.progress import Progress


def measure(
    case: Case, repeats: int, environment: Mapping[str, str], progress: Progress
) -> dict[str, Any]:
    found: dict[str, dict[str, Any]] = {}
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(Worker({**environment, **case.environment}))
            for name in dict.fromkeys(entry.worker for entry in case.entries)
        }
        first: Answer | None = None
        for entry in case.entries:
            found[entry.name], answer = _start(entry, workers[entry.worker])
            if first is not None:
                found[entry.name]["differences"] = differences(entry.name, first, answer, case)
            first = answer if first is None else first
            progress.advance(remark=entry.name)
        # Taking turns spreads a machine's slow minutes over all the contenders.
        for round_ in range(repeats):
            for entry in case.entries[:: -1 if round_ % 2 else 1]:
                worker = workers[entry.worker]
                worker.call(entry.name, "tidy")
                found[entry.name]["runs"].append(worker.time(entry.name, "run"))
                progress.advance(remark=entry.name)
        for entry in case.entries:
            worker, own = workers[entry.worker], found[entry.name]
            own["seconds"] = spread(own["runs"])
            own["rate"] = spread([entry.work / seconds for seconds in own["runs"]])
            if sum(other.worker == entry.worker for other in case.entries) == 1:
                own["peak_bytes"] = worker.peak_bytes()
            own |= worker.call(entry.name, "details")
            worker.call(entry.name, "tidy")
    ratios = [compare(ratio, found) for ratio in case.ratios if found.keys() & set(ratio.to)]
    return {"title": case.title, "contenders": found, "ratios": ratios}


def _start(entry: Entry, worker: Worker) -> tuple[dict[str, Any], Answer]:
    found = {
        "work": entry.work,
        "unit": entry.unit,
        "setup_seconds": worker.make(entry.name, entry.maker, entry.arguments),
        "warm_up_seconds": worker.time(entry.name, "warm_up"),
        # Read now, before those who share the process add to it.
        "peak_bytes": worker.peak_bytes(),
        "runs": [],
    }
    return found, worker.call(entry.name, "answer")


def differences(name: str, expected: Answer, answer: Answer, case: Case) -> dict[str, float]:
    """The largest difference in each part of an answer. One past its tolerance is an error."""
    largest = {}
    for part, values in answer.items():
        gap = largest_difference(expected[part], values)
        if not gap <= case.tolerances.get(part, np.inf):
            raise BertAttnError(
                f"{case.title}: {name} differs from {case.entries[0].name} by {gap:.3g} in {part},"
                f" where {case.tolerances.get(part, np.inf):.3g} is allowed. Timing them would"
                " mean nothing"
            )
        largest[part] = gap
    return largest


def largest_difference(expected: np.ndarray, found: np.ndarray) -> float:
    if found.shape != expected.shape:
        return np.inf
    return float(np.abs(found.astype(float) - expected).max())


def spread(values: Sequence[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "low": min(values), "high": max(values)}


def compare(ratio: Ratio, found: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Round by round, against whichever of `ratio.to` has the best median."""
    rival = max(found.keys() & set(ratio.to), key=lambda name: found[name]["rate"]["median"])
    ours, theirs = found[ratio.of], found[rival]
    each = [
        ratio.scale * (ours["work"] / our_seconds) / (theirs["work"] / their_seconds)
        for our_seconds, their_seconds in zip(ours["runs"], theirs["runs"], strict=True)
    ]
    return {
        "name": ratio.name,
        "of": ratio.of,
        "to": rival,
        **spread(each),
        "mean": statistics.geometric_mean(each),
        "interval": interval(each),
        "aim": ratio.aim,
        "at_most": ratio.at_most,
        "note": ratio.note,
    }


def interval(ratios: Sequence[float]) -> list[float] | None:
    """The 95% confidence interval of their geometric mean, by Student's t on their logarithms."""
    from scipy import stats

    if len(ratios) < 2:
        return None
    logs = np.log(ratios)
    margin = stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs)
    return np.exp([logs.mean() - margin, logs.mean() + margin]).tolist()


def describe_ratio(ratio: Mapping[str, Any]) -> str:
    parts = [f"range {ratio['low']:.2f}–{ratio['high']:.2f}"]
    if ratio["interval"]:
        low, high = ratio["interval"]
        parts.append(f"mean {ratio['mean']:.2f}, 95% interval {low:.2f}–{high:.2f}")
    parts.append(f"aim {'under ' * ratio['at_most']}{ratio['aim']:.3g} {ratio['note']}".strip())
    return f"{ratio['median']:.2f} {ratio['name']} ({'; '.join(parts)})"
