"""A command's claim on its output folder, and the record that it leaves there.

Commands may share a folder: each has its own COMMAND.run.json, and touches only its own files.
"""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, require_version

RECORD_VERSION = 1
RECORD_SUFFIX = ".run.json"

_REPLACED = "being replaced"
_INSIDE = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


def read_record(folder: Folder, command: str) -> dict[str, Any]:
    name = command + RECORD_SUFFIX
    record = folder.read_json(name)
    require_version(record, RECORD_VERSION, folder.path_of(name))
    return record


def claim_folder(
    folder: Folder,
    command: str,
    identity: Mapping[str, Any],
    unused: Sequence[str],
    *,
    overwrite: bool,
) -> dict[str, Any] | None:
    """Makes way for a run, or refuses. Returns the record of the run that this one continues.

    `unused` are names whose content would be taken for the run's own work.
    """
    # Listed before the record is read: another shard may be starting, and it writes that first.
    names = [name for name in folder.names() if not name.startswith(".")]
    if names and not overwrite and not any(name.endswith(RECORD_SUFFIX) for name in names):
        raise BertAttnError(
            f"{folder} holds other files, such as {names[0]}. Choose a new or empty"
            " --output_dir, or pass --overwrite to write among them"
        )
    earlier = read_record(folder, command) if command + RECORD_SUFFIX in names else None
    # Only what lies inside the folder, whatever the record says.
    files = [name for name in earlier["files"] if _INSIDE.fullmatch(name)] if earlier else []
    for name in unused:
        if name in names and name not in (file.partition("/")[0] for file in files):
            raise BertAttnError(
                f"{folder.path_of(name)} is in the way, and no {command} run here made it."
                " Remove it, or choose another --output_dir"
            )
    if earlier is None:
        return None
    changes = list(_differences(earlier, identity))
    # A job that is restarted with --overwrite in its command must not lose its own work each time.
    continued = ("running",) if overwrite else ("running", "complete")
    if not changes and earlier["status"] in continued:
        return earlier | {"files": files}
    if overwrite or earlier["status"] == _REPLACED:
        # So that a kill meanwhile leaves nothing that could be taken for finished work.
        folder.write_json(command + RECORD_SUFFIX, earlier | {"status": _REPLACED})
        # Newest first, so that a manifest never outlives its shards.
        for name in reversed(files):
            folder.remove(name)
    elif any(_holds_something(folder, name) for name in files):
        raise BertAttnError(
            f"{folder} holds another {command} run: {'; '.join(changes[:4])}.\n"
            "Choose another --output_dir, or pass --overwrite to replace that run"
        )
    return None


def _holds_something(folder: Folder, name: str) -> bool:
    """Whether this is a file, or a folder with more than a killed run's partial files."""
    if folder.is_folder(name):
        inside = (inner for inner in (folder / name).names() if not inner.startswith("."))
        return any(_holds_something(folder / name, inner) for inner in inside)
    return folder.exists(name)


def _differences(earlier: Mapping[str, Any], here: Mapping[str, Any]) -> Iterator[str]:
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


def write_csv(
    folder: Folder, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    """UTF-8. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    with folder.create(name) as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
        writer.writerow(map(_inert, header))
        writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: Any) -> Any:
    if isinstance(cell, str) and (cell.lstrip()[:1] in tuple("=+-@") or cell[:1] in ("\t", "\r")):
        return "'" + cell
    return cell
