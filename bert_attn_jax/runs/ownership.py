"""Knows which files of a folder are ours, so that no other is ever replaced or removed.

Each owner, which is a command or the report, lists its files and their checksums in a hidden index.
A run also leaves a record.
"""

import contextlib
import itertools
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import PureWindowsPath
from typing import IO, Any

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import PARTIAL_PREFIX, DamagedFile, Folder, checksum
from bert_attn_jax.results.common import Format
from bert_attn_jax.results.record import RECORD_SUFFIX, REPORT, Record, record_format

logger = logging.getLogger(__name__)

# What runs write in their folders of chunks, checkpoints and traces.
_WORK_FILE = re.compile(
    rf"\d{{6,}}\.(npz|arrow)|0\d{{5}}\.json|latest\.json|{re.escape(PARTIAL_PREFIX)}.*"
)
_WORK_TREE = re.compile(r"checkpoint-[0-9a-f]{12}|plugins")
# Stands for the checksum of a file that may or may not be ours.
_DOUBTFUL = "doubtful"


class OutputFolder(Folder):
    """Whatever is written through it is recorded. Its subfolders are plain `Folder`s.

    `earlier` are the owner's files by some other record: the first release kept no index.
    """

    def __init__(
        self, folder: Folder, owner: str, *, earlier: Iterable[str] = (), inputs: Iterable[str] = ()
    ) -> None:
        super().__init__(folder)
        self._plain, self._index = Folder(folder), Format(f".{owner}.files", dict[str, Any], 1)
        self._inputs = set(map(_identity, inputs))
        try:
            found, self.has_index = self._index.read(self._plain)["files"], True
        except (FileNotFoundError, DamagedFile):
            found, self.has_index = dict.fromkeys(earlier), False
        self._checksums = {name: one for name, one in found.items() if _lies_inside(name)}
        self._current: set[str] = set()

    @property
    def recorded(self) -> list[str]:
        return list(self._checksums)

    @property
    def stale(self) -> list[str]:
        """The recorded files that have been neither written again nor kept."""
        return [name for name in self._checksums if name not in self._current]

    def checksum_of(self, name: str) -> str | None:
        return self._checksums.get(name)

    def adopt(self, name: str) -> None:
        """Counts a file as recorded, if it isn't, whatever is in it."""
        self._checksums.setdefault(name, None)

    def doubt(self, names: Iterable[str]) -> None:
        """Has these files set aside, and not refused, if they are in the way."""
        self._checksums = dict.fromkeys(names, _DOUBTFUL) | self._checksums

    def require_free(self, names: Iterable[str]) -> None:
        """Refuses if one of these is an input, or is somebody else's."""
        for name in names:
            path = self.path_of(name)
            if not (self.exists(name) if self.is_remote else os.path.lexists(path)):
                continue
            if _identity(path) in self._inputs:
                problem = "is an input of this run, and would be replaced"
            elif name not in self._checksums or self.is_folder(name):
                problem = "is in the way, and no record here shows it to be this command's"
            else:
                continue
            raise BertAttnError(f"{path} {problem}. Move it, or choose another --output_dir")

    def is_intact(self, name: str) -> bool:
        """Whether the file is there, as it was written."""
        if name not in self._checksums or not self.exists(name):
            return False
        if self._checksums[name] is None:
            return True
        with self.open(name) as file:
            return checksum(file) == self._checksums[name]

    def keep(self, names: Iterable[str]) -> None:
        """Counts recorded files as current without writing them."""
        self._current.update(names)

    @contextlib.contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        self.require_free([name])
        with self._plain.create(name) as file:
            yield file
            # Again, as the writing may have taken hours.
            self.require_free([name])
            self._set_aside_if_changed(name)
            self._record(name, checksum(file))
        self._current.add(name)

    def remove(self, name: str) -> None:
        """Removes a recorded file. Any other stays."""
        if name not in self._checksums:
            return
        if not self.is_folder(name):
            self.require_free([name])
            self._set_aside_if_changed(name)
            self._plain.remove(name)
        del self._checksums[name]
        self._write_index()
        if parent := name.rpartition("/")[0]:
            self._plain.remove_if_empty(parent)

    def remove_partial(self, is_ours: Callable[[str], bool]) -> None:
        """Those of the index and of the recorded files go too."""
        known = {self._index.file, *self._checksums}
        self._plain.remove_partial(lambda name: name in known or is_ours(name))

    def remove_stale(self) -> None:
        for name in reversed(self.stale):
            self.remove(name)

    def _set_aside_if_changed(self, name: str) -> None:
        """A figure that was retouched, or a table with a further column, is the user's work."""
        if not self.exists(name) or not self.size(name) or self.is_intact(name):
            return
        names = (f"{name}.kept{f'-{n}' * (n > 1)}" for n in itertools.count(1))
        kept = next(one for one in names if not self.exists(one))
        self._plain.rename(name, kept)
        logger.warning("%s is not as this command left it, so it is kept as %s", self / name, kept)

    def _record(self, name: str, found: str) -> None:
        if self._checksums.get(name) != found:
            self._checksums[name] = found
            self._write_index()

    def _write_index(self) -> None:
        files = {name: one for name, one in self._checksums.items() if one != _DOUBTFUL}
        self._index.write(self._plain, {"files": files}, indent=None)


