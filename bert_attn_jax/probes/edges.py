"""Coenen et al.'s edge probes: linear classifiers on the attention from one word to another.

A sentence has two pairs for each word: (word, its head) and (word, an unconnected word).
`example["pairs"]` is [word, 2, feature], and a label of -1 marks a pair that is not used.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bert_attn_jax.probes.devices import Example, Parameters
from bert_attn_jax.results.probes import PairScores

UNUSED = -1


def partners(
    heads: Sequence[int],
    random: np.random.Generator,
    seen: Bool[np.ndarray, "word word"] | bool = True,
) -> Int[np.ndarray, "word 2"]:
    """Each word's head and a random unconnected word, counted from 0; -1 where there is none.

    The second is drawn among the pairs that are `seen` by some attention head.
    """
    parents = np.asarray(heads) - 1
    is_head = parents[:, None] == np.arange(len(parents))[None, :]
    unconnected = ~(is_head | is_head.T | np.eye(len(parents), dtype=bool)) & seen
    drawn = np.where(unconnected, random.random(unconnected.shape), -1).argmax(axis=1)
    return np.stack([parents, np.where(unconnected.any(axis=1), drawn, UNUSED)], axis=1)


def edge_labels(partners: Int[np.ndarray, "word 2"]) -> Int[np.ndarray, "word 2"]:
    """1 for an edge and 0 for its negative. An edge without a negative is unused, for balance."""
    return np.where((partners >= 0).all(axis=1, keepdims=True), [1, 0], UNUSED).astype(np.int32)


def relation_labels(
    heads: Sequence[int], relations: Sequence[str] | None, classes: dict[str, int]
) -> Int[np.ndarray, "word 2"]:
    labels = np.full((len(heads), 2), UNUSED, np.int32)
    for word, relation in enumerate(relations or ()):
        labels[word, 0] = classes.get(relation, UNUSED) if heads[word] else UNUSED
    return labels


def initial_parameters(features: int, classes: int) -> Parameters:
    """Two classes need one column only, as in binary logistic regression."""
    columns = 1 if classes == 2 else classes
    return {"weights": np.zeros((features, columns)), "bias": np.zeros(columns)}


def logits(parameters: Parameters, example: Example) -> Float[Array, "word 2 label"]:
    scores = example["pairs"] @ parameters["weights"] + parameters["bias"][None, None, :]
    return jnp.pad(scores, ((0, 0), (0, 0), (1, 0))) if scores.shape[-1] == 1 else scores


def predicted_labels(parameters: Parameters, example: Example) -> Int[Array, "word 2"]:
    return logits(parameters, example).argmax(axis=-1)


@dataclass(frozen=True)
class PairLoss:
    """Averaged over sentences, this is the mean cross-entropy of a pair + l2/2 · ‖weights‖².

    `example["scale"]` is the corpus's sentences over its labelled pairs.
    """

    l2: float

    def __call__(self, parameters: Parameters, example: Example) -> Float[Array, ""]:
        log_probabilities = jax.nn.log_softmax(logits(parameters, example), axis=-1)
        classes = jnp.arange(log_probabilities.shape[-1])[None, None, :]
        is_gold = (example["labels"][:, :, None] == classes) & example["mask"][:, None, None]
        entropy = -jnp.where(is_gold, log_probabilities, 0).sum() * example["scale"]
        return entropy + self.l2 / 2 * jnp.square(parameters["weights"]).sum()


def class_scores(confusion: Int[np.ndarray, "gold predicted"], names: Sequence[str]) -> PairScores:
    """Accuracy, and each class's precision, recall and F1; None where the divisor is zero.

    A further column counts the pairs that got no answer.
    """

    def share(part: np.integer, whole: np.integer) -> float | None:
        return float(part / whole) if whole else None

    hits, gold, predicted = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
    return {
        "accuracy": share(hits.sum(), gold.sum()),
        "majority": share(gold.max(), gold.sum()),
        "pairs": int(gold.sum()),
        "classes": [
            {
                "name": name,
                "pairs": int(gold[k]),
                "precision": share(hits[k], predicted[k]),
                "recall": share(hits[k], gold[k]),
                "f1": share(2 * hits[k], gold[k] + predicted[k]),
            }
            for k, name in enumerate(names)
        ],
    }
