"""A linear softmax classifier of word vectors, its control task, its online code and its baselines.

An example is a run of words, from whichever sentences. A label of -1 marks padding.
"""

from collections import Counter
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from bert_attn_jax.corpora.iob import SPAN_TAG
from bert_attn_jax.probes.devices import Example, Parameters
from bert_attn_jax.results.resampling import seeded_hash

UNUSED = -1
# Voita and Titov's, in ten-thousandths of the training set.
_CUTS = (10, 20, 40, 80, 160, 320, 625, 1250, 2500, 5000, 10_000)


def initial_parameters(dim: int, classes: int) -> Parameters:
    return {"weights": np.zeros((dim, classes)), "bias": np.zeros(classes)}


def logits(parameters: Parameters, example: Example) -> Float[Array, "word label"]:
    """Of standardised vectors, if the example has their `moments`: the mean and 1 / deviation."""
    hidden = example["hidden"].astype(jnp.float32)
    if "moments" in example:
        hidden = (hidden - example["moments"][:1]) * example["moments"][1:]
    return hidden @ parameters["weights"] + parameters["bias"][None, :]


def predicted_labels(parameters: Parameters, example: Example) -> Int[Array, " word"]:
    return logits(parameters, example).argmax(axis=-1)


def surprisals(parameters: Parameters, example: Example) -> Float[Array, " word"]:
    """Of each word's label, in nats."""
    log_probabilities = jax.nn.log_softmax(logits(parameters, example), axis=-1)
    is_gold = example["labels"][:, None] == jnp.arange(log_probabilities.shape[1])[None, :]
    return -jnp.where(is_gold, log_probabilities, 0).sum(axis=-1)


def label_loss(parameters: Parameters, example: Example) -> Float[Array, ""]:
    """Over all examples, its mean is (Σ cross-entropy + penalty / 2 · ‖parameters‖²) / words.

    The bias has the penalty too: a class that a part of the data lacks would otherwise end with
    no probability, and an endless code.
    """
    for_words, for_squares = example["factors"]
    squares = sum(jnp.square(values).sum() for values in parameters.values())
    return for_words * surprisals(parameters, example).sum() + for_squares * squares


def for_raw_vectors(parameters: Parameters, moments: Float[np.ndarray, "2 dim"]) -> Parameters:
    weights = parameters["weights"] * moments[1][:, None].astype(np.float64)
    bias = parameters["bias"] - moments[0] @ weights
    return {"weights": weights.astype(np.float32), "bias": bias.astype(np.float32)}


def code_cuts(words: int) -> list[int]:
    """Where the blocks end. Of a small set, some would be empty, and are left out."""
    return sorted({max(1, words * cut // _CUTS[-1]) for cut in _CUTS})


def control_labels(
    forms: Sequence[str], frequencies: Int[np.ndarray, " label"], seed: int
) -> Int[np.ndarray, " word"]:
    """One for each word type, drawn by a hash of it, so that it is the same in every corpus."""
    lots = {form: seeded_hash(seed, "control", form) / 2**64 for form in set(forms)}
    bounds = np.cumsum(frequencies)[:-1] / frequencies.sum()
    return np.searchsorted(bounds, [lots[form] for form in forms], side="right").astype(np.int32)


def commonest_by_word(forms: Sequence[str], labels: Int[np.ndarray, " word"]) -> dict[str, int]:
    """Ties go to the lower number, which is the commoner label."""
    counts = Counter(zip(forms, labels.tolist(), strict=True))
    # The last for each word stays.
    return dict(sorted(counts, key=lambda pair: (counts[pair], -pair[1])))


def marks_spans(classes: Sequence[str]) -> bool:
    return all(map(SPAN_TAG.fullmatch, classes))


def spans(
    tags: Int[np.ndarray, " word"], classes: Sequence[str], sentences: Int[np.ndarray, " word"]
) -> set[tuple[int, int, str]]:
    """The first word, the last and the type of each, as conlleval reads IOB1, IOB2 and BIOES."""
    marks = np.array([name[0] for name in classes])[tags]
    types = np.array([name[2:] for name in classes])[tags]
    goes_on = (sentences[1:] == sentences[:-1]) & (types[1:] == types[:-1])
    goes_on &= np.isin(marks[:-1], ["B", "I"]) & np.isin(marks[1:], ["I", "E", "L"])
    inside = marks != "O"
    firsts = np.flatnonzero(inside & ~np.append(False, goes_on))
    lasts = np.flatnonzero(inside & ~np.append(goes_on, False))
    return set(zip(firsts.tolist(), lasts.tolist(), types[firsts].tolist(), strict=True))
