"""The search for alpha, for every model: the grid, and the verdict on its held-out losses."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from typing import ClassVar, NamedTuple

import numpy as np

from dlinear.errors import DataError
from dlinear.fitting.design import Design
from dlinear.model.model import Search
from dlinear.solvers.coordinates import Coordinates
from dlinear.stats.arrays import Floats
from dlinear.stats.summaries.gram import Gram

# The lasso's smallest alpha, as a share of the one that frees the first coefficient.
_LASSO_RANGE = 1e-4
# Relative to the loss's own curvature: from shrinking almost all the way to hardly at all.
_RIDGE_RANGE = (1e2, 1e-6)
_ROUNDING = 1e-9
_PLOTTED_TERMS = 10


class Validation(NamedTuple):
    """losses: (folds, alphas). path: (alphas, columns, predictors), fitted to all the rows.
    starts: for each alpha, where a final fit may start. failure: why some fits stopped short.
    """

    losses: Floats
    path: Floats
    starts: Sequence[Floats] = ()
    failure: str | None = None


class Validator(ABC):
    """Finds a model's held-out losses. curvatures: (columns,), of the loss without features."""

    grid_size: ClassVar[int]
    design: Design
    coordinates: Coordinates
    curvatures: Floats

    @abstractmethod
    def null_gradient(self) -> Floats:
        """(columns, predictors), at the model without features."""

    @abstractmethod
    def validate(self, alphas: Sequence[float]) -> Validation: ...


class Found(NamedTuple):
    alpha: float
    record: Search
    start: Floats | None
    failure: str | None


def search(validator: Validator) -> Found:
    design, options = validator.design, validator.design.options
    assert options.cv
    if design.n_rows < options.cv:
        raise DataError(
            f"cv={options.cv} needs a row for each fold, but n_samples={design.n_rows}. Lower `cv`."
        )
    alphas = _grid(validator)
    validation = validator.validate(alphas)
    record = _record(validator, alphas, validation)
    best = int(np.argmin(record.mean_loss))
    # A fit without a penalty has reference levels, and so other coordinates.
    start = validation.starts[best] if validation.starts and alphas[best] else None
    return Found(alphas[best], record, start, validation.failure)


def all_but_one(grams: Sequence[Gram]) -> dict[int, tuple[Gram, Gram]]:
    """For each fold that has rows, its Gram matrix and that of all the others."""
    filled = {fold: gram for fold, gram in enumerate(grams) if gram.weight}
    if len(filled) < 2:
        raise DataError(
            f"cv={len(grams)} needs a row for each fold, or with `cluster` a cluster. Lower `cv`."
        )
    own = list(filled.values())
    before = list(accumulate(own[:-1], Gram.merge))
    after = list(accumulate(own[:0:-1], Gram.merge))[::-1]
    others = [after[0], *map(Gram.merge, before[:-1], after[1:]), before[-1]]
    return dict(zip(filled, zip(own, others, strict=True), strict=True))


def lacks_a_column(training: Floats, coordinates: Coordinates) -> bool:
    """Whether a fold's X'WX shows a level with no training rows. The lasso's ties then decide
    that level's predictions, and so the held-out loss."""
    return not training.diagonal()[coordinates.used].all()


def _grid(validator: Validator) -> list[float]:
    """The alphas to try, from the largest down."""
    options, coordinates = validator.design.options, validator.coordinates
    if isinstance(options.alphas, tuple):
        return sorted(set(options.alphas), reverse=True)
    scale = coordinates.penalty_scale(options.standardize)
    penalised = coordinates.used & (scale > 0)
    if not penalised.any():
        return [1.0]
    stiffness = validator.curvatures[penalised] / scale[penalised] ** 2
    # The grid must reach low enough to free the softest column, but not for every rare level.
    is_level = coordinates.levels[penalised]
    softest = stiffness[~is_level].min(initial=np.inf)
    softest = min(softest, np.median(stiffness[is_level])) if is_level.any() else softest
    if options.l1_ratio:
        pulls = np.abs(validator.null_gradient()[penalised]).max(axis=1) / scale[penalised]
        if not pulls.any():
            return [1.0]
        # At the top, every coefficient has just reached zero, by a margin for rounding.
        top = (1 + _ROUNDING) * pulls.max() / options.l1_ratio
        bottom = _LASSO_RANGE * (pulls * np.sqrt(softest / stiffness)).max()
    else:
        top, bottom = _RIDGE_RANGE[0] * stiffness.max(), _RIDGE_RANGE[1] * softest
    return np.geomspace(top, bottom, options.alphas or validator.grid_size).tolist()


def _record(validator: Validator, alphas: Sequence[float], validation: Validation) -> Search:
    terms, losses, path = validator.design.fitted_terms, validation.losses, validation.path
    names, columns = terms.names(), terms.placement().columns
    effects = (path * validator.coordinates.spread[:, None])[:, columns[1:]]
    # Of a term's coefficients for several classes, the plot follows the one that ends largest.
    strongest = effects[:, np.arange(effects.shape[1]), np.abs(effects[-1]).argmax(axis=1)]
    plotted = np.argsort(-np.abs(strongest[-1]), kind="stable")[:_PLOTTED_TERMS]
    mean_loss = losses.mean(axis=0)
    return Search(
        alpha=tuple(alphas),
        mean_loss=mean_loss.tolist(),
        std_error=(losses.std(axis=0, ddof=1) / np.sqrt(len(losses))).tolist(),
        n_nonzero=np.count_nonzero(path[:, 1:], axis=(1, 2)).tolist(),
        effects={names[1 + term]: strongest[:, term].tolist() for term in plotted},
    )
