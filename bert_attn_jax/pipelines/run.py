"""What every command does around its own work: claim the folder, run passes, keep the record.

With several hosts, all run the whole command. The first reads the corpus and deals out each pass's
chunks. All then go on from the same ledger to the same results, which the first alone writes.
"""

import contextlib
import datetime
import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.corpora.sentence import Skipped
from bert_attn_jax.engine import hosts
from bert_attn_jax.engine.chunk_work import Prepare
from bert_attn_jax.engine.chunks import Ledger
from bert_attn_jax.engine.devices import describe, warn_of_small_chunks
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.locks import Busy, Lock
from bert_attn_jax.engine.parcels import Parcels
from bert_attn_jax.engine.passes import Pass, PassRunner
from bert_attn_jax.engine.profiling import traced
from bert_attn_jax.engine.reducer import Reducer
from bert_attn_jax.engine.shares import EVERYTHING
from bert_attn_jax.engine.spool import Spool
from bert_attn_jax.engine.totals import Collect, Totals, merge_totals, totals_sink
from bert_attn_jax.engine.workers import Workers, default_workers
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, MirrorFolder
from bert_attn_jax.model.alignment import Aligner
from bert_attn_jax.model.loading import Model
from bert_attn_jax.pipelines.output import RECORD_SUFFIX, RECORD_VERSION, claim_folder, write_csv
from bert_attn_jax.pipelines.provenance import agreed_fingerprints, key_of, library_versions
from bert_attn_jax.pipelines.shards import ShardDone, current_role, lacking
from bert_attn_jax.progress import Progress
from bert_attn_jax.settings.common import RunSettings
from bert_attn_jax.settings.flagfile import as_flagfile

logger = logging.getLogger(__name__)

Value = TypeVar("Value")


