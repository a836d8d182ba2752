"""A preconditioner for designs with too many levels for a dense matrix."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import pinvh

from dlinear.solvers.objective import Objective
from dlinear.stats.arrays import Floats


class BlockPreconditioner:
    """Inverts the Hessian that the design would have if its categorical columns were unrelated to
    each other and to the numeric ones, and if every row had the typical curvature.

    dense: X'WX of the intercept and the numeric columns, for a unit of weight.
    shares: for each categorical column, each level's share of the weight.
    """

    def __init__(self, objective: Objective, dense: Floats, shares: Sequence[Floats]) -> None:
        self._coordinates = coordinates = objective.coordinates
        self._curvature = objective.baseline.curvature
        self._l2 = coordinates.penalty_weights(objective.penalty)[1]
        free = coordinates.used
        self._centred = bool(free[0])
        edges = np.cumsum([len(dense), *map(len, shares)])
        self._spans = [slice(*edges[index : index + 2]) for index in range(len(shares))]
        self._shares, self._free = shares, free
        # Each numeric column's mean square about zero, as a slope multiplies its levels unshifted.
        shift = np.append(0.0, coordinates.shift)
        squares = dense.diagonal() + shift * (2 * dense[0] + shift)
        self._squares = np.where(squares > 0, squares, 1.0)

        matrix = self._curvature * dense + np.diag(self._l2[: len(dense)])
        scale = np.divide(
            1, np.sqrt(matrix.diagonal()), np.zeros(len(dense)), where=free[: len(dense)]
        )
        unit = np.outer(scale, scale)
        self._dense_inverse = pinvh(matrix * unit, rtol=1e-12) * unit

    def __call__(self, gradient: Floats) -> Floats:
        slope = self._coordinates.unpack(gradient)
        step = np.zeros_like(slope)
        n_dense = len(self._dense_inverse)
        step[:n_dense] = self._dense_inverse @ slope[:n_dense]
        for span, share in zip(self._spans, self._shares, strict=True):
            free, l2 = self._free[span], self._l2[span]
            inverse = free / (self._curvature * share + l2)
            if slope_column := self._coordinates.slopes[span.start]:
                inverse = free / (self._curvature * share * self._squares[slope_column] + l2)
            if slope_column or not self._centred:
                step[span] = inverse[:, None] * slope[span]
                continue
            # Centred indicators have a diagonal Hessian less one outer product: Sherman-Morrison.
            own = inverse[:, None] * (slope[span] - np.outer(share, slope[0]))
            slack = share @ np.where(free, l2 * inverse, 1.0)
            step[span] = own + np.outer(self._curvature * inverse * share, share @ own) / slack
            step[0] -= share @ step[span]
        return self._coordinates.pack(step)
