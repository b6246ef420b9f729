"""One pass over a corpus: chunk by chunk, through the engine, into the ledger.

Three threads overlap: one reads and tokenizes, one feeds the devices, and the caller's writes.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.engine.chunks import Ledger, cut_chunks
from bert_attn_jax.engine.engine import BatchResult, Engine, PendingBatch
from bert_attn_jax.engine.prefetch import prefetched
from bert_attn_jax.engine.reducer import Reducer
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


class _Prepared(NamedTuple):
    number: int
    characters: int
    sequences: list[Encoded]
    skipped: list[Skipped]


def run_pass(
    work: Pass,
    engine: Engine,
    aligner: Aligner,
    ledger: Ledger,
    chunk_size: int,
    progress: Progress,
) -> int:
    """Does the chunks that the ledger lacks. Returns how many chunks the corpus has."""
    done = ledger.committed()
    chunk_count = 0

    def prepare_chunks() -> Iterator[_Prepared]:
        nonlocal chunk_count
        for chunk in cut_chunks(work.items(), chunk_size):
            chunk_count += 1
            if chunk.number in done:
                progress.pass_over(chunk.characters)
                continue
            encoded = aligner.encode(chunk.items, chunk.first_index)
            if work.prepare is not None:
                encoded = [e if isinstance(e, Skipped) else work.prepare(e) for e in encoded]
            sequences = [item for item in encoded if not isinstance(item, Skipped)]
            skipped = [item for item in encoded if isinstance(item, Skipped)]
            yield _Prepared(chunk.number, chunk.characters, sequences, skipped)

    def dispatch(chunks: Iterator[_Prepared]) -> Iterator[Any]:
        """Each chunk, then its batches, then None."""
        for chunk in chunks:
            yield chunk
            yield from engine.dispatch(chunk.sequences, work.reducers)
            yield None

    with prefetched(prepare_chunks(), 1) as chunks, prefetched(dispatch(chunks), 2) as stream:
        for chunk in stream:
            _commit(chunk, iter(stream.__next__, None), work.sink, ledger, progress)
    return chunk_count


def _commit(
    chunk: _Prepared,
    batches: Iterator[PendingBatch],
    sink: Sink,
    ledger: Ledger,
    progress: Progress,
) -> None:
    pieces = sum(len(sequence.ids) for sequence in chunk.sequences)
    positions = 0

    def results() -> Iterator[BatchResult]:
        nonlocal positions
        for batch in batches:
            yield batch.result()
            positions += batch.shape.buffer * len(batch.shares)
            its_pieces = sum(len(sequence.ids) for share in batch.shares for sequence in share)
            progress.advance(chunk.characters * its_pieces / pieces, its_pieces)

    written = sink(ledger.folder, ledger.stem(chunk.number), results())
    record = {
        "sequences": len(chunk.sequences),
        "pieces": pieces,
        "dense_positions": positions,
        "skipped": chunk.skipped,
        "notes": Counter(note for sequence in chunk.sequences for note in sequence.sentence.notes),
    }
    ledger.commit(chunk.number, record | written)
