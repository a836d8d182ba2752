"""Linear regression: from the first pass alone wherever that is exact enough."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import fdtrc

from dlinear.fitting.estimates import Estimates
from dlinear.fitting.inference import (
    BAYESIAN,
    MODEL_BASED,
    NO_FREEDOM,
    PENALISED,
    TOO_MANY_TERMS,
    UNCONVERGED,
    Sandwich,
    Uncertainty,
)
from dlinear.fitting.iterating import descent, failure_of, on_all_rows
from dlinear.fitting.many_terms.all_pairs import too_nearly_dependent
from dlinear.fitting.many_terms.dependence import independent, undetermined
from dlinear.fitting.many_terms.preconditioners import (
    block_preconditioner,
    elimination_of,
    level_slopes,
)
from dlinear.fitting.models.problem import Problem
from dlinear.fitting.options import FIRST_ORDER, Options
from dlinear.fitting.search.search import Validator
from dlinear.fitting.search.validators import least_squares_validator
from dlinear.fitting.shrinkage import EliminatedInverse, Shrinkage
from dlinear.fitting.strengths import for_least_squares
from dlinear.model.model import Flag, Penalised
from dlinear.solvers.bordered import Schur
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.curvature import Elimination
from dlinear.solvers.first_order import Preconditioner
from dlinear.solvers.least_squares import NormalEquations, Ridge, is_nearly_perfect
from dlinear.solvers.objective import Baseline, Objective, drive
from dlinear.solvers.path import penalised_path
from dlinear.solvers.rank import CholeskyFactor, least_penalised
from dlinear.stats.arrays import Bools, Floats, ratio
from dlinear.stats.families import Gaussian
from dlinear.stats.summaries.qr import QRFactor

# Where a column has less unexplained variance, a Gram matrix keeps under seven digits of it.
_ILL_CONDITIONED = 1e-9
# Elimination from the first pass alone loses about as many digits as this share has zeros.
_SAFE_TO_ELIMINATE = 1e-6
# Under this share of the target's variance, the Gram matrix keeps few digits of the residuals'.
_NEARLY_PERFECT = 1e-9


@dataclass(frozen=True)
class _Solved:
    """coefficients: (columns,), in the data's own units. factor: None if there was no need.
    null: (columns, directions) that change neither a prediction nor the penalty, if known.
    undetermined: (columns, 1), dependent terms whose directions are not known.
    elimination: in place of `factor`, with many levels.
    """

    coefficients: Floats
    mean_square: float
    solver: str
    factor: CholeskyFactor | None = None
    null: Floats | None = None
    n_iterations: int = 1
    failure: str | None = None
    undetermined: Bools | None = None
    elimination: Elimination | None = None


class LeastSquares(Problem[Options]):
    @cached_property
    def coordinates(self) -> Coordinates:
        return self.design.coordinates()

    def validator(self) -> Validator:
        return least_squares_validator(self.design, self._objective(self.coordinates).baseline)

    def fit(self, start: Floats | None = None) -> Estimates:
        if self.design.penalty.strengths:
            self.design = for_least_squares(self.design, self._independent()[0])
        design, options, coordinates = self.design, self.options, self.coordinates
        solved = self._with_matrix() if design.is_dense else self._with_many_terms()
        solved, shrinkage = self._constrained(solved)
        factor, coefficients = solved.factor, shrinkage.on_bounds(solved.coefficients[:, None])
        flags: dict[Flag, Bools] = {"constant": coordinates.constant[:, None]}
        flags["bound"] = shrinkage.is_bound
        if solved.null is not None:
            scale = coordinates.penalty_scale(options.standardize)
            coefficients = least_penalised(coefficients, coordinates.unshifted(solved.null), scale)
            if not design.penalty.shrinks_all:
                flags["dependent"] = coordinates.involved(solved.null[:, None])
        if factor and not design.penalty.shrinks_all:
            design.check_rank_is_not_from_weights(coordinates, factor)

        gram = design.gram
        mean, variance = float(gram.mean[-1]), float(gram.variance[-1])
        uncertainty, rank, penalties = self._inference(solved, shrinkage)
        statistics = _statistics(
            solved.mean_square * gram.weight,
            (variance if options.fit_intercept else variance + mean**2) * gram.weight,
            design.n_rows,
            rank,
            options.fit_intercept,
        )
        if options.errors() != "classical" or design.penalty:
            # The F test assumes equal variances, and terms that the data did not choose.
            statistics = {name: x for name, x in statistics.items() if not name.startswith("f_")}
        warnings = []
        if factor and factor.weakest < _ILL_CONDITIONED and solved.solver != "qr":
            warnings.append(
                f"The columns are nearly dependent, and solver={solved.solver!r} may have lost "
                "most digits of their coefficients. Use solver='auto'."
            )
        return Estimates(
            coefficients,
            flags,
            uncertainty,
            statistics,
            solved.solver,
            solved.n_iterations,
            solved.failure,
            warnings=tuple(warnings),
            undetermined=solved.undetermined,
            scale=(mean, max(variance - solved.mean_square, 0.0) ** 0.5),
            penalties=penalties,
        )

    def _independent(self) -> tuple[Coordinates, Floats | None]:
        """The coordinates less the columns that the others span, and the directions `null`."""
        design, coordinates = self.design, self.coordinates
        if design.penalty.shrinks_all:
            return coordinates, None
        if not design.is_dense:
            return independent(design, coordinates)
        return design.independent(coordinates, NormalEquations(design.gram, coordinates).xx)

    def _with_matrix(self) -> _Solved:
        design, coordinates, solver = self.design, self.coordinates, self.options.solver
        equations = NormalEquations(design.gram, coordinates)
        penalty = design.penalty.on_columns(coordinates)
        if not (penalty.is_smooth and penalty.is_quadratic):
            return self._without_closed_form()
        ridge = Ridge(equations, penalty)
        if solver in FIRST_ORDER:
            return self._with_gradients(ridge.factor)
        solution = ridge.solution
        # Beside heavy rows that are fitted exactly, the light rows' residuals look like rounding.
        is_tiny = solution.mean_square < _NEARLY_PERFECT * equations.yy
        if solver == "auto":
            is_hidden = is_tiny and design.survey.tally.is_weighted
            solver = "qr" if is_hidden or not ridge.is_accurate else "normal"
        if solver == "qr":
            summarise = partial(
                QRFactor.of,
                shift=coordinates.shift,
                mixing=ridge.mixing,
                solution=solution.coefficients,
            )
            triangle = design.rows.summarise("QR", np.zeros_like(coordinates.shift), summarise)
            solution = ridge.refined(triangle)
        coefficients, mean_square, factor = solution
        return _Solved(coefficients, mean_square, solver, factor, factor.null)

    def _without_closed_form(self) -> _Solved:
        penalty, (coordinates, null) = self.design.penalty, self._independent()
        equations = NormalEquations(self.design.gram, coordinates)
        fixed, scaled = penalty.of_features(len(equations.xx)), penalty.per_alpha(coordinates)
        (shifted,) = penalised_path(equations, fixed, scaled, [penalty.alpha])
        coefficients = equations.in_own_units(shifted)
        return _Solved(coefficients, equations.mean_square(shifted), "normal", null=null)

    def _with_gradients(self, factor: CholeskyFactor) -> _Solved:
        coordinates = self.coordinates.without(factor.left_out)

        def by_gram(gradient: Floats) -> Floats:
            return coordinates.pack(factor.solve(coordinates.unpack(gradient)))

        solved = self._iterate(self._objective(coordinates), by_gram)
        return replace(solved, factor=factor, null=factor.null)

    def _with_many_terms(self) -> _Solved:
        design, (coordinates, null) = self.design, self._independent()
        objective = self._objective(coordinates)
        if elimination := elimination_of(design, objective):
            is_direct = self.options.solver == "auto"
            exact = self._eliminate(objective, elimination) if is_direct else None
            solved = exact or self._iterate(objective, elimination)
            return replace(solved, null=null, elimination=elimination)
        if design.penalty.needs_matrix:
            raise too_nearly_dependent(design)
        slopes = level_slopes(design, objective)
        solved = self._iterate(objective, block_preconditioner(design, objective, slopes))
        if not (design.penalty.shrinks_all or solved.failure):
            solved = replace(solved, undetermined=undetermined(design, coordinates, slopes))
        return replace(solved, null=null)

    def _objective(self, coordinates: Coordinates) -> Objective:
        mean, variance = self.design.gram.mean[-1], self.design.gram.variance[-1]
        offset = mean if self.options.fit_intercept else 0.0
        baseline = Baseline.of_least_squares(float(variance + (mean - offset) ** 2), offset)
        penalty = self.design.penalty.on_free(coordinates)
        return Objective(coordinates, baseline, penalty, reach=coordinates.spread, gram=None)

    def _iterate(self, objective: Objective, precondition: Preconditioner) -> _Solved:
        solver = descent(objective, objective.null_model, precondition, self.options)
        solution = drive(solver, on_all_rows(self.design, objective))
        shifted = objective.coefficients(solution.point.position)
        coefficients = objective.coordinates.unshifted(shifted)[:, 0]
        name = self.options.solver.replace("auto", "lbfgs")
        failure = failure_of(solution, name)
        if failure and not (self.design.is_dense or self.design.penalty):
            failure += self.design.absorbing_advice
        mean_square, n_steps = 2 * solution.point.loss, solution.n_iterations
        return _Solved(coefficients, mean_square, name, n_iterations=n_steps, failure=failure)

    def _eliminate(self, objective: Objective, solve: Elimination) -> _Solved | None:
        """The solution with no further pass, or None if that would lack digits."""
        coordinates = objective.coordinates
        centred = self.design.gram.about(np.append(coordinates.shift, objective.baseline.offset))
        _, products, square = centred.products.divided(centred.weight).peeled()
        position = solve(coordinates.pack(products))
        explained = position @ (coordinates.pack(products) + objective.penalty.gradient(position))
        mean_square = max(square - float(explained), 0.0)
        if solve.weakest < _SAFE_TO_ELIMINATE or is_nearly_perfect(mean_square, square):
            return None
        coefficients = coordinates.unshifted(objective.coefficients(position))[:, 0]
        return _Solved(coefficients, mean_square, "elimination")

    def _constrained(self, solved: _Solved) -> tuple[_Solved, Shrinkage]:
        """From the optimum without the constraints, if it was found by a solve with A."""
        design, coordinates = self.design, self.coordinates
        inverse: CholeskyFactor | Schur | None = solved.factor
        if solved.factor:
            design.check_constraints_bite(coordinates, solved.factor.null)
            coordinates = coordinates.without(solved.factor.left_out)
        elif solved.elimination:
            inverse = solved.elimination.schur
            coordinates = coordinates.without(~inverse.matrix.used)
        penalty, free = design.penalty.on_columns(coordinates), solved.coefficients
        if inverse and penalty.inequalities:
            force = penalty.inequalities.under(inverse.solve)(free)
            move = inverse.solve(force)
            coefficients = free + coordinates.unshifted(move)
            # The objective rises by move'A move / 2, and that includes the penalty's change.
            rise = force @ move - 2 * (penalty.value(coefficients) - penalty.value(free))
            mean_square = solved.mean_square + float(rise)
            solved = replace(solved, coefficients=coefficients, mean_square=mean_square)
        optimum, unit = coordinates.pack(solved.coefficients), design.gram.variance[-1] ** 0.5
        return solved, Shrinkage.at(design, coordinates, optimum, unit, design.gram.weight)

    def _inference(
        self, solved: _Solved, shrinkage: Shrinkage
    ) -> tuple[Uncertainty, float | None, dict[str, Penalised]]:
        """The errors, the model's degrees of freedom if those are known, and its penalties."""
        design, factor, penalty = self.design, solved.factor, self.design.penalty
        if not penalty.allows_errors:
            return PENALISED, None, {}
        if factor:
            root = factor.inverse_root()[shrinkage.coordinates.used] / np.sqrt(design.gram.weight)
            root = shrinkage.binding.restricted(root)
            freedom = shrinkage.freedom((root**2).sum(axis=1))
        elif solved.elimination and penalty.needs_matrix:
            inverse = EliminatedInverse(shrinkage, solved.elimination)
            freedom = shrinkage.freedom(inverse.variances)
        else:
            return TOO_MANY_TERMS, None, {}
        rank = float(freedom.sum()) if penalty.strengths else round(freedom.sum())
        dispersion = float(ratio(solved.mean_square * design.gram.weight, design.n_rows - rank))
        cov_type = BAYESIAN if penalty.strengths else self.options.errors()
        if solved.failure or design.n_rows <= rank:
            uncertainty = UNCONVERGED if solved.failure else NO_FREEDOM
        elif factor:
            whole = shrinkage.coordinates.unpack(root)[self.coordinates.used, 0]
            uncertainty = self._uncertainty(solved, whole, cov_type, rank, dispersion)
        else:
            uncertainty = inverse.uncertainty(cov_type, dispersion, design.n_rows - rank)
        return uncertainty, rank, shrinkage.penalised(freedom, dispersion)

    def _uncertainty(
        self, solved: _Solved, root: Floats, cov_type: str, rank: float, dispersion: float
    ) -> Uncertainty:
        design, coordinates, factor = self.design, self.coordinates, solved.factor
        assert factor
        if cov_type not in MODEL_BASED and factor.weakest < _ILL_CONDITIONED:
            return Uncertainty.absent("the columns are too nearly dependent for robust ones")
        shifted = coordinates.shifted(solved.coefficients[:, None])
        summarise = partial(design.rows.summarise_together, coordinates.shift)
        sandwich = Sandwich(design, summarise, coordinates, Gaussian(), shifted, cov_type)
        sums = summarise(sandwich.summarisers(lambda: root))
        deviance = solved.mean_square * design.gram.weight
        return sandwich.uncertainty(root, sums, design.n_rows, dispersion, deviance, rank=rank)


def _statistics(
    residual_sum: float, total_sum: float, n_rows: int, rank: float | None, fit_intercept: bool
) -> dict[str, float]:
    """`rank` is None where it does not count the degrees of freedom, as under a penalty."""
    unexplained = float(ratio(residual_sum, total_sum))
    if rank is None:
        return {"r_squared": 1 - unexplained}
    df_model, df_resid = rank - fit_intercept, max(n_rows - rank, 0)
    variance = float(ratio(residual_sum, df_resid))
    f_statistic = float(ratio(total_sum - residual_sum, df_model * variance))
    return {
        "r_squared": 1 - unexplained,
        "adj_r_squared": 1 - unexplained * float(ratio(n_rows - fit_intercept, df_resid)),
        "residual_se": variance**0.5,
        "f_statistic": f_statistic,
        "f_p_value": float(fdtrc(df_model, df_resid, f_statistic)),
        "df_model": df_model,
        "df_resid": df_resid,
    }
