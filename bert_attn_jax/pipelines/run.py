"""What every command does around its own work: claim the folder, run passes, keep the record.

With several hosts, all run the whole command. The first reads the corpus and deals out each pass's
chunks. All then go on from the same ledger to the same results, which the first alone writes.
"""

import contextlib
import datetime
import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.engine import hosts
from bert_attn_jax.engine.chunk_work import ChunkWork, Prepare
from bert_attn_jax.engine.chunks import Ledger
from bert_attn_jax.engine.devices import describe, warn_of_small_chunks
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.locks import Busy, Lock
from bert_attn_jax.engine.parcels import Parcels
from bert_attn_jax.engine.passes import Pass, PassRunner
from bert_attn_jax.engine.profiling import traced
from bert_attn_jax.engine.reducer import Reducer
from bert_attn_jax.engine.shares import EVERYTHING
from bert_attn_jax.engine.spool import Spool, unpack
from bert_attn_jax.engine.totals import Collect, Totals, merge_totals, totals_sink
from bert_attn_jax.engine.workers import Workers, default_workers
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, MirrorFolder
from bert_attn_jax.model.alignment import Aligner
from bert_attn_jax.model.encoded import Encoded
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.unknown import count_unknown
from bert_attn_jax.output_folder import RECORD_SUFFIX, OutputFolder, remove_work
from bert_attn_jax.pipelines.account import Account
from bert_attn_jax.pipelines.output import Writes, claim_folder, write_csv
from bert_attn_jax.pipelines.provenance import agreed_fingerprints, key_of, library_versions
from bert_attn_jax.pipelines.reuse import damaged_chunks, misread_chunks
from bert_attn_jax.pipelines.shards import ShardDone, current_role, lacking
from bert_attn_jax.progress import Progress
from bert_attn_jax.report.files import RECORD_VERSION, remove_report, report_folder
from bert_attn_jax.settings.common import RunSettings
from bert_attn_jax.settings.flagfile import as_flagfile
from bert_attn_jax.store.store import Place

logger = logging.getLogger(__name__)

Value = TypeVar("Value")


