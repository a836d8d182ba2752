"""Confidence and prediction intervals, from the covariance of the coefficients."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dlinear.expressions.evaluation import numbers
from dlinear.expressions.tree import Column
from dlinear.model.scoring.scorer import Outputs, Scored, Scorer
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.quadratic import MOST_ROUNDING, quadratic_forms, rounding_in_forms
from dlinear.stats.blocks.sparse import SparseColumns, rows_with
from dlinear.stats.families.links import Inverse

_BOUNDS = ("lower", "upper")


@dataclass(frozen=True)
class RowVariances:
    """The variance of each row's linear predictor.

    covariance: (design columns, design columns), with `centre` taken off the numeric ones.
    is_unbounded: the design columns of infinite variance. A row that uses one gets NaN.
    """

    covariance: Floats
    centre: Floats
    is_unbounded: Bools

    def of(self, block: Block) -> Floats:
        variance = quadratic_forms(block.shifted_to(self.centre), self.covariance)
        if self.is_unbounded.any():
            numeric, *spans = block.spans
            variance[block.dense[:, self.is_unbounded[numeric]].any(axis=1)] = np.nan
            for part, span in zip(block.parts[1:], spans, strict=True):
                entries = SparseColumns.of_part(part)
                is_used = self.is_unbounded[span][entries.columns] & (entries.values != 0)
                variance[rows_with(is_used, entries.starts)] = np.nan
        return np.maximum(variance, 0)

    def rounding(self, block: Block) -> Floats:
        return rounding_in_forms(block.shifted_to(self.centre).dense, self.covariance)


@dataclass(frozen=True)
class Intervals(Outputs):
    """An interval is made for the linear predictor, and its ends go through the inverse link.

    critical_value: how many standard errors lie on each side.
    residual_variance: for a prediction interval, the variance about the mean of a row of weight 1.
    """

    variances: RowVariances
    critical_value: float
    residual_variance: float = 0.0
    weight: str | None = None

    @property
    def needs(self) -> list[str]:
        return [self.weight] if self.weight else []

    def schema(self, scorer: Scorer) -> pa.Schema:
        return pa.schema([*super().schema(scorer), *((name, pa.float64()) for name in _BOUNDS)])

    def columns(self, scorer: Scorer, scored: Scored) -> dict[str, pa.Array]:
        variance = scored.by_row(self.variances.of(scored.encoded.block))
        if self.weight:
            weight = numbers(Column(self.weight), scored.batch.rows, "A prediction interval")
            variance += self.residual_variance / np.where(weight > 0, weight, np.nan)
        else:
            variance += self.residual_variance
        rounding = scored.by_row(self.variances.rounding(scored.encoded.block))
        variance[rounding > MOST_ROUNDING * variance] = np.nan
        predictor, margin = scored.predictor[:, 0], self.critical_value * np.sqrt(variance)
        low, high = predictor - margin, predictor + margin
        if isinstance(scorer.link, Inverse):  # 1 / e is decreasing, and is unbounded near zero
            spans_zero = (low <= 0) & (high >= 0)
            high = np.where(spans_zero & (predictor < 0), -0.0, high)
            low, high = high, np.where(spans_zero & (predictor >= 0), 0.0, low)
        bounds = (pa.array(scorer.link.mean(end), from_pandas=True) for end in (low, high))
        return super().columns(scorer, scored) | dict(zip(_BOUNDS, bounds, strict=True))
