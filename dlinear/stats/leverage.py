"""The hat matrix's diagonal: how much of a row's fitted value comes from its own target."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from dlinear.sizes import SIZES
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.quadratic import quadratic_forms
from dlinear.stats.families import ExponentialFamily, Family, Gaussian

# A leverage this near to 1 is 1. Least squares has only rounding in its Hessian. A likelihood's is
# from just before the solver's last step.
_ROUNDING, _LAST_STEP = 1e-9, 1e-5


def information(family: Family, target: np.ndarray, predictor: Floats, residual: Floats) -> Floats:
    """R's working weights, for rows of weight 1 and one predictor."""
    if isinstance(family, ExponentialFamily):
        return family.information(predictor)
    (curvature,) = family.curvature(target, predictor, residual)
    return curvature


def resolution(family: Family) -> float:
    """How far from 1 a leverage must be, for the row not to count as fitted exactly."""
    return _ROUNDING if family == Gaussian() else _LAST_STEP


@dataclass(frozen=True)
class Jackknife:
    """Turns residuals r into about those of fits that each leave their row out: r / (1 - h).

    With k predictors, h is the k by k matrix W x'Vx, where W is the row's own information.

    inverse: V, (columns, k, columns, k), the inverse of the summed information.
    effect: gives an absorbed effect's part of x'Vx. The columns are then what it leaves of them.
    """

    inverse: Floats
    effect: Callable[[Block], Floats] | None = None

    def residuals(
        self, block: Block, family: Family, predictor: Floats, residual: Floats, weight: Floats
    ) -> Floats:
        """weight: of what is left out for each row. One that is fitted exactly gets zero."""
        k, found = family.n_predictors, np.empty_like(residual)
        step = max(SIZES.max_batch_cells // k**2, 1)
        for rows in (slice(start, start + step) for start in range(0, len(block), step)):
            part, own = block.take(rows), residual[rows]
            hat = _information_matrices(family, part.target, predictor[rows], own)
            hat = weight[rows, None, None] * hat @ self._forms(part)
            # No eigenvalue is negative, so few rows can have one of 1.
            least = 1 - resolution(family)
            exact = np.flatnonzero(np.einsum("ijj->i", hat) > least)
            exact = exact[np.linalg.eigvals(hat[exact]).real.max(axis=1) > least]
            hat[exact] = 0.0
            if k == 1:
                found[rows] = own / (1 - hat[:, 0])
            else:
                found[rows] = np.linalg.solve(np.eye(k) - hat, own[:, :, None])[:, :, 0]
            found[rows][exact] = 0.0
        return found

    def _forms(self, block: Block) -> Floats:
        """x'Vx, (n, k, k). Of several classes the first is the reference, and has zeros."""
        k = self.inverse.shape[1]
        forms = np.zeros((len(block), k, k))
        for a, b in combinations_with_replacement(range(k > 1, k), 2):
            matrix = self.inverse[:, a, :, b]
            symmetric = matrix if a == b else (matrix + matrix.T) / 2
            forms[:, a, b] = forms[:, b, a] = quadratic_forms(block, symmetric)
        if self.effect:
            forms[:, 0, 0] += self.effect(block)
        return forms


def _information_matrices(
    family: Family, target: np.ndarray, predictor: Floats, residual: Floats
) -> Floats:
    """(n, k, k). For k classes it is diag(p) - pp'."""
    if (k := family.n_predictors) == 1:
        return information(family, target, predictor, residual)[:, None, None]
    identity = np.eye(k)
    probability = residual + identity[target]
    return probability[:, :, None] * (identity - probability[:, None, :])
