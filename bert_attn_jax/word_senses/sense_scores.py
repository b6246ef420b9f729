"""F1 of word-sense answers, as Raganato et al.'s scorer has it for one answer an instance."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bert_attn_jax.geometry.means import GroupedMean


class Marks(NamedTuple):
    """Which instances got an answer at all, and which a right one."""

    answered: Bool[np.ndarray, " instance"]
    right: Float[np.ndarray, " instance"]

    def of(self, chosen: Bool[np.ndarray, " instance"]) -> "Marks":
        return Marks(self.answered[chosen], self.right[chosen])


def f1_score(marks: Marks, sentences: Int[np.ndarray, " instance"]) -> dict[str, Any]:
    """2·right / (answered + instances), the harmonic mean of precision and recall.

    Its interval treats the instances of a sentence as one draw.
    """
    return _by_sentence(marks, sentences).summary(0.0, 1.0)


def f1_gain(
    marks: Marks, baseline: Marks, sentences: Int[np.ndarray, " instance"]
) -> dict[str, Any]:
    """The difference in F1 of two systems that answer the same instances, paired by instance."""
    gains = Marks(marks.answered, marks.right - baseline.right)
    return _by_sentence(gains, sentences).summary(-1.0, 1.0)


def _by_sentence(marks: Marks, sentences: Int[np.ndarray, " instance"]) -> GroupedMean:
    _, groups = np.unique(sentences, return_inverse=True)
    totals, counts = np.bincount(groups, 2.0 * marks.right), np.bincount(groups, 1 + marks.answered)
    mean = GroupedMean()
    for total, count in zip(totals.tolist(), counts.tolist(), strict=True):
        mean.add(total, int(count))
    return mean
