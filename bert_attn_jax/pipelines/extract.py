"""A corpus → a store of attention maps and hidden states."""

from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.distributed.shares import WHOLE_RUN, Role
from bert_attn_jax.engine.extraction import chosen_layout
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.runs.claiming import Writes
from bert_attn_jax.runs.run import start_run
from bert_attn_jax.runs.scan import scan_corpus
from bert_attn_jax.runs.stores import NewStore
from bert_attn_jax.settings.attention import ExtractSettings
from bert_attn_jax.settings.base import takes_role
from bert_attn_jax.store.layout import MANIFEST, SHARDS
from bert_attn_jax.store.store import Store


@takes_role(ExtractSettings)
def extract(settings: ExtractSettings, role: Role = WHOLE_RUN) -> Store | None:
    """Stores a corpus's attention maps and hidden states, and returns the store, opened."""
    corpus = open_corpus(settings.input, settings)
    model = load_model(settings.model)
    layout = chosen_layout(settings, model.config, settings.dtype)
    scan = scan_corpus(corpus, settings, role)
    writes = Writes(files=[MANIFEST], folders=[SHARDS])
    with start_run("extract", settings, model, {"input": corpus}, writes, role) as run:
        store = NewStore(run, "extract", run.folder, scan, layout, run.engine)
        store.fill()
        if role.is_shard:
            return None
        store.finish()
    return Store(run.folder)
