"""A corpus → a store of attention maps and hidden states."""

from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.distributed.shares import WHOLE_RUN, Role
from bert_attn_jax.engine.extraction import chosen_layout
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.pipelines.in_python import in_any_folder
from bert_attn_jax.runs.features import NewStore
from bert_attn_jax.runs.output import Writes
from bert_attn_jax.runs.run import start_run
from bert_attn_jax.runs.scan import scan_corpus
from bert_attn_jax.settings.attention import ExtractSettings
from bert_attn_jax.settings.base import takes_role
from bert_attn_jax.store.layout import MANIFEST, SHARDS
from bert_attn_jax.store.store import Store


@in_any_folder
@takes_role(ExtractSettings)
def extract(settings: ExtractSettings, role: Role = WHOLE_RUN) -> Store | None:
    """Stores a corpus's attention maps and hidden states, and returns the store, opened.

    At word level, attention to a word is the sum over its pieces, and attention from a word is by
    default their mean (Clark et al. 2019, section 4.1), as is its hidden state. Memory stays flat,
    and a run that was stopped goes on where it was. Without `output_dir`, the files last as long
    as the store does.

    Example:
        >>> store = extract("dev.conllu", "runs/dev", level="word", hidden_layers="7")
        >>> store[0].attention  # [layer, head, from, to]
        >>> store[0].hidden  # [layer, position, dim]
    """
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
