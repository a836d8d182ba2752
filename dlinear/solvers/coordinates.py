"""The intercept, centring and scaling, and which coefficients a solver may move.

Design columns are [1, numeric columns - shift, every level]. Coefficients on them form a
(columns, predictors) matrix. Solvers see only its free entries, predictor by predictor.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dlinear.stats.arrays import EPSILON, Bools, Floats, Ints
from dlinear.stats.summaries.gram import Gram, SparseFigures

# A column takes part in a direction if its entry is above this share of the largest.
_INVOLVED = 1e-6
# If the reference level has this share of the heaviest level's weight, X'WX loses four digits.
_LIGHT_REFERENCE = 1e-4
_NO_SPARSE = SparseFigures(*np.empty((4, 0)))


@dataclass(frozen=True)
class Coordinates:
    """shift: (numeric columns,), what is taken off each.
    spread: (columns,), the standard deviation of a numeric column, or of the one that
        multiplies a level, or of a sparse one; 1 for the others.
    constant: (columns,), the numeric and sparse columns that do not vary.
    free: (columns, predictors), the coefficients that are fitted. The others are zero.
    slopes: (columns,), the numeric column that multiplies a level's indicator, or else 0.
    sparse: of the last columns, which are never shifted.
    swaps: the columns of a factor that is fitted against another level than it is reported
        against, and the column of the reported reference.
    basis: T, if the coefficients are fitted on XT, and so are reported as T times themselves.
    """

    shift: Floats
    spread: Floats
    constant: Bools
    free: Bools
    slopes: Ints
    sparse: SparseFigures = _NO_SPARSE
    swaps: tuple[tuple[slice, int], ...] = ()
    basis: Floats | None = None

    @classmethod
    def of(cls, gram: Gram, slopes: Ints, fit_intercept: bool) -> Self:
        mean, deviation = gram.mean[:-1], np.sqrt(gram.variance[:-1])
        # A column whose variation is within the rounding of its values is constant.
        is_flat = deviation <= EPSILON * np.abs(mean)
        deviation[is_flat] = 0.0
        constant = np.zeros(len(slopes), dtype=bool)
        if gram.products.by_level:
            constant = (slopes > 0) & (gram.products.peeled()[0].diagonal() == 0)
        constant[1 : 1 + len(mean)] = is_flat if fit_intercept else is_flat & (mean == 0)
        # A number that never varies still gives each level a column, of the number's own size.
        sizes = np.where(is_flat, np.abs(mean) + (mean == 0), deviation)
        spread = np.append(1.0, sizes)[slopes]
        spread[1 : 1 + len(mean)] = deviation
        sparse = gram.of_sparse
        last = slice(len(slopes) - len(sparse.mean), None)
        constant[last] = sparse.is_flat if fit_intercept else sparse.largest == 0
        variance = np.maximum(sparse.square - sparse.mean**2, EPSILON * sparse.square)
        spread[last] = np.sqrt(variance) * ~sparse.is_flat
        free = ~constant
        free[0] = fit_intercept
        shift = mean if fit_intercept else np.zeros_like(mean)
        return cls(shift, spread, constant, free[:, None], slopes, sparse)

    def for_classes(self, n_classes: int, shrunk: Bools) -> Self:
        """The first class is the reference, but in the columns that a penalty shrinks. There all
        classes are treated alike."""
        free = np.repeat(self.free, n_classes, axis=1)
        free[~shrunk, 0] = False
        return replace(self, free=free)

    def rebased(self, factors: Iterable[tuple[slice, Floats]]) -> Self:
        """With the heaviest level as the reference, where the reported one is far lighter. The
        other levels would otherwise almost add up to the intercept.

        factors: the columns of each, and their weights.
        """
        free, swaps = self.free.copy(), []
        for span, weight in factors if free[0, 0] else ():
            fixed = np.flatnonzero(~free[span, 0])
            if len(fixed) == 1 and weight[fixed[0]] < _LIGHT_REFERENCE * weight.max():
                free[span] = (np.arange(len(weight)) != weight.argmax())[:, None]
                swaps.append((span, span.start + int(fixed[0])))
        return replace(self, free=free, swaps=tuple(swaps))

    def without(self, columns: Bools) -> Self:
        return replace(self, free=self.free & ~columns[:, None])

    @property
    def numeric(self) -> Bools:
        position = np.arange(len(self.spread))
        return (position >= 1) & (position <= len(self.shift))

    @property
    def numbers(self) -> Bools:
        """(columns,): the numeric ones, and the levels that have a slope."""
        return self.numeric | (self.slopes > 0)

    @property
    def first_sparse(self) -> int:
        return len(self.spread) - len(self.sparse.mean)

    @cached_property
    def levels(self) -> Bools:
        """(columns,): the indicators of levels, with no slope; and the sparse columns."""
        return (np.arange(len(self.spread)) > len(self.shift)) & (self.slopes == 0)

    @property
    def used(self) -> Bools:
        """(columns,): free for some predictor."""
        return np.asarray(self.free.any(axis=1))

    @property
    def n_free(self) -> int:
        return int(self.free.sum())

    def penalty_scale(self, standardize: bool) -> Floats:
        """(columns,): a coefficient is multiplied by this before it is penalised."""
        scale = self.spread.copy() if standardize else np.ones_like(self.spread)
        scale[0] = 0.0
        return scale

    def pack(self, values: np.ndarray) -> np.ndarray:
        """(columns,) or (columns, predictors) to (free,)."""
        table = values.reshape(len(values), -1)
        if table.shape != self.free.shape:
            table = np.broadcast_to(table, self.free.shape)
        return table.T[self.free.T]

    def pack_matrix(self, matrix: Floats) -> Floats:
        kept = np.flatnonzero(self.free.T)
        return matrix if len(kept) == len(matrix) else matrix[np.ix_(kept, kept)]

    def unpack(self, packed: Floats) -> Floats:
        """(free, ...) to (columns, predictors, ...)."""
        whole = np.zeros((*self.free.T.shape, *packed.shape[1:]))
        whole[self.free.T] = packed
        return whole.swapaxes(0, 1)

    def unshifted(self, coefficients: Floats) -> Floats:
        """(columns, ...): the same predictors, from columns in the data's own units."""
        moved = self.swapped_back(coefficients)
        moved[0] = self.intercept(moved)
        return moved

    def intercept(self, coefficients: Floats) -> Floats:
        """(columns, ...) to (...): the predictors where the numeric columns are zero."""
        slopes = coefficients[1 : 1 + len(self.shift)]
        return coefficients[0] - np.einsum("j,j...", self.shift, slopes)

    def shifted(self, coefficients: Floats) -> Floats:
        """The inverse of `unshifted`."""
        return replace(self, shift=-self.shift).unshifted(coefficients)

    def involved(self, directions: Floats) -> Bools:
        """(columns, predictors): the reported coefficients that move along any of the directions,
        which are (columns, predictors, directions)."""
        if not directions.size:
            return np.zeros(directions.shape[:2], bool)
        directions = self.swapped_back(directions)
        size = np.where(self.spread > 0, self.spread, 1.0)[:, None, None] * np.abs(directions)
        moves = size > _INVOLVED * size.max(axis=(0, 1), initial=0.0)
        cleaned = np.where(moves, directions, 0.0)
        gross = np.tensordot(np.abs(self.shift), np.abs(cleaned[self.numeric]), axes=1)
        moves[0] = np.abs(self.unshifted(cleaned)[0]) > _INVOLVED * gross
        return np.asarray(moves.any(axis=2))

    def swapped_back(self, coefficients: Floats) -> Floats:
        """(columns, ...): a copy, on the columns and against the references that are reported."""
        basis = self.basis
        moved = coefficients.copy() if basis is None else np.tensordot(basis, coefficients, 1)
        for span, reference in self.swaps:
            moved[0] += moved[reference]
            moved[span] -= moved[reference].copy()
        return moved
