"""Held-out losses of least squares, from one Gram matrix for each fold and no further pass."""

from collections.abc import Sequence

import numpy as np

from dlinear.fitting.design import Design
from dlinear.fitting.search.search import (
    Validation,
    Validator,
    all_but_one,
    exempt_dependence,
    lacks_a_column,
)
from dlinear.solvers.least_squares import NormalEquations
from dlinear.solvers.path import penalised_path
from dlinear.solvers.penalties import TotalPenalty
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.summaries.gram import Gram


class GramValidator(Validator):
    grid_size = 100

    def __init__(self, design: Design) -> None:
        self.design, self.coordinates = design, design.coordinates()
        self._whole = self._equations(design.gram)
        self.curvatures = self._whole.xx.diagonal()

    def null_gradient(self, penalised: Bools) -> Floats:
        whole, others = self._whole, self._whole.coordinates.without(penalised)
        if not others.used[1:].any():
            return -whole.xy[:, None]
        fixed, none = self.design.penalty.of_features(len(whole.xx)), TotalPenalty(len(whole.xx))
        (fitted,) = penalised_path(NormalEquations(self.design.gram, others), fixed, none, [0.0])
        return (whole.xx @ fitted - whole.xy)[:, None]

    def validate(self, alphas: Sequence[float]) -> Validation:
        design, penalty, losses = self.design, self.design.penalty, []
        fixed = penalty.of_features(len(self.curvatures))
        for held_out, gram in all_but_one(design.survey.grams).values():
            training = self._equations(gram)
            centre = np.append(training.coordinates.shift, training.target_shift)
            xx, xy, yy = held_out.about(centre).split()
            ties_matter = lacks_a_column(training.xx, self.coordinates)
            scaled = penalty.per_alpha(training.coordinates)
            path = penalised_path(training, fixed, scaled, alphas, ties_matter)
            losses.append(np.maximum(yy - ((2 * xy - path @ xx) * path).sum(axis=1), 0.0) / 2)
        path = penalised_path(self._whole, fixed, penalty.per_alpha(self.coordinates), alphas)
        return Validation(np.array(losses), path[:, :, None])

    def _equations(self, gram: Gram) -> NormalEquations:
        """Scaling is part of fitting, so it comes from the training rows alone. So does the choice
        of the unpenalised columns that are left out as dependent."""
        coordinates = self.design.coordinates(gram)
        equations = NormalEquations(gram, coordinates)
        left_out, _ = exempt_dependence(self.design, coordinates, equations.xx)
        return NormalEquations(gram, coordinates.without(left_out)) if left_out.any() else equations
