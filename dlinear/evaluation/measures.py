"""Rows with their linear predictors, and what each kind of model sums over them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from dlinear.scoring.scorer import Scorer
from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.blocks.block import Block
from dlinear.stats.families import Bernoulli, ExponentialFamily, Multinomial
from dlinear.stats.summaries.glm_sums import GlmOutcomes
from dlinear.stats.summaries.outcomes import ClassOutcomes, Residuals


class PredictedRows(NamedTuple):
    """The rows of a block. without_offset: (n, k), their linear predictors. offset: (n, 1)."""

    target: np.ndarray
    weight: Floats
    without_offset: Floats
    offset: Floats

    @classmethod
    def of(cls, block: Block, coefficients: Floats) -> Self:
        offset = np.zeros(len(block)) if block.offset is None else block.offset
        without_offset = block.times_repeatably(coefficients)
        return cls(block.target, block.weight, without_offset, offset[:, None])

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def predictor(self) -> Floats:
        return self.without_offset + self.offset

    def take(self, rows: Ints) -> Self:
        return type(self)(*(array[rows] for array in self))


# Reduces some rows to a summary that merges.
Measure: TypeAlias = Callable[[PredictedRows], Any]


def residuals(scale: tuple[float, float], rows: PredictedRows) -> Residuals:
    predicted, offset = rows.predictor[:, 0], rows.offset[:, 0]
    return Residuals.of(rows.target, predicted, rows.weight, *scale, offset)


def class_outcomes(scorer: Scorer, rows: PredictedRows) -> ClassOutcomes:
    predictor, positive = rows.predictor, scorer.positive
    family = Bernoulli(positive) if scorer.is_binary else Multinomial(predictor.shape[1])
    predicted = scorer.class_codes(predictor)
    return ClassOutcomes.of(family, rows.target, predictor, predicted, rows.weight, positive)


def glm_outcomes(
    family: ExponentialFamily,
    null_intercept: float,
    scale: tuple[float, float],
    has_exposure: bool,
    rows: PredictedRows,
) -> GlmOutcomes:
    return GlmOutcomes.of(*rows, family, null_intercept, scale, has_exposure)
