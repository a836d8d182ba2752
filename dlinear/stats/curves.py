"""What every possible threshold would do, from the distribution of scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from dlinear.stats.arrays import Floats
from dlinear.stats.summaries.scores import ScoreBins


@dataclass(frozen=True)
class Sweep:
    """Weights flagged as the threshold falls: from none at the first entry to all at the last.

    Each threshold lies midway between two scores, so no row sits on it.
    """

    threshold: Floats
    true_positives: Floats
    false_positives: Floats

    @classmethod
    def of(cls, bins: ScoreBins, positive_weight: float = 1.0) -> Self:
        between = expit((bins.lowest[1:] + bins.highest[:-1]) / 2)
        return cls(
            np.concatenate([[1.0], between[::-1], [0.0]]),
            np.append(0.0, np.cumsum(bins.positives[::-1])) * positive_weight,
            np.append(0.0, np.cumsum(bins.negatives[::-1])),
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
        return float(self.threshold[values.argmax()])


def ratio(numerator: Floats | float, denominator: Floats | float) -> Floats:
    """NaN, which stands for undefined, where the denominator is zero."""
    return np.divide(numerator, np.where(np.equal(denominator, 0), np.nan, denominator))
