"""The host's work on one chunk, before and after the devices', in whichever process does it."""

import contextlib
import ctypes
import gc
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from bert_attn_jax.corpora.sentence import Skipped
from bert_attn_jax.engine.batching import Batch, BatchResult, DeviceResults
from bert_attn_jax.files import Folder
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.model.tokenization.notes import count_unknown
from bert_attn_jax.runs.chunks import unpack
from bert_attn_jax.runs.ledger import ChunkRecord, Ledger, Sink

# One on the devices and one waiting there, while the host works on a third.
BATCHES_AHEAD = 2

# May change a sequence or leave it out, judging by that sequence alone.
Prepare = Callable[[Encoded], Encoded | Skipped]


class Supervisor(Protocol):
    """The run, as the work on a chunk sees it."""

    def advance(self, characters: float, pieces: int) -> None:
        """Hears of each finished batch."""

    def approve(self, sources: Collection[str]) -> None:
        """Is given a chunk's sources just before its file is saved, and raises to stop that."""


class Tokenized(NamedTuple):
    number: int
    characters: int
    sources: set[str]
    sequences: list[Encoded]
    skipped: list[Skipped]
    # The place in the corpus of each one's input.
    skipped_at: list[int]


@dataclass(frozen=True)
class ChunkWork:
    """All of it is pickled for a worker process."""

    aligner: Aligner
    prepare: Prepare | None
    sink: Sink
    folder: Folder

    def tokenize(self, packed: bytes) -> Tokenized:
        chunk = unpack(packed)
        encoded = self.aligner.encode(chunk.items, chunk.first_index)
        index, indices = chunk.first_index - 1, []
        for one in encoded:
            # A skipped input has just one entry, and a split one several.
            index = index + 1 if isinstance(one, Skipped) else one.index
            indices.append(index)
        if self.prepare is not None:
            encoded = [one if isinstance(one, Skipped) else self.prepare(one) for one in encoded]
        return Tokenized(
            chunk.number,
            chunk.characters,
            {item.source for item in chunk.items},
            [one for one in encoded if not isinstance(one, Skipped)],
            [one for one in encoded if isinstance(one, Skipped)],
            [at for at, one in zip(indices, encoded, strict=True) if isinstance(one, Skipped)],
        )

    def write(
        self,
        chunk: Tokenized,
        computed: Iterable[tuple[Batch, DeviceResults]],
        supervisor: Supervisor,
    ) -> ChunkRecord:
        """Writes the chunk's file from each batch and its raw outputs. Returns its record."""
        pieces, positions = _count_pieces(chunk.sequences), 0

        def results() -> Iterator[BatchResult]:
            nonlocal positions
            for batch, raw in computed:
                yield batch.result(raw)
                positions += batch.positions
                its_pieces = _count_pieces(batch.sequences)
                supervisor.advance(chunk.characters * its_pieces / pieces, its_pieces)
            supervisor.approve(chunk.sources)

        written = self.sink(self.folder, Ledger.stem(chunk.number), results())
        notes = Counter(note for sequence in chunk.sequences for note in sequence.sentence.notes)
        return {
            "sequences": len(chunk.sequences),
            "pieces": pieces,
            "dense_positions": positions,
            "skipped": chunk.skipped,
            "skipped_at": chunk.skipped_at,
            "notes": notes,
            "unknown": count_unknown(chunk.sequences, self.aligner.unknown_id),
            **written,
        }


def _count_pieces(sequences: Iterable[Encoded]) -> int:
    return sum(len(sequence.ids) for sequence in sequences)


def return_free_memory() -> None:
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
