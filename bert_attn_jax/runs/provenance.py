"""What a reader needs beside a run's numbers: its inputs, surroundings, skips and doubts."""

import contextlib
import datetime
import hashlib
import importlib.metadata
import json
import logging
import platform
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.corpora.sentence import Skipped
from bert_attn_jax.distributed import hosts
from bert_attn_jax.engine.devices import describe
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.notes import unknown_caution
from bert_attn_jax.results.record import Identity, InputFile, Provenance
from bert_attn_jax.runs.ledger import Ledger
from bert_attn_jax.settings.common import RunSettings

_LIBRARIES = (
    *("bert-attn-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "transformers"),
    *("tokenizers", "numpy", "scipy", "scikit-learn", "pyarrow"),
)


Files = dict[str, list[InputFile]]


def provenance_of(
    settings: RunSettings, engine: Engine, files: Files, corpora: Iterable[Corpus]
) -> Provenance:
    return {
        "settings": settings.as_json(),
        "model": engine.model.provenance(),
        "inputs": files,
        "passed_over": {path: what for one in corpora for path, what in one.passed_over.items()},
        "versions": library_versions(),
        "device": describe(engine.devices, hosts.count()),
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
    }


def identity_of(settings: RunSettings, model: Model, files: Files) -> Identity:
    return {
        "settings": settings.as_json(deciding_only=True),
        "model": model.identity(),
        "inputs": {flag: [file["sha256"] for file in listed] for flag, listed in files.items()},
    }


def library_versions(*more: str) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES + more:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def key_of(parts: Any) -> str:
    """A short name for a JSON value."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def require_same_work(settings: RunSettings, corpora: Iterable[Corpus], *more: Any) -> None:
    """Refuses a job whose processes were given different work. `more` are further JSON values."""
    if hosts.count() == 1:
        return
    folder = Folder(settings.output_dir).path  # type: ignore[attr-defined]
    glances = [corpus.glance() for corpus in corpora]
    work = key_of([settings.as_json(deciding_only=True), folder, glances, *more])
    if len(set(hosts.gather(work))) > 1:
        raise BertAttnError(
            "the processes of this job differ in their model, inputs, settings or --output_dir."
            " Give all the same command, or pass --nodistributed if they are separate runs"
        )


def agreed_fingerprints(
    command: str, settings: RunSettings, model: Model, inputs: Mapping[str, Any], *, all_read: bool
) -> Files:
    """Each input's files. Corpora are hashed by the first process, and all else by each."""
    corpora = {flag: one for flag, one in inputs.items() if isinstance(one, Corpus)}
    files = {flag: fingerprint(one) for flag, one in inputs.items() if flag not in corpora}
    hashes = {flag: [file["sha256"] for file in files[flag]] for flag in files}
    if all_read:
        hashes |= {flag: [f["sha256"] for f in one.fingerprint()] for flag, one in corpora.items()}
    require_same_work(settings, corpora.values(), command, model.identity(), hashes)
    hashed = {flag: one.fingerprint() for flag, one in corpora.items() if hosts.is_first()}
    for corpus in corpora.values():
        # Otherwise the hash might not be of what was scanned.
        corpus.watch.require_unchanged(corpus.files)
    files |= hosts.gather(hashed)[0]
    return {flag: files[flag] for flag in inputs}


def fingerprint(source: Any) -> list[InputFile]:
    """Path, size and hash of a file, of each file in a folder, or of several of those."""
    if isinstance(source, list | tuple):
        return [entry for one in source for entry in fingerprint(one)]
    parent, slash, name = str(source).rstrip("/").rpartition("/")
    folder = Folder(parent or slash or ".")
    if folder.is_folder(name):
        inside = [inner for inner in (folder / name).names() if not inner.startswith(".")]
        return fingerprint([(folder / name).path_of(inner) for inner in inside])
    if not folder.exists(name):
        raise BertAttnError(f"{source}: no such file")
    with folder.open(name) as file:
        digest = hashlib.file_digest(cast(Any, file), "sha256")
    return [{"path": str(source), "bytes": folder.size(name), "sha256": digest.hexdigest()}]


logger = logging.getLogger(__name__)

# From an input's index to its file and line in this run, or to all that the reader said of it.
Locate = Callable[[int], Sequence[Any]]


class Account:
    """All of it is kept by step: a pass, a split or a flag."""

    def __init__(self) -> None:
        # How many inputs were skipped for each reason, and how often each note came up.
        self.skipped: dict[str, Counter[str]] = {}
        self.notes: dict[str, Counter[str]] = {}
        # The unknown pieces, and all but the added special ones.
        self.unknown: dict[str, tuple[int, int]] = {}
        self.chunks_done_on: Counter[str] = Counter()
        self._cautions: list[str] = []
        # The lists stay on disk until the end, since they may be as long as the corpus.
        self._skip_lists: list[tuple[str, Callable[[], Iterable[Sequence[Any]]]]] = []

    def skip(self, step: str, skipped: Iterable[Skipped]) -> None:
        """Counts and lists inputs that were left out."""
        listed = list(skipped)
        self.skipped.setdefault(step, Counter()).update(one.reason for one in listed)
        self._skip_lists.append((step, lambda: listed))

    def note(self, step: str, counts: Mapping[str, int]) -> None:
        """Counts things, short of whole inputs, that were mended or left out."""
        self.notes.setdefault(step, Counter()).update({k: int(n) for k, n in counts.items() if n})

    def count_pieces(self, step: str, unknown: int, pieces: int) -> None:
        before = self.unknown.get(step, (0, 0))
        self.unknown[step] = before[0] + unknown, before[1] + pieces

    def caution(self, text: str) -> None:
        """A doubt about the run's numbers, for the terminal, each result and the report."""
        if text not in self._cautions:
            logger.warning("%s", text)
            self._cautions.append(text)

    def add_chunks(self, step: str, ledger: Ledger, count: int, locate: Locate) -> None:
        """Takes in what the chunks skipped and noted."""
        skipped = self.skipped.setdefault(step, Counter())
        self.note(step, {})
        with_skips = []
        pieces: list[Any] = []

        def skips_of(record: Mapping[str, Any]) -> Iterator[Skipped]:
            # The same content may have come from a file of another name then.
            places = list(map(locate, record.get("skipped_at", ())))
            for at, stored in enumerate(record["skipped"]):
                place = places[at] if places else ()
                yield Skipped(*place, *stored[len(place) :])

        for number, record in enumerate(ledger.records(range(count))):
            self.note(step, record["notes"])
            skipped.update(Skipped(*one).reason for one in record["skipped"])
            self.chunks_done_on[record.get("device", "unknown")] += 1
            with_skips += [number] * bool(record["skipped"])
            pieces.append(record.get("unknown"))
        # The first release did not count them.
        for counts in pieces if all(pieces) else ():
            self.count_pieces(step, *counts)
        self._skip_lists.append(
            (step, lambda: (one for r in ledger.records(with_skips) for one in skips_of(r)))
        )

    def for_result(self, step: str | None = None) -> dict[str, Any]:
        """The entries that every result has, of one step or of all."""
        steps = [step] if step else list({**self.unknown, **self.skipped})
        counts = [self.unknown[one] for one in steps if one in self.unknown]
        unknown, pieces = (sum(pair[at] for pair in counts) for at in (0, 1))
        skipped = {one: dict(self.skipped[one]) for one in steps if self.skipped.get(one)}
        return {
            "unknown_share": round(unknown / pieces, 6) if pieces else None,
            "skipped_inputs": skipped,
            "cautions": [*self._about_unknown(steps), *self._cautions],
        }

    def skipped_rows(self) -> Iterator[Sequence[Any]]:
        return ((step, *one) for step, listed in self._skip_lists for one in listed())

    def log(self, listing: str | None = None) -> None:
        """Skips are mentioned if there is a `listing`: the path of a file that has them all."""
        for step, counts in self.skipped.items() if listing else ():
            for reason, count in counts.items():
                logger.warning("%s: skipped %d, listed in %s: %s", step, count, listing, reason)
        for step, counts in self.notes.items():
            for note, count in counts.items():
                logger.warning("%s: %d × %s", step, count, note)
        for step, (unknown, pieces) in self.unknown.items():
            if caution := unknown_caution(unknown, pieces):
                logger.warning("%s: %s", step, caution)
            elif unknown:
                logger.info("%s: %s of %s pieces are unknown", step, f"{unknown:,}", f"{pieces:,}")

    def _about_unknown(self, steps: Sequence[str]) -> Iterator[str]:
        for step in steps:
            if caution := unknown_caution(*self.unknown.get(step, (0, 0))):
                yield f"{step}: {caution}" if len(steps) > 1 else caution
