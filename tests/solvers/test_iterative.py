"""Newton's method, the first-order solvers and their line search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from dlinear.solvers.first_order import bfgs, gradient_descent, lbfgs
from dlinear.solvers.line_search import line_search
from dlinear.solvers.matrix_free import BlockPreconditioner
from dlinear.solvers.newton import newton
from dlinear.solvers.objective import Limits, Point, Request, drive
from tests.solvers.problems import Logistic, random_table

LIMITS = Limits(tol=1e-10, max_iter=500)
SOLVERS = {
    "newton": lambda o, start, limits: newton(o, start, limits),
    "bfgs": lambda o, start, limits: bfgs(o, start, limits, o.metric),
    "lbfgs": lambda o, start, limits: lbfgs(o, start, limits, lambda g: g / o.metric.diagonal()),
    "descent": lambda o, start, limits: gradient_descent(o, start, limits, lambda g: g),
}


def by_scikit_learn(table, alpha):
    model = LogisticRegression(
        C=1 / alpha / table.weight.sum(), solver="newton-cholesky", tol=1e-13
    )
    model.fit(table.X[:, 1:], table.y, table.weight)
    return np.append(model.intercept_, model.coef_)


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("start", [0.0, 3.0])
def test_each_solver_reaches_the_optimum(name, start):
    problem = Logistic(random_table(classify=True), alpha=0.01)
    solution = drive(SOLVERS[name](problem.objective, np.full(5, start), LIMITS), problem)
    assert solution.converged
    assert_allclose(solution.point.position, by_scikit_learn(problem.table, 0.01), atol=1e-8)


@pytest.mark.parametrize("name", SOLVERS)
def test_a_solver_that_runs_out_of_steps_says_so(name):
    problem = Logistic(random_table(classify=True), alpha=0.01)
    solution = drive(SOLVERS[name](problem.objective, np.zeros(5), Limits(1e-14, 2)), problem)
    assert (solution.converged, solution.n_iterations) == (False, 2)


@pytest.mark.parametrize("name", ["newton", "bfgs"])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_proximal_steps_meet_the_optimality_conditions(name, l1_ratio):
    table = random_table(n_numeric=8, n_levels=[5], classify=True)
    problem = Logistic(table, 0.02, l1_ratio)
    b = drive(SOLVERS[name](problem.objective, np.zeros(14), LIMITS), problem).point.position
    gradient = table.X.T @ (table.weight * (expit(table.X @ b) - table.y)) / table.weight.sum()
    assert abs(gradient[0]) < 1e-9
    b, pull, l1 = b[1:], -gradient[1:] - 0.02 * (1 - l1_ratio) * b[1:], 0.02 * l1_ratio
    assert 0 < np.count_nonzero(b) < len(b)
    assert_allclose(pull[b != 0], l1 * np.sign(b[b != 0]), atol=1e-9)
    assert (np.abs(pull[b == 0]) <= l1).all()


def test_newton_knows_the_last_point_without_evaluating_it():
    problem = Logistic(random_table(classify=True))
    point = drive(newton(problem.objective, np.zeros(5), Limits(1e-8, 50)), problem).point
    assert not np.array_equal(problem.requests[-1].position, point.position)
    exact = problem(Request(point.position, with_hessian=True))
    assert_allclose(point.loss, exact.loss, rtol=1e-12)
    assert_allclose(point.hessian, exact.hessian, atol=1e-5)


def test_a_sample_saves_newton_an_evaluation_and_costs_no_accuracy():
    table = random_table(3000, classify=True)
    expected, counts = by_scikit_learn(table, 1e-3), []
    for sample in (None, Logistic(random_table(1000, classify=True, seed=1), 1e-3)):
        problem = Logistic(table, 1e-3)
        solver = newton(problem.objective, expected + 0.04, Limits(1e-8, 50), sample)
        assert_allclose(drive(solver, problem).point.position, expected, atol=1e-8)
        counts.append(len(problem.requests))
    assert counts[1] < counts[0]


def test_newton_needs_no_matrix_for_a_factor():
    table = random_table(n_levels=[30, 3], classify=True)
    problem = Logistic(table, 0.01, has_matrix=False)
    point = drive(newton(problem.objective, np.zeros(38), LIMITS), problem).point
    assert point.hessian is None
    assert_allclose(point.position, by_scikit_learn(table, 0.01), atol=1e-8)


def test_the_block_preconditioner_halves_the_steps_of_lbfgs():
    table, steps = random_table(n_levels=[30, 3], classify=True), []
    problem, shares = Logistic(table, 1e-3), np.split(table.xx[0, 5:], [30])
    blocks = BlockPreconditioner.typical(problem.objective, table.xx[:5, :5], shares, [])
    for precondition in (np.copy, blocks):
        solution = drive(lbfgs(problem.objective, np.zeros(38), LIMITS, precondition), problem)
        assert_allclose(solution.point.position, by_scikit_learn(table, 1e-3), atol=1e-7)
        steps.append(solution.n_iterations)
    assert steps[1] < steps[0] / 2


def searched(step, limit=np.inf):
    """The fraction of the step taken on x**2 from x = 1, where |x| may not pass the limit."""

    def evaluate(request):
        x = request.position
        value = float(x @ x) if abs(x[0]) <= limit else np.inf
        return Point(x, 1.0, value, value, 2 * x, None, np.empty(0))

    objective, here = Logistic(random_table(classify=True)).objective, evaluate(Request(np.ones(1)))
    found = drive(line_search(objective, here, np.array([step]), with_hessian=False), evaluate)
    return found and found[1]


def test_a_line_search_takes_a_good_step_whole():
    assert searched(-1.5) == 1


def test_a_line_search_cuts_a_long_step_to_the_vertex_of_its_parabola():
    assert searched(-5.0) == pytest.approx(1 / 5)


def test_a_line_search_halves_a_step_that_leaves_the_range():
    assert searched(-12.0, limit=1) == 1 / 8


def test_a_line_search_gives_up_where_no_step_stays_in_range():
    assert searched(1.0, limit=1) is None
