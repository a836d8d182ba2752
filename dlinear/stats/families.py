"""Families. Each sees only targets (n,) and linear predictors (n, k), never X.

Second derivatives are given as one weight per row for each X'DX that the Hessian needs, and
`assemble` puts those matrices together, predictor by predictor.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Protocol

import numpy as np

from dlinear.stats.arrays import Floats


class Family(Protocol):
    @property
    def n_predictors(self) -> int: ...

    def loss_and_residual(self, target: np.ndarray, predictor: Floats) -> tuple[Floats, Floats]:
        """Each row's loss (n,), and its derivative by the predictors (n, k)."""

    def curvature(self, target: np.ndarray, residual: Floats) -> list[Floats]:
        """Row weights for the Hessian."""

    def residual_products(self, residual: Floats) -> list[Floats]:
        """Row weights for the middle of a sandwich covariance."""

    def assemble(self, matrices: Sequence[Floats]) -> Floats: ...


class _OnePredictor:
    n_predictors = 1

    def residual_products(self, residual: Floats) -> list[Floats]:
        return [residual[:, 0] ** 2]

    def assemble(self, matrices: Sequence[Floats]) -> Floats:
        return matrices[0]


@dataclass(frozen=True)
class Gaussian(_OnePredictor):
    """Half the squared error."""

    def loss_and_residual(self, target: np.ndarray, predictor: Floats) -> tuple[Floats, Floats]:
        residual = predictor - target[:, None]
        return residual[:, 0] ** 2 / 2, residual

    def curvature(self, target: np.ndarray, residual: Floats) -> list[Floats]:
        return [np.ones(len(target))]


@dataclass(frozen=True)
class Binomial(_OnePredictor):
    """The negative log-likelihood of two classes. The predictor is the log odds of `positive`."""

    positive: int = 1

    def loss_and_residual(self, target: np.ndarray, predictor: Floats) -> tuple[Floats, Floats]:
        sign = 1.0 - 2.0 * (target == self.positive)
        against = sign * predictor[:, 0]
        # Only exp(-|x|) is taken: no overflow, and tiny residuals keep all their digits.
        decay = np.exp(-np.abs(against))
        loss = np.maximum(against, 0.0) + np.log1p(decay)
        residual = sign * np.maximum(decay, against > 0) / (1.0 + decay)
        return loss, residual[:, None]

    def curvature(self, target: np.ndarray, residual: Floats) -> list[Floats]:
        error = np.abs(residual[:, 0])
        return [error * (1.0 - error)]


@dataclass(frozen=True)
class Multinomial:
    """The negative log-likelihood under a softmax, with one predictor per class.

    Probabilities sum to one, so each row of Hessian blocks sums to zero. Only the blocks
    between two different classes are computed; the diagonal follows from them.
    """

    n_predictors: int

    def loss_and_residual(self, target: np.ndarray, predictor: Floats) -> tuple[Floats, Floats]:
        own = np.arange(len(target)), target
        lowered = predictor - predictor.max(axis=1, keepdims=True)
        residual = np.exp(lowered)
        total = residual.sum(axis=1)
        residual /= total[:, None]
        # Summing the other classes keeps the digits that `p - 1` would cancel.
        residual[own] = 0.0
        residual[own] = -residual.sum(axis=1)
        return np.log(total) - lowered[own], residual

    def curvature(self, target: np.ndarray, residual: Floats) -> list[Floats]:
        probability = residual + (target[:, None] == np.arange(self.n_predictors))
        return [a * b for a, b in combinations(np.maximum(probability, 0.0).T, 2)]

    def residual_products(self, residual: Floats) -> list[Floats]:
        return [-a * b for a, b in combinations(residual.T, 2)]

    def assemble(self, matrices: Sequence[Floats]) -> Floats:
        k, m = self.n_predictors, len(matrices[0])
        whole = np.zeros((k, m, k, m))
        for (a, b), matrix in zip(combinations(range(k), 2), matrices, strict=True):
            whole[a, :, b] = whole[b, :, a] = -matrix
            whole[a, :, a] += matrix
            whole[b, :, b] += matrix
        return whole.reshape(k * m, k * m)
