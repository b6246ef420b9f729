"""Stores that a run fills: `extract`'s, and word-level features that later runs share."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bert_attn_jax.distributed import hosts
from bert_attn_jax.engine.batching import BatchResult
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.extraction import Extraction, feature_layout, rows_of, stored_bytes
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import DamagedFile, Folder, readable_size
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.model.tokenization.tokenizer import Tokenizer
from bert_attn_jax.runs.feeding import Pass
from bert_attn_jax.runs.ledger import Ledger, damaged_chunks
from bert_attn_jax.runs.ownership import remove_work
from bert_attn_jax.runs.provenance import key_of
from bert_attn_jax.runs.run import Run
from bert_attn_jax.runs.scan import Items, Scan, scan_items
from bert_attn_jax.store.layout import FORMAT_VERSION, MANIFEST, SHARDS, Layout
from bert_attn_jax.store.shards import write_shard
from bert_attn_jax.store.store import Store

logger = logging.getLogger(__name__)


class NewStore:
    """Made in two steps, since a shard does only the first. All processes of a job take part."""

    def __init__(
        self, run: Run, name: str, folder: Folder, scan: Scan, layout: Layout, engine: Engine
    ) -> None:
        self._run, self._name, self._folder, self._scan = run, name, folder, scan
        self._layout, self._engine, self._ledger = layout, engine, Ledger(folder / SHARDS)
        reducer = Extraction.of(layout, run.settings.pooling)
        sink = functools.partial(_write_rows, layout, engine.model.tokenizer)
        self._work = Pass(name, self._ledger, scan.chunks, [reducer], sink)

    def fill(self, *, shared: bool = False) -> None:
        """Does the chunks that are missing. If `shared`, other runs may be filling it too."""
        if hosts.is_first():
            self._require_space()
        hosts.gather()
        self._run.passes.fill(self._work, self._engine, self._folder if shared else None)

    def finish(self) -> None:
        """Writes the manifest that makes it a store."""
        chunk_count = self._run.passes.complete(self._work, self._scan.places)
        # An empty store is removed next, so everyone must be done reading it.
        hosts.gather()
        if hosts.is_first():
            self._write_manifest(chunk_count)
        hosts.gather()
        hosts.wait_to_see(lambda: MANIFEST in self._folder.names(), self._folder)

    def _write_manifest(self, chunk_count: int) -> None:
        name, account = self._name, self._run.account
        shards, totals = [], dict.fromkeys(("sequences", "pieces", "dense_positions", "bytes"), 0)
        for number, record in enumerate(self._ledger.records(range(chunk_count))):
            items, checksum = record["sequences"], record.get("checksum")
            shards.append({"name": Ledger.stem(number), "items": items, "checksum": checksum})
            totals = {key: total + record[key] for key, total in totals.items()}
        if not totals["sequences"]:
            reasons = "; ".join(f"{count:,} {why}" for why, count in account.skipped[name].items())
            remove_work(self._folder, SHARDS)
            raise BertAttnError(f"{name}: every input was skipped: {reasons or 'there are none'}")
        manifest = {
            "format_version": FORMAT_VERSION,
            "layout": dataclasses.asdict(self._layout),
            "items": totals.pop("sequences"),
            **totals,
            "skipped": account.skipped[name],
            "notes": account.notes[name],
            "unknown_share": account.for_result(name)["unknown_share"],
            **self._run.output.provenance,
            "model": self._engine.model.provenance(),
            "shards": shards,
        }
        if any(window is not None for window in self._engine.model.config.windows):
            manifest["windows"] = self._engine.model.config.windows
        self._folder.write_json(MANIFEST, manifest, indent=1)

    def _require_space(self) -> None:
        scan, shards, count = self._scan, self._ledger.folder, self._scan.summary.sentences
        sample = [one for one in self._run.aligner.encode(scan.sample) if isinstance(one, Encoded)]
        in_sample = sum(stored_bytes(sequence, self._layout) for sequence in sample)
        estimate = in_sample * count / max(len(scan.sample), 1)
        if (free := shards.free_bytes()) is not None and estimate > free:
            written = sum(shards.size(name) for name in shards.names() if name.endswith(".arrow"))
            if estimate - written > free:
                needed, room = readable_size(estimate - written), readable_size(free)
                raise BertAttnError(
                    f"this needs about {needed} in {shards}, which has {room} free. Keep fewer"
                    " layers or heads, or write to a larger disk"
                )
        logger.info("%s: %s inputs, about %s", self._name, f"{count:,}", readable_size(estimate))


def _write_rows(
    layout: Layout, tokenizer: Tokenizer, shards: Folder, stem: str, batches: Iterator[BatchResult]
) -> dict[str, Any]:
    return write_shard(shards, stem, layout, (rows_of(b, layout, tokenizer) for b in batches))


_DECIDING_SETTINGS = ("long_inputs", "segment_ids", "keep_mask", "precision")
_SINK = (
    "with --noopening_token, each input's first word is the attention sink. Its vector may be"
    " hundreds of times as long as the others, and says little of the word"
)


def features(run: Run, name: str, items: Items, **wanted: Any) -> Store:
    """The store that `fill_features` fills, opened."""
    return fill_features(run, name, items, **wanted)()


def fill_features(
    run: Run,
    name: str,
    items: Items,
    *,
    attention: bool = False,
    hidden_layers: Sequence[int] = (),
    tagged_only: bool = False,
    model: Model | None = None,
) -> Callable[[], Store]:
    """Does this job's part of a store of `items`, which only its first process reads.

    Returns the function that opens the store, for which every shard must be done. The store's
    folder is named by a hash of all that decides its content, so it can't be stale. One that holds
    more than is asked for is reused. `model` stands in for the run's own, and must have the same
    tokenizer.
    """
    model = model or run.model
    layout = feature_layout(
        model, attention=attention, hidden_layers=hidden_layers, tagged_only=tagged_only
    )
    if hidden_layers and not run.settings.opening_token:
        run.account.caution(_SINK)
    scan = scan_items(items, run.settings, run.output.role, hashed=True)
    deciding = {key: getattr(run.settings, key) for key in _DECIDING_SETTINGS}
    deciding |= {"max_length": run.aligner.max_length, "pooling": run.settings.pooling}
    # Left out by default, so that the features of earlier releases keep their names.
    deciding |= {} if run.settings.opening_token else {"opening_token": False}
    deciding |= {"split_punctuation": True} if run.settings.split_punctuation else {}
    content = key_of([model.identity(), deciding, scan.summary.content_sha256, tagged_only])

    cache = Folder(getattr(run.settings, "cache_dir", None) or run.folder / "features")
    # One host decides for all, since another run may finish a store between their looks.
    entry, scan.places = run.output.parcels.from_first(
        lambda: (_covering(run, name, cache, content, layout), scan.places)
    )

    def reuse(folder: Folder) -> Store:
        hosts.wait_to_see(lambda: MANIFEST in folder.names(), folder)
        store = Store(folder, layout, scan.places)
        count = len(store.manifest["shards"])
        run.passes.account_for(name, Ledger(folder / SHARDS), count, scan.chunks, scan.places)
        return _announced(name, "reusing", store)

    def finish() -> Store:
        new.finish()
        return _announced(name, "keeping", Store(folder, places=scan.places))

    if entry:
        return lambda: reuse(cache / entry)
    folder = (
        cache / f"{content}-{key_of([attention, layout.hidden_layers, run.settings.chunk_size])}"
    )
    engine = run.engine if model is run.model else Engine(model, run.settings)
    new = NewStore(run, name, folder, scan, layout, engine)
    new.fill(shared=True)
    return finish


def _covering(run: Run, name: str, cache: Folder, content: str, layout: Layout) -> str | None:
    """A store of this content that holds all of `layout`, and is whole."""
    for entry in cache.names():
        if not (entry.startswith(content) and (cache / entry).exists(MANIFEST)):
            continue
        ledger = Ledger(cache / entry / SHARDS)
        with contextlib.suppress(DamagedFile):
            manifest = Store(cache / entry).manifest
            listed = [shard.get("checksum") for shard in manifest["shards"]]
            numbers = range(len(listed))
            if (
                Layout.from_json(manifest["layout"]).covers(layout)
                and ledger.committed() >= set(numbers)
                and [record.get("checksum") for record in ledger.records(numbers)] == listed
                and not damaged_chunks(name, ledger, numbers, progress=run.settings.progress)
            ):
                return entry
    return None


def _announced(name: str, verb: str, store: Store) -> Store:
    size = readable_size(store.manifest["bytes"])
    logger.info("%s: %s %s of features in %s (safe to delete)", name, verb, size, store.path)
    return store
