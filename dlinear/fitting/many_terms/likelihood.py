"""A likelihood without a dense Hessian."""

from dataclasses import replace
from functools import cached_property, partial

from dlinear.errors import DataError
from dlinear.fitting.iterating import descent, on_all_rows
from dlinear.fitting.likelihood import Likelihood
from dlinear.fitting.many_terms.all_pairs import too_nearly_dependent
from dlinear.fitting.many_terms.dependence import independent, undetermined
from dlinear.fitting.many_terms.preconditioners import (
    block_preconditioner,
    class_preconditioner,
    elimination_of,
    level_slopes,
)
from dlinear.fitting.separating import Suspects
from dlinear.sizes import SIZES
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.many_classes import dense_spread
from dlinear.solvers.matrix_free import BlockPreconditioner, LevelSlopes
from dlinear.solvers.objective import Solution, drive
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.summaries.inference import weights_in_doubt

# Once no step moves a predictor by more than this, the curvature has about settled.
_NEAR = 1.0


class ManyTermsLikelihood(Likelihood):
    """Newton's method eliminates the largest factor where it can. Otherwise gradients must do."""

    def undetermined(self, coefficients: Floats) -> Bools | None:
        """The gradient also vanishes along a separated direction, so terms are refused that rest
        only on rows whose residuals are under `certain`."""
        if self.solver == "elimination":
            return None
        design, coordinates, family = self.design, self.objective.coordinates, self.objective.family
        coordinates = replace(coordinates, free=coordinates.used[:, None])
        certain = self.baseline.certain
        weigh = partial(weights_in_doubt, family=family, coefficients=coefficients, certain=certain)
        if not (loose := undetermined(design, coordinates, self._slopes, weigh)).any():
            return loose
        dependent, terms = undetermined(design, coordinates, self._slopes), design.fitted_terms
        if (is_separated := loose & ~dependent)[terms.placement().columns].any():
            suspects = Suspects(design, is_separated)
            if family.n_predictors > 1:  # one class that is ruled out takes the whole row out
                raise DataError(
                    "Too many rows rule out some class with all but certainty to show that these "
                    f"terms have finite estimates: {suspects}. Set alpha above 0."
                )
            raise DataError(
                "These terms separate rows that are predicted with all but certainty, so the data "
                f"gives them no finite estimate: {suspects}.{suspects.advice()}"
            )
        return dependent

    def _independent(
        self, coordinates: Coordinates, gram: Floats | None
    ) -> tuple[Coordinates, Floats]:
        return independent(self.design, coordinates)

    def _default_solver(self) -> str:
        if elimination_of(self.design, self.objective):
            return "elimination"
        if self.design.penalty.needs_matrix:
            raise too_nearly_dependent(self.design)
        return "lbfgs"

    def _descend(self, start: Floats) -> Solution:
        objective = self.objective
        if objective.family.n_predictors > 1:
            return self._descend_by_class(start)
        precondition = None
        if self.design.gram.is_whole:
            precondition = block_preconditioner(self.design, objective, self._slopes)
        refresh = partial(BlockPreconditioner.at, objective, self._slopes)
        solver = descent(objective, start, precondition, self.design.options, refresh)
        return drive(solver, self.exact)

    def _descend_by_class(self, start: Floats) -> Solution:
        """Near the optimum, each class gets a block of its own, if a pass can hold them all."""
        design, objective, options = self.design, self.objective, self.design.options
        refresh, spread = class_preconditioner(design, objective), dense_spread(objective)
        n_cells = objective.family.n_predictors * len(spread) * (len(spread) + 1) // 2
        if n_cells > SIZES.class_block_cells or options.tol >= _NEAR:
            return drive(descent(objective, start, None, options, refresh), self.exact)
        rough = options.model_copy(update={"tol": _NEAR})
        near = drive(descent(objective, start, None, rough, refresh), self.exact)
        if not near.converged:
            return near
        evaluate = on_all_rows(design, objective, self.balance, self.extra, spread)
        last = drive(descent(objective, near.point.position, None, options, refresh), evaluate)
        return replace(last, n_iterations=near.n_iterations + last.n_iterations)

    @cached_property
    def _slopes(self) -> list[LevelSlopes]:
        return level_slopes(self.design, self.objective)
