"""What the cross-validated searches for alpha share: the grid, the folds and the verdict."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from dlinear.errors import DataError
from dlinear.fitting.design import Design
from dlinear.fitting.estimates import describe
from dlinear.fitting.options import Options
from dlinear.results.model import Search
from dlinear.solvers.coordinates import Coordinates
from dlinear.stats.arrays import Floats
from dlinear.stats.summaries.gram import Gram

_LASSO_RANGE = 1e-4
# Relative to the loss's own curvature: from shrinking almost all the way to hardly at all.
_RIDGE_RANGE = (1e2, 1e-6)
_PLOTTED_TERMS = 10


def alpha_grid(
    options: Options,
    default_size: int,
    coordinates: Coordinates,
    curvatures: Floats,
    null_gradient: Callable[[], Floats],
) -> list[float]:
    """Falling. `curvatures` is (columns,); `null_gradient` gives (columns, predictors)."""
    if isinstance(options.alphas, tuple):
        return sorted(set(options.alphas), reverse=True)
    scale = coordinates.penalty_scale(options.standardize)
    penalised = coordinates.used & (scale > 0)
    if not penalised.any():
        return [1.0]
    stiffness = curvatures[penalised] / scale[penalised] ** 2
    # The grid must reach low enough to free the softest column, but not for every rare level.
    is_level = coordinates.levels[penalised]
    softest = stiffness[~is_level].min(initial=np.inf)
    softest = min(softest, np.median(stiffness[is_level])) if is_level.any() else softest
    if options.l1_ratio:
        pulls = np.abs(null_gradient()[penalised]).max(axis=1) / scale[penalised]
        if not pulls.any():
            return [1.0]
        # At the top, every coefficient has just reached zero.
        top = pulls.max() / options.l1_ratio
        bottom = _LASSO_RANGE * (pulls * np.sqrt(softest / stiffness)).max()
    else:
        top, bottom = _RIDGE_RANGE[0] * stiffness.max(), _RIDGE_RANGE[1] * softest
    return np.geomspace(top, bottom, options.alphas or default_size).tolist()


def training_grams(design: Design) -> dict[int, Gram]:
    """For each fold that has rows, the Gram matrix of all the others."""
    grams = design.survey.grams
    filled = [fold for fold, gram in enumerate(grams) if gram.weight]
    if len(filled) < 2 or design.n_rows < len(grams):
        raise DataError(
            f"cv={len(grams)} needs a row for each fold, but n_samples={design.n_rows}. Lower cv."
        )
    return {
        fold: reduce(Gram.merge, (grams[other] for other in filled if other != fold))
        for fold in filled
    }


def verdict(
    design: Design,
    options: Options,
    coordinates: Coordinates,
    alphas: Sequence[float],
    losses: Floats,
    path: Floats,
) -> tuple[float, Search]:
    """The best alpha, from losses (folds, alphas) and the path (alphas, columns, predictors)."""
    _, names, columns = describe(design, penalised=True)
    penalties = [replace(options.penalty, alpha=alpha) for alpha in alphas]
    path = np.array(list(map(design.sparsest, path, penalties)))
    effects = (path * coordinates.spread[:, None])[:, columns[1:]]
    # Of a term's coefficients for several classes, the plot follows the one that ends largest.
    strongest = effects[:, np.arange(effects.shape[1]), np.abs(effects[-1]).argmax(axis=1)]
    plotted = np.argsort(-np.abs(strongest[-1]), kind="stable")[:_PLOTTED_TERMS]
    mean_loss = losses.mean(axis=0)
    search = Search(
        alpha=tuple(alphas),
        mean_loss=mean_loss.tolist(),
        std_error=(losses.std(axis=0, ddof=1) / np.sqrt(len(losses))).tolist(),
        n_nonzero=np.count_nonzero(path[:, 1:], axis=(1, 2)).tolist(),
        effects={names[1 + term]: strongest[:, term].tolist() for term in plotted},
    )
    return alphas[mean_loss.argmin()], search
