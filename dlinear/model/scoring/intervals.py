"""Confidence and prediction intervals, from the covariance of the coefficients."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyarrow as pa

from dlinear.expressions.evaluation import numbers
from dlinear.expressions.tree import Column
from dlinear.model.scoring.scorer import Outputs, Scored, Scorer
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.families.links import Inverse

_BOUNDS = ("lower", "upper")


@dataclass(frozen=True)
class Intervals(Outputs):
    """An interval is made for the linear predictor, and its ends go through the inverse link.

    covariance: (design columns, design columns), with `centre` taken off the numeric ones.
    is_unbounded: the design columns of infinite variance. A row that uses one has no interval.
    critical_value: how many standard errors lie on each side.
    residual_variance: for a prediction interval, the variance about the mean of a row of weight 1.
    """

    covariance: Floats
    centre: Floats
    is_unbounded: Bools
    critical_value: float
    residual_variance: float = 0.0
    weight: str | None = None

    @property
    def needs(self) -> list[str]:
        return [self.weight] if self.weight else []

    def schema(self, scorer: Scorer) -> pa.Schema:
        return pa.schema([*super().schema(scorer), *((name, pa.float64()) for name in _BOUNDS)])

    def columns(self, scorer: Scorer, scored: Scored) -> dict[str, pa.Array]:
        variance = scored.by_row(self._variances(scored.encoded.block))
        if self.weight:
            weight = numbers(Column(self.weight), scored.batch.rows, "A prediction interval")
            variance += self.residual_variance / np.where(weight > 0, weight, np.nan)
        else:
            variance += self.residual_variance
        predictor, margin = scored.predictor[:, 0], self.critical_value * np.sqrt(variance)
        low, high = predictor - margin, predictor + margin
        if isinstance(scorer.link, Inverse):  # 1 / e is decreasing, and is unbounded near zero
            spans_zero = (low <= 0) & (high >= 0)
            high = np.where(spans_zero & (predictor < 0), -0.0, high)
            low, high = high, np.where(spans_zero & (predictor >= 0), 0.0, low)
        bounds = (pa.array(scorer.link.mean(end), from_pandas=True) for end in (low, high))
        return super().columns(scorer, scored) | dict(zip(_BOUNDS, bounds, strict=True))

    def _variances(self, block: Block) -> Floats:
        """z'Vz for each row z, at a cost that does not grow with the number of levels."""
        dense, matrix = block.shifted_to(self.centre).dense, self.covariance
        numeric, *spans = block.spans
        factors = list(zip(block.factors, spans, strict=True))
        product = dense @ matrix[numeric, numeric]
        variance, ones = np.zeros(len(block)), np.ones(len(block))
        for factor, span in factors:
            product += factor.times(2 * matrix[span, numeric])
            variance += factor.scaled(ones) ** 2 * matrix.diagonal()[span].take(factor.codes)
        for (a, rows), (b, columns) in combinations(factors, 2):
            variance += 2 * a.scaled(b.scaled(matrix[rows, columns][a.codes, b.codes]))
        variance += np.einsum("ij,ij->i", product, dense)
        if self.is_unbounded.any():
            variance[block.dense[:, self.is_unbounded[numeric]].any(axis=1)] = np.nan
            for factor, span in factors:
                variance[factor.times(1.0 * self.is_unbounded[span]) != 0] = np.nan
        return np.maximum(variance, 0)
