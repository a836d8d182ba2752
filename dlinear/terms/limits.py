"""The stated limits. Past them a fit is refused before it can exhaust memory."""

from collections.abc import Container, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from dlinear.errors import DataError, OptionError
from dlinear.sizes import SIZES
from dlinear.sources.levels import Level
from dlinear.sources.schema import listing
from dlinear.stats.blocks.products import MAX_DENSE_LEVELS, HessianForm

MAX_NUMERIC_COLUMNS = 10_000
MAX_LEVELS = 500_000  # in one column
MAX_VECTOR_SIZE = 4_096
MAX_SPARSE_COLUMNS = 2**22  # in one matrix, or one column of vectors
MAX_CLASSES = 1_000
MAX_DEGREE = 20  # of a polynomial or a spline
MAX_KNOTS = 200
# Columns of codes that a formula's interactions add. Each two such columns have a table of sums.
MAX_INTERACTIONS = 500
MAX_GROUPS = 10_000

# The limits on products of those sizes. A cell is one float64, as `Cost` counts them.
MAX_LEVEL_COEFFICIENTS = 5_000_000  # the levels of all factors, times the classes if over two
MAX_SLOPE_CELLS = 16_000_000  # the sums by level that relate each level's slopes to each other
MAX_FOLD_CELLS = 2**23  # the Gram matrices of more than the usual folds
MAX_PATH_CELLS = 2**26  # a search's coefficients at every alpha, where there is no dense matrix
MAX_GROUP_CELLS = 150_000_000  # the surveys and the models of all groups

MANY_LEVELS = 100
MANY_CLASSES = 100
_USUAL_FOLDS = 10

DROP_OR_POOL = (
    "Leave such a column out, or pool its rare levels in a formula, as in "
    f"C(column, max_levels={MANY_LEVELS})."
)

# Beside its Hessian, Newton's method holds the Gram matrix, its metric, a factor and the next sums.
_MATRICES = 4
# L-BFGS holds 20 moves and their changes in the gradient, and some working vectors.
_VECTORS = 60
# A model holds each coefficient, its error and its level as Python objects.
_PER_ESTIMATE = 16