class Run:
    """Made by `start_run`."""

    def __init__(
        self, command: str, settings: RunSettings, model: Model, inputs: Mapping[str, Any]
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
        # By pass: how many inputs were skipped for each reason, and how often each note came up.
        self.skipped: dict[str, Counter[str]] = {}
        self.notes: dict[str, Counter[str]] = {}
        # The lists stay on disk until the end, since they may be as long as the corpus.
        self._skip_lists: list[tuple[str, Callable[[], Iterable[Sequence[Any]]]]] = []
        self._files: list[str] = []
        self._shard_count = self._role.shard.parts if self._role.shard else None
        self._lock = Lock(Folder(self.folder), command, self._share, run=key_of(self.identity))

    def claim(self, *names: str) -> None:
        """Declares files or folders as this run's, so that --overwrite removes them."""
        if new := [name for name in names if name not in self._files]:
            self._files += new
            self._write_record("running")

    def write_json(self, name: str, value: Any, *, indent: int | None = None) -> None:
        self.claim(name)
        self.folder.write_json(name, value, indent=indent)

    def write_csv(self, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        self.claim(name)
        write_csv(self.folder, name, header, rows)

    def work_folder(self, name: str) -> Folder:
        """For what lets this run resume: partial totals and checkpoints."""
        return self.folder / f"{self.command}.work" / name

    def write_report(self) -> None:
        """To be called once the run has ended."""
        if not isinstance(self.folder, MirrorFolder):
            # Matplotlib takes a second to import.
            from bert_attn_jax.report import build

            build.write_report(self.folder, progress=self.settings.progress)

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

    def skip(self, name: str, skipped: Iterable[Skipped]) -> None:
        """Counts and lists inputs that the step called `name` left out."""
        listed = list(skipped)
        self.skipped.setdefault(name, Counter()).update(one.reason for one in listed)
        self._skip_lists.append((name, lambda: listed))

    def note(self, name: str, counts: Mapping[str, int]) -> None:
        """Counts things, short of whole inputs, that the step called `name` mended or left out."""
        self.notes.setdefault(name, Counter()).update({k: int(n) for k, n in counts.items() if n})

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

        self._deal(work.chunks, ledger)
        with contextlib.ExitStack() as held:
            if shared is not None:
                turn = Lock(shared, "features", self._share, wait=True)
                locks.append(held.enter_context(turn))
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
        self.account_for(name, ledger, len(extents), extents)
        return len(extents)

    def _deal(self, chunks: Spool, ledger: Ledger) -> None:
        """Gives each other process those of its chunks that are not done."""

        def chunks_of(process: int) -> Iterator[tuple[int, bytes]]:
            share = self._job_share.divided(process, hosts.count())
            return ((n, chunks.packed(n)) for n in chunks.numbers if share.has(n) and n not in done)

        if hosts.count() > 1:
            done = ledger.committed()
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
        self, name: str, ledger: Ledger, chunk_count: int, extents: Sequence[list[int]] = ()
    ) -> None:
        """Takes what the chunks skipped and noted, and where they ran, into this run's record."""
        skipped = self.skipped.setdefault(name, Counter())
        self.note(name, {})
        done_on = self.provenance["device"].setdefault("chunks_done_on", Counter())
        with_skips = []
        for number, record in enumerate(ledger.records(range(chunk_count))):
            if extents and record.get("extent", extents[number]) != extents[number]:
                raise BertAttnError(
                    f"chunk {number} in {ledger.folder} covers other inputs than it does now, as"
                    " when another release read the corpus. Delete that folder to start anew"
                )
            self.note(name, record["notes"])
            skipped.update(Skipped(*one).reason for one in record["skipped"])
            done_on[record.get("device", "unknown")] += 1
            with_skips += [number] * bool(record["skipped"])
        self._skip_lists.append(
            (name, lambda: (one for r in ledger.records(with_skips) for one in r["skipped"]))
        )

    @contextlib.contextmanager
    def holding_folder(self, unused: Sequence[str]) -> Iterator[None]:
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
                self._begin([f"{self.command}.work", *unused])
            hosts.gather()
            if self.settings.profile:
                self.claim(f"{self.command}.profile")
                held.enter_context(traced(self.folder / f"{self.command}.profile"))
            yield
            hosts.gather()

    def _begin(self, unused: list[str]) -> None:
        self._parcels.remove_stale()
        earlier = claim_folder(
            self.folder, self.command, self.identity, unused, overwrite=self.settings.overwrite
        )
        self._files = list(dict.fromkeys([*(earlier["files"] if earlier else ()), *unused]))
        if earlier is not None:
            self._shard_count = self._shard_count or earlier.get("shards")
        flagfile = f"{self.command}.flags"
        if self._role.shard is None:
            ours = {*self._files, flagfile, self.command + RECORD_SUFFIX}
            self.folder.remove_partial(ours.__contains__)
        elif earlier is not None and earlier.get("shards") and self.folder.exists(flagfile):
            return
        self._write_record("running")
        model = self.model
        resolved = {"model": f"{model.name}@{model.revision}" if model.revision else model.name}
        if not model.revision and os.path.isdir(model.name):
            resolved["model"] = os.path.abspath(model.name)
        flags = as_flagfile(self.command, self.settings, resolved)
        self.folder.write_text(flagfile, flags)

    def end(self) -> None:
        listing = f"{self.command}.skipped.csv"
        if any(self.skipped.values()):
            rows = ((name, *one) for name, listed in self._skip_lists for one in listed())
            self.write_csv(listing, ("step", *Skipped._fields), rows)
        where = self.folder.path_of(listing)
        for name, counts in self.skipped.items():
            for reason, count in counts.items():
                logger.warning("%s: skipped %d, listed in %s: %s", name, count, where, reason)
        for name, counts in self.notes.items():
            for note, count in counts.items():
                logger.warning("%s: %d × %s", name, count, note)
        self._write_record("complete")

    def _write_record(self, status: str) -> None:
        record = {
            "format_version": RECORD_VERSION,
            "command": self.command,
            "status": status,
            "shards": self._shard_count,
            **self.provenance,
            "skipped": {name: counts for name, counts in self.skipped.items() if counts},
            "notes": {name: counts for name, counts in self.notes.items() if counts},
            "files": self._files,
            "identity": self.identity,
        }
        self.folder.write_json(self.command + RECORD_SUFFIX, record, indent=1)


@contextlib.contextmanager
def start_run(
    command: str,
    settings: RunSettings,
    model: Model,
    inputs: Mapping[str, Any],
    *,
    unused: Sequence[str] = (),
) -> Iterator[Run]:
    """Continues the same run if the output folder has one, and refuses a different one.

    `inputs` maps each flag that names files to its Corpus, its paths or None. `unused` are names in
    the folder whose content would be taken for this run's own work.
    """
    with hosts.together() if settings.distributed else hosts.alone():
        run = Run(command, settings, model, inputs)
        with run.holding_folder(unused):
            yield run
            run.end()
