"""What searches share when the terms are too many for a dense matrix. They take only a ridge."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dlinear.fitting.design import Design
from dlinear.fitting.search.search import VANISHING_RIDGE, Validation, Validator
from dlinear.solvers.coordinates import Coordinates
from dlinear.stats.arrays import Floats
from dlinear.terms.limits import check_path_size


class ManyTermsValidator(Validator):
    def __init__(self, design: Design, coordinates: Coordinates, curvature: float) -> None:
        """curvature: the loss's typical second derivative by the linear predictor."""
        self.design, self.coordinates = design, coordinates
        mean, variance = design.gram.mean[:-1], design.gram.variance[:-1]
        dense = np.append(1.0, variance + mean**2 * (not design.fit_intercept))
        # A slope's number is taken to be as large within each level as it is overall.
        squares = np.append(1.0, variance + mean**2)[coordinates.slopes]
        squares[: len(dense)] = dense
        ones, shares = np.ones(len(dense)), design.level_shares
        self.curvatures = curvature * squares * np.concatenate([ones, *shares])
        even_shares = (np.full(len(each), 1 / len(each)) for each in shares)
        typical = curvature * squares * np.concatenate([ones, *even_shares])
        self._least_ridge = VANISHING_RIDGE * np.append(0.0, typical[1:])

    def validate(self, alphas: Sequence[float]) -> Validation:
        check_path_size(len(alphas), self.coordinates.free.size)
        return self._validate(alphas)

    @abstractmethod
    def _validate(self, alphas: Sequence[float]) -> Validation: ...

    def _ridge(self, alpha: float, coordinates: Coordinates) -> Floats:
        """(columns,): the penalty's diagonal, but no less than a vanishing ridge.

        A fold's training rows may lack a level, or leave terms dependent or separated. These
        solvers cannot find such directions, so each must have some curvature.
        """
        penalty = replace(self.design.penalty, alpha=alpha)
        return np.maximum(penalty.on_columns(coordinates).diagonal, self._least_ridge)
