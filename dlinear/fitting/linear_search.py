"""Cross-validating a linear model's whole path, from one Gram matrix for each fold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dlinear.fitting.design import Design
from dlinear.fitting.high_cardinality import check_many_terms
from dlinear.fitting.options import Options
from dlinear.fitting.search import alpha_grid, training_grams, verdict
from dlinear.results.model import Search
from dlinear.solvers.least_squares import NormalEquations
from dlinear.stats.arrays import Floats

_GRID_SIZE = 100


def search_linear(design: Design, options: Options) -> tuple[float, Search]:
    if not design.survey.is_dense:
        check_many_terms(design, options)
    whole = NormalEquations(design.gram, design.coordinates(penalised=True))
    alphas = alpha_grid(
        options, _GRID_SIZE, whole.coordinates, whole.xx.diagonal(), lambda: whole.xy[:, None]
    )
    losses = []
    for fold, gram in training_grams(design).items():
        # Scaling is part of fitting, so it comes from the training rows alone.
        training = NormalEquations(gram, design.coordinates(True, gram))
        centre = np.append(training.coordinates.shift, training.target_shift)
        xx, xy, yy = design.survey.grams[fold].about(centre).split()
        path = _path(training, options, alphas)
        losses.append(np.maximum(yy - ((2 * xy - path @ xx) * path).sum(axis=1), 0.0) / 2)
    path = _path(whole, options, alphas)[:, :, None]
    return verdict(design, options, whole.coordinates, alphas, np.array(losses), path)


def _path(equations: NormalEquations, options: Options, alphas: Sequence[float]) -> Floats:
    """(alphas, columns). Each solve starts from the one before."""
    path: list[Floats] = []
    for alpha in alphas:
        path.append(
            equations.lasso(replace(options.penalty, alpha=alpha), path[-1] if path else None)
        )
    return np.array(path)
