"""A sense-tagged corpus with its keys, and the store of its tagged words' vectors."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from bert_attn_jax.corpora.corpus import Corpus, open_corpus
from bert_attn_jax.corpora.sense_keys import GoldKeys, read_gold_keys, with_gold_keys
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.runs.features import fill_features
from bert_attn_jax.runs.run import Run
from bert_attn_jax.settings.base import Paths
from bert_attn_jax.settings.common import ReadSettings
from bert_attn_jax.settings.senses import SensesSettings, TaggedSettings
from bert_attn_jax.store.store import Store

NOT_IN_WORDNET = "tag left out: its first sense is not in --sense_index"
OTHER_WORDNET = (
    "none of the senses of --train is in --sense_index. Use the WordNet version that the corpus"
    " was tagged with"
)

_BLOCK_NUMBERS = 2**23


@dataclass(frozen=True)
class TaggedCorpus:
    """The sentences that have a tag, every tag with its keys. May be read any number of times."""

    corpus: Corpus
    flag: str
    key_flag: str
    key_files: Paths | None
    keys: GoldKeys

    @property
    def inputs(self) -> dict[str, Any]:
        return {self.flag: self.corpus, self.key_flag: self.key_files}

    def __iter__(self) -> Iterator[Sentence | Skipped]:
        tags = foreign = 0
        for item in with_gold_keys(self.corpus, self.keys) if self.keys else self.corpus:
            if isinstance(item, Sentence):
                for tag in item.senses:
                    if not tag.keys:
                        raise BertAttnError(
                            f"{item.where}: the instance {tag.instance} has no sense key. Give"
                            f" this corpus's key file as --{self.key_flag}"
                        )
                    tags += 1
                    foreign += not tag.keys[0].startswith(f"{tag.lemma}%")
            if isinstance(item, Skipped) or item.senses or item.notes:
                yield item
        if not tags:
            raise BertAttnError(
                f"--{self.flag} has no sense tags: expected SemCor's tagfiles, NLTK's XML or"
                f" Raganato et al.'s XML, but found {', '.join(sorted(set(self.corpus.formats)))}"
            )
        # Data sets reuse instance names, so the wrong key file may well name every instance.
        if foreign > tags / 2:
            raise BertAttnError(
                f"{foreign:,} of the {tags:,} keys for --{self.flag} are senses of other words."
                f" Give this corpus's own key file as --{self.key_flag}"
            )


def open_training(settings: TaggedSettings) -> TaggedCorpus:
    corpus = open_corpus(settings.train, settings)
    key_files: Paths | None = settings.train_gold or _keys_beside(corpus)
    if not key_files and "sense_xml" in corpus.formats and not _has_own_keys(corpus):
        key_files = getattr(settings, "gold", None)
    return _with_keys(corpus, "train", "train_gold", key_files, settings)


def open_test(settings: SensesSettings) -> TaggedCorpus:
    corpus = open_corpus(settings.test, settings)
    return _with_keys(corpus, "test", "gold", settings.gold or _keys_beside(corpus), settings)


def with_any_keys(corpus: Corpus, settings: ReadSettings) -> Iterable[Sentence | Skipped]:
    """Any corpus, with the keys of the key files that lie beside it, if there are some."""
    key_files = _keys_beside(corpus) if len(corpus.files) == 1 else []
    if not key_files:
        return corpus
    return with_gold_keys(corpus, read_gold_keys(key_files, settings.encoding))


def _with_keys(
    corpus: Corpus, flag: str, key_flag: str, key_files: Paths | None, settings: TaggedSettings
) -> TaggedCorpus:
    keys = read_gold_keys(key_files, settings.encoding) if key_files else {}
    return TaggedCorpus(corpus, flag, key_flag, key_files or None, keys)


def _keys_beside(corpus: Corpus) -> list[str]:
    found = []
    for path in corpus.files:
        if match := re.fullmatch(r"(.*/)?([^/]*)\.data\.xml(\.\w+)?", path):
            folder = Folder(match[1] or ".")
            names = (f"{match[2]}.gold.key.txt{ending}" for ending in (match[3] or "", "", ".gz"))
            found += [folder.path_of(name) for name in names if folder.exists(name)][:1]
    return found


def _has_own_keys(corpus: Corpus) -> bool:
    tags = (tag for item in corpus if isinstance(item, Sentence) for tag in item.senses)
    first = next(tags, None)
    return bool(first and first.keys)


def encode_tagged(run: Run, corpus: TaggedCorpus) -> Store:
    return fill_tagged(run, corpus)()


def fill_tagged(run: Run, corpus: TaggedCorpus) -> Callable[[], Store]:
    """Every layer is kept, whichever a command needs, so that all commands share one store."""
    layers = range(run.model.config.layers + 1)
    return fill_features(run, corpus.flag, corpus, hidden_layers=layers, tagged_only=True)


def vector_blocks(
    store: Store, layers: Sequence[int]
) -> Iterator[Float[np.ndarray, "tag layer dim"]]:
    """The vectors of all the store's tags, in order and as stored, a few megabytes at a time."""
    held, numbers = [], 0
    for item in store:
        held.append(item.hidden[list(layers)].transpose(1, 0, 2))
        numbers += held[-1].size
        if numbers >= _BLOCK_NUMBERS:
            yield np.concatenate(held)
            held, numbers = [], 0
    if held:
        yield np.concatenate(held)
