"""A run's passes over a corpus: which chunks are done, who does the rest, and whether all are."""

import contextlib
import logging
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.distributed import hosts
from bert_attn_jax.distributed.shares import EVERYTHING, Share
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import DamagedFile, Folder
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.model.tokenization.notes import count_unknown
from bert_attn_jax.progress import Progress
from bert_attn_jax.runs.chunk_work import ChunkWork
from bert_attn_jax.runs.chunks import Spool, unpack
from bert_attn_jax.runs.feeding import Feeder, Pass
from bert_attn_jax.runs.ledger import Ledger, Totals, damaged_chunks, merge_totals
from bert_attn_jax.runs.locks import Lock
from bert_attn_jax.runs.output import Output
from bert_attn_jax.runs.provenance import Account
from bert_attn_jax.runs.workers import Workers, default_workers
from bert_attn_jax.settings.common import RunSettings
from bert_attn_jax.store.store import Place

logger = logging.getLogger(__name__)

_MOST_NAMED = 20


@dataclass(frozen=True)
class Passes:
    """A pass is filled, and then completed. A shard only fills, and a merge fills nothing.

    All the processes of a job make the same calls.
    """

    settings: RunSettings
    aligner: Aligner
    engine: Engine
    output: Output
    account: Account
    corpora: Sequence[Corpus]

    def fill(self, work: Pass, engine: Engine | None = None, shared: Folder | None = None) -> None:
        """Does those of this job's chunks that the ledger lacks, or holds damaged.

        If the ledger lies in a folder that is `shared` with other runs, this waits for its turn.
        """
        engine, ledger, locks = engine or self.engine, work.ledger, [self.output.lock]
        engine.check(work.reducers)
        damaged, misread = self._unusable(work)
        self._deal(work, damaged + misread)
        with contextlib.ExitStack() as held:
            if shared is not None:
                turn = Lock(shared, "features", self.output.share, wait=True)
                locks.append(held.enter_context(turn))
            # A run that had its turn before ours may have mended them.
            for number in (n for n in damaged if not ledger.is_whole(n)):
                logger.warning("%s: chunk %d in %s is damaged", work.name, number, ledger.folder)
                ledger.discard(number)
            for number in misread:
                ledger.discard(number)
            if misread:
                logger.warning(
                    "%s: redoing %d chunks of an earlier release", work.name, len(misread)
                )
            if not self.output.role.is_merge:
                self._do_our_chunks(work, engine, locks)
        hosts.gather()

    def complete(self, work: Pass, places: Sequence[Place] = (), *, counted: bool = True) -> int:
        """Requires every chunk, and takes them into the account. Returns their number.

        A pass need not be `counted` if it skips and notes just what another one does.
        """
        ledger, numbers = work.ledger, set(range(len(work.chunks.extents)))
        if not self.output.role.is_merge:
            hosts.wait_to_see(lambda: numbers <= ledger.committed(), ledger.folder)
        if missing := numbers - ledger.committed():
            raise BertAttnError(
                f"{work.name}: {len(missing):,} of {len(numbers):,} chunks are not done."
                f" {_advice({0} if work.whole else missing, self.output.shard_count)}"
            )
        if counted:
            self.account_for(work.name, ledger, len(numbers), work.chunks, places)
        return len(numbers)

    def totals(self, work: Pass, *, counted: bool = True) -> Totals:
        """Completes a pass that keeps totals, of which there must be some."""
        if totals := merge_totals(work.ledger, self.complete(work, counted=counted)):
            return totals
        raise self.nothing_left(work)

    def nothing_left(self, work: Pass) -> BertAttnError:
        """For a finished pass that skipped every input."""
        records = work.ledger.records(range(len(work.chunks.extents)))
        skips = Counter(Skipped(*one).reason for record in records for one in record["skipped"])
        why = "; ".join(f"skipped {n:,}: {reason}" for reason, n in skips.items())
        return BertAttnError(f"there is nothing to measure, as no input is left ({why})")

    def account_for(
        self, name: str, ledger: Ledger, count: int, chunks: Spool, places: Sequence[Place]
    ) -> None:
        """Takes a finished ledger of the inputs in `chunks` into the account."""

        def locate(index: int) -> Sequence[Any]:
            item = chunks.item(index)
            if isinstance(item, Sentence):
                return item.source, item.line
            return item or (places[index] if places else ())

        self.account.add_chunks(name, ledger, count, locate)
        self.output.provenance["device"]["chunks_done_on"] = self.account.chunks_done_on
        if name not in self.account.unknown and chunks.is_whole:
            for number in chunks.numbers:
                encoded = self.aligner.encode(unpack(chunks.packed(number)).items)
                sequences = (one for one in encoded if isinstance(one, Encoded))
                self.account.count_pieces(name, *count_unknown(sequences, self.aligner.unknown_id))

    def _share(self, work: Pass, process: int) -> Share:
        return (EVERYTHING if work.whole else self.output.role.share).divided(
            process, hosts.count()
        )

    def _unusable(self, work: Pass) -> tuple[list[int], list[int]]:
        """The damaged and the misread among this process's finished chunks."""
        ledger, share, count = (
            work.ledger,
            self._share(work, hosts.index()),
            len(work.chunks.extents),
        )
        ours = sorted(n for n in ledger.committed() if n < count and share.has(n))
        damaged = damaged_chunks(work.name, ledger, ours, progress=self.settings.progress)
        # Only the first process has the chunks' text.
        reading = work.for_one_chunk(self.aligner)
        held = sorted(ledger.committed().intersection(work.chunks.numbers))
        misread = hosts.gather([n for n in held if _is_misread(n, work, reading)])[0]
        return damaged, list(filter(share.has, misread))

    def _deal(self, work: Pass, unusable: list[int]) -> None:
        """Gives each other process those of its chunks that are not done."""
        chunks = work.chunks

        def chunks_of(process: int) -> Iterator[tuple[int, bytes]]:
            share = self._share(work, process)
            return ((n, chunks.packed(n)) for n in chunks.numbers if share.has(n) and n not in done)

        if hosts.count() > 1:
            done = work.ledger.committed().difference(*hosts.gather(unusable))
            self.output.parcels.hand_out(chunks_of, lambda chunk: chunks.put(*chunk))

    def _do_our_chunks(self, work: Pass, engine: Engine, locks: Sequence[Lock]) -> None:
        def approve(sources: Collection[str]) -> None:
            for corpus in self.corpora:
                corpus.watch.require_unchanged(sources)
            for lock in locks:
                lock.require_held()

        chunks, share, devices = work.chunks, self._share(work, hosts.index()), engine.devices
        work.ledger.remove_partial(share)
        done = work.ledger.committed()
        to_do = [n for n in chunks.numbers if share.has(n) and n not in done]
        ours = sum(chunks.characters(n) for n in range(len(chunks.extents)) if share.has(n))
        left = sum(map(chunks.characters, to_do))
        # What a worker wrote to its own memory would end with it.
        count = 0 if work.ledger.folder.path.startswith("memory://") else self.settings.workers
        if count is None:
            size = engine.result_bytes(work.reducers, self.aligner.max_length)
            count = default_workers(devices[0].platform, len(devices), len(to_do), left, size)
        shown = self.settings.progress and hosts.is_first()
        with (
            Progress(work.name, ours, unit="tokens", enabled=shown) as bar,
            Workers(count) as workers,
        ):
            bar.pass_over(ours - left)
            Feeder(work, engine, self.aligner, bar, approve).run(to_do, workers)


def _is_misread(number: int, work: Pass, reading: ChunkWork) -> bool:
    """Whether another release read this finished chunk otherwise, from the same bytes."""
    try:
        record = work.ledger.record(number)
    except (FileNotFoundError, DamagedFile):
        return False
    if record.get("extent", work.chunks.extents[number]) != work.chunks.extents[number]:
        return True
    if "checksum" in record:
        return False
    # The first release's. Each correction since then changes the pieces or leaves a note.
    hosts.check()
    sequences = reading.tokenize(work.chunks.packed(number)).sequences
    notes = Counter(note for one in sequences for note in one.sentence.notes)
    return (record["pieces"], record["notes"]) != (sum(len(s.ids) for s in sequences), notes)


def _advice(missing: Collection[int], parts: int | None) -> str:
    if not parts:
        return "Run the same command again"
    shards = [f"{part}/{parts}" for part in sorted({number % parts for number in missing})]
    more = f" and {len(shards) - _MOST_NAMED:,} more" if len(shards) > _MOST_NAMED else ""
    return (
        f"Run --shard={', '.join(shards[:_MOST_NAMED])}{more} again, or run the command without"
        " --shard to do what is left"
    )
