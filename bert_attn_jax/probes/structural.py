"""Hewitt and Manning's distance and depth probes, for one padded sentence, and their metrics.

`example["hidden"]` has a vector for each word, and `example["mask"]` is true on real words.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real
from scipy.stats import rankdata

from bert_attn_jax.probes.devices import BATCH_SIZE, Example, Parameters, Predictor, predictions
from bert_attn_jax.probes.examples import Examples, Field
from bert_attn_jax.probes.trees import Tree, spanning_trees
from bert_attn_jax.results.probes import Metric
from bert_attn_jax.results.scores import BySentence, Metrics
from bert_attn_jax.settings.probes import Task

TASKS: tuple[Task, ...] = ("distance", "depth")
INITIAL_RANGE = 0.05
# See `training.Loop`. These steps compile fast, and there are many epochs to repay that.
COMPILE_COST = 0.01


def initial_parameters(dim: int, rank: int, seed: int) -> Parameters:
    """B, as [rank, dim]: on a CPU its gradient is a third faster that way round."""
    values = np.random.default_rng(seed).uniform(-INITIAL_RANGE, INITIAL_RANGE, (rank, dim))
    return {"matrix": values.astype(np.float32)}


def gold_fields(trees: Sequence[Tree]) -> dict[str, Field]:
    """What each task predicts, under the task's name."""
    return {
        "distance": Field(lambda index: trees[index].distances, (0, 1)),
        "depth": Field(lambda index: trees[index].depths),
    }


@jax.custom_vjp
def squared_distances(points: Float[Array, "word rank"]) -> Float[Array, "word word"]:
    """‖p_i − p_j‖² = G_ii + G_jj − 2 G_ij with G = P Pᵀ, which forms no vector for a pair."""
    gram = points @ points.T
    norms = jnp.where(jnp.eye(len(gram), dtype=bool), gram, 0).sum(axis=1)
    return norms[:, None] + norms[None, :] - 2 * gram


def _distances_gradient(
    points: Float[Array, "word rank"], cotangent: Float[Array, "word word"]
) -> tuple[Float[Array, "word rank"]]:
    """2 Σ_j (c_ij + c_ji)(p_i − p_j): one product, where automatic differentiation takes two."""
    both = cotangent + cotangent.T
    return (2 * (both.sum(axis=1, keepdims=True) * points - both @ points),)


squared_distances.defvjp(lambda points: (squared_distances(points), points), _distances_gradient)


def decayed(
    vectors: Float[Array, "word dim"], mask: Bool[Array, " word"], causal: bool = False
) -> Float[Array, "word dim"]:
    """Each word's mean over the sentence, with weights that halve with each word of distance.

    If `causal`, later words have no weight, as in the decoder that this is a baseline for.
    """
    position = jnp.arange(len(mask))
    weights = jnp.exp2(-jnp.abs(position[:, None] - position[None, :]).astype(jnp.float32))
    weights = jnp.tril(weights) if causal else weights
    weights = jnp.where(mask[None, :] | ~mask[:, None], weights, 0)
    return weights / weights.sum(axis=1, keepdims=True) @ vectors


@dataclass(frozen=True)
class Structural:
    """Predicts ‖B(h_i − h_j)‖² for each pair of words, or ‖B h_i‖² for each word."""

    task: str
    decay: bool = False
    causal: bool = False

    def __call__(self, parameters: Parameters, example: Example) -> Array:
        hidden = example["hidden"].astype(jnp.float32)
        points = jnp.einsum("wd,rd->wr", hidden, parameters["matrix"])
        if self.decay:
            # Both maps are linear, and averaging after the projection is the cheaper order.
            points = decayed(points, example["mask"], self.causal)
        if self.task == "depth":
            return jnp.square(points).sum(axis=-1)
        return squared_distances(points)


@dataclass(frozen=True)
class StructuralLoss:
    """The mean of |predicted − gold| over the n real words, or over their n² pairs."""

    probe: Structural

    def __call__(self, parameters: Parameters, example: Example) -> Float[Array, ""]:
        mask, count = example["mask"], example["mask"].sum()
        if self.probe.task == "distance":
            mask, count = mask[:, None] & mask[None, :], count**2
        error = jnp.abs(self.probe(parameters, example) - example["gold"].astype(jnp.float32))
        return jnp.where(mask, error, 0).sum() / count


# Spearman is averaged over these sentence lengths, punctuation included.
SHORTEST, LONGEST = 5, 50

MAIN_METRIC: dict[str, Metric] = {"distance": "uuas", "depth": "root_accuracy"}


