"""A command's run: the parts that it works with, and what happens before and after its work.

With several hosts, all run the whole command. The first reads the corpus and deals out each pass's
chunks. All then go on from the same ledger to the same results, which the first alone writes.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.distributed import hosts
from bert_attn_jax.distributed.shares import WHOLE_RUN, Role
from bert_attn_jax.engine.devices import warn_of_small_chunks
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.files import Folder
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.progress import Progress
from bert_attn_jax.results.common import Format
from bert_attn_jax.results.rows import Row
from bert_attn_jax.runs.output import Output, Writes
from bert_attn_jax.runs.passes import Passes
from bert_attn_jax.runs.profiling import traced
from bert_attn_jax.runs.provenance import (
    Account,
    agreed_fingerprints,
    identity_of,
    provenance_of,
    require_same_work,
)
from bert_attn_jax.settings.common import RunSettings

Content = TypeVar("Content")


@dataclass(frozen=True)
class Run:
    """Made by `start_run`."""

    settings: RunSettings
    model: Model
    aligner: Aligner
    engine: Engine
    output: Output
    passes: Passes
    account: Account

    @property
    def folder(self) -> Folder:
        """In any process but the first, what is written to it goes nowhere."""
        return self.output.folder

    def write_result(
        self,
        format_: Format[Content],
        content: Content,
        *,
        step: str | None = None,
        indent: int | None = 1,
    ) -> Content:
        """Saves and returns it, with what a reader must know of one step's inputs or of all."""
        whole = {**cast(Any, content), **self.account.for_result(step)}
        whole |= {"causal": True} if self.model.config.causal else {}
        return format_.write(self.folder, whole, indent=indent)

    def write_tables(self, tables: Mapping[str, Iterable[Row]]) -> None:
        """A CSV file for each stem that has rows."""
        for stem, table in tables.items():
            if first := next(rows := iter(table), None):
                every = map(dict.values, itertools.chain([first], rows))
                self.folder.write_csv(f"{stem}.csv", list(first), every)

    def progress(self, title: str, total: float | None, unit: str = "steps") -> Progress:
        shown = self.settings.progress and hosts.is_first()
        return Progress(title, total, unit=unit, enabled=shown)


@contextlib.contextmanager
def start_run(
    command: str,
    settings: RunSettings,
    model: Model,
    inputs: Mapping[str, Any],
    writes: Writes,
    role: Role = WHOLE_RUN,
    *,
    all_read: bool = False,
    hashes: Mapping[str, str] | None = None,
    resolved: Mapping[str, Any] | None = None,
) -> Iterator[Run]:
    """Continues the same run if the folder has one, and refuses another.

    Args:
        inputs: for each flag that names files, its Corpus, its paths or None.
        role: a shard leaves the run unfinished, for a merge.
        all_read: whether every process reads the corpora itself, and so must have the same.
        hashes: of any further weights that decide the results, by their key in `MODEL_PARTS`.
        resolved: what flags other than --model came to mean, for the flagfile.
    """
    with hosts.together() if settings.distributed else hosts.alone():
        aligner, engine, account = Aligner(model, settings), Engine(model, settings), Account()
        warn_of_small_chunks(engine.devices, engine.batch_tokens, settings.chunk_size)
        given = {flag: source for flag, source in inputs.items() if source is not None}
        corpora = [one for one in given.values() if isinstance(one, Corpus)]
        files = agreed_fingerprints(command, settings, model, given, all_read=all_read)
        provenance = provenance_of(settings, engine, files, corpora)
        identity = identity_of(settings, model, files)
        if hashes:
            require_same_work(settings, (), hashes)
            identity["model"].update(hashes)
        output = Output(command, settings, role, writes, provenance, identity)
        passes = Passes(settings, aligner, engine, output, account, corpora)
        flags = {"model": model.source, **(resolved or {})}
        with output.held(flags, account), contextlib.ExitStack() as tracing:
            if settings.profile:
                tracing.enter_context(traced(output.folder / f"{command}.profile"))
            yield Run(settings, model, aligner, engine, output, passes, account)
            if not role.is_shard:
                output.finish(account)
