"""This process's share of a pass: chunk by chunk, through the engine, into the ledger."""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from bert_attn_jax.distributed import hosts
from bert_attn_jax.engine.batching import Planner
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.reducer import Reducer
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.progress import Progress
from bert_attn_jax.runs import chunk_work
from bert_attn_jax.runs.chunk_work import ChunkWork, Prepare, Tokenized
from bert_attn_jax.runs.chunks import Spool
from bert_attn_jax.runs.ledger import ChunkRecord, Ledger, Sink
from bert_attn_jax.runs.workers import Submit, Workers


@dataclass(frozen=True)
class Pass:
    """What is to be done with a corpus. Worker processes get all but its chunks, by pickle."""

    name: str
    ledger: Ledger
    chunks: Spool
    reducers: Sequence[Reducer]
    sink: Sink
    prepare: Prepare | None = None
    # True for one that later passes build on: a shard that does it, does all of its chunks.
    whole: bool = False

    def for_one_chunk(self, aligner: Aligner) -> ChunkWork:
        return ChunkWork(aligner, self.prepare, self.sink, self.ledger.folder)


@dataclass(frozen=True)
class Feeder:
    """Feeds the devices, and commits what comes of it. It is the `Supervisor` of each chunk."""

    work: Pass
    engine: Engine
    aligner: Aligner
    progress: Progress
    approve: Callable[[Collection[str]], None]

    def run(self, numbers: Sequence[int], workers: Workers) -> None:
        """Does those of these chunks that the ledger lacks."""
        while True:
            done = self.work.ledger.committed()
            with self.engine.shrinking_when_out_of_memory(), chunk_work.fewer_collections():
                return self._attempt([n for n in numbers if n not in done], workers)

    def advance(self, characters: float, pieces: int) -> None:
        hosts.check()
        self.progress.advance(characters, pieces)

    def _attempt(self, numbers: Sequence[int], workers: Workers) -> None:
        if not numbers:
            return
        work = self.work.for_one_chunk(self.aligner)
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
            prefetched(submitted(tokenized), chunk_work.BATCHES_AHEAD) as stream,
        ):
            for chunk in stream:
                computed = ((batch, raw.result()) for batch, raw in iter(stream.__next__, None))
                self._commit(chunk.number, work.write(chunk, computed, self))

    def _commit(self, number: int, record: ChunkRecord) -> None:
        chunks, device = self.work.chunks, self.engine.devices[0].device_kind
        self.work.ledger.commit(
            number, {"extent": chunks.extents[number], "device": device, **record}
        )
        chunk_work.return_free_memory()
        if not record["pieces"]:
            self.progress.pass_over(chunks.characters(number))


Item = TypeVar("Item")

_END = object()


@contextlib.contextmanager
def prefetched(items: Iterable[Item], ahead: int) -> Iterator[Iterator[Item]]:
    """Runs an iterator in a thread of its own, at most so many items `ahead`.

    The thread's error is raised where its item would have come. Leaving stops the thread.
    """
    source, thread = iter(items), ThreadPoolExecutor(1, "prefetch")

    def consume() -> Iterator[Any]:
        queued = deque(thread.submit(next, source, _END) for _ in range(ahead))
        while (item := queued.popleft().result()) is not _END:
            queued.append(thread.submit(next, source, _END))
            yield item

    try:
        yield consume()
    finally:
        thread.shutdown(cancel_futures=True)
