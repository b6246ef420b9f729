"""The output folder, as one run claims and holds it: its lock, its flagfile and its record.

Commands may share a folder: each has its own COMMAND.run.json, and touches only its own files.
"""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bert_attn_jax.corpora.sentence import Skipped
from bert_attn_jax.distributed import hosts
from bert_attn_jax.distributed.parcels import Parcels
from bert_attn_jax.distributed.shares import Role
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import DamagedFile, Folder, MirrorFolder
from bert_attn_jax.results.record import RECORD_SUFFIX, Identity, Provenance, Record, record_format
from bert_attn_jax.runs import ownership
from bert_attn_jax.runs.locks import Busy, Lock
from bert_attn_jax.runs.ownership import OutputFolder, remove_work
from bert_attn_jax.runs.provenance import Account, key_of
from bert_attn_jax.settings.common import BEFORE_THEY_WERE_SETTINGS, RunSettings
from bert_attn_jax.settings.flagfile import as_flagfile

logger = logging.getLogger(__name__)

_REPLACED = "being replaced"
# The hashes in a run's identity, and how another run's model differs in each.
MODEL_PARTS = {
    "weights_sha256": "a model that differs in its weights",
    "tokenizer_sha256": "a model that differs in its tokenizer",
    "classifier_sha256": "a model that differs in its classifier",
    "others_sha256": "other models after the first",
}


class Writes(NamedTuple):
    """What a run means to write, so that a file in its way stops it before any work."""

    # Each has a NAME.json, and may have a NAME.csv.
    results: Sequence[str] = ()
    files: Sequence[str] = ()
    # Whatever chunks lie in these would be taken for the run's own.
    folders: Sequence[str] = ()
    report: bool = False

    @property
    def names(self) -> list[str]:
        return [*(stem + end for stem in self.results for end in (".json", ".csv")), *self.files]


def claim_folder(
    folder: Folder,
    command: str,
    identity: Identity,
    writes: Writes,
    inputs: Sequence[str],
    *,
    overwrite: bool,
) -> tuple[OutputFolder, Record | None]:
    """Makes way for a run, or refuses. Also returns the record of the run that it continues."""
    # Listed before the record is sought: another shard may be starting, and it writes that first.
    names = folder.names()
    ownership.require_no_strangers(folder, overwrite=overwrite)
    record, own = command + RECORD_SUFFIX, [*writes.folders, f"{command}.profile"]
    flagfile, earlier, is_damaged = f"{command}.flags", None, False
    try:
        earlier = ownership.read_record(folder, command) if folder.exists(record) else None
    except DamagedFile:
        if not overwrite:
            raise
        is_damaged = True
    listed = [name for name in earlier["files"] if name not in own] if earlier else []
    output = OutputFolder(folder, command, earlier=listed, inputs=inputs)
    if is_damaged:
        output.doubt([] if output.has_index else writes.names)
    if earlier or is_damaged:
        # The flagfile is written after the record, and so is ours wherever there is one.
        output.adopt(flagfile)
    else:
        output.require_free(n for n in (flagfile, *writes.folders) if n in names)
    output.require_free([*writes.names, *output.recorded])
    if writes.report:
        ownership.report_folder(folder, inputs).require_free([ownership.REPORT_FILE])

    changes = list(_differences(earlier, identity)) if earlier else []
    # A job that is restarted with --overwrite in its command must not lose its own work each time.
    continued = ("running",) if overwrite else ("running", "complete")
    if earlier and not changes and earlier["status"] in continued:
        return output, earlier
    if earlier and not overwrite and earlier["status"] != _REPLACED:
        if any(_holds_something(folder, name) for name in {*output.recorded, *own} - {flagfile}):
            raise BertAttnError(
                f"{folder} holds another {command} run: {'; '.join(changes[:4])}.\n"
                "Choose another --output_dir, or pass --overwrite to replace that run"
            )
    elif earlier or is_damaged:
        if earlier:
            # So that a kill meanwhile leaves nothing that could be taken for finished work.
            folder.write_json(record, {**earlier, "status": _REPLACED})
        if writes.results:
            ownership.remove_report(folder)
        # The files first, so that a manifest never outlives its shards.
        output.remove_stale()
        for name in own:
            remove_work(folder, name)
    return output, None


def _holds_something(folder: Folder, name: str) -> bool:
    """Whether this is a file, or a folder with more than a killed run's partial files."""
    if folder.is_folder(name):
        inside = (inner for inner in (folder / name).names() if not inner.startswith("."))
        return any(_holds_something(folder / name, inner) for inner in inside)
    return folder.exists(name)


def _differences(earlier: Record, here: Identity) -> Iterator[str]:
    """How the identity in an earlier run's record differs from ours, in words."""
    there = earlier["identity"]
    for part, what in MODEL_PARTS.items():
        if there["model"].get(part) != here["model"].get(part):
            yield f"it was made with {what}"
    for flag in sorted(there["inputs"].keys() | here["inputs"].keys()):
        files, hashes = earlier["inputs"].get(flag, []), here["inputs"].get(flag, [])
        if len(files) != len(hashes):
            yield f"--{flag} differs: {len(files):,} files there and {len(hashes):,} here"
        elif changed := [f for f, ours in zip(files, hashes, strict=True) if f["sha256"] != ours]:
            yield f"the content of --{flag} differs from what {changed[0]['path']} held"
    # A setting that only one of them knows was added by a later release.
    for name, value in here["settings"].items():
        if (old := (BEFORE_THEY_WERE_SETTINGS | there["settings"]).get(name, value)) != value:
            yield f"--{name} is {old} there and {value} here"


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
    def held(self, resolved: Mapping[str, Any], account: Account) -> Iterator[None]:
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
                self._begin(resolved, account)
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
                if owned.exists(ownership.REPORT_FILE):
                    logger.warning("The results changed, so the report in %s is removed", owned)
                ownership.remove_report(owned)
            self._write_record(owned, "complete", account)

    def _begin(self, resolved: Mapping[str, Any], account: Account) -> None:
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
        flags = as_flagfile(command, self._settings, resolved)
        if self.role.is_merge:
            # Its own --noreport must not become the run's.
            flags = owned.read_bytes(flagfile).decode()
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