class Gold:
    """A batch of gold trees, padded to the longest. What every probe needs is made once."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.lengths = np.array([len(tree.heads) for tree in trees])
        self.width = width = int(self.lengths.max())
        self.mask = np.arange(width)[None, :] < self.lengths[:, None]
        self.roots = np.array([tree.heads.index(0) for tree in trees])
        self.keep = np.zeros_like(self.mask)
        self.keep[self.mask] = ~np.concatenate([tree.is_punctuation for tree in trees])
        self.distances = np.zeros((len(trees), width, width), np.float32)
        for padded, tree, length in zip(self.distances, trees, self.lengths, strict=True):
            padded[:length, :length] = tree.distances

    @functools.cached_property
    def edges(self) -> Bool[np.ndarray, "sentence word word"]:
        return spanning_trees(self.distances, self.keep)

    @functools.cached_property
    def distance_ranks(self) -> Float[np.ndarray, "sentence word word"]:
        return unit_ranks(self.distances, self.mask[:, None, :])

    @property
    def depth_ranks(self) -> Float[np.ndarray, "sentence word"]:
        return self.distance_ranks[np.arange(len(self.roots)), self.roots]


def unit_ranks(values: Real[np.ndarray, "*row word"], mask: np.ndarray) -> np.ndarray:
    """Each row's ranks, centred and of length 1, so that Spearman's ρ is a dot product.

    Ties share their mean rank. Padding is zero, and so is a constant row, whose ρ is then 0.
    """
    ranks = rankdata(np.where(mask, values, np.inf), axis=-1).astype(np.float64)
    centred = np.where(mask, ranks - (mask.sum(axis=-1, keepdims=True) + 1) / 2, 0)
    norms = np.sqrt(np.square(centred).sum(axis=-1, keepdims=True))
    return centred / np.where(norms > 0, norms, 1)


class Tally:
    """One probe's sums for each sentence: of distances, or of depths."""

    def __init__(self, sentences: int) -> None:
        self._accuracy = MAIN_METRIC["distance"]
        self._hits, self._chances, self._lengths = np.zeros((3, sentences), int)
        self._correlations = np.zeros(sentences)

    def add(self, at: Int[np.ndarray, " sentence"], gold: Gold, predicted: np.ndarray) -> None:
        """`predicted` is [sentence, word, word] or [sentence, word], padded with anything."""
        self._lengths[at] = gold.lengths
        if predicted.ndim == 3:
            predicted = predicted[:, : gold.width, : gold.width]
            shared = spanning_trees(predicted, gold.keep) & gold.edges
            self._hits[at], self._chances[at] = (e.sum((1, 2)) // 2 for e in (shared, gold.edges))
            by_word = (unit_ranks(predicted, gold.mask[:, None, :]) * gold.distance_ranks).sum(-1)
            self._correlations[at] = np.where(gold.mask, by_word, 0).sum(axis=-1) / gold.lengths
        else:
            predicted = predicted[:, : gold.width]
            self._accuracy = MAIN_METRIC["depth"]
            has_word = gold.keep.any(axis=1)
            shallowest = np.where(gold.keep, predicted, np.inf).argmin(axis=1)
            self._hits[at], self._chances[at] = has_word & (shallowest == gold.roots), has_word
            self._correlations[at] = (unit_ranks(predicted, gold.mask) * gold.depth_ranks).sum(-1)

    def metrics(self) -> Metrics:
        counted = ((self._lengths >= SHORTEST) & (self._lengths <= LONGEST)).astype(int)
        spearman = BySentence(self._correlations * counted, counted, self._lengths, is_share=False)
        return {self._accuracy: BySentence(self._hits, self._chances), "spearman": spearman}


def score_probes(
    predictors: Sequence[Predictor],
    examples: Examples,
    trees: Sequence[Tree],
    *,
    progress: bool = False,
) -> list[Metrics]:
    """UUAS and Spearman for each distance probe; root accuracy and Spearman for a depth probe."""
    tallies = [Tally(len(trees)) for _ in predictors]
    for indices, outputs in predictions(predictors, examples, progress=progress):
        gold = Gold([trees[index] for index in indices])
        for tally, predicted in zip(tallies, outputs, strict=True):
            tally.add(indices, gold, predicted)
    return [tally.metrics() for tally in tallies]


def score_chain(task: str, trees: Sequence[Tree]) -> Metrics:
    """The baseline in which each word hangs from the one before it."""
    tally, order = Tally(len(trees)), np.argsort([len(tree.heads) for tree in trees])
    for indices in np.split(order, range(BATCH_SIZE, len(order), BATCH_SIZE)):
        gold = Gold([trees[index] for index in indices])
        position = np.arange(gold.width)
        chain = position if task == "depth" else np.abs(position[:, None] - position[None, :])
        tally.add(indices, gold, np.broadcast_to(chain, (len(indices), *chain.shape)))
    return tally.metrics()
