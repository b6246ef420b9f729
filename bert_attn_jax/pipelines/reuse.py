"""Which finished chunks of an earlier run can't be used again."""

from collections import Counter
from collections.abc import Iterator, Sequence

from bert_attn_jax.engine import hosts
from bert_attn_jax.engine.chunk_work import ChunkWork
from bert_attn_jax.engine.chunks import Ledger
from bert_attn_jax.engine.spool import Spool
from bert_attn_jax.files import DamagedFile
from bert_attn_jax.progress import Progress


def damaged_chunks(
    name: str, ledger: Ledger, numbers: Sequence[int], *, progress: bool
) -> list[int]:
    """Reads all of each one's file."""
    damaged, shown = [], progress and hosts.is_first()
    with Progress(f"{name}, checking", len(numbers), unit="chunks", enabled=shown, delay=3) as bar:
        checked = ledger.read_each(ledger.is_whole, numbers)
        for number, is_whole in zip(numbers, checked, strict=True):
            hosts.check()
            damaged += [] if is_whole else [number]
            bar.advance()
    return damaged


def misread_chunks(ledger: Ledger, chunks: Spool, work: ChunkWork) -> Iterator[int]:
    """Those of the spool's chunks that another release read otherwise, from the same bytes."""

    def is_misread(number: int) -> bool:
        try:
            record = ledger.record(number)
        except (FileNotFoundError, DamagedFile):
            return False
        if record.get("extent", chunks.extents[number]) != chunks.extents[number]:
            return True
        if "checksum" in record:
            return False
        # The first release's. Each correction since then changes the pieces or leaves a note.
        hosts.check()
        sequences = work.tokenize(chunks.packed(number)).sequences
        notes = Counter(note for one in sequences for note in one.sentence.notes)
        return (record["pieces"], record["notes"]) != (sum(len(s.ids) for s in sequences), notes)

    return filter(is_misread, sorted(ledger.committed().intersection(chunks.numbers)))
