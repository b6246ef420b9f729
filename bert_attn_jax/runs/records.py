"""Which files of a folder are its report's, and the records that runs leave beside it."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from bert_attn_jax.files import DamagedFile, Folder
from bert_attn_jax.results.record import RECORD_SUFFIX, Record, record_format
from bert_attn_jax.runs.ownership import OutputFolder

REPORT_FILE = "report.html"
# Says which folders a report is of, where it lies in one of its own.
REPORT_RECORD = "report.json"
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
    if record := our_json(folder, REPORT_RECORD, "folders"):
        yield REPORT_RECORD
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