class Cost(NamedTuple):
    """What a fit holds in memory, in float64 cells, from the sizes of its design.

    n_levels: of each factor. n_classes: a regression counts as having one.
    """

    n_numeric: int
    n_levels: Sequence[int] = ()
    n_classes: int = 1

    @property
    def n_predictors(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    @property
    def n_coefficients(self) -> int:
        return (1 + self.n_numeric + sum(self.n_levels)) * self.n_predictors

    @property
    def gram(self) -> int:
        """One Gram matrix of the design and the target, as a pass holds it."""
        n_dense = self.n_numeric + 2
        if HessianForm.of(self.n_levels, n_dense) is HessianForm.PRODUCTS:
            return n_dense**2
        n_pairs = sum(a * b for a, b in combinations(self.n_levels, 2))
        return n_dense * (n_dense + sum(self.n_levels)) + n_pairs

    def survey(self, n_folds: int) -> int:
        """A Gram matrix for each fold, and the rows and weight of each level in each class."""
        return n_folds * self.gram + 2 * sum(self.n_levels) * self.n_classes

    def solving(self, n_fits: int) -> int:
        """n_fits: how many a search makes at once. Each has a Hessian of its own."""
        if self._has_matrix:
            return (_MATRICES + n_fits) * self.n_coefficients**2
        return min(n_fits, self.fits_at_once) * self._solving_one

    @property
    def fits_at_once(self) -> int:
        """How many fits without a dense matrix may share a pass, as far as a task can hold their
        derivatives, and this process their solvers."""
        derivatives = 2 * self.n_coefficients + self.gram * (self.n_predictors == 1)
        in_a_task = SIZES.fold_summary_cells // derivatives
        return max(min(in_a_task, SIZES.group_solving_cells // self._solving_one), 1)

    def model(self, is_penalised: bool) -> int:
        """The estimates, and one triangle of their covariance if they have one."""
        has_covariance = self._has_matrix and not is_penalised
        return _PER_ESTIMATE * self.n_coefficients + has_covariance * self.n_coefficients**2 // 2

    @property
    def _solving_one(self) -> int:
        return _VECTORS * self.n_coefficients + _MATRICES * self.gram

    @property
    def _has_matrix(self) -> bool:
        n_columns = self.n_coefficients // self.n_predictors
        return sum(self.n_levels) <= MAX_DENSE_LEVELS and has_class_matrix(
            self.n_classes, n_columns
        )


def has_class_matrix(n_classes: int, n_columns: int) -> bool:
    """Whether the classes are few enough for one Hessian, which has a block for each two."""
    return n_classes <= 2 or (
        n_classes <= MANY_CLASSES and n_classes * n_columns <= MAX_DENSE_LEVELS
    )


class LevelSpread(NamedTuple):
    """How the rows of a column are spread over its levels. n_single: the levels of one row."""

    n_levels: float
    n_single: float
    n_rows: float

    @classmethod
    def of(cls, level_rows: ArrayLike) -> Self:
        rows = np.asarray(level_rows)
        return cls(len(rows), int(np.count_nonzero(rows == 1)), int(rows.sum()))

    @property
    def is_id(self) -> bool:
        """Whether most rows are alone in their level."""
        return self.n_levels > MANY_LEVELS and 2 * self.n_single > self.n_rows

    @property
    def is_free_text(self) -> bool:
        """Whether most levels have one row. That is true of an id too, but of no real category."""
        return self.n_levels > MANY_LEVELS and 2 * self.n_single > self.n_levels


def check_level_count(name: str, n_levels: int) -> None:
    if n_levels > MAX_LEVELS:
        raise DataError(
            f"Column {name!r} has more than {MAX_LEVELS:,} distinct values, the limit for a "
            "categorical feature. If it holds numbers as text, convert it. If it is an id or free "
            "text, leave it out."
        )


def check_class_count(name: str, classes: Sequence[Level]) -> None:
    if len(classes) > 2 and any(isinstance(label, float) for label in classes):
        raise DataError(
            f"Unknown label type: the target {name!r} is continuous, with values such as "
            f"{listing(classes[:3])}. Use linear regression, or turn it into classes."
        )
    if len(classes) > MAX_CLASSES:
        raise DataError(
            f"The target {name!r} has more than {MAX_CLASSES:,} distinct values, the limit for "
            "classes. If it is continuous, use linear regression."
        )


def check_coefficient_count(
    n_levels: Mapping[str, int], n_classes: int, sparse: Container[str] = ()
) -> None:
    """n_levels: by factor, as many as have been met. sparse: those that are sparse vectors."""
    cost = Cost(0, list(n_levels.values()), n_classes)
    if sum(cost.n_levels) * cost.n_predictors > MAX_LEVEL_COEFFICIENTS:
        classes = f" for each of {n_classes} classes" * (cost.n_predictors > 1)
        what, advice = "levels", pooling_advice(n_levels)
        if max(n_levels, key=n_levels.__getitem__) in sparse:
            most = MAX_LEVEL_COEFFICIENTS // cost.n_predictors
            what, advice = "sparse columns", f"Hash them into at most {most:,}."
        raise DataError(
            f"The model is too large: so far it has {sum(cost.n_levels):,} {what}, each with a "
            f"coefficient{classes}. The limit is {MAX_LEVEL_COEFFICIENTS:,} such coefficients. "
            + advice
        )


def pooling_advice(n_levels: Mapping[str, int]) -> str:
    """For a model that is too large. Empty unless some factor has many levels."""
    if (most := max(n_levels.values(), default=0)) <= MANY_LEVELS:
        return ""
    return (
        f"{max(n_levels, key=n_levels.__getitem__)!r} has {most:,} levels or more: leave it out, "
        f"or pool its rare levels in a formula, as in C(column, max_levels={MANY_LEVELS})."
    )


def check_fold_count(n_folds: int, n_numeric: int, n_levels: Sequence[int] = ()) -> None:
    if n_folds <= _USUAL_FOLDS:
        return
    most = MAX_FOLD_CELLS // Cost(n_numeric, n_levels).gram
    if n_folds > most:
        levels = f" and {sum(n_levels):,} levels or more" * bool(n_levels)
        raise OptionError(
            f"cv={n_folds} is too many folds for {n_numeric:,} numeric features{levels}: the limit "
            f"is {max(most, _USUAL_FOLDS)}. Lower `cv`."
        )


def check_path_size(n_alphas: int, n_coefficients: int) -> None:
    if n_alphas > (most := MAX_PATH_CELLS // n_coefficients):
        raise OptionError(
            f"{n_alphas:,} alphas are too many to search for {n_coefficients:,} coefficients: the "
            f"limit is {most:,}. Give fewer `alphas`."
        )
