"""Held-out losses of least squares with one large factor, from the survey's sums for each fold."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from dlinear.fitting.design import Design
from dlinear.fitting.search.many_terms import ManyTermsValidator
from dlinear.fitting.search.search import Validation, all_but_one
from dlinear.solvers.curvature import Elimination
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.products import CrossProducts
from dlinear.stats.summaries.gram import Gram


class EliminationValidator(ManyTermsValidator):
    grid_size = 100

    def __init__(self, design: Design) -> None:
        super().__init__(design, design.coordinates(), curvature=1.0)
        self._centre = design.gram.mean * design.fit_intercept

    def _validate(self, alphas: Sequence[float]) -> Validation:
        losses = []
        for held_out, training in all_but_one(self.design.survey.grams).values():
            held = self._centred(held_out)
            losses.append([_mean_square(held, each) / 2 for each in self._path(training, alphas)])
        path = np.array(list(self._path(self.design.gram, alphas)))
        return Validation(np.array(losses), path[:, :, None])

    def _path(self, training: Gram, alphas: Sequence[float]) -> Iterator[Floats]:
        """For each alpha, the coefficients (columns,)."""
        coordinates, (xx, xy, _) = self.scaled_to(training), self._centred(training).peeled()
        for alpha in alphas:
            solve = Elimination(coordinates, xx, coordinates.pack(self._ridge(alpha, coordinates)))
            yield coordinates.unpack(solve(coordinates.pack(xy)))[:, 0]

    def _centred(self, gram: Gram) -> CrossProducts:
        return gram.about(self._centre).products.divided(gram.weight)


def _mean_square(products: CrossProducts, coefficients: Floats) -> float:
    """Of the residuals: v'[X y]'W[X y]v, where v is the coefficients with -1 for the target."""
    edges = np.cumsum([len(products.dense) - 1, *map(len, products.by_level)])
    dense, *levels = np.split(coefficients, edges[:-1])
    dense = np.append(dense, -1.0)
    total = dense @ products.dense @ dense
    for own, table, squares in zip(levels, products.by_level, products.squares, strict=True):
        total += own @ (2 * (table @ dense) + squares * own)
    for (one, other), table in zip(combinations(levels, 2), products.pairs, strict=True):
        total += 2 * one @ table @ other
    return max(float(total), 0.0)
