"""Fills a store from a corpus: the work that `extract` and the probes' features share."""

import dataclasses
import functools
import logging
from collections.abc import Iterator
from typing import Any

from bert_attn_jax.engine import hosts
from bert_attn_jax.engine.batching import BatchResult
from bert_attn_jax.engine.chunks import Ledger
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.extraction import Extraction, rows_of, stored_bytes
from bert_attn_jax.engine.passes import Pass
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, readable_size
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.encoded import Encoded
from bert_attn_jax.model.tokenizer import Tokenizer
from bert_attn_jax.numbering import choose, choose_heads
from bert_attn_jax.output_folder import remove_work
from bert_attn_jax.pipelines.run import Run
from bert_attn_jax.pipelines.scan import Scan
from bert_attn_jax.settings.extract import ArraySettings
from bert_attn_jax.store.layout import FORMAT_VERSION, MANIFEST, SHARDS, Layout
from bert_attn_jax.store.shards import write_shard

logger = logging.getLogger(__name__)


def chosen_layout(settings: ArraySettings, config: EncoderConfig, dtype: str) -> Layout:
    layers, heads = choose_heads(settings.layers, settings.heads, config.layers, config.heads)
    hidden_layers = choose("hidden_layers", settings.hidden_layers, 0, config.layers)
    if not layers and not hidden_layers:
        raise BertAttnError("there is nothing to extract: give --layers or --hidden_layers")
    return Layout(settings.level, layers, heads if layers else (), hidden_layers, config.dim, dtype)


def fill_store(
    run: Run,
    name: str,
    folder: Folder,
    scan: Scan,
    layout: Layout,
    engine: Engine,
    *,
    shared: bool = False,
) -> None:
    """Does the chunks that are missing, and then writes the manifest that makes it a store."""
    ledger = Ledger(folder / SHARDS)
    if hosts.is_first():
        _require_space(run, name, ledger, scan, layout)
    hosts.gather()
    sink = functools.partial(_write_rows, layout, engine.model.tokenizer)
    work = Pass(scan.chunks, [Extraction.of(layout, run.settings.pooling)], sink)
    chunk_count = run.execute(
        name, work, ledger, engine, shared=folder if shared else None, places=scan.places
    )
    # An empty store is removed next, so everyone must be done reading it.
    hosts.gather()
    if hosts.is_first():
        _write_manifest(run, name, folder, chunk_count, layout, engine)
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
        **run.provenance,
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
