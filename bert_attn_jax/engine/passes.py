"""One pass over a corpus: chunk by chunk, through the engine, into the ledger."""

import functools
import gc
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bert_attn_jax.engine import hosts
from bert_attn_jax.engine.batching import Planner
from bert_attn_jax.engine.chunk_work import (
    BATCHES_AHEAD,
    ChunkWork,
    Prepare,
    Record,
    Sink,
    Tokenized,
    fewer_collections,
    return_free_memory,
)
from bert_attn_jax.engine.chunks import Ledger
from bert_attn_jax.engine.devices import is_out_of_memory
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.prefetch import prefetched
from bert_attn_jax.engine.reducer import Reducer
from bert_attn_jax.engine.spool import Spool
from bert_attn_jax.engine.workers import Submit, Workers
from bert_attn_jax.model.alignment import Aligner
from bert_attn_jax.progress import Progress


@dataclass(frozen=True)
class Pass:
    """All but the chunks go to worker processes, so they must be picklable."""

    chunks: Spool
    reducers: Sequence[Reducer]
    sink: Sink
    prepare: Prepare | None = None


@dataclass(frozen=True)
class PassRunner:
    """This process, as it does its share of a pass. It is the `Supervisor` of each chunk."""

    work: Pass
    engine: Engine
    aligner: Aligner
    ledger: Ledger
    progress: Progress
    require_unchanged: Callable[[Collection[str]], None]

    def run(self, numbers: Sequence[int], workers: Workers) -> None:
        """Does those of these chunks that the ledger lacks."""
        while True:
            done = self.ledger.committed()
            try:
                with fewer_collections():
                    return self._attempt([n for n in numbers if n not in done], workers)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                self.engine.shrink(error)
            # The error's frames hold on to device memory.
            gc.collect()

    def advance(self, characters: float, pieces: int) -> None:
        hosts.check()
        self.progress.advance(characters, pieces)

    def approve(self, sources: Collection[str]) -> None:
        self.require_unchanged(sources)

    def _attempt(self, numbers: Sequence[int], workers: Workers) -> None:
        if not numbers:
            return
        folder, unknown_id = self.ledger.folder, self.engine.model.tokenizer.unknown_id
        work = ChunkWork(self.aligner, self.work.prepare, self.work.sink, folder, unknown_id)
        planner = self.engine.planner(self.work.reducers)
        submit = functools.partial(self.engine.submit, reducers=self.work.reducers)
        chunks = map(self.work.chunks.packed, numbers)
        if workers.count:
            workers.run(work, planner, chunks, submit, self, self._commit)
        else:
            self._in_threads(work, planner, chunks, submit)

    def _in_threads(
        self, work: ChunkWork, planner: Planner, chunks: Iterator[bytes], submit: Submit
    ) -> None:
        """One thread tokenizes a chunk ahead, one feeds the devices, and the caller's writes."""

        def submitted(tokenized: Iterator[Tokenized]) -> Iterator[Any]:
            """Each chunk, then its batches with their futures, then None."""
            for chunk in tokenized:
                yield chunk
                for batch in planner.batches(chunk.sequences):
                    yield batch, submit(batch.arrays)
                yield None

        with (
            prefetched(map(work.tokenize, chunks), 1) as tokenized,
            prefetched(submitted(tokenized), BATCHES_AHEAD) as stream,
        ):
            for chunk in stream:
                computed = ((batch, raw.result()) for batch, raw in iter(stream.__next__, None))
                self._commit(chunk.number, work.write(chunk, computed, self))

    def _commit(self, number: int, record: Record) -> None:
        chunks, device = self.work.chunks, self.engine.devices[0].device_kind
        self.ledger.commit(number, {"extent": chunks.extents[number], "device": device, **record})
        return_free_memory()
        if not record["pieces"]:
            self.progress.pass_over(chunks.characters(number))
