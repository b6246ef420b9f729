"""Unlabelled attachment scores, and how far they fall without each attention head."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.probes.attention import heads_without_each, right_branching
from bert_attn_jax.probes.decoding import best_tree
from bert_attn_jax.probes.examples import Examples
from bert_attn_jax.probes.prediction import Predictor, predictions
from bert_attn_jax.probes.trees import attached_as_punctuation, punctuation
from bert_attn_jax.progress import Progress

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
