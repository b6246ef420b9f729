"""Fills a store from a corpus: the work that `extract` and the probes' features share."""

import dataclasses
import functools
import logging
from collections.abc import Iterator
from typing import Any

from bert_attn_jax.distributed import hosts
from bert_attn_jax.engine.batching import BatchResult
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.extraction import Extraction, rows_of, stored_bytes
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, readable_size
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.model.tokenization.tokenizer import Tokenizer
from bert_attn_jax.runs.feeding import Pass
from bert_attn_jax.runs.ledger import Ledger
from bert_attn_jax.runs.ownership import remove_work
from bert_attn_jax.runs.run import Run
from bert_attn_jax.runs.scan import Scan
from bert_attn_jax.store.layout import FORMAT_VERSION, MANIFEST, SHARDS, Layout
from bert_attn_jax.store.shards import write_shard

logger = logging.getLogger(__name__)


class NewStore:
    """Made in two steps, since a shard does only the first. All processes of a job take part."""

    def __init__(
        self, run: Run, name: str, folder: Folder, scan: Scan, layout: Layout, engine: Engine
    ) -> None:
        self._run, self._folder, self._scan = run, folder, scan
        self._layout, self._engine = layout, engine
        reducer = Extraction.of(layout, run.settings.pooling)
        sink = functools.partial(_write_rows, layout, engine.model.tokenizer)
        self._work = Pass(name, Ledger(folder / SHARDS), scan.chunks, [reducer], sink)

    def fill(self, *, shared: bool = False) -> None:
        """Does the chunks that are missing. If `shared`, other runs may be filling it too."""
        if hosts.is_first():
            _require_space(self._run, self._work.name, self._work.ledger, self._scan, self._layout)
        hosts.gather()
        self._run.passes.fill(self._work, self._engine, self._folder if shared else None)

    def finish(self) -> None:
        """Writes the manifest that makes it a store."""
        run, folder = self._run, self._folder
        chunk_count = run.passes.complete(self._work, self._scan.places)
        # An empty store is removed next, so everyone must be done reading it.
        hosts.gather()
        if hosts.is_first():
            _write_manifest(run, self._work.name, folder, chunk_count, self._layout, self._engine)
        hosts.gather()
        hosts.wait_to_see(lambda: MANIFEST in folder.names(), folder)


def _write_rows(
    layout: Layout, tokenizer: Tokenizer, shards: Folder, stem: str, batches: Iterator[BatchResult]
) -> dict[str, Any]:
    return write_shard(shards, stem, layout, (rows_of(b, layout, tokenizer) for b in batches))


def _write_manifest(
    run: Run, name: str, folder: Folder, chunk_count: int, layout: Layout, engine: Engine
) -> None:
    ledger = Ledger(folder / SHARDS)
    shards, totals = [], dict.fromkeys(("sequences", "pieces", "dense_positions", "bytes"), 0)
    for number, record in enumerate(ledger.records(range(chunk_count))):
        shards.append(
            {
                "name": ledger.stem(number),
                "items": record["sequences"],
                "checksum": record.get("checksum"),
            }
        )
        totals = {key: total + record[key] for key, total in totals.items()}
    if not totals["sequences"]:
        reasons = "; ".join(
            f"{count:,} {reason}" for reason, count in run.account.skipped[name].items()
        )
        remove_work(folder, SHARDS)
        raise BertAttnError(f"{name}: every input was skipped: {reasons or 'there are none'}")
    manifest = {
        "format_version": FORMAT_VERSION,
        "layout": dataclasses.asdict(layout),
        "items": totals.pop("sequences"),
        **totals,
        "skipped": run.account.skipped[name],
        "notes": run.account.notes[name],
        "unknown_share": run.account.for_result(name)["unknown_share"],
        **run.output.provenance,
        "model": engine.model.provenance(),
        "shards": shards,
    }
    folder.write_json(MANIFEST, manifest, indent=1)


def _require_space(run: Run, name: str, ledger: Ledger, scan: Scan, layout: Layout) -> None:
    sentences = scan.summary.sentences
    sample = [one for one in run.aligner.encode(scan.sample) if isinstance(one, Encoded)]
    in_sample = sum(stored_bytes(sequence, layout) for sequence in sample)
    estimate = in_sample * sentences / max(len(scan.sample), 1)
    free = ledger.folder.free_bytes()
    if free is not None and estimate > free:
        written = sum(ledger.folder.size(n) for n in ledger.folder.names() if n.endswith(".arrow"))
        if estimate - written > free:
            needed, room = readable_size(estimate - written), readable_size(free)
            raise BertAttnError(
                f"this needs about {needed} in {ledger.folder}, which has {room} free. Keep fewer"
                " layers or heads, or write to a larger disk"
            )
    logger.info("%s: %s inputs, about %s", name, f"{sentences:,}", readable_size(estimate))
