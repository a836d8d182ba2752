"""A likelihood without a dense Hessian."""

from dataclasses import replace
from functools import cached_property, partial

from dlinear.errors import DataError
from dlinear.fitting.iterating import descent
from dlinear.fitting.likelihood import Likelihood
from dlinear.fitting.many_terms.all_pairs import too_nearly_dependent
from dlinear.fitting.many_terms.dependence import independent, undetermined
from dlinear.fitting.many_terms.preconditioners import (
    block_preconditioner,
    elimination_of,
    level_slopes,
)
from dlinear.fitting.separating import Suspects
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.matrix_free import BlockPreconditioner, LevelSlopes
from dlinear.solvers.objective import Solution, drive
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.summaries.inference import weights_in_doubt


class ManyTermsLikelihood(Likelihood):
    """Newton's method eliminates the largest factor where it can. Otherwise gradients must do."""

    def undetermined(self, coefficients: Floats, certain: float) -> Bools | None:
        """The gradient also vanishes along a separated direction, so terms are refused that rest
        only on rows whose residuals are under `certain`."""
        if self.solver == "elimination":
            return None
        design, coordinates, family = self.design, self.objective.coordinates, self.objective.family
        coordinates = replace(coordinates, free=coordinates.used[:, None])
        weigh = partial(weights_in_doubt, family=family, coefficients=coefficients, certain=certain)
        if not (loose := undetermined(design, coordinates, self._slopes, weigh)).any():
            return loose
        dependent, terms = undetermined(design, coordinates, self._slopes), design.fitted_terms
        if (is_separated := loose & ~dependent)[terms.placement().columns].any():
            suspects = Suspects(design, is_separated)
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
        precondition = block_preconditioner(self.design, objective, self._slopes)
        is_single = objective.family.n_predictors == 1
        refresh = partial(BlockPreconditioner.at, objective, self._slopes) if is_single else None
        solver = descent(objective, start, precondition, self.design.options, refresh)
        return drive(solver, self.exact)

    @cached_property
    def _slopes(self) -> list[LevelSlopes]:
        return level_slopes(self.design, self.objective)
