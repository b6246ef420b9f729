"""Clark et al.'s parsers on a treebank: their word vectors, examples and attachment scores."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.word_vectors import WordVectors
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.probes.attention import heads_without_each, right_branching
from bert_attn_jax.probes.examples import Examples
from bert_attn_jax.probes.prediction import Predictor, predictions
from bert_attn_jax.probes.trees import attached_as_punctuation, best_tree, punctuation
from bert_attn_jax.progress import Progress
from bert_attn_jax.settings.common import TokenSettings

Scores = dict[str, float | None]


class Attachments:
    """A split's gold heads. Words attached as `punct` are not scored.

    In a treebank that never uses that relation, the tags say what is punctuation.
    """

    def __init__(self, sentences: Sequence[Sentence]) -> None:
        self.heads = [np.array(sentence.heads, np.int32) for sentence in sentences]
        left_out = [attached_as_punctuation(sentence) for sentence in sentences]
        if not any(marks.any() for marks in left_out):
            left_out = [punctuation(sentence) for sentence in sentences]
        self._is_scored = [~marks for marks in left_out]
        self.words = int(sum(marks.sum() for marks in self._is_scored))

    def hits(self, index: int, predicted: np.ndarray) -> np.ndarray:
        """Correct heads along the last axis, which may be padded."""
        gold = self.heads[index]
        return ((predicted[..., : len(gold)] == gold) & self._is_scored[index]).sum(axis=-1)

    def scores(self, by_argmax: int, by_tree: int) -> Scores:
        if not self.words:
            return {"uas": None, "tree_uas": None}
        return {"uas": float(by_argmax / self.words), "tree_uas": float(by_tree / self.words)}


def score_right_branching(gold: Attachments) -> Scores:
    hits = sum(int(gold.hits(i, right_branching(len(heads)))) for i, heads in enumerate(gold.heads))
    return gold.scores(hits, hits)


def score_parsers(
    predictors: Sequence[Predictor], examples: Examples, gold: Attachments, *, progress: bool
) -> list[Scores]:
    """`uas` takes each word's best head; `tree_uas` takes the best tree with one root."""
    hits = np.zeros((len(predictors), 2), int)
    with Progress("Scoring", len(examples), unit="sentences", enabled=progress, delay=1) as shown:
        for indices, outputs in predictions(predictors, examples):
            for total, batch in zip(hits, outputs, strict=True):
                for index, padded in zip(indices, batch, strict=True):
                    scores = padded[: examples.sizes[index], : examples.sizes[index] + 1]
                    total += gold.hits(index, np.stack([scores.argmax(axis=1), best_tree(scores)]))
            shown.advance(len(indices))
    return [gold.scores(*total) for total in hits]


def uas_without_each_head(
    predictors: Sequence[Predictor], examples: Examples, gold: Attachments
) -> Float[np.ndarray, "probe head"]:
    """Argmax UAS with one head's features set to zero, and nothing trained again."""
    ablated = [predictor._replace(forward=heads_without_each) for predictor in predictors]
    hits = np.zeros((len(predictors), 1), int)
    for indices, outputs in predictions(ablated, examples):
        for row, index in enumerate(indices):
            hits = hits + gold.hits(index, np.stack([batch[row] for batch in outputs]))
    return hits / max(gold.words, 1)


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
