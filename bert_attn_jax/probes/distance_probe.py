"""Opens a trained distance probe and a treebank to use it on, refusing either if it won't do."""

from bert_attn_jax.corpora.corpus import Corpus, open_corpus
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import Model
from bert_attn_jax.probes.learned import require_same_reading
from bert_attn_jax.probes.saved import SavedProbe, read_probe
from bert_attn_jax.probes.treebank import why_unusable
from bert_attn_jax.settings.base import PathLike, Paths
from bert_attn_jax.settings.common import RunSettings


def open_distance_probe(path: PathLike, settings: RunSettings, model: Model) -> SavedProbe:
    probe = read_probe(path)
    probe.require(kinds=("distance",), model=model)
    require_same_reading(probe, settings)
    return probe


def open_trees(flag: str, paths: Paths, settings: RunSettings) -> Corpus:
    corpus = open_corpus(paths, settings)
    sentences = (item for item in corpus if isinstance(item, Sentence))
    if all(why_unusable(sentence, one_root=True) for sentence in sentences):
        raise BertAttnError(
            f"--{flag}: {corpus.files[0]} has no trees with one root. Give a dependency treebank,"
            " such as a CoNLL-U file"
        )
    return corpus
