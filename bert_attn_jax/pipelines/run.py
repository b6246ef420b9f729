"""What every command does around its own work: claim the folder, run passes, keep the record."""

import contextlib
import datetime
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.engine.chunks import Ledger
from bert_attn_jax.engine.devices import describe
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.passes import Pass, run_pass
from bert_attn_jax.engine.reducer import Reducer
from bert_attn_jax.engine.totals import Collect, Totals, merge_totals, totals_sink
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.model.alignment import Aligner
from bert_attn_jax.model.encoded import Encoded
from bert_attn_jax.model.loading import Model
from bert_attn_jax.pipelines.output import RECORD_SUFFIX, RECORD_VERSION, claim_folder, write_csv
from bert_attn_jax.pipelines.provenance import fingerprint, library_versions
from bert_attn_jax.progress import Progress
from bert_attn_jax.settings.common import RunSettings
from bert_attn_jax.settings.flagfile import as_flagfile

logger = logging.getLogger(__name__)


class Run:
    """Made by `start_run`."""

    def __init__(
        self, command: str, settings: RunSettings, model: Model, inputs: Mapping[str, Any]
    ) -> None:
        self.command, self.settings, self.model = command, settings, model
        self.folder = Folder(settings.output_dir)  # type: ignore[attr-defined]
        self.aligner = Aligner(model, settings)
        self.engine = Engine(model, settings)
        given = {flag: source for flag, source in inputs.items() if source is not None}
        files = {flag: fingerprint(source) for flag, source in given.items()}
        self.provenance: dict[str, Any] = {
            "settings": settings.as_json(),
            "model": model.provenance(),
            "inputs": files,
            "passed_over": {
                path: what
                for source in given.values()
                if isinstance(source, Corpus)
                for path, what in source.passed_over.items()
            },
            "versions": library_versions(),
            "device": describe(self.engine.devices),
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

    def claim(self, *names: str) -> None:
        """Declares files or folders as this run's, so that --overwrite removes them."""
        if new := [name for name in names if name not in self._files]:
            self._files += new
            self._write_record("running")

    def claim_unused(self, *names: str) -> None:
        """Like `claim`, for names whose content would be taken for this run's own work."""
        for name in names:
            if name not in self._files and self.folder.exists(name):
                raise BertAttnError(
                    f"{self.folder.path_of(name)} is in the way, and no {self.command} run here"
                    " made it. Remove it, or choose another --output_dir"
                )
        self.claim(*names)

    def write_json(self, name: str, value: Any, *, indent: int | None = None) -> None:
        self.claim(name)
        self.folder.write_json(name, value, indent=indent)

    def write_csv(self, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        self.claim(name)
        write_csv(self.folder, name, header, rows)

    def work_folder(self, name: str) -> Folder:
        """For what lets this run resume: partial totals and checkpoints."""
        self.claim_unused(f"{self.command}.work/{name}")
        return self.folder / f"{self.command}.work" / name

    def progress(self, title: str, total: float | None, unit: str = "steps") -> Progress:
        return Progress(title, total, unit=unit, enabled=self.settings.progress)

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
        items: Callable[[], Iterable[Sentence | Skipped]],
        reducers: Sequence[Reducer],
        collect: Collect,
        *,
        characters: int | None,
        prepare: Callable[[Encoded], Encoded | Skipped] | None = None,
    ) -> Totals:
        """One resumable pass in which the reducers share the encoder's work."""
        ledger = Ledger(self.work_folder(name))
        work = Pass(items, reducers, totals_sink(collect), prepare)
        return merge_totals(ledger, self.execute(name, work, ledger, characters))

    def execute(
        self,
        name: str,
        work: Pass,
        ledger: Ledger,
        characters: int | None,
        engine: Engine | None = None,
    ) -> int:
        """Sees to it that all of a pass's chunks are in the ledger. Returns their number."""
        engine = engine or self.engine
        engine.check(work.reducers)
        with self.progress(name, characters, "tokens") as progress:
            count = run_pass(work, engine, self.aligner, ledger, self.settings.chunk_size, progress)
        self.account_for(name, ledger, count)
        return count

    def account_for(self, name: str, ledger: Ledger, chunk_count: int) -> None:
        """Takes what the chunks skipped and noted into this run's record."""
        skipped = self.skipped.setdefault(name, Counter())
        with_skips = []
        for number in range(chunk_count):
            record = ledger.record(number)
            self.note(name, record["notes"])
            skipped.update(Skipped(*one).reason for one in record["skipped"])
            with_skips += [number] * bool(record["skipped"])
        self._skip_lists.append(
            (name, lambda: (one for n in with_skips for one in ledger.record(n)["skipped"]))
        )

    def begin(self) -> None:
        overwrite = self.settings.overwrite
        self._files = claim_folder(self.folder, self.command, self.identity, overwrite=overwrite)
        self._write_record("running")
        model = self.model
        resolved = {"model": f"{model.name}@{model.revision}" if model.revision else model.name}
        if not model.revision and os.path.isdir(model.name):
            resolved["model"] = os.path.abspath(model.name)
        flags = as_flagfile(self.command, self.settings, resolved)
        self.folder.write_text(f"{self.command}.flags", flags)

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
            **self.provenance,
            "skipped": {name: counts for name, counts in self.skipped.items() if counts},
            "notes": {name: counts for name, counts in self.notes.items() if counts},
            "files": self._files,
            "identity": self.identity,
        }
        self.folder.write_json(self.command + RECORD_SUFFIX, record, indent=1)


@contextlib.contextmanager
def start_run(
    command: str, settings: RunSettings, model: Model, inputs: Mapping[str, Any]
) -> Iterator[Run]:
    """Continues the same run if the output folder has one, and refuses a different one.

    `inputs` maps each flag that names files to its Corpus, its paths or None.
    """
    run = Run(command, settings, model, inputs)
    run.begin()
    yield run
    run.end()
