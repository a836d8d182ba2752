"""Linear regression: from the first pass alone wherever that is exact enough."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import fdtrc

from dlinear.fitting import inference
from dlinear.fitting.clusters import clusters_of
from dlinear.fitting.design import Design
from dlinear.fitting.estimates import Estimates
from dlinear.fitting.inference import Sandwich, Uncertainty
from dlinear.fitting.iterating import descent, failure_of, on_all_rows
from dlinear.fitting.many_terms.dependence import independent, undetermined
from dlinear.fitting.many_terms.level_slopes import level_slopes
from dlinear.fitting.many_terms.preconditioners import block_preconditioner, elimination_of
from dlinear.fitting.models.problem import Problem
from dlinear.fitting.options import FIRST_ORDER, Options
from dlinear.fitting.search.from_grams import GramValidator
from dlinear.fitting.search.search import Validator
from dlinear.results.model import Flag
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.elimination import Elimination
from dlinear.solvers.first_order import Preconditioner
from dlinear.solvers.least_squares import NormalEquations, Ridge, is_nearly_perfect
from dlinear.solvers.objective import Baseline, Objective, Solution, drive
from dlinear.solvers.path import reported_path
from dlinear.solvers.rank import Factor, least_penalised
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.curves import ratio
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
    null: without a factor, (columns, directions) that leave every prediction unchanged.
    undetermined: (columns, 1), dependent terms whose directions are not known.
    """

    coefficients: Floats
    mean_square: float
    factor: Factor | None
    solver: str
    iterated: Solution | None = None
    null: Floats | None = None
    undetermined: Bools | None = None


class LeastSquares(Problem[Options]):
    def fit(self, options: Options, start: Floats | None = None) -> Estimates:
        return _fit(self.design, options)

    def validator(self) -> Validator:
        return GramValidator(self.design, self.options)


def _fit(design: Design, options: Options) -> Estimates:
    coordinates = design.coordinates(penalised=options.alpha > 0)
    solved = _solve(design, coordinates, options)
    factor, coefficients = solved.factor, solved.coefficients[:, None]
    flags: dict[Flag, Bools] = {"constant": coordinates.constant[:, None]}
    if (null := factor.null if factor else solved.null) is not None:
        scale = coordinates.penalty_scale(options.standardize)
        coefficients = least_penalised(coefficients, coordinates.unshifted(null), scale)
        if not options.alpha:
            flags["dependent"] = coordinates.involved(null[:, None])
    if factor and not options.alpha:
        design.check_rank_is_not_from_weights(coordinates, factor)

    gram = design.gram
    mean, variance = float(gram.mean[-1]), float(gram.variance[-1])
    statistics = _statistics(
        solved.mean_square * gram.weight,
        (variance if options.fit_intercept else variance + mean**2) * gram.weight,
        design.n_rows,
        len(factor.kept) if factor and not options.alpha else None,
        options.fit_intercept,
    )
    if options.errors not in ("auto", "classical"):
        # The F test assumes the equal variances that robust errors do without.
        statistics = {key: value for key, value in statistics.items() if not key.startswith("f_")}
    warnings = []
    if factor and factor.weakest < _ILL_CONDITIONED and solved.solver != "qr":
        warnings.append(
            f"The columns are nearly dependent, and solver={solved.solver!r} may have lost most "
            "digits of their coefficients. Use solver='auto'."
        )
    failure = failure_of(solved.iterated, solved.solver) if solved.iterated else None
    if failure and not (design.is_dense or options.alpha):
        failure += " Or list the columns of many levels in `absorb`, which takes very few passes."
    return Estimates(
        coefficients,
        flags,
        _uncertainty(design, coordinates, solved, options),
        statistics,
        solved.solver,
        n_iterations=solved.iterated.n_iterations if solved.iterated else 1,
        failure=failure,
        warnings=tuple(warnings),
        undetermined=solved.undetermined,
        scale=(mean, max(variance - solved.mean_square, 0.0) ** 0.5),
    )


def _solve(design: Design, coordinates: Coordinates, options: Options) -> _Solved:
    if not design.is_dense:
        return _with_many_terms(design, coordinates, options)
    equations = NormalEquations(design.gram, coordinates)
    if options.alpha and options.l1_ratio:
        shifted = reported_path(equations, options.penalty, [options.alpha])[0]
        coefficients = equations.in_own_units(shifted)
        return _Solved(coefficients, equations.mean_square(shifted), None, "normal")
    ridge = Ridge(equations, options.penalty)
    if options.solver in FIRST_ORDER:
        return _with_gradients(design, coordinates, options, ridge.factor)
    solution, solver = ridge.solution, "normal"
    # Beside heavy rows that are fitted exactly, the light rows' residuals look like rounding.
    is_hidden = (
        design.survey.tally.is_weighted and solution.mean_square < _NEARLY_PERFECT * equations.yy
    )
    if options.solver == "qr" or (
        options.solver == "auto" and (is_hidden or not ridge.is_accurate)
    ):
        summarise = partial(
            QRFactor.of,
            shift=coordinates.shift,
            mixing=ridge.mixing,
            solution=solution.coefficients,
        )
        triangle = design.rows.summarise("QR", np.zeros_like(coordinates.shift), summarise)
        solution, solver = ridge.refined(triangle), "qr"
    return _Solved(solution.coefficients, solution.mean_square, solution.factor, solver)


