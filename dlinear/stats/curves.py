"""What every possible threshold would do, from the distribution of scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.summaries.scores import ScoreBins


@dataclass(frozen=True)
class Sweep:
    """Weights flagged as the threshold falls: from none at the first entry to all at the last.

    A row is flagged if its probability is above the threshold, which lies between two scores.
    is_attainable: false where those scores round to one probability, such as 1.0.
    """

    threshold: Floats
    true_positives: Floats
    false_positives: Floats
    is_attainable: Bools

    @classmethod
    def of(cls, bins: ScoreBins, positive_weight: float = 1.0) -> Self:
        below, above = expit(bins.highest[:-1]), expit(bins.lowest[1:])
        midway = expit((bins.lowest[1:] + bins.highest[:-1]) / 2)
        between = np.where((below <= midway) & (midway < above), midway, below)
        return cls(
            np.concatenate([[1.0], between[::-1], [0.0]]),
            np.append(0.0, np.cumsum(bins.positives[::-1])) * positive_weight,
            np.append(0.0, np.cumsum(bins.negatives[::-1])),
            np.concatenate([[True], (below < above)[::-1], expit(bins.lowest[:1]) > 0]),
        )

    @property
    def recall(self) -> Floats:
        return ratio(self.true_positives, self.true_positives[-1])

    @property
    def false_positive_rate(self) -> Floats:
        return ratio(self.false_positives, self.false_positives[-1])

    @property
    def precision(self) -> Floats:
        return ratio(self.true_positives, self.true_positives + self.false_positives)

    @property
    def roc_auc(self) -> float:
        return float(np.trapezoid(self.recall, self.false_positive_rate))

    @property
    def ks(self) -> float:
        """The Kolmogorov-Smirnov distance between the two classes' scores."""
        return float(np.abs(self.recall - self.false_positive_rate).max())

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall) @ self.precision[1:])

    def best(self, rule: str) -> float:
        """The threshold with the highest "f1", or the highest "youden" index."""
        if rule == "youden":
            return self._maximising(self.recall - self.false_positive_rate)
        flagged = self.true_positives + self.false_positives
        return self._maximising(self.true_positives / (flagged + self.true_positives[-1]))

    def cheapest(self, false_positive: float, false_negative: float) -> float:
        gain = false_negative * self.true_positives - false_positive * self.false_positives
        return self._maximising(gain)

    def _maximising(self, values: Floats) -> float:
        return float(self.threshold[self.is_attainable][values[self.is_attainable].argmax()])


def ratio(numerator: Floats | float, denominator: Floats | float) -> Floats:
    """NaN, which stands for undefined, where the denominator is zero."""
    return np.divide(numerator, np.where(np.equal(denominator, 0), np.nan, denominator))
