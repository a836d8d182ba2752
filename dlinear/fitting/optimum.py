"""What a likelihood's maximum means: the estimates, their flags and their errors."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from dlinear.fitting.estimates import Estimates
from dlinear.fitting.inference import (
    MODEL_BASED,
    PENALISED,
    TOO_MANY_TERMS,
    UNCONVERGED,
    Sandwich,
    Uncertainty,
)
from dlinear.fitting.iterating import failure_of
from dlinear.fitting.likelihood import Likelihood
from dlinear.fitting.recombining import separated_in_full
from dlinear.fitting.shrinkage import EliminatedInverse, Shrinkage
from dlinear.model.model import Flag
from dlinear.solvers.curvature import DenseCurvature, Elimination
from dlinear.solvers.objective import Solution
from dlinear.solvers.rank import least_penalised
from dlinear.solvers.ties import reported_positions
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.blocks.products import CrossProducts
from dlinear.stats.summaries.inference import Overlap
from dlinear.stats.summaries.merging import Summarisers

_SEPARATION = "separation"
_COMPLETE_SEPARATION = (
    "The fit has not converged, because of complete separation: the features tell the classes "
    "apart without error, so no finite estimates exist. Look for a feature that leaks the target, "
    "or set `alpha` above 0."
)
_UNEQUAL_WEIGHTS = (
    "The fit has not converged: the rows that carry nearly all the weight are separated, and the "
    "others are too light to count. Make the weights less unequal, or set `alpha` above 0."
)
_UNDETERMINED = "they act only on rows that are predicted with all but certainty"


class Optimum:
    """Whatever can be summed only once the coefficients are final shares one pass.

    coefficients: (columns, predictors), as a pass needs them.
    sums: that pass's summaries, with those that were asked for in `also`.
    separated: (free coefficients, directions) in which the loss falls for ever.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        solution: Solution,
        cov_type: str,
        also: Summarisers,
        information: Floats | CrossProducts | None = None,
    ) -> None:
        """`information` takes the place of the loss's Hessian in the errors."""
        self._likelihood, self._solution, self.point = likelihood, solution, solution.point
        self._objective = objective = likelihood.objective
        self._information, self._products = self.point.hessian, self.point.products
        if isinstance(information, CrossProducts):
            self._products = information
        elif information is not None:
            self._information = information + objective.penalty.hessian(self.point.position)
        design, coordinates, family = likelihood.design, objective.coordinates, objective.family
        self.coefficients = coefficients = objective.coefficients(self.point.position)
        summarise = partial(design.rows.summarise_together, coordinates.shift)
        self._sandwich = Sandwich(
            design, summarise, coordinates, family, coefficients, cov_type, likelihood.balance
        )
        self._penalty = design.penalty
        is_smooth = objective.penalty.is_smooth and self.point.hessian is not None
        self._curvature = None
        if is_smooth and not self._penalty.shrinks_all:
            self._curvature = likelihood.curvature(self.point)
        has_matrix = self._curvature or (self._penalty.needs_matrix and self._products)
        self._has_rank = self._penalty.allows_errors and bool(has_matrix)
        self._shrinkage = Shrinkage.at(
            design, coordinates, self.point.position, objective.baseline.unit, self.point.weight
        )
        self._is_perfect = objective.is_perfect(self.point)

        self.separated: Floats = np.empty((len(self.point.position), 0))
        wanted = dict(also)
        if self._has_rank and self._curvature and solution.converged:
            wanted |= self._sandwich.summarisers(lambda: self._inverse()[0])
        if self._curvature and (self._curvature.root is None or self._is_perfect):
            certain = objective.baseline.certain
            wanted[_SEPARATION] = partial(
                Overlap.of, family=family, coefficients=coefficients, certain=certain
            )
        self.sums = summarise(wanted)
        if _SEPARATION in self.sums:
            self.separated = separated_in_full(likelihood, solution, self.sums[_SEPARATION])

    @property
    def rank(self) -> float | None:
        """The degrees of freedom that the model takes. None where those are not known."""
        if not self._has_rank:
            return None
        return float(self._freedom.sum()) if self._penalty else self._objective.coordinates.n_free

    @property
    def failure(self) -> str | None:
        objective = self._objective
        is_all = self.separated.shape[1] == objective.coordinates.n_free != 0
        if is_all and objective.baseline.is_separable:
            return _COMPLETE_SEPARATION
        if self._is_perfect:
            is_known = self._curvature and not self._penalty
            return _UNEQUAL_WEIGHTS if is_known else _COMPLETE_SEPARATION
        return failure_of(self._solution, self._likelihood.solver)

    @property
    def is_determined(self) -> bool:
        """Whether the rows that were fitted pin down every term that all the rows do."""
        if self.failure:
            return self.failure == _COMPLETE_SEPARATION
        return self._curvature is None or not self._finite_part(self.point.hessian).flat.size

    def uncertainty(
        self, n_observations: float, dispersion: float = 1.0, overstated: Floats | float = 0.0
    ) -> Uncertainty:
        """See `Sandwich.uncertainty`."""
        if not self._penalty.allows_errors:
            return PENALISED
        if self.failure or (rank := self.rank) is None:
            return UNCONVERGED if self.failure else TOO_MANY_TERMS
        coordinates, cov_type = self._objective.coordinates, self._sandwich.cov_type
        if self._curvature is None:
            if cov_type not in MODEL_BASED:
                return TOO_MANY_TERMS
            df = n_observations - rank if self._objective.family.has_dispersion else None
            return self._eliminated.uncertainty(cov_type, dispersion, df, overstated)
        root, flat_directions = self._inverse()
        deviance = 2 * self.point.loss * self.point.weight
        uncertainty = self._sandwich.uncertainty(
            root,
            self.sums,
            n_observations,
            dispersion,
            deviance,
            overstated,
            rank if self._penalty else None,
        )
        flat = coordinates.involved(coordinates.unpack(flat_directions))
        if flat.any():
            uncertainty = replace(uncertainty, unscaled=None)
        return uncertainty.without(flat, _UNDETERMINED)

    def estimates(
        self, uncertainty: Uncertainty, statistics: dict[str, float], dispersion: float
    ) -> Estimates:
        undetermined, penalties = None, {}
        if self._penalty.strengths and self._has_rank:
            penalties = self._shrinkage.penalised(self._freedom, dispersion)
        if not (self._penalty.shrinks_all or self.failure):
            undetermined = self._likelihood.undetermined(self.coefficients)
        return Estimates(
            self._shrinkage.on_bounds(self._in_own_units()),
            self._flags(),
            uncertainty,
            statistics,
            self._likelihood.solver,
            self._solution.n_iterations,
            self.failure,
            undetermined=undetermined,
            penalties=penalties,
        )

    @cached_property
    def _freedom(self) -> Floats:
        if self._curvature is None:
            return self._shrinkage.freedom(self._eliminated.variances)
        return self._shrinkage.freedom((self._inverse()[0] ** 2).sum(axis=1))

    @cached_property
    def _eliminated(self) -> EliminatedInverse:
        assert self._products
        coordinates, ridge = self._objective.coordinates, self._objective.penalty.diagonal
        return EliminatedInverse(self._shrinkage, Elimination(coordinates, self._products, ridge))

    def _inverse(self) -> tuple[Floats, Floats]:
        """L, with LL' the inverse of the summed information; and the directions that it omits."""
        curvature = self._finite_part(self._information)
        root = self._shrinkage.binding.restricted(curvature.inverse_root)
        return root / np.sqrt(self.point.weight), curvature.flat

    def _finite_part(self, hessian: Floats | None) -> DenseCurvature:
        """With S the separated directions and M the metric, H + MS (S'MS)^-1 S'M is regular. Its
        inverse is a generalised inverse of H, so terms that S leaves alone get their variances."""
        assert hessian is not None and self._curvature
        if hessian is self.point.hessian and not self.separated.size:
            return self._curvature
        if self.separated.size:
            weighted = self._objective.metric @ self.separated
            hessian = hessian + weighted @ np.linalg.solve(self.separated.T @ weighted, weighted.T)
        return DenseCurvature.of(self._objective, hessian, np.zeros(len(hessian)))

    def _in_own_units(self) -> Floats:
        coordinates = self._objective.coordinates
        (position,) = reported_positions([(self._objective, self.point)])
        coefficients = least_penalised(
            coordinates.unshifted(coordinates.unpack(position)),
            coordinates.unshifted(self._likelihood.null),
            coordinates.penalty_scale(self._penalty.standardize),
        )
        if coefficients.shape[1] > 1:
            # As in scikit-learn, what no penalty pins down sums to zero over the classes.
            loose = ~self._penalty.shrunk(len(coefficients))
            coefficients[loose] -= coefficients[loose].mean(axis=1, keepdims=True)
        return coefficients

    def _flags(self) -> dict[Flag, Bools]:
        coordinates, null = self._objective.coordinates, self._likelihood.null
        everywhere = np.ones(coordinates.free.shape, dtype=bool)
        separated = coordinates.involved(coordinates.unpack(self.separated))
        if self.failure == _COMPLETE_SEPARATION:
            separated |= coordinates.free
        # Dependent terms share their coefficient out, also one that is on its way to infinity.
        for direction in null.T if separated.any() else ():
            sharing = coordinates.involved(direction[:, None, None])
            separated |= sharing & (separated & sharing).any(axis=0)
        return {
            "constant": everywhere & coordinates.constant[:, None],
            "dependent": everywhere & coordinates.involved(null[:, None]),
            "separated": separated,
            "bound": self._shrinkage.is_bound & ~separated,
        }
