"""A command's claim on its output folder: it continues the run there, replaces it, or refuses.

Commands may share a folder: each has its own COMMAND.run.json, and touches only its own files.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import DamagedFile, Folder
from bert_attn_jax.results.record import RECORD_SUFFIX, Identity, Record
from bert_attn_jax.runs.ownership import OutputFolder, remove_work, require_no_strangers
from bert_attn_jax.runs.records import REPORT_FILE, read_record, remove_report, report_folder

_REPLACED = "being replaced"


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
    require_no_strangers(folder, overwrite=overwrite)
    record, own = command + RECORD_SUFFIX, [*writes.folders, f"{command}.profile"]
    flagfile, earlier, is_damaged = f"{command}.flags", None, False
    try:
        earlier = read_record(folder, command) if folder.exists(record) else None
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
        report_folder(folder, inputs).require_free([REPORT_FILE])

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
            remove_report(folder)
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
    for part, what in (("weights_sha256", "weights"), ("tokenizer_sha256", "tokenizer")):
        if there["model"].get(part) != here["model"].get(part):
            yield f"it was made with a model that differs in its {what}"
    for flag in sorted(there["inputs"].keys() | here["inputs"].keys()):
        files, hashes = earlier["inputs"].get(flag, []), here["inputs"].get(flag, [])
        if len(files) != len(hashes):
            yield f"--{flag} differs: {len(files):,} files there and {len(hashes):,} here"
        elif changed := [f for f, ours in zip(files, hashes, strict=True) if f["sha256"] != ours]:
            yield f"the content of --{flag} differs from what {changed[0]['path']} held"
    # A setting that only one of them knows was added by a later release.
    for name, value in here["settings"].items():
        if (old := there["settings"].get(name, value)) != value:
            yield f"--{name} is {old} there and {value} here"
