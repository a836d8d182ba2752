"""Held-out losses of least squares with one large factor, from the survey's sums for each fold."""

from collections.abc import Iterator, Sequence

import numpy as np

from dlinear.fitting.design import Design
from dlinear.fitting.search.many_terms import ManyTermsValidator
from dlinear.fitting.search.search import Validation, all_but_one
from dlinear.solvers.bordered import Bordered, Schur
from dlinear.stats.arrays import Floats
from dlinear.stats.summaries.gram import Gram


class EliminationValidator(ManyTermsValidator):
    grid_size = 100

    def __init__(self, design: Design) -> None:
        super().__init__(design, design.coordinates(), curvature=1.0)
        self._centre = design.gram.mean * design.fit_intercept

    def _validate(self, alphas: Sequence[float]) -> Validation:
        mean_squares = []
        for held_out, training in all_but_one(self.design.survey.grams).values():
            (xx, xy, yy), path = self._equations(held_out), self._path(training, alphas)
            mean_squares.append([yy - b @ (2 * xy - xx.times(b)) for b in path])
        whole = np.array(list(self._path(self.design.gram, alphas)))
        return Validation(np.maximum(mean_squares, 0.0) / 2, whole[:, :, None])

    def _path(self, training: Gram, alphas: Sequence[float]) -> Iterator[Floats]:
        """For each alpha, the coefficients (columns,)."""
        coordinates, (xx, xy, _) = self.scaled_to(training), self._equations(training)
        for alpha in alphas:
            yield Schur(xx, self._ridge(alpha, coordinates)).solve(xy)

    def _equations(self, gram: Gram) -> tuple[Bordered, Floats, float]:
        """X'WX, X'Wy and y'Wy for a unit of weight."""
        xx, xy, yy = gram.about(self._centre).products.divided(gram.weight).peeled()
        return Bordered.of(xx, self.coordinates.used), xy, yy
