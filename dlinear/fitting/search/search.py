"""The search for alpha, for every model: the grid, and the choice by its held-out losses."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, compress
from typing import ClassVar, NamedTuple

import numpy as np

from dlinear.errors import DataError
from dlinear.fitting.design import Design
from dlinear.model.model import Search
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.rank import factor_of
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.summaries.gram import Gram

# A loss is flat near its optimum, so it needs fewer digits of the coefficients than `tol` gives.
TOLERANCE_FACTOR = 100
# Without a penalty, a fold's optimum need not be unique. It would then keep what its start learnt
# from the held-out rows. So zero is searched as this much ridge, relative to the loss's curvature.
VANISHING_RIDGE = 1e-9
# The lasso's smallest alpha, as a share of the one that frees the first coefficient.
_LASSO_RANGE = 1e-4
# Relative to the loss's own curvature: from shrinking almost all the way to hardly at all.
_RIDGE_RANGE = (1e2, 1e-6)
_ROUNDING = 1e-9
_PLOTTED_TERMS = 10
# One fold has decided the search if all the others prefer an alpha that saves this share of their
# loss, and its own loss there is outlying.
_LEAST_SAVING = 0.01
# That is so many times the largest of theirs, at that alpha or any above it. Theirs at that alpha
# alone may be near zero, as when classes are all but separated.
_OUTLYING_LOSS = 5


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

    def null_gradient(self, penalised: Bools) -> Floats:
        """(columns, predictors), at the fit without the `penalised` columns. For an L1 penalty."""
        raise NotImplementedError

    @abstractmethod
    def validate(self, alphas: Sequence[float]) -> Validation: ...

    def scaled_to(self, training: Gram) -> Coordinates:
        """Scaling comes from the training rows alone. The shift stays, so that passes are shared.

        A column that is constant in them gets a coefficient of zero under any scale above zero.
        """
        whole, own = self.coordinates, self.design.coordinates(training)
        return replace(whole, spread=np.where(own.constant, whole.spread, own.spread))


class SearchRecord(NamedTuple):
    """What a model keeps of its search."""

    path: Search
    warnings: tuple[str, ...]


class Found(NamedTuple):
    alpha: float
    record: SearchRecord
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
    alphas, validation = _with_finite_losses(alphas, validator.validate(alphas))
    path = _path(validator, alphas, validation)
    best = int(np.argmin(path.mean_loss))
    record = SearchRecord(path, _outlying_fold_warnings(alphas, validation.losses, best))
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


def exempt_dependence(
    design: Design, coordinates: Coordinates, training: Floats
) -> tuple[Bools, Floats]:
    """Of the columns that have no penalty, those that the others span in a fold's X'WX; and
    (columns, directions) that its training rows therefore leave open."""
    penalty, squares = design.penalty.on_columns(coordinates), training.diagonal()
    is_exempt = coordinates.used & (penalty.diagonal == 0) & ~penalty.kink.is_present
    factor = factor_of(training, np.sqrt(squares + (squares == 0)), np.flatnonzero(is_exempt))
    return factor.left_out & is_exempt, factor.null


def failure_among(converged: Sequence[bool]) -> str | None:
    if all(converged):
        return None
    return (
        f"The search has not converged in {len(converged) - sum(converged)} of its "
        f"{len(converged)} fits. Raise `max_iter`, or leave out the smallest alphas."
    )


def _grid(validator: Validator) -> list[float]:
    """The alphas to try, from the largest down."""
    options, coordinates = validator.design.options, validator.coordinates
    if isinstance(options.alphas, tuple):
        return sorted(set(options.alphas), reverse=True)
    penalty = validator.design.penalty.per_alpha(coordinates)
    l1 = np.asarray(penalty.kink.above)
    squared_scale = l1**2 if options.l1_ratio else penalty.diagonal
    penalised = coordinates.used & (squared_scale > 0)
    if not penalised.any():
        return [1.0]
    stiffness = validator.curvatures[penalised] / squared_scale[penalised]
    # The grid must reach low enough to free the softest column, but not for every rare level,
    # or for its slope.
    is_level = ~coordinates.numeric[penalised]
    softest = stiffness[~is_level].min(initial=np.inf)
    softest = min(softest, np.median(stiffness[is_level])) if is_level.any() else softest
    if options.l1_ratio:
        pulls = np.abs(validator.null_gradient(penalised)[penalised]).max(axis=1) / l1[penalised]
        if not pulls.any():
            return [1.0]
        # At the top, every penalised coefficient has just reached zero, by a margin for rounding.
        top = (1 + _ROUNDING) * pulls.max()
        bottom = _LASSO_RANGE * options.l1_ratio * (pulls * np.sqrt(softest / stiffness)).max()
    else:
        top, bottom = _RIDGE_RANGE[0] * stiffness.max(), _RIDGE_RANGE[1] * softest
    return np.geomspace(top, bottom, options.alphas or validator.grid_size).tolist()


def _with_finite_losses(
    alphas: Sequence[float], validation: Validation
) -> tuple[list[float], Validation]:
    """Under a link such as the identity, a held-out row's mean can leave the family's range. Such
    alphas are left out, unless the loss was still falling towards them."""
    losses, path, starts, failure = validation
    kept = np.asarray(np.isfinite(losses).all(axis=0))
    best = int(np.argmin(np.where(kept, losses.mean(axis=0), np.inf)))
    if lost := list(compress(alphas[best:], ~kept[best : best + 2])):
        raise DataError(
            f"At an alpha of {lost[0]:.3g}, a held-out row gets a mean outside the family's range, "
            "so the search cannot find the least loss. Use the default `link`, or larger `alphas`."
        )
    starts = list(compress(starts, kept))
    return list(compress(alphas, kept)), Validation(losses[:, kept], path[kept], starts, failure)


def _outlying_fold_warnings(alphas: Sequence[float], losses: Floats, best: int) -> tuple[str, ...]:
    """A fit that has not seen a far outlier predicts it wildly unless it is shrunk. That one row
    can then outweigh all the others in the mean loss."""
    for fold, own in enumerate(losses):
        others = np.delete(losses, fold, axis=0)
        preferred = int(np.argmin(others.mean(axis=0)))
        at_best, at_preferred = others[:, best], others[:, preferred]
        if (
            (at_preferred < at_best).all()
            and at_preferred.sum() < (1 - _LEAST_SAVING) * at_best.sum()
            and own[preferred] > _OUTLYING_LOSS * others[:, : preferred + 1].max()
        ):
            return (
                f"The choice of alpha={alphas[best]:.3g} rests on one fold. Without it the search "
                f"would choose {alphas[preferred]:.3g}, where that fold's held-out loss is "
                f"{own[preferred]:.3g} and no other's is over {at_preferred.max():.3g}. Look for "
                "a far outlier in a feature or the target, and clip it or leave its row out.",
            )
    return ()


def _path(validator: Validator, alphas: Sequence[float], validation: Validation) -> Search:
    terms, losses, path = validator.design.fitted_terms, validation.losses, validation.path
    names, columns = terms.names()[1:], terms.placement().columns[1:]
    spread = validator.coordinates.spread[columns]
    last = np.abs(path[-1, columns]) * spread[:, None]
    plotted = np.argsort(-last.max(axis=1), kind="stable")[:_PLOTTED_TERMS]
    # Of a term's coefficients for several classes, the plot follows the one that ends largest.
    effects = {names[i]: path[:, columns[i], last[i].argmax()] * spread[i] for i in plotted}
    mean_loss = losses.mean(axis=0)
    return Search(
        alpha=tuple(alphas),
        mean_loss=mean_loss.tolist(),
        std_error=(losses.std(axis=0, ddof=1) / np.sqrt(len(losses))).tolist(),
        n_nonzero=np.count_nonzero(path[:, 1:], axis=(1, 2)).tolist(),
        effects={name: effect.tolist() for name, effect in effects.items()},
    )
