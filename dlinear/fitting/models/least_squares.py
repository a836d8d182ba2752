"""Linear regression: from the first pass alone wherever that is exact enough."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import fdtrc

from dlinear.fitting.design import Design
from dlinear.fitting.estimates import Estimates
from dlinear.fitting.inference import (
    NO_FREEDOM,
    PENALISED,
    TOO_MANY_TERMS,
    UNCONVERGED,
    Sandwich,
    Uncertainty,
)
from dlinear.fitting.iterating import descent, failure_of, on_all_rows
from dlinear.fitting.many_terms.dependence import independent, undetermined
from dlinear.fitting.many_terms.preconditioners import (
    block_preconditioner,
    elimination_of,
    level_slopes,
)
from dlinear.fitting.models.problem import Problem
from dlinear.fitting.options import FIRST_ORDER, Options
from dlinear.fitting.search.search import Validation, Validator, all_but_one, lacks_a_column
from dlinear.model.model import Flag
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
_TRY_ABSORBING = " Or list the columns of many levels in `absorb`, which takes very few passes."


@dataclass(frozen=True)
class _Solved:
    """coefficients: (columns,), in the data's own units. factor: None if there was no need.
    null: (columns, directions) that change neither a prediction nor the penalty, if known.
    undetermined: (columns, 1), dependent terms whose directions are not known.
    """

    coefficients: Floats
    mean_square: float
    solver: str
    factor: CholeskyFactor | None = None
    null: Floats | None = None
    n_iterations: int = 1
    failure: str | None = None
    undetermined: Bools | None = None


class LeastSquares(Problem[Options]):
    @cached_property
    def coordinates(self) -> Coordinates:
        return self.design.coordinates()

    def validator(self) -> Validator:
        return GramValidator(self.design)

    def fit(self, start: Floats | None = None) -> Estimates:
        design, options, coordinates = self.design, self.options, self.coordinates
        solved = self._with_matrix() if design.is_dense else self._with_many_terms()
        factor, coefficients = solved.factor, solved.coefficients[:, None]
        flags: dict[Flag, Bools] = {"constant": coordinates.constant[:, None]}
        if solved.null is not None:
            scale = coordinates.penalty_scale(options.standardize)
            coefficients = least_penalised(coefficients, coordinates.unshifted(solved.null), scale)
            if not design.penalty.shrinks_all:
                flags["dependent"] = coordinates.involved(solved.null[:, None])
        if factor and not design.penalty.shrinks_all:
            design.check_rank_is_not_from_weights(coordinates, factor)

        gram = design.gram
        mean, variance = float(gram.mean[-1]), float(gram.variance[-1])
        statistics = _statistics(
            solved.mean_square * gram.weight,
            (variance if options.fit_intercept else variance + mean**2) * gram.weight,
            design.n_rows,
            len(factor.kept) if factor and not design.penalty else None,
            options.fit_intercept,
        )
        if options.errors() != "classical":
            # The F test assumes the equal variances that robust errors do without.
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
            self._uncertainty(solved),
            statistics,
            solved.solver,
            solved.n_iterations,
            solved.failure,
            warnings=tuple(warnings),
            undetermined=solved.undetermined,
            scale=(mean, max(variance - solved.mean_square, 0.0) ** 0.5),
        )

    def _with_matrix(self) -> _Solved:
        design, coordinates, solver = self.design, self.coordinates, self.options.solver
        equations = NormalEquations(design.gram, coordinates)
        if not (penalty := design.penalty.on_columns(coordinates)).is_ridge:
            return self._without_closed_form(equations)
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

    def _without_closed_form(self, equations: NormalEquations) -> _Solved:
        penalty, coordinates, null = self.design.penalty, self.coordinates, None
        if not penalty.shrinks_all:
            coordinates, null = self.design.independent(coordinates, equations.xx)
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
        design, coordinates, null = self.design, self.coordinates, None
        if not design.penalty.shrinks_all:
            coordinates, null = independent(design, coordinates)
        objective = self._objective(coordinates)
        if elimination := elimination_of(design, objective):
            is_direct = self.options.solver == "auto"
            exact = self._eliminate(objective, elimination) if is_direct else None
            return replace(exact or self._iterate(objective, elimination), null=null)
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
            failure += _TRY_ABSORBING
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

    def _uncertainty(self, solved: _Solved) -> Uncertainty:
        design, coordinates, factor = self.design, self.coordinates, solved.factor
        if design.penalty:
            return PENALISED
        if factor is None:
            return TOO_MANY_TERMS
        if solved.failure:
            return UNCONVERGED
        n_rows, rank = design.n_rows, len(factor.kept)
        if n_rows <= rank:
            return NO_FREEDOM
        cov_type = self.options.errors()
        if cov_type != "classical" and factor.weakest < _ILL_CONDITIONED:
            return Uncertainty.absent("the columns are too nearly dependent for robust ones")
        shifted = coordinates.shifted(solved.coefficients[:, None])
        summarise = partial(design.rows.summarise_together, coordinates.shift)
        sandwich = Sandwich(design, summarise, coordinates, Gaussian(), shifted, cov_type)
        root = factor.inverse_root()[coordinates.used] / np.sqrt(design.gram.weight)
        sums = summarise(sandwich.summarisers(lambda: root))
        deviance = solved.mean_square * design.gram.weight
        return sandwich.uncertainty(root, sums, n_rows, deviance / (n_rows - rank), deviance)


class GramValidator(Validator):
    """Held-out losses from one Gram matrix for each fold, and no further pass."""

    grid_size = 100

    def __init__(self, design: Design) -> None:
        self.design, self.coordinates = design, design.coordinates()
        self._whole = NormalEquations(design.gram, self.coordinates)
        self.curvatures = self._whole.xx.diagonal()

    def null_gradient(self) -> Floats:
        return self._whole.xy[:, None]

    def validate(self, alphas: Sequence[float]) -> Validation:
        design, penalty, losses = self.design, self.design.penalty, []
        fixed = penalty.of_features(len(self.curvatures))
        for held_out, gram in all_but_one(design.survey.grams).values():
            # Scaling is part of fitting, so it comes from the training rows alone.
            training = NormalEquations(gram, design.coordinates(gram))
            centre = np.append(training.coordinates.shift, training.target_shift)
            xx, xy, yy = held_out.about(centre).split()
            ties_matter = lacks_a_column(training.xx, self.coordinates)
            scaled = penalty.per_alpha(training.coordinates)
            path = penalised_path(training, fixed, scaled, alphas, ties_matter)
            losses.append(np.maximum(yy - ((2 * xy - path @ xx) * path).sum(axis=1), 0.0) / 2)
        path = penalised_path(self._whole, fixed, penalty.per_alpha(self.coordinates), alphas)
        return Validation(np.array(losses), path[:, :, None])


def _statistics(
    residual_sum: float, total_sum: float, n_rows: int, rank: int | None, fit_intercept: bool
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
