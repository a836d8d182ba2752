"""Where Newton's method starts. A poor start can cost a pass, but no accuracy.

The optimum of the survey's sample is good to about two digits. If the survey has also summed the
exact gradient and Hessian at a warm start, those correct the sample's objective to second order.
The corrected optimum is good to about four digits, and one more pass finishes the fit.
"""

from dataclasses import replace

import numpy as np

from dlinear.fitting.design import Design
from dlinear.passes.warm_start import WarmStart
from dlinear.solvers.curvature import is_positive_definite
from dlinear.solvers.newton import newton
from dlinear.solvers.objective import Evaluate, Limits, Objective, Point, Request, Solution, drive
from dlinear.solvers.rank import factor_of
from dlinear.stats.arrays import Floats
from dlinear.stats.families import Bernoulli
from dlinear.stats.summaries.derivatives import Derivatives

# A sample's optimum is only good to about two digits, however closely it is found.
SAMPLE_LIMITS = Limits(tol=1e-4, max_iter=50)
# A corrected sample's optimum is found in a few steps or not at all.
_CORRECTED_LIMITS = Limits(tol=1e-6, max_iter=10)
# The correction is trusted within this distance of the warm start, in root mean square predictors.
_TRUSTED_DISTANCE = 0.5
# About the least log odds of any row, in a fit that separates them all.
_CERTAIN_LOG_ODDS = 20
# With less of the classes' variance unexplained, the discriminant's log odds are mostly extreme.
_LEAST_UNEXPLAINED = 0.2
# Long tails and rare levels are not normal, and make the discriminant overshoot. So it is shortened
# until no column moves a row's log odds by more than this.
_LONGEST_FIRST_STEP = 5.0


def first_step(
    design: Design, objective: Objective, exact: Evaluate, sample: Evaluate | None
) -> tuple[Floats, Evaluate]:
    """The best start that costs no pass, and the objective to go on with from there."""
    start = design.start and design.start.shifted_to(objective.coordinates.shift)
    if start and start.derivatives is None:
        return position_of(start, objective), exact
    if start and start.derivatives and sample is None:
        known = objective.point(position_of(start, objective), start.derivatives)
        return known.position, _knowing(known, exact)
    if sample is None:
        return discriminant(design, objective), exact
    guess = start and _fit_corrected_sample(design, objective, sample, start)
    guess = guess or fit_sample(objective, sample)
    if objective.is_perfect(guess.point):
        # The sample is separated, but the table may not be. Keep the direction of its boundary,
        # with the nearest rows in doubt.
        return guess.point.position / _CERTAIN_LOG_ODDS, exact
    return guess.point.position if guess.converged else objective.null_model, exact


def discriminant(design: Design, objective: Objective) -> Floats:
    """Fisher's linear discriminant of two classes, from the Gram matrix; or else the null model.

    It estimates the same log odds if the columns are normal within each class. Let p be the
    positive share, and s be Newton's first step from the null model, whose predictor has the
    variance v. The discriminant is that step less (1 - 2p) v / 2, divided by 1 - p (1 - p) v.
    """
    coordinates, family, null = objective.coordinates, objective.family, objective.null_model
    is_plain = objective.penalty.is_ridge and coordinates.free[0, 0] and not design.terms.has_offset
    if not (isinstance(family, Bernoulli) and is_plain and objective.gram is not None):
        return null
    mean = float(design.gram.mean[-1])
    share = mean if family.positive else 1 - mean
    covariances = class_covariances(design, family, coordinates.shift)
    gram, curvature = coordinates.pack_matrix(objective.gram), share * (1 - share)
    hessian = curvature * gram + objective.penalty.hessian()
    step = factor_of(hessian, np.sqrt(hessian.diagonal())).solve(coordinates.pack(covariances))
    step /= max(objective.largest_effect(step) / _LONGEST_FIRST_STEP, 1.0)
    variance = float(step @ gram @ step)
    unexplained = 1 - curvature * variance
    if unexplained < _LEAST_UNEXPLAINED:
        return null
    step[0] -= (1 - 2 * share) * variance / 2
    return null + step / unexplained


def class_covariances(design: Design, family: Bernoulli, shift: Floats) -> Floats:
    """(columns,): of each with the positive class. That is minus the null model's gradient, since
    every row has the same probability there."""
    about = design.gram.about(np.append(shift, design.gram.mean[-1]))
    return (2 * family.positive - 1) * about.split()[1]


def fit_sample(objective: Objective, sample: Evaluate) -> Solution:
    return drive(newton(objective, objective.null_model, SAMPLE_LIMITS), sample)


def position_of(start: WarmStart, objective: Objective) -> Floats:
    """The free coefficients that give the start's predictors, or the nearest that any give."""
    coordinates = objective.coordinates
    coefficients = start.shifted_to(coordinates.shift).coefficients
    coefficients[0] -= objective.baseline.offset
    if coefficients.shape[1] > 1:
        coefficients -= coefficients[:, :1] * ~coordinates.free[:, :1]
    if objective.gram is not None:
        coefficients = np.column_stack(list(map(objective.nearest, coefficients.T)))
    return coordinates.pack(coefficients)


def _knowing(known: Point, elsewhere: Evaluate) -> Evaluate:
    def evaluate(request: Request) -> Point:
        return known if np.array_equal(request.position, known.position) else elsewhere(request)

    return evaluate


def _fit_corrected_sample(
    design: Design, objective: Objective, sample: Evaluate, start: WarmStart
) -> Solution | None:
    """None if it does not converge near the start."""
    rows, position = design.rows.sample(start.shift), position_of(start, objective)
    assert rows is not None
    sampled = Derivatives.of(rows, objective.family, start.coefficients, with_hessian=True)
    estimate = _corrected(objective, sample, start, sampled)
    guess = drive(newton(objective, position, _CORRECTED_LIMITS), estimate)
    move = guess.point.position - position
    is_near = move @ objective.metric @ move <= _TRUSTED_DISTANCE**2 * objective.baseline.size
    return guess if guess.converged and is_near else None


def _corrected(
    objective: Objective, sample: Evaluate, start: WarmStart, sampled: Derivatives
) -> Evaluate:
    """The sample's objective, plus a quadratic model of its error.

    With d the distance from the start, that is dL + dg'd + d'(dH)d / 2. Here dL, dg and dH are the
    exact loss, gradient and Hessian at the start, less the `sampled` ones.
    """
    assert start.derivatives
    coordinates = objective.coordinates
    both = _means(start.derivatives, objective), _means(sampled, objective)
    loss, gradient, hessian = (exact - estimate for exact, estimate in zip(*both, strict=True))
    packed = coordinates.pack_matrix(hessian)

    def evaluate(request: Request) -> Point:
        point = sample(request)
        distance = (objective.coefficients(request.position) - start.coefficients)[:, 0]
        change = hessian @ distance
        rise = float(loss + (gradient + change / 2) @ distance)
        slope = point.gradient + coordinates.pack(gradient + change)
        point = replace(point, loss=point.loss + rise, value=point.value + rise, gradient=slope)
        # Far from the start, the correction can outweigh the sample's own curvature.
        if point.hessian is None or not is_positive_definite(whole := point.hessian + packed):
            return point
        return replace(point, hessian=whole, diagonal=whole.diagonal())

    return evaluate


def _means(sums: Derivatives, objective: Objective) -> list[Floats]:
    assert sums.hessian
    parts = np.array(sums.loss), sums.gradient[:, 0], sums.hessian.assemble(objective.family)
    return [part / sums.weight for part in parts]
