"""Word vectors that know nothing of context: from a file, or from a model's own embeddings."""

from collections.abc import Iterable

import numpy as np

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.word_vectors import WordVectors
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.settings.common import TokenSettings

TYPICAL_NORM = 5.0


def embedding_vectors(model: Model, words: Iterable[str]) -> WordVectors:
    """For each word in lower case, the mean of its pieces' rows in the word embedding matrix."""
    distinct = sorted({word.lower() for word in words})
    aligner = Aligner(model, TokenSettings(long_inputs="truncate"))
    table = np.asarray(model.encoder.embeddings.words[...])
    vectors = np.zeros((len(distinct), model.config.dim), np.float32)
    for one in aligner.encode([Sentence(words=(word,)) for word in distinct]):
        if isinstance(one, Encoded):
            vectors[one.index] = table[one.ids[1:-1]].mean(axis=0)
    return WordVectors({word: row for row, word in enumerate(distinct)}, vectors)


def input_scale(vectors: WordVectors, rows: np.ndarray) -> float:
    """The factor that gives the known words among `rows` a mean L1 norm of `TYPICAL_NORM`.

    Adam moves every weight by about the same amount, so a step changes an output in proportion
    to the input's L1 norm. One factor, which the weights can absorb, thus lets one learning rate
    serve vectors of any size and width.
    """
    norms = np.abs(vectors.vectors).sum(axis=1)[rows[rows >= 0]]
    return TYPICAL_NORM / float(norms.mean()) if norms.any() else 1.0
