"""The host's work without the model: what a fast accelerator would wait for."""

import functools
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bert_attn_jax.analyses.inputs import Setup
from bert_attn_jax.analyses.plan import make_analyses, plan_passes
from bert_attn_jax.benchmarks.contender import Answer, Contender
from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.distributed.shares import WHOLE_RUN
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.reducer import Reducer
from bert_attn_jax.files import Folder
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.progress import Progress
from bert_attn_jax.runs.feeding import Feeder
from bert_attn_jax.runs.ledger import Ledger, merge_totals
from bert_attn_jax.runs.scan import scan_corpus
from bert_attn_jax.runs.workers import Workers
from bert_attn_jax.settings.attention import AnalyzeSettings


class _Replay(Engine):
    """Runs the model on the first batch of each shape, and gives those outputs for all others."""

    @functools.cached_property
    def _outputs(self) -> dict[tuple[Any, ...], Future[Any]]:
        return {}

    def submit(self, arrays: Any, reducers: Sequence[Reducer]) -> Future[Any]:
        shapes = tuple(getattr(leaf, "shape", leaf) for leaf in jax.tree.leaves(arrays))
        if shapes not in self._outputs:
            self._outputs[shapes] = super().submit(arrays, reducers)
        return self._outputs[shapes]


@functools.cache
def _replay(model: str, **settings: Any) -> _Replay:
    return _Replay(load_model(model), AnalyzeSettings("", "", **settings))


def _repeated(path: Path, times: int, output: Path, **settings: Any) -> AnalyzeSettings:
    """Settings whose input is that file, so many times over."""
    repeated = output.with_suffix(path.suffix)
    repeated.write_bytes(path.read_bytes() * times)
    return AnalyzeSettings(repeated, output, examples=0, progress=False, **settings)


class Scan(Contender):
    """Reading, checking, hashing and spooling, which one process does before any pass."""

    def __init__(self, path: Path, times: int, output: Path) -> None:
        self._settings = _repeated(path, times, output)

    def run(self) -> None:
        corpus = open_corpus(self._settings.input or (), self._settings)
        scan_corpus(corpus, self._settings, WHOLE_RUN)
        corpus.fingerprint()


class Tallies(Contender):
    """A pass of `analyze`, from the spool to committed totals, with no word remembered at first.

    The workers live on from the warm-up, since a real pass is far longer than their start.
    """

    def __init__(
        self,
        path: Path,
        times: int,
        output: Path,
        names: Sequence[str],
        workers: int,
        model: str,
        **engine_settings: Any,
    ) -> None:
        settings = self._settings = _repeated(path, times, output, **engine_settings)
        self._engine, self._workers = _replay(model, **engine_settings), Workers(workers)
        self.output, self._ledger = output, Ledger(Folder(output))
        corpus = open_corpus(settings.input or (), settings)
        chunks = scan_corpus(corpus, settings, WHOLE_RUN).chunks
        setup = Setup(settings, self._engine.model, chunks)
        (shared,) = plan_passes(make_analyses(names, setup), setup)
        self._work = shared.work(self._ledger, chunks)

    def run(self) -> None:
        aligner = Aligner(self._engine.model, self._settings)
        progress = Progress("", None, enabled=False)
        feeder = Feeder(self._work, self._engine, aligner, progress, lambda sources: None)
        feeder.run(self._work.chunks.numbers, self._workers)

    def answer(self) -> Answer:
        """Without the sums, which may take in what the model gave for an empty place."""
        totals = merge_totals(self._ledger, len(self._work.chunks.extents))
        counts = [total.ravel() for _, total in sorted(totals.items()) if total.dtype.kind == "i"]
        return {"counts": np.concatenate(counts)}
