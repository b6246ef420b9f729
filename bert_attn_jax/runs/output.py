"""The output folder, as one run holds it: its lock, its flagfile and its record."""

import contextlib
from collections.abc import Iterator

from bert_attn_jax.corpora.sentence import Skipped
from bert_attn_jax.distributed import hosts
from bert_attn_jax.distributed.parcels import Parcels
from bert_attn_jax.distributed.shares import Role
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, MirrorFolder
from bert_attn_jax.results.record import Identity, Provenance, Record, record_format
from bert_attn_jax.runs.account import Account
from bert_attn_jax.runs.claiming import Writes, claim_folder
from bert_attn_jax.runs.locks import Busy, Lock
from bert_attn_jax.runs.ownership import OutputFolder, remove_work
from bert_attn_jax.runs.provenance import key_of
from bert_attn_jax.runs.records import remove_report
from bert_attn_jax.settings.common import RunSettings
from bert_attn_jax.settings.flagfile import as_flagfile


class Output:
    """`share` is the chunks that this process may write."""

    def __init__(
        self,
        command: str,
        settings: RunSettings,
        role: Role,
        writes: Writes,
        provenance: Provenance,
        identity: Identity,
    ) -> None:
        self._command, self._settings, self.role = command, settings, role
        self.provenance, self.identity = provenance, identity
        self.writes = writes._replace(folders=(f"{command}.work", *writes.folders))
        self.input_paths = [f["path"] for files in provenance["inputs"].values() for f in files]
        self._plain = Folder(settings.output_dir)  # type: ignore[attr-defined]
        self.folder: Folder = self._plain if hosts.is_first() else MirrorFolder(self._plain)
        self.share = role.share.divided(hosts.index(), hosts.count())
        self.shard_count = role.shard.parts if role.shard else None
        self.lock = Lock(self._plain, command, self.share, run=key_of(identity))
        self.parcels = Parcels(self._plain, command, role.share)
        self._checksums_before: dict[str, str | None] = {}

    def work_folder(self, name: str) -> Folder:
        """For what lets this run resume: partial totals and checkpoints."""
        return self.folder / f"{self._command}.work" / name

    def forget(self, name: str) -> None:
        """Drops a pass's earlier chunks. Shards can't, as they would drop each other's."""
        if not self.role.is_shard and not self.role.is_merge:
            self.parcels.from_first(lambda: remove_work(self.work_folder(""), name))

    @contextlib.contextmanager
    def held(self, model: str, account: Account) -> Iterator[None]:
        """Keeps out any other process that would write the same chunks."""
        if self.role.is_shard and self._settings.overwrite:
            raise BertAttnError(
                "with --overwrite, shards would delete each other's work. Use an empty --output_dir"
            )
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(self.lock)
            except Busy as busy:
                raise BertAttnError(
                    f"{busy}, in a {self._command} run that has the same chunks or other settings."
                    " Let that finish or stop it, or choose another --output_dir"
                ) from None
            names = set(hosts.gather(self.lock.name))
            hosts.wait_to_see(lambda: names <= set(self.folder.names()), self.folder)
            if hosts.is_first():
                self._begin(model, account)
            hosts.gather()
            yield
            hosts.gather()

    def finish(self, account: Account) -> None:
        listing = f"{self._command}.skipped.csv"
        if any(account.skipped.values()):
            self.folder.write_csv(listing, ("step", *Skipped._fields), account.skipped_rows())
        account.log(self.folder.path_of(listing))
        if isinstance(owned := self.folder, OutputFolder):
            owned.remove_stale()
            # The same settings give other results after a user's function has been edited.
            changed = any(old != owned.checksum_of(n) for n, old in self._checksums_before.items())
            if changed and self.writes.results and not self.writes.report:
                remove_report(owned)
            self._write_record(owned, "complete", account)

    def _begin(self, model: str, account: Account) -> None:
        command, flagfile = self._command, f"{self._command}.flags"
        self.parcels.remove_stale()
        owned, earlier = claim_folder(
            *(self._plain, command, self.identity, self.writes, self.input_paths),
            overwrite=self._settings.overwrite,
        )
        self.folder, earlier_shards = owned, earlier["shards"] if earlier else None
        self._checksums_before = {n: owned.checksum_of(n) for n in owned.recorded if n != flagfile}
        self.shard_count = self.shard_count or earlier_shards
        if not self.role.is_shard:
            ours = {*self.writes.names, flagfile, record_format(command).file}
            owned.remove_partial(ours.__contains__)
        elif earlier_shards and owned.exists(flagfile):
            return
        self._write_record(owned, "running", account)
        flags = as_flagfile(command, self._settings, {"model": model})
        # Shards start side by side, and would not know of each other's entries in the index.
        (self._plain if self.role.is_shard else owned).write_text(flagfile, flags)

    def _write_record(self, owned: OutputFolder, status: str, account: Account) -> None:
        record: Record = {
            "command": self._command,
            "status": status,
            "shards": self.shard_count,
            **self.provenance,
            "skipped": {step: dict(counts) for step, counts in account.skipped.items() if counts},
            "notes": {step: dict(counts) for step, counts in account.notes.items() if counts},
            "unknown_pieces": {step: list(counts) for step, counts in account.unknown.items()},
            "files": [*self.writes.folders, *owned.recorded],
            "identity": self.identity,
        }
        record_format(self._command).write(self._plain, record)
