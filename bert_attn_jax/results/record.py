"""COMMAND.run.json: what a run was given, how far it came, and what it left out."""

from typing import Any, NotRequired, TypedDict

from bert_attn_jax.results.common import Format

RECORD_SUFFIX = ".run.json"

# By flag.
SettingValues = dict[str, Any]
# By step, and then by reason.
Counts = dict[str, dict[str, int]]


class InputFile(TypedDict):
    path: str
    bytes: int
    sha256: str


class Devices(TypedDict):
    platform: str
    kind: str
    count: int
    processes: NotRequired[int]
    # The number of chunks, by kind of device.
    chunks_done_on: NotRequired[dict[str, int]]


class Provenance(TypedDict):
    """A store's manifest has this too."""

    settings: SettingValues
    model: dict[str, Any]
    inputs: dict[str, list[InputFile]]
    # What each file was, that lay among a corpus's and was not read.
    passed_over: NotRequired[dict[str, str]]
    versions: dict[str, str]
    device: Devices
    started: str


class Identity(TypedDict):
    """All that decides a run's results. Models and inputs count by their hashes."""

    settings: SettingValues
    model: dict[str, str]
    inputs: dict[str, list[str]]


class Record(Provenance):
    format_version: NotRequired[int]
    command: str
    status: str
    shards: int | None
    skipped: Counts
    notes: Counts
    # By step: the unknown pieces, and all but the added special ones.
    unknown_pieces: NotRequired[dict[str, list[int]]]
    files: list[str]
    identity: Identity


class ReportRecord(TypedDict):
    """Says which folders a report is of, where it lies in one of its own."""

    format_version: NotRequired[int]
    folders: list[str]
    # Of a comparison: the rows of comparison.csv.
    scores: NotRequired[list[dict[str, str | float | None]]]


REPORT = Format("report", ReportRecord, 1)


def record_format(command: str) -> Format[Record]:
    return Format(f"{command}.run", Record, 1)
