"""Word-level features that are extracted once, and then shared by later runs and commands."""

import logging
from collections.abc import Sequence

from bert_attn_jax.engine import hosts
from bert_attn_jax.engine.chunks import Ledger
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.files import Folder, readable_size
from bert_attn_jax.model.loading import Model
from bert_attn_jax.pipelines.provenance import key_of
from bert_attn_jax.pipelines.run import Run
from bert_attn_jax.pipelines.scan import Items, scan_items
from bert_attn_jax.pipelines.stores import fill_store
from bert_attn_jax.store.layout import MANIFEST, SHARDS, Layout
from bert_attn_jax.store.store import Store

logger = logging.getLogger(__name__)

_DECIDING_SETTINGS = ("long_inputs", "segment_ids", "keep_mask", "precision")


def features(
    run: Run,
    name: str,
    items: Items,
    *,
    attention: bool = False,
    hidden_layers: Sequence[int] = (),
    tagged_only: bool = False,
    model: Model | None = None,
) -> Store:
    """A store of `items`, which only the first process of a job reads.

    Its folder is named by a hash of all that decides its content, so it can't be stale. A store
    that holds more than is asked for is reused. `model` stands in for the run's own, and must
    have the same tokenizer.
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
    scan = scan_items(items, run.settings, hashed=True)
    deciding = {key: getattr(run.settings, key) for key in _DECIDING_SETTINGS}
    deciding |= {"max_length": run.aligner.max_length, "pooling": run.settings.pooling}
    content = key_of([model.identity(), deciding, scan.summary.content_sha256, tagged_only])

    cache = Folder(getattr(run.settings, "cache_dir", None) or run.folder / "features")
    # One host decides for all, since another run may finish a store between their looks.
    if entry := hosts.gather(_covering(cache, content, layout) if hosts.is_first() else None)[0]:
        folder = cache / entry
        hosts.wait_to_see(lambda: MANIFEST in folder.names(), folder)
        store = Store(folder, layout)
        run.account_for(name, Ledger(folder / SHARDS), len(store.manifest["shards"]))
        return _announced(name, "reusing", store)

    selection = key_of([attention, layout.hidden_layers, run.settings.chunk_size])
    folder = cache / f"{content}-{selection}"
    engine = run.engine if model is run.model else Engine(model, run.settings)
    fill_store(run, name, folder, scan, layout, engine, shared=True)
    return _announced(name, "keeping", Store(folder))


def _covering(cache: Folder, content: str, layout: Layout) -> str | None:
    for entry in cache.names():
        if entry.startswith(content) and (cache / entry).exists(MANIFEST):
            stored = Layout.from_json(Store(cache / entry).manifest["layout"])
            if stored.covers(layout):
                return entry
    return None


def _announced(name: str, verb: str, store: Store) -> Store:
    size = readable_size(store.manifest["bytes"])
    logger.info("%s: %s %s of features in %s (safe to delete)", name, verb, size, store.path)
    return store
