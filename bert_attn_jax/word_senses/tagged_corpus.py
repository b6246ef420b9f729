"""A sense-tagged corpus: its keys, its tags as arrays of numbers, and their stored vectors."""

import hashlib
import re
import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int

from bert_attn_jax.corpora.corpus import Corpus, open_corpus
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.corpora.wordnet import SenseIndex, read_gold_keys, with_gold_keys
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.geometry.outliers import caution_of_outliers
from bert_attn_jax.runs.chunks import in_runs
from bert_attn_jax.runs.features import fill_features
from bert_attn_jax.runs.run import Run
from bert_attn_jax.settings.base import Paths
from bert_attn_jax.settings.common import ReadSettings
from bert_attn_jax.settings.geometry import SensesSettings, TaggedSettings
from bert_attn_jax.store.store import Store
from bert_attn_jax.word_senses.centroids import Centroids, CentroidSums, Sense, Word, sense_of
from bert_attn_jax.word_senses.semantic import TagMask

NOT_IN_WORDNET = "tag left out: its first sense is not in --sense_index"
OTHER_WORDNET = (
    "none of the senses of --train is in --sense_index. Use the WordNet version that the corpus"
    " was tagged with"
)

_BLOCK_NUMBERS = 2**23
# With fewer documents, a tenth of them is no sample: sentences are held out instead.
_FEWEST_DOCUMENTS = 10
_TAGS_IN_A_BLOCK = 1024

ReadVectors = Callable[[Int[np.ndarray, " chosen"]], Float[np.ndarray, "chosen layer dim"]]


class TaggedCorpus:
    """The sentences that have a tag, every tag with its keys. May be read any number of times."""

    def __init__(
        self,
        corpus: Corpus,
        flag: str,
        key_flag: str,
        key_files: Paths | None,
        encoding: str | None,
    ) -> None:
        self.corpus, self.flag, self.key_flag = corpus, flag, key_flag
        self.keys = read_gold_keys(key_files, encoding) if key_files else {}
        self.inputs = {flag: corpus, key_flag: key_files or None}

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
    return TaggedCorpus(corpus, "train", "train_gold", key_files, settings.encoding)


def open_test(settings: SensesSettings) -> TaggedCorpus:
    corpus = open_corpus(settings.test, settings)
    key_files = settings.gold or _keys_beside(corpus)
    return TaggedCorpus(corpus, "test", "gold", key_files, settings.encoding)


def with_any_keys(corpus: Corpus, settings: ReadSettings) -> Iterable[Sentence | Skipped]:
    """Any corpus, with the keys of the key files that lie beside it, if there are some."""
    key_files = _keys_beside(corpus) if len(corpus.files) == 1 else []
    if not key_files:
        return corpus
    return with_gold_keys(corpus, read_gold_keys(key_files, settings.encoding))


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


def fill_tagged(run: Run, corpus: TaggedCorpus) -> Callable[[], Store]:
    """As `fill_features`. Every layer is kept, so that all commands share one store."""
    layers = range(run.model.config.layers + 1)
    return fill_features(run, corpus.flag, corpus, hidden_layers=layers, tagged_only=True)


def vector_blocks(
    store: Store, layers: Sequence[int]
) -> Iterator[Float[np.ndarray, "tag layer dim"]]:
    """The vectors of all the store's tags, in order and as stored, a few megabytes at a time."""
    vectors = (item.hidden[list(layers)].transpose(1, 0, 2) for item in store)
    return (np.concatenate(held) for held, _ in in_runs(vectors, np.size, _BLOCK_NUMBERS))


class TrainingTags:
    """One entry for each stored vector. A tag that is left out has -1 for its word and sense."""

    def __init__(self, run: Run, corpus: TaggedCorpus, index: SenseIndex) -> None:
        self.store = fill_tagged(run, corpus)()
        caution_of_outliers(run, f"--{corpus.flag}", self.store)
        self._dim = run.model.config.dim
        sense_numbers: dict[Sense, int] = {}
        word_numbers: dict[Word, int] = {}
        columns = array("i")
        for position, item in enumerate(self.store):
            sentence = item.sentence
            for sense in map(sense_of, sentence.senses):
                if sense.key in index:
                    columns.append(word_numbers.setdefault(sense.word, len(word_numbers)))
                    columns.append(sense_numbers.setdefault(sense, len(sense_numbers)))
                else:
                    columns.extend((-1, -1))
                columns.extend((position, sentence.document))
        if not sense_numbers:
            raise BertAttnError(OTHER_WORDNET)
        self.sense_names, self.word_numbers = list(sense_numbers), word_numbers
        table = np.reshape(columns, (-1, 4)).T.copy()
        self.words, self.senses, self.sentences, self.documents = table
        self.usable: TagMask = self.senses >= 0
        # Tells whether a saved probe learned from this very corpus.
        self.digest = hashlib.sha256(columns).hexdigest()
        run.account.note("train", {NOT_IN_WORDNET: int((~self.usable).sum())})

    def held_out(self, share: float, seed: int) -> TagMask:
        """The tags of a seeded share of the documents. A document tends to repeat its senses."""
        enough = len(np.unique(self.documents)) >= _FEWEST_DOCUMENTS
        units = self.documents if enough else self.sentences
        distinct = np.random.default_rng([seed, 0x401D]).permutation(np.unique(units))
        return np.isin(units, distinct[: max(round(share * len(distinct)), 1)])

    def centroids(self, chosen: TagMask, read: ReadVectors) -> Centroids:
        tags = np.flatnonzero(chosen)
        sums = CentroidSums(*read(tags[:0]).shape[1:])
        for start in range(0, len(tags), _TAGS_IN_A_BLOCK):
            block = tags[start : start + _TAGS_IN_A_BLOCK]
            for sense, vector in zip(self.senses[block].tolist(), read(block), strict=True):
                sums.add(self.sense_names[sense], vector)
        return sums.centroids()

    def vectors(
        self, tags: Int[np.ndarray, " chosen"], layers: Sequence[int]
    ) -> Float[np.ndarray, "chosen layer dim"]:
        """The tags are fetched in the store's own order."""
        vectors = np.empty((len(tags), len(layers), self._dim), np.float32)
        for place in np.argsort(tags):
            hidden = self.store[int(self.sentences[tags[place]])].hidden
            vectors[place] = hidden[list(layers), self.slot(tags[place])]
        return vectors

    def of_words(self, words: Sequence[Word]) -> TagMask:
        return np.isin(self.words, [self.word_numbers[w] for w in words if w in self.word_numbers])

    def slot(self, tag: int) -> int:
        """Which of its sentence's tags this is."""
        return tag - int(np.searchsorted(self.sentences, self.sentences[tag]))

    def layer_vectors(self, layer: int) -> Float[np.ndarray, "tag dim"]:
        """One layer's vectors, mapped from a temporary file that lasts as long as the array.

        Training reads at random, which would fetch a remote store piecemeal, and draw all the
        layers of a local one into memory.
        """
        dtype = self.store.manifest["layout"]["dtype"]
        with tempfile.TemporaryFile() as file:
            for block in vector_blocks(self.store, [layer]):
                file.write(block.tobytes())
            file.flush()
            return np.asarray(np.memmap(file, dtype, "r", shape=(len(self.words), self._dim)))