def require_no_strangers(folder: Folder, *, overwrite: bool, also_ours: str = "") -> None:
    """A folder with files but no run is more likely a slip of the hand than a choice."""
    names = [name for name in folder.names() if not name.startswith(".")]
    is_ours = any(name.endswith(RECORD_SUFFIX) or name == also_ours for name in names)
    if names and not overwrite and not is_ours:
        raise BertAttnError(
            f"{folder} holds other files, such as {names[0]}. Choose a new or empty"
            " --output_dir, or pass --overwrite to write among them"
        )


def remove_work(folder: Folder, name: str) -> None:
    """Empties one of a run's own subfolders of chunks, checkpoints and traces. All else stays."""
    inside = Folder(folder) / name
    entries = inside.names() if folder.is_folder(name) else []
    # A high number may be a date, unless a chunk's data lies beside it.
    records = {
        f"{one.partition('.')[0]}.json"
        for one in entries
        if one.endswith((".npz", ".arrow")) and _WORK_FILE.fullmatch(one)
    }
    for entry in entries:
        if entry in records or _WORK_FILE.fullmatch(entry) or _WORK_TREE.fullmatch(entry):
            inside.remove(entry)
        else:
            remove_work(inside, entry)
    folder.remove_if_empty(name)


def _lies_inside(name: str) -> bool:
    """An index may have come with a folder from somebody else."""
    path = PureWindowsPath(name)
    return bool(path.parts) and not path.anchor and ".." not in path.parts


def _identity(path: str) -> tuple[int, int] | str:
    """The same for every name of one file."""
    try:
        status = os.stat(os.path.expanduser(path))
    except (OSError, ValueError):
        return path
    return status.st_dev, status.st_ino


REPORT_FILE = "report.html"
SOURCES_FILE = "figures/.sources.json"

_GENERATOR = b'<meta name="generator" content="bert-attn">'


def read_record(folder: Folder, command: str) -> Record:
    try:
        return record_format(command).read(folder)
    except DamagedFile as error:
        raise DamagedFile(
            f"{error}.\nRun bert-attn {command} there with --overwrite, which starts it anew"
        ) from None


def read_records(folder: Folder) -> list[Record]:
    names = (name for name in folder.names() if name.endswith(RECORD_SUFFIX))
    return [read_record(folder, name.removesuffix(RECORD_SUFFIX)) for name in names]


def report_folder(folder: Folder, inputs: Iterable[str] = ()) -> OutputFolder:
    return OutputFolder(folder, "report", earlier=_unindexed(folder), inputs=inputs)


def remove_report(folder: Folder) -> None:
    """For when the results that it shows are gone."""
    report_folder(folder).remove_stale()


def _unindexed(folder: Folder) -> Iterator[str]:
    """The files of a report that has no index, which are known by their content."""
    if is_our_page(folder, REPORT_FILE, b'<main class="report">'):
        yield REPORT_FILE
    if sources := our_json(folder, SOURCES_FILE, "figures"):
        yield SOURCES_FILE
        for name in sources["figures"]:
            yield from (f"figures/{name}.{format_}" for format_ in ("png", "svg", "pdf"))
    if record := our_json(folder, REPORT.file, "folders"):
        yield REPORT.file
        yield "comparison.csv" if "scores" in record else "atlas.html"


def is_our_page(folder: Folder, name: str, mark: bytes = b"") -> bool:
    page = folder.read_bytes(name) if folder.exists(name) and not folder.is_folder(name) else b""
    return _GENERATOR in page and mark in page


def our_json(folder: Folder, name: str, *keys: str) -> dict[str, Any] | None:
    """The file's content, if it has a format version and these keys."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, DamagedFile):
        found = folder.read_json(name)
        if isinstance(found, dict) and {"format_version", *keys} <= found.keys():
            return found
    return None
