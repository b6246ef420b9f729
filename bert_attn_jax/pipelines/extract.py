"""A corpus → a store of attention maps and hidden states."""

from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.pipelines.output import Writes
from bert_attn_jax.pipelines.run import start_run
from bert_attn_jax.pipelines.scan import scan_corpus
from bert_attn_jax.pipelines.stores import chosen_layout, fill_store
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.extract import ExtractSettings
from bert_attn_jax.store.layout import MANIFEST, SHARDS
from bert_attn_jax.store.store import Store


@takes(ExtractSettings)
def extract(settings: ExtractSettings) -> Store:
    """Stores a corpus's attention maps and hidden states, and returns the store, opened."""
    corpus = open_corpus(settings.input, settings)
    model = load_model(settings.model)
    layout = chosen_layout(settings, model.config, settings.dtype)
    scan = scan_corpus(corpus, settings)
    writes = Writes(files=[MANIFEST], folders=[SHARDS])
    with start_run("extract", settings, model, {"input": corpus}, writes) as run:
        fill_store(run, "extract", run.folder, scan, layout, run.engine)
    return Store(run.folder)