class Run:
    """Made by `start_run`."""

    def __init__(
        self,
        command: str,
        settings: RunSettings,
        model: Model,
        inputs: Mapping[str, Any],
        writes: Writes,
    ) -> None:
        self.command, self.settings, self.model = command, settings, model
        folder_type = Folder if hosts.is_first() else MirrorFolder
        self.folder: Folder = folder_type(settings.output_dir)  # type: ignore[attr-defined]
        self._role = current_role()
        self._job_share = self._role.shard or EVERYTHING
        self._share = self._job_share.divided(hosts.index(), hosts.count())
        self._parcels = Parcels(Folder(self.folder), command, self._job_share)
        self.aligner = Aligner(model, settings)
        self.engine = Engine(model, settings)
        warn_of_small_chunks(self.engine.devices, self.engine.batch_tokens, settings.chunk_size)
        given = {flag: source for flag, source in inputs.items() if source is not None}
        corpora = self._corpora = [one for one in given.values() if isinstance(one, Corpus)]
        files = agreed_fingerprints(command, settings, model, given)
        self.provenance: dict[str, Any] = {
            "settings": settings.as_json(),
            "model": model.provenance(),
            "inputs": files,
            "passed_over": {path: what for c in corpora for path, what in c.passed_over.items()},
            "versions": library_versions(),
            "device": describe(self.engine.devices, hosts.count()),
            "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        }
        self.identity = {
            "settings": settings.as_json(deciding_only=True),
            "model": model.identity(),
            "inputs": {flag: [file["sha256"] for file in files[flag]] for flag in files},
        }
        self.account = Account()
        self._input_paths = [file["path"] for listed in files.values() for file in listed]
        self._before: dict[str, str | None] = {}
        self._writes = writes._replace(folders=(f"{command}.work", *writes.folders))
        self._shard_count = self._role.shard.parts if self._role.shard else None
        self._lock = Lock(Folder(self.folder), command, self._share, run=key_of(self.identity))

    def write_result(
        self, name: str, result: dict[str, Any], *, step: str | None = None, indent: int | None = 1
    ) -> None:
        """Adds to `result` what a reader must know of one step's inputs or of all, and saves it."""
        result |= self.account.for_result(step)
        self.folder.write_json(f"{name}.json", result, indent=indent)

    def write_csv(self, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        write_csv(self.folder, name, header, rows)

    def work_folder(self, name: str) -> Folder:
        """For what lets this run resume: partial totals and checkpoints."""
        return self.folder / f"{self.command}.work" / name

    def write_report(self) -> None:
        if self._writes.report and not isinstance(self.folder, MirrorFolder):
            # Matplotlib takes a second to import.
            from bert_attn_jax.report import build

            folder = Folder(self.folder)
            # Other commands in this folder draw the same report.
            with Lock(folder, "report", wait=True):
                output = report_folder(folder, self._input_paths)
                build.write_report(folder, output, progress=self.settings.progress)

    def forget(self, name: str) -> None:
        """Drops a pass's earlier chunks. Shards can't, as they would drop each other's."""
        if self._role.shard is None and not self._role.is_merge:
            self.from_first(lambda: remove_work(self.work_folder(""), name))

    def progress(self, title: str, total: float | None, unit: str = "steps") -> Progress:
        shown = self.settings.progress and hosts.is_first()
        return Progress(title, total, unit=unit, enabled=shown)

    def share_out(self, *passes: Callable[[], object]) -> None:
        """A shard does its part of each pass, and ends here. Without this, it ends at the first."""
        if self._role.shard is not None:
            for one in passes:
                with contextlib.suppress(ShardDone):
                    one()
            raise ShardDone

    def from_first(self, make: Callable[[], Value]) -> Value:
        """What `make` returns in the first process, which alone calls it. All must call this."""
        made = [make()] if hosts.is_first() else []
        self._parcels.hand_out(lambda _: made, made.append)
        return made[0]

    def totals(
        self,
        name: str,
        chunks: Spool,
        reducers: Sequence[Reducer],
        collect: Collect,
        *,
        prepare: Prepare | None = None,
    ) -> Totals:
        """One resumable pass in which the reducers share the encoder's work."""
        ledger = Ledger(self.work_folder(name))
        work = Pass(chunks, reducers, totals_sink(collect), prepare)
        return merge_totals(ledger, self.execute(name, work, ledger))

    def execute(
        self,
        name: str,
        work: Pass,
        ledger: Ledger,
        engine: Engine | None = None,
        *,
        shared: Folder | None = None,
        places: Sequence[Place] = (),
    ) -> int:
        """Sees to it that all of a pass's chunks are in the ledger. Returns their number.

        If the ledger lies in a folder that is `shared` with other runs, this waits for its turn.
        """
        engine = engine or self.engine
        engine.check(work.reducers)
        extents, locks = work.chunks.extents, [self._lock]

        def approve(sources: Collection[str]) -> None:
            for corpus in self._corpora:
                corpus.watch.require_unchanged(sources)
            for one in locks:
                one.require_held()

        damaged, misread = self._unusable(name, work, ledger)
        self._deal(work.chunks, ledger, damaged + misread)
        with contextlib.ExitStack() as held:
            if shared is not None:
                turn = Lock(shared, "features", self._share, wait=True)
                locks.append(held.enter_context(turn))
            # A run that had its turn before ours may have mended them.
            for number in (n for n in damaged if not ledger.is_whole(n)):
                logger.warning("%s: chunk %d in %s is damaged", name, number, ledger.folder)
                ledger.discard(number)
            for number in misread:
                ledger.discard(number)
            if misread:
                logger.warning("%s: redoing %d chunks of an earlier release", name, len(misread))
            if not self._role.is_merge:
                self._do_our_chunks(name, work, ledger, engine, approve)
        hosts.gather()
        if self._role.shard is not None:
            raise ShardDone
        numbers = set(range(len(extents)))
        if not self._role.is_merge:
            hosts.wait_to_see(lambda: numbers <= ledger.committed(), ledger.folder)
        if missing := numbers - ledger.committed():
            raise lacking(name, missing, len(numbers), self._shard_count)
        self.account_for(name, ledger, len(extents), work.chunks, places)
        return len(extents)

    def _unusable(self, name: str, work: Pass, ledger: Ledger) -> tuple[list[int], list[int]]:
        """The damaged and the misread among this process's finished chunks."""
        count, unknown_id = len(work.chunks.extents), self.model.tokenizer.unknown_id
        ours = sorted(n for n in ledger.committed() if n < count and self._share.has(n))
        damaged = damaged_chunks(name, ledger, ours, progress=self.settings.progress)
        # Only the first process has the chunks' text.
        reading = ChunkWork(self.aligner, work.prepare, work.sink, ledger.folder, unknown_id)
        misread = hosts.gather(list(misread_chunks(ledger, work.chunks, reading)))[0]
        return damaged, list(filter(self._share.has, misread))

    def _deal(self, chunks: Spool, ledger: Ledger, unusable: list[int]) -> None:
        """Gives each other process those of its chunks that are not done."""

        def chunks_of(process: int) -> Iterator[tuple[int, bytes]]:
            share = self._job_share.divided(process, hosts.count())
            return ((n, chunks.packed(n)) for n in chunks.numbers if share.has(n) and n not in done)

        if hosts.count() > 1:
            done = ledger.committed().difference(*hosts.gather(unusable))
            self._parcels.hand_out(chunks_of, lambda chunk: chunks.put(*chunk))

    def _do_our_chunks(
        self,
        name: str,
        work: Pass,
        ledger: Ledger,
        engine: Engine,
        approve: Callable[[Collection[str]], None],
    ) -> None:
        ledger.remove_partial(self._share)
        chunks, done, devices = work.chunks, ledger.committed(), engine.devices
        to_do = [n for n in chunks.numbers if self._share.has(n) and n not in done]
        ours = sum(chunks.characters(n) for n in range(len(chunks.extents)) if self._share.has(n))
        left = sum(map(chunks.characters, to_do))
        # What a worker wrote to its own memory would end with it.
        count = 0 if ledger.folder.path.startswith("memory://") else self.settings.workers
        if count is None:
            size = engine.result_bytes(work.reducers, self.aligner.max_length)
            count = default_workers(devices[0].platform, len(devices), len(to_do), left, size)
        with self.progress(name, ours, "tokens") as progress, Workers(count) as workers:
            progress.pass_over(ours - left)
            PassRunner(work, engine, self.aligner, ledger, progress, approve).run(to_do, workers)

    def account_for(
        self,
        name: str,
        ledger: Ledger,
        chunk_count: int,
        chunks: Spool,
        places: Sequence[Place] = (),
    ) -> None:
        """Takes a finished ledger of the inputs in `chunks` into this run's account."""

        def locate(index: int) -> Sequence[Any]:
            item = chunks.item(index)
            if isinstance(item, Sentence):
                return item.source, item.line
            return item or (places[index] if places else ())

        self.account.add_chunks(name, ledger, chunk_count, locate)
        self.provenance["device"]["chunks_done_on"] = self.account.chunks_done_on
        if name not in self.account.unknown and chunks.is_whole:
            for number in chunks.numbers:
                encoded = self.aligner.encode(unpack(chunks.packed(number)).items)
                sequences = (one for one in encoded if isinstance(one, Encoded))
                counts = count_unknown(sequences, self.model.tokenizer.unknown_id)
                self.account.count_pieces(name, *counts)

    @contextlib.contextmanager
    def holding_folder(self) -> Iterator[None]:
        """Keeps out any other process that would write the same chunks."""
        if self._role.shard is not None and self.settings.overwrite:
            raise BertAttnError(
                "with --overwrite, shards would delete each other's work. Use an empty --output_dir"
            )
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(self._lock)
            except Busy as busy:
                raise BertAttnError(
                    f"{busy}, in a {self.command} run that has the same chunks or other settings."
                    " Let that finish or stop it, or choose another --output_dir"
                ) from None
            names = set(hosts.gather(self._lock.name))
            hosts.wait_to_see(lambda: names <= set(self.folder.names()), self.folder)
            if hosts.is_first():
                self._begin()
            hosts.gather()
            if self.settings.profile:
                held.enter_context(traced(self.folder / f"{self.command}.profile"))
            yield
            hosts.gather()

    def _begin(self) -> None:
        self._parcels.remove_stale()
        plain = Folder(self.folder)
        output, earlier = claim_folder(
            *(plain, self.command, self.identity, self._writes, self._input_paths),
            overwrite=self.settings.overwrite,
        )
        self.folder = output
        flagfile = f"{self.command}.flags"
        self._before = {n: output.checksum_of(n) for n in output.recorded if n != flagfile}
        if earlier is not None:
            self._shard_count = self._shard_count or earlier.get("shards")
        if self._role.shard is None:
            ours = {*self._writes.names, flagfile, self.command + RECORD_SUFFIX}
            output.remove_partial(ours.__contains__)
        elif earlier is not None and earlier.get("shards") and self.folder.exists(flagfile):
            return
        self._write_record("running")
        model = self.model
        resolved = {"model": f"{model.name}@{model.revision}" if model.revision else model.name}
        if not model.revision and os.path.isdir(model.name):
            resolved["model"] = os.path.abspath(model.name)
        flags = as_flagfile(self.command, self.settings, resolved)
        # Shards start side by side, and would not know of each other's entries in the index.
        (plain if self._role.shard else output).write_text(flagfile, flags)

    def end(self) -> None:
        listing = f"{self.command}.skipped.csv"
        if any(self.account.skipped.values()):
            self.write_csv(listing, ("step", *Skipped._fields), self.account.skipped_rows())
        self.account.log(self.folder.path_of(listing))
        if isinstance(output := self.folder, OutputFolder):
            output.remove_stale()
            # The same settings give other results after a user's function has been edited.
            changed = any(old != output.checksum_of(n) for n, old in self._before.items())
            if changed and self._writes.results and not self._writes.report:
                remove_report(output)
        self._write_record("complete")

    def _write_record(self, status: str) -> None:
        if not isinstance(self.folder, OutputFolder):
            return
        record = {
            "format_version": RECORD_VERSION,
            "command": self.command,
            "status": status,
            "shards": self._shard_count,
            **self.provenance,
            **self.account.for_record(),
            "files": [*self._writes.folders, *self.folder.recorded],
            "identity": self.identity,
        }
        Folder(self.folder).write_json(self.command + RECORD_SUFFIX, record, indent=1)


@contextlib.contextmanager
def start_run(
    command: str,
    settings: RunSettings,
    model: Model,
    inputs: Mapping[str, Any],
    writes: Writes,
) -> Iterator[Run]:
    """Continues the same run if the folder has one, refuses another, and ends with the report.

    `inputs` maps each flag that names files to its Corpus, its paths or None.
    """
    with hosts.together() if settings.distributed else hosts.alone():
        run = Run(command, settings, model, inputs, writes)
        with run.holding_folder():
            yield run
            run.end()
    run.write_report()
