"""A training corpus's tags as arrays of numbers, and their vectors a layer at a time."""

import hashlib
import tempfile
from array import array
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from bert_attn_jax.corpora.wordnet import SenseIndex
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.runs.run import Run
from bert_attn_jax.word_senses.centroids import Centroids, CentroidSums, Sense, Word, sense_of
from bert_attn_jax.word_senses.tagged_corpus import (
    NOT_IN_WORDNET,
    OTHER_WORDNET,
    TaggedCorpus,
    encode_tagged,
    vector_blocks,
)

# With fewer documents, a tenth of them is no sample: sentences are held out instead.
_FEWEST_DOCUMENTS = 10
_TAGS_IN_A_BLOCK = 1024

TagMask = Bool[np.ndarray, " tag"]
ReadVectors = Callable[[Int[np.ndarray, " chosen"]], Float[np.ndarray, "chosen layer dim"]]


class TrainingTags:
    """One entry for each stored vector. A tag that is left out has -1 for its word and sense."""

    def __init__(self, run: Run, corpus: TaggedCorpus, index: SenseIndex) -> None:
        self.store = encode_tagged(run, corpus)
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
        with tempfile.TemporaryFile() as file:
            for block in vector_blocks(self.store, [layer]):
                file.write(block.astype(np.float16, copy=False).tobytes())
            file.flush()
            return np.asarray(np.memmap(file, np.float16, "r", shape=(len(self.words), self._dim)))
