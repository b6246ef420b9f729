"""One pass over a corpus: chunk by chunk, through the engine, into the ledger.

Four threads overlap: one reads, one tokenizes, one feeds the devices, and the caller's writes.
"""

import contextlib
import ctypes
import gc
import sys
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple

from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.engine import hosts
from bert_attn_jax.engine.batching import Batch, BatchResult, DeviceResults
from bert_attn_jax.engine.chunks import Chunk, Ledger, cut_chunks
from bert_attn_jax.engine.devices import is_out_of_memory
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.prefetch import prefetched
from bert_attn_jax.engine.reducer import Reducer
from bert_attn_jax.engine.shares import Share
from bert_attn_jax.files import Folder
from bert_attn_jax.model.alignment import Aligner
from bert_attn_jax.model.encoded import Encoded
from bert_attn_jax.progress import Progress

# Takes all of a chunk's batches, writes them under the given stem, and returns what the chunk's
# record should say of that.
Sink = Callable[[Folder, str, Iterator[BatchResult]], dict[str, Any]]


@dataclass(frozen=True)
class Pass:
    # Must give the same items each time that it is called.
    items: Callable[[], Iterable[Sentence | Skipped]]
    reducers: Sequence[Reducer]
    sink: Sink
    # May change a sequence or leave it out, judging by that sequence alone.
    prepare: Callable[[Encoded], Encoded | Skipped] | None = None


class Prepared(NamedTuple):
    chunk: Chunk
    sequences: list[Encoded]
    skipped: list[Skipped]


@dataclass(frozen=True)
class Worker:
    """This process, as it does its share of a pass."""

    engine: Engine
    aligner: Aligner
    chunk_size: int
    # None for a process that only sees how the corpus is cut.
    share: Share | None
    # Is given a chunk's source files just before it is committed, and raises to prevent that.
    approve: Callable[[Collection[str]], None]

    def run(self, work: Pass, ledger: Ledger, progress: Progress) -> list[list[int]]:
        """Does our chunks that the ledger lacks. Returns the extent of every chunk."""
        if self.share is not None:
            ledger.remove_partial(self.share)
        counted: set[int] = set()
        while True:
            try:
                with fewer_collections():
                    return self._attempt(work, ledger, progress, counted)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                self.engine.shrink(error)
            # The error's frames hold on to device memory.
            gc.collect()

    def _attempt(
        self, work: Pass, ledger: Ledger, progress: Progress, counted: set[int]
    ) -> list[list[int]]:
        done, extents, left = ledger.committed(), [], threading.Event()

        def to_do() -> Iterator[Chunk]:
            for chunk in cut_chunks(work.items(), self.chunk_size):
                if left.is_set():
                    return
                extents.append(chunk.extent)
                if self.share is not None and self.share.has(chunk.number):
                    if chunk.number not in done:
                        yield chunk
                    elif chunk.number not in counted:
                        progress.pass_over(chunk.characters)
                    counted.add(chunk.number)

        def dispatch(chunks: Iterator[Prepared]) -> Iterator[Any]:
            """Each chunk, then its batches, then None."""
            for prepared in chunks:
                yield prepared
                for batch in self.engine.planner(work.reducers).batches(prepared.sequences):
                    yield batch, self.engine.submit(batch.arrays, work.reducers)
                yield None

        with (
            tokenized_ahead(to_do(), self.aligner, work.prepare) as tokenized,
            prefetched(dispatch(tokenized), 2) as stream,
        ):
            try:
                for prepared in stream:
                    self._commit(prepared, iter(stream.__next__, None), work.sink, ledger, progress)
            finally:
                left.set()
        return extents

    def _commit(
        self,
        prepared: Prepared,
        batches: Iterator[tuple[Batch, Future[DeviceResults]]],
        sink: Sink,
        ledger: Ledger,
        progress: Progress,
    ) -> None:
        chunk, sequences, skipped = prepared
        pieces = sum(len(sequence.ids) for sequence in sequences)
        positions = 0

        def results() -> Iterator[BatchResult]:
            nonlocal positions
            for batch, future in batches:
                hosts.check()
                yield batch.result(future.result())
                positions += batch.positions
                its_pieces = sum(len(sequence.ids) for sequence in batch.sequences)
                progress.advance(chunk.characters * its_pieces / pieces, its_pieces)
            self.approve({item.source for item in chunk.items})

        written = sink(ledger.folder, ledger.stem(chunk.number), results())
        record = {
            "extent": chunk.extent,
            "device": self.engine.devices[0].device_kind,
            "sequences": len(sequences),
            "pieces": pieces,
            "dense_positions": positions,
            "skipped": skipped,
            "notes": Counter(note for sequence in sequences for note in sequence.sentence.notes),
        }
        ledger.commit(chunk.number, record | written)
        _return_free_memory()
        if not pieces:
            progress.pass_over(chunk.characters)


def _return_free_memory() -> None:
    """glibc keeps what each thread frees, so that the process would slowly grow."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@contextlib.contextmanager
def fewer_collections() -> Iterator[None]:
    """A chunk is many small objects and no cycles. Searching those took longer than tokenizing."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], 200_000), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


@contextlib.contextmanager
def tokenized_ahead(
    chunks: Iterable[Chunk],
    aligner: Aligner,
    prepare: Callable[[Encoded], Encoded | Skipped] | None = None,
) -> Iterator[Iterator[Prepared]]:
    """Reads in one thread and tokenizes in another, each a chunk ahead."""

    def tokenize(chunk: Chunk) -> Prepared:
        encoded = aligner.encode(chunk.items, chunk.first_index)
        if prepare is not None:
            encoded = [one if isinstance(one, Skipped) else prepare(one) for one in encoded]
        return Prepared(
            chunk,
            [one for one in encoded if not isinstance(one, Skipped)],
            [one for one in encoded if isinstance(one, Skipped)],
        )

    with prefetched(chunks, 1) as read, prefetched(map(tokenize, read), 1) as tokenized:
        yield tokenized
