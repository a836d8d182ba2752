"""Families whose target is the code of a class."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.families.base import Family, PairProducts, Recession


@dataclass(frozen=True)
class Bernoulli(Family):
    """Two classes. The predictor e is the log odds of `positive`.

    With s = -1 for that class and +1 for the other, the loss is log(1 + exp(s e)).
    """

    positive: int = 1

    def loss_and_residual(self, target: np.ndarray, predictor: Floats) -> tuple[Floats, Floats]:
        from dlinear.stats.families.kernels import finish_logistic

        # Only exp(-|e|) is taken: no overflow, and tiny residuals keep all their digits.
        log_odds = np.ascontiguousarray(predictor[:, 0], float)
        decay = np.abs(log_odds)
        loss = np.log1p(np.exp(np.negative(decay, out=decay), out=decay))
        target = np.ascontiguousarray(target, np.int64).reshape(log_odds.shape)
        finish_logistic(target, self.positive, log_odds, loss, decay)
        return loss, decay[:, None]

    def curvature(
        self, target: np.ndarray, predictor: Floats, residual: Floats
    ) -> Iterable[Floats]:
        error = np.abs(residual[:, 0])
        return [error * (1.0 - error)]

    def side(self, target: np.ndarray) -> Floats:
        return 2.0 * (target == self.positive) - 1.0


@dataclass(frozen=True)
class Multinomial(Family):
    """A softmax with one predictor for each class. The loss is -log(p[target]).

    The Hessian's block for classes a and b is -X' diag(p[a] p[b]) X, and each row of blocks sums
    to zero. So only the pairs are computed, one at a time, and the diagonal follows from them.
    """

    n_classes: int

    @property
    def n_predictors(self) -> int:
        return self.n_classes

    def loss_and_residual(self, target: np.ndarray, predictor: Floats) -> tuple[Floats, Floats]:
        own = np.arange(len(target)), target
        residual = predictor - predictor.max(axis=1, keepdims=True)
        lowered = residual[own]
        total = np.exp(residual, out=residual).sum(axis=1)
        residual /= total[:, None]
        # Summing the other classes keeps the digits that `p - 1` would cancel.
        residual[own] = 0.0
        residual[own] = -residual.sum(axis=1)
        return np.log(total) - lowered, residual

    def curvature(
        self, target: np.ndarray, predictor: Floats, residual: Floats
    ) -> Iterable[Floats]:
        probability = np.array(residual.T, order="C")
        probability[target, np.arange(len(target))] += 1.0
        return PairProducts(np.maximum(probability, 0.0, out=probability))

    def residual_products(self, residual: Floats) -> Iterable[Floats]:
        return PairProducts(np.ascontiguousarray(residual.T), sign=-1.0)

    def assemble(self, matrices: Iterable[Floats]) -> Floats:
        k, blocks = self.n_classes, np.empty((0, 0, 0, 0))
        for (a, b), matrix in zip(combinations(range(k), 2), matrices, strict=True):
            if not blocks.size:
                blocks = np.zeros((k, len(matrix), k, len(matrix)))
            blocks[a, :, b] = blocks[b, :, a] = -matrix
            blocks[a, :, a] += matrix
            blocks[b, :, b] += matrix
        return blocks.reshape(k * blocks.shape[1], -1)

    def is_certain(self, target: np.ndarray, residual: Floats, certain: float) -> Bools:
        return (target[:, None] != np.arange(self.n_classes)) & (residual < certain)

    def recession(self, target: np.ndarray, residual: Floats, certain: float) -> Recession:
        """A row has a contrast for each other class: its own predictor less that class's."""
        is_own = target[:, None] == np.arange(self.n_classes)
        is_certain = self.is_certain(target, residual, certain)
        rows, others = np.nonzero(is_certain)
        identity = np.eye(self.n_classes, dtype=np.int8)
        doubt = (
            1.0 * (is_own[:, a] & ~is_certain[:, b] | is_own[:, b] & ~is_certain[:, a])
            for a, b in combinations(range(self.n_classes), 2)
        )
        contrasts = identity[target[rows]] - identity[others]
        return Recession(doubt, rows, contrasts, residual[rows, others])
