"""Word-level features that are extracted once, and then shared by later runs and commands."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from typing import Any

from bert_attn_jax.distributed import hosts
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.files import DamagedFile, Folder, readable_size
from bert_attn_jax.model.loading import Model
from bert_attn_jax.runs.ledger import Ledger, damaged_chunks
from bert_attn_jax.runs.provenance import key_of
from bert_attn_jax.runs.run import Run
from bert_attn_jax.runs.scan import Items, scan_items
from bert_attn_jax.runs.stores import NewStore
from bert_attn_jax.store.layout import MANIFEST, SHARDS, Layout
from bert_attn_jax.store.store import Store

logger = logging.getLogger(__name__)

_DECIDING_SETTINGS = ("long_inputs", "segment_ids", "keep_mask", "precision")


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
    config = model.config
    layout = Layout(
        level="word",
        layers=tuple(range(1, config.layers + 1)) if attention else (),
        heads=tuple(range(1, config.heads + 1)) if attention else (),
        hidden_layers=tuple(sorted(set(hidden_layers))),
        dim=config.dim,
        tagged_only=tagged_only,
    )
    scan = scan_items(items, run.settings, run.output.role, hashed=True)
    deciding = {key: getattr(run.settings, key) for key in _DECIDING_SETTINGS}
    deciding |= {"max_length": run.aligner.max_length, "pooling": run.settings.pooling}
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
