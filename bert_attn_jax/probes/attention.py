"""Clark et al.'s probing classifiers, for one padded sentence.

Each gives every word a score for each candidate head: the root first, then every word. They see
`example["mask"]`, true on real words; `example["attention"]`, word-level maps of shape
[head, row, row] as `treebank.framed_maps` lays them out, then padded; and `example["vectors"]`.
If a model's windows hide some pairs from all its heads, `example["candidates"]` marks the others.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bert_attn_jax.probes.devices import Example, Forward, Parameters
from bert_attn_jax.probes.trees import FORBIDDEN

HIDDEN_UNITS = 256
_OFFSETS = (-2, -1, 0, 1, 2)
_POSITION_FEATURES = len(_OFFSETS) + 3


def attention_parameters(heads: int, vector_dim: int | None = None) -> Parameters:
    """Direction 0 is from a word to its candidate head, and direction 1 is back."""
    parameters = {"weights": np.zeros((2, heads)), "root": np.full(2, 0.5)}
    if vector_dim is not None:
        # [direction, the attending or the attended word, head, dim]
        parameters["word_weights"] = np.zeros((2, 2, heads, vector_dim))
    return parameters


def attention_scores(parameters: Parameters, example: Example) -> Float[Array, "word candidate"]:
    """Σ_k w_k M_k[d, h] over both directions M_k of every head.

    With word vectors, w_k = b_k + u_k·v_d + u'_k·v_h. The root's vector is zero, and its feature
    is r1·M_k[d, before] + r2·M_k[d, after], for the tokens around the words: BERT's [CLS], [SEP].
    A decoder has only the first of these, and sees each pair of words in one direction.
    """
    if "word_weights" in parameters:
        forward, backward = (terms.sum(axis=-1) for terms in _weighted_maps(parameters, example))
    else:
        maps = example["attention"].astype(jnp.float32)
        sums = parameters["weights"] @ maps.reshape(len(maps), -1)
        forward, backward = sums.reshape(2, *maps.shape[1:])
    return _by_candidate(forward + backward.T, parameters["root"], example)


def heads_without_each(parameters: Parameters, example: Example) -> Int[Array, "head word"]:
    """The predictions with each attention head's two features set to zero in turn."""
    forward, backward = _weighted_maps(parameters, example)
    shares = forward.transpose(2, 0, 1) + backward.transpose(2, 1, 0)
    scores = jax.vmap(_by_candidate, (0, None, None))(
        shares.sum(axis=0, keepdims=True) - shares, parameters["root"], example
    )
    return scores.argmax(axis=-1)


def _weighted_maps(parameters: Parameters, example: Example) -> list[Float[Array, "row row head"]]:
    maps = example["attention"].astype(jnp.float32).transpose(1, 2, 0)
    weights = parameters["weights"]
    if "word_weights" not in parameters:
        return [weights[direction][None, None, :] * maps for direction in range(2)]
    # The affine map splits into one term a word, so no vector is formed for a pair.
    vectors = jnp.pad(example["vectors"], ((1, 1), (0, 0)))
    by_word = jnp.einsum("abkd,rd->abrk", parameters["word_weights"], vectors)
    return [
        ((bias[None, :] + attending)[:, None, :] + attended[None, :, :]) * maps
        for bias, (attending, attended) in zip(weights, by_word, strict=True)
    ]


def _by_candidate(
    scores: Float[Array, "row row"], root: Float[Array, " 2"], example: Example
) -> Float[Array, "word candidate"]:
    from_words, mask = scores[1:-1], example["mask"]
    is_last = jnp.arange(len(scores)) == mask.sum() + 1
    to_root = root[0] * from_words[:, 0] + root[1] * (from_words * is_last[None, :]).sum(axis=1)
    found = _masked(jnp.column_stack([to_root, from_words[:, 1:-1]]), mask)
    return jnp.where(example["candidates"], found, FORBIDDEN) if "candidates" in example else found


def _masked(
    scores: Float[Array, "word candidate"], mask: Bool[Array, " word"]
) -> Float[Array, "word candidate"]:
    is_candidate = jnp.pad(mask, (1, 0), constant_values=True)
    return jnp.where(is_candidate[None, :], scores, FORBIDDEN)


def distance_parameters(vector_dim: int, seed: int) -> Parameters:
    """Glorot's uniform start, for the hidden layer as a whole."""
    random = np.random.default_rng(seed)
    limit = np.sqrt(6 / (2 * vector_dim + _POSITION_FEATURES + HIDDEN_UNITS))
    return {
        "dependent": random.uniform(-limit, limit, (vector_dim, HIDDEN_UNITS)),
        "candidate": random.uniform(-limit, limit, (vector_dim, HIDDEN_UNITS)),
        "position": random.uniform(-limit, limit, (_POSITION_FEATURES, HIDDEN_UNITS)),
        "bias": np.zeros(HIDDEN_UNITS),
        "output": random.uniform(-1, 1, HIDDEN_UNITS) * np.sqrt(6 / (HIDDEN_UNITS + 1)),
    }


def distance_scores(parameters: Parameters, example: Example) -> Float[Array, "word candidate"]:
    """A layer of tanh units on both words' vectors and their relative position. No attention."""
    vectors, mask = example["vectors"], example["mask"]
    dependent = vectors @ parameters["dependent"] + parameters["bias"][None, :]
    candidate = jnp.pad(vectors @ parameters["candidate"], ((1, 0), (0, 0)))

    # A word at a time, and again for the gradient, so the units of all pairs are never held.
    @jax.checkpoint
    def of_word(word: tuple[Array, Array]) -> Float[Array, " candidate"]:
        own, position = word
        units = jnp.tanh(own[None, :] + candidate + position @ parameters["position"])
        return units @ parameters["output"]

    return _masked(jax.lax.map(of_word, (dependent, _position_features(mask))), mask)


def _position_features(mask: Bool[Array, " word"]) -> Float[Array, "word candidate feature"]:
    """Distance ahead and behind over n, five offsets, and a mark that the root alone has."""
    position = jnp.arange(len(mask))
    offset = position[None, :] - position[:, None]
    features = [jnp.maximum(sign * offset, 0) / mask.sum() for sign in (1, -1)]
    features += [(offset == k).astype(jnp.float32) for k in _OFFSETS]
    of_words = jnp.pad(jnp.stack(features, axis=-1), ((0, 0), (1, 0), (0, 1)))
    return of_words.at[:, 0, -1].set(1)


def scores_of(name: str) -> Forward:
    """The function of a trained row of Table 3."""
    return distance_scores if name == "distances_words" else attention_scores


def right_branching(length: int) -> Int[np.ndarray, " word"]:
    """Each word's head is the next word, and the last word is the root."""
    return np.append(np.arange(2, length + 1), 0)


@dataclass(frozen=True)
class HeadLoss:
    """Cross-entropy of `example["heads"]`, summed over the real words, as in Clark et al."""

    scores: Forward

    def __call__(self, parameters: Parameters, example: Example) -> Float[Array, ""]:
        log_probabilities = jax.nn.log_softmax(self.scores(parameters, example), axis=-1)
        is_gold = example["heads"][:, None] == jnp.arange(log_probabilities.shape[1])[None, :]
        if "candidates" in example:
            # A head that no map shows can't be learned.
            is_gold &= example["candidates"]
        return -jnp.where(is_gold & example["mask"][:, None], log_probabilities, 0).sum()
