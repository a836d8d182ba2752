"""A likelihood without a dense Hessian."""

from functools import cached_property, partial

from dlinear.fitting.iterating import descent
from dlinear.fitting.likelihood import Likelihood
from dlinear.fitting.many_terms.dependence import independent, undetermined_at
from dlinear.fitting.many_terms.level_slopes import level_slopes
from dlinear.fitting.many_terms.preconditioners import block_preconditioner, elimination_of
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.level_slopes import LevelSlopes
from dlinear.solvers.matrix_free import BlockPreconditioner
from dlinear.solvers.objective import Solution, drive
from dlinear.stats.arrays import Bools, Floats


class ManyTermsLikelihood(Likelihood):
    """Newton's method eliminates the largest factor where it can. Otherwise gradients must do."""

    def undetermined(self, coefficients: Floats, certain: float) -> Bools | None:
        if self.solver == "elimination":
            return None
        return undetermined_at(self.design, self.objective, self._slopes, coefficients, certain)

    def _gram(self, coordinates: Coordinates) -> None:
        return None

    def _independent(
        self, coordinates: Coordinates, gram: Floats | None
    ) -> tuple[Coordinates, Floats]:
        return independent(self.design, coordinates)

    def _default_solver(self) -> str:
        return "elimination" if elimination_of(self.design, self.objective) else "lbfgs"

    def _descend(self, start: Floats) -> Solution:
        objective = self.objective
        precondition = block_preconditioner(self.design, objective, self._slopes)
        is_single = objective.family.n_predictors == 1
        refresh = partial(BlockPreconditioner.at, objective, self._slopes) if is_single else None
        return drive(
            descent(objective, start, precondition, self.design.options, refresh), self.exact
        )

    @cached_property
    def _slopes(self) -> list[LevelSlopes]:
        return level_slopes(self.design, self.objective)