def _with_gradients(
    design: Design, coordinates: Coordinates, options: Options, factor: Factor
) -> _Solved:
    coordinates = coordinates.without(factor.left_out)

    def by_gram(gradient: Floats) -> Floats:
        return coordinates.pack(factor.solve(coordinates.unpack(gradient)))

    solved = _iterate(design, _objective(design, coordinates, options), by_gram, options)
    return replace(solved, factor=factor)


def _with_many_terms(design: Design, coordinates: Coordinates, options: Options) -> _Solved:
    null = None
    if not options.alpha:
        coordinates, null = independent(design, coordinates)
    objective = _objective(design, coordinates, options)
    elimination = elimination_of(design, objective)
    if elimination is None:
        slopes = level_slopes(design, objective)
        precondition = block_preconditioner(design, objective, slopes)
        solved = replace(_iterate(design, objective, precondition, options), null=null)
        if options.alpha or not (solved.iterated and solved.iterated.converged):
            return solved
        return replace(solved, undetermined=undetermined(design, coordinates, slopes))
    exact = _eliminate(design, objective, elimination) if options.solver == "auto" else None
    return replace(exact or _iterate(design, objective, elimination, options), null=null)


def _objective(design: Design, coordinates: Coordinates, options: Options) -> Objective:
    mean, variance = design.gram.mean[-1], design.gram.variance[-1]
    offset = mean if options.fit_intercept else 0.0
    square = float(variance + (mean - offset) ** 2)
    baseline = Baseline(Gaussian(), np.zeros(1), square / 2, 1.0, square**0.5 or 1.0, offset)
    return Objective(coordinates, baseline, options.penalty, reach=coordinates.spread, gram=None)


def _iterate(
    design: Design, objective: Objective, precondition: Preconditioner, options: Options
) -> _Solved:
    solution = drive(
        descent(objective, objective.null_model, precondition, options),
        on_all_rows(design, objective),
    )
    shifted = objective.coefficients(solution.point.position)
    coefficients = objective.coordinates.unshifted(shifted)[:, 0]
    solver = options.solver.replace("auto", "lbfgs")
    return _Solved(coefficients, 2 * solution.point.loss, None, solver, solution)


def _eliminate(design: Design, objective: Objective, solve: Elimination) -> _Solved | None:
    """The solution with no further pass, or None if that would lack digits."""
    coordinates = objective.coordinates
    centred = design.gram.about(np.append(coordinates.shift, objective.baseline.offset))
    _, products, square = centred.products.divided(centred.weight).peeled()
    position = solve(coordinates.pack(products))
    explained = position @ (coordinates.pack(products) + objective.l2 * position)
    mean_square = max(square - float(explained), 0.0)
    if solve.weakest < _SAFE_TO_ELIMINATE or is_nearly_perfect(mean_square, square):
        return None
    coefficients = coordinates.unshifted(objective.coefficients(position))[:, 0]
    return _Solved(coefficients, mean_square, None, "elimination")


def _uncertainty(
    design: Design, coordinates: Coordinates, solved: _Solved, options: Options
) -> Uncertainty:
    factor = solved.factor
    if options.alpha or factor is None:
        return Uncertainty.absent(
            inference.PENALISED if options.alpha else inference.TOO_MANY_TERMS
        )
    if solved.iterated and not solved.iterated.converged:
        return Uncertainty.absent(inference.UNCONVERGED)
    n_rows, rank = design.n_rows, len(factor.kept)
    if n_rows <= rank:
        return Uncertainty.absent(inference.NO_FREEDOM)
    cov_type = options.errors.replace("auto", "classical")
    if cov_type != "classical" and factor.weakest < _ILL_CONDITIONED:
        return Uncertainty.absent("the columns are too nearly dependent for robust ones")
    shifted = coordinates.shifted(solved.coefficients[:, None])
    clusters, weight = clusters_of(design, coordinates.shift), design.gram.weight
    sandwich = Sandwich(coordinates, Gaussian(), shifted, cov_type, clusters=clusters)
    sums = design.rows.summarise_together(coordinates.shift, sandwich.summarisers())
    root = factor.inverse_root()[coordinates.used] / np.sqrt(weight)
    deviance = solved.mean_square * weight
    return sandwich.uncertainty(root, sums, n_rows, deviance / (n_rows - rank), deviance)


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
