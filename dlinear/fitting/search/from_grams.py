"""Held-out losses of least squares, from one Gram matrix for each fold and no further pass."""

from collections.abc import Sequence

import numpy as np

from dlinear.fitting.design import Design
from dlinear.fitting.search.search import Validation, Validator, all_but_one, lacks_a_column
from dlinear.solvers.least_squares import NormalEquations
from dlinear.solvers.path import penalised_path, reported_path
from dlinear.stats.arrays import Floats


class GramValidator(Validator):
    grid_size = 100

    def __init__(self, design: Design) -> None:
        self.design, self.coordinates = design, design.coordinates()
        self._whole = NormalEquations(design.gram, self.coordinates)
        self.curvatures = self._whole.xx.diagonal()

    def null_gradient(self) -> Floats:
        return self._whole.xy[:, None]

    def validate(self, alphas: Sequence[float]) -> Validation:
        design, penalty, losses = self.design, self.design.penalty, []
        fixed = penalty.of_features(len(self.curvatures))
        for held_out, gram in all_but_one(design.survey.grams).values():
            # Scaling is part of fitting, so it comes from the training rows alone.
            training = NormalEquations(gram, design.coordinates(gram))
            centre = np.append(training.coordinates.shift, training.target_shift)
            xx, xy, yy = held_out.about(centre).split()
            ties_matter = lacks_a_column(training.xx, self.coordinates)
            solve = reported_path if ties_matter else penalised_path
            path = solve(training, fixed, penalty.per_alpha(training.coordinates), alphas)
            losses.append(np.maximum(yy - ((2 * xy - path @ xx) * path).sum(axis=1), 0.0) / 2)
        path = reported_path(self._whole, fixed, penalty.per_alpha(self.coordinates), alphas)
        return Validation(np.array(losses), path[:, :, None])
