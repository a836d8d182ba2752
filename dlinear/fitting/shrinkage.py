"""Inference for a fit with smooths, random effects or monotone terms.

With A = X'WX + S, the covariance is the dispersion times A's inverse, which is Bayesian where S is
not zero. A constraint that binds counts as an equality. A term's effective degrees of freedom are
its entry on the diagonal of A^-1 X'WX.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.fitting.design import Design
from dlinear.fitting.inference import Uncertainty
from dlinear.model.model import Penalised
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.curvature import Elimination
from dlinear.solvers.inequalities import Inequalities
from dlinear.solvers.rank import square_root
from dlinear.stats.arrays import Bools, Floats


@dataclass(frozen=True)
class Shrinkage:
    """binding: the constraints on the free coefficients that hold as equalities.
    weight: the total over which the objective is a mean.
    """

    design: Design
    coordinates: Coordinates
    binding: Inequalities
    weight: float

    @classmethod
    def at(
        cls, design: Design, coordinates: Coordinates, optimum: Floats, unit: float, weight: float
    ) -> Self:
        """optimum: the free coefficients. unit: the size of a predictor."""
        inequalities = design.penalty.on_free(coordinates).inequalities
        return cls(design, coordinates, inequalities.binding(optimum, unit), weight)

    @property
    def is_bound(self) -> Bools:
        """(columns, predictors)."""
        return self.coordinates.unpack(1.0 * self.binding.involved) > 0

    def on_bounds(self, coefficients: Floats) -> Floats:
        """(columns, predictors), with no rounding left in the constraints that bind."""
        met = self.coordinates.unpack(self.binding.met(self.coordinates.pack(coefficients)))
        return np.where(self.is_bound, met, coefficients)

    def freedom(self, variances: Floats) -> Floats:
        """(columns,), from the diagonal of the summed A's inverse on the free coefficients.

        What the constraints take is right only in each feature's total.
        """
        ridge = self.design.penalty.on_free(self.coordinates).diagonal * self.weight
        taken = (self.binding.normals() ** 2).sum(axis=1) if self.binding else 0.0
        return self.coordinates.unpack(1 - ridge * variances - taken)[:, 0]

    def penalised(self, freedom: Floats, dispersion: float) -> dict[str, Penalised]:
        """By feature, those whose strength REML chose."""
        penalty, found = self.design.penalty, {}
        roles = {feature.name: feature.role for feature in self.design.terms.features}
        for name, (value, is_infinite) in penalty.strengths.items():
            strength = np.inf if is_infinite else value * self.weight
            has_deviation = roles[name] == "random" and np.isfinite(dispersion)
            found[name] = Penalised(
                edf=max(float(freedom[penalty.by_feature[name].columns].sum()), 0.0),
                strength=None if is_infinite else strength,
                std_dev=float(np.sqrt(dispersion / strength)) if has_deviation else None,
            )
        return found


class EliminatedInverse:
    """The inverse of the summed A, with many levels. Of their part it has only the diagonal.

    variances: (free coefficients,), that diagonal.
    """

    def __init__(self, shrinkage: Shrinkage, elimination: Elimination) -> None:
        self._shrinkage, self._schur = shrinkage, elimination.schur
        coordinates = shrinkage.coordinates
        # Under equalities N'b = 0, the inverse loses ZZ', where Z = A^-1 N (N' A^-1 N)^-1/2.
        self._lost: Floats = np.empty((len(coordinates.used), 0))
        if shrinkage.binding:
            normals = coordinates.unpack(shrinkage.binding.normals())[:, 0]
            solved = np.column_stack(list(map(self._schur.solve, normals.T)))
            self._lost = solved @ np.linalg.pinv(square_root(normals.T @ solved))
        variances = self._schur.variances() - (self._lost**2).sum(axis=1)
        self.variances = coordinates.pack(variances) / shrinkage.weight

    def uncertainty(
        self, cov_type: str, dispersion: float, df: float | None, overstated: Floats | float = 0.0
    ) -> Uncertainty:
        """As `Sandwich.uncertainty` gives classical errors."""
        design, coordinates = self._shrinkage.design, self._shrinkage.coordinates
        if not design.options.wants_errors:
            return Uncertainty.absent("none were asked for")
        matrix, root = self._schur.matrix, self._schur.root
        columns = np.setdiff1d(design.fitted_terms.placement().columns, matrix.levels)
        columns = np.union1d(columns, matrix.others)
        places, lost = columns.searchsorted(matrix.others), self._lost[matrix.others]
        centred = np.zeros((len(columns),) * 2)
        centred[np.ix_(places, places)] = (root @ root.T - lost @ lost.T) / self._shrinkage.weight
        centred[0, 0] -= np.sum(overstated)
        centre = np.zeros(len(coordinates.used))
        centre[coordinates.numeric] = coordinates.shift
        at_zero = np.append(1.0, -centre[columns[1:]])
        variances = coordinates.unpack(self.variances)
        variances[0] = at_zero @ centred @ at_zero
        return Uncertainty(
            np.sqrt(np.where(variances > 0, dispersion * variances, np.nan)),
            cov_type,
            centred=dispersion * centred[:, None, :, None],
            centre=centre,
            df=df,
            columns=columns,
        )
