"""Running means with intervals, in constant memory."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from bert_attn_jax.results.geometry import Mean


@dataclass
class GroupedMean:
    """A running mean of values that come in groups, such as the edges of one sentence.

    With sums s and sizes n of k groups, the mean is m = Σs / Σn and its variance is
    k/(k−1) · Σ(s − m·n)² / (Σn)², which allows for values within a group being alike.
    """

    groups: int = 0
    count: int = 0
    total: float = 0.0
    total_squares: float = 0.0
    count_squares: int = 0
    products: float = 0.0

    def add(self, total: float, count: int = 1) -> None:
        self.groups += 1
        self.count += count
        self.total += total
        self.total_squares += total**2
        self.count_squares += count**2
        self.products += total * count

    def summary(self, lowest: float = -np.inf, highest: float = np.inf) -> Mean:
        """The mean and its 95% interval by Student's t. A single group has no interval.

        With few groups the interval is wide, so it is cut to the values that are possible.
        """
        mean = self.total / self.count
        if self.groups == 1:
            return {"mean": mean, "interval": None}
        residuals = self.total_squares - 2 * mean * self.products + mean**2 * self.count_squares
        error = np.sqrt(max(residuals, 0) * self.groups / (self.groups - 1)) / self.count
        reach = float(stdtrit(self.groups - 1, 0.975) * error)
        return {"mean": mean, "interval": [max(mean - reach, lowest), min(mean + reach, highest)]}
