"""Solvers against SciPy and scikit-learn, on objectives that no pass is behind."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Lasso, LogisticRegression

from dlinear.solvers.coordinates import Coordinates, Penalty
from dlinear.solvers.first_order import bfgs, gradient_descent, lbfgs
from dlinear.solvers.lasso import minimise_lasso
from dlinear.solvers.newton import newton
from dlinear.solvers.objective import Baseline, Limits, Objective, drive
from dlinear.stats.families import Bernoulli
from dlinear.stats.summaries.derivatives import Derivatives
from dlinear.stats.summaries.gram import Gram, with_target
from tests.summaries import design_matrix, random_block

LIMITS = Limits(tol=1e-10, max_iter=500)
SOLVERS = {
    "newton": lambda o, start: newton(o, start, LIMITS),
    "bfgs": lambda o, start: bfgs(o, start, LIMITS, o.metric),
    "lbfgs": lambda o, start: lbfgs(o, start, LIMITS, lambda g: g / o.metric.diagonal()),
    "descent": lambda o, start: gradient_descent(o, start, LIMITS, lambda g: g),
}


def logistic_problem(alpha):
    """The objective, what evaluates it, and scikit-learn's optimum."""
    block = random_block(300, 4, (), n_classes=2)
    coordinates = Coordinates.of(Gram.of(with_target(block)), np.zeros(5, int), True)
    block, family = block.shifted_to(coordinates.shift), Bernoulli(1)
    X, weight = design_matrix(block), block.weight
    baseline = Baseline(family, np.zeros(1), np.log(2), 0.25, is_separable=True)
    gram = X.T * weight @ X / weight.sum()
    objective = Objective(coordinates, baseline, Penalty(alpha, 0, False), abs(X).max(0), gram)

    def evaluate(request):
        coefficients = objective.coefficients(request.position)
        sums = Derivatives.of(block, family, coefficients, request.with_hessian)
        return objective.point(request.position, sums)

    reference = LogisticRegression(C=1 / alpha / weight.sum(), solver="newton-cholesky", tol=1e-13)
    reference.fit(X[:, 1:], block.target, weight)
    return objective, evaluate, np.append(reference.intercept_, reference.coef_)


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("start", [0.0, 3.0])
def test_each_solver_reaches_the_optimum(name, start):
    objective, evaluate, expected = logistic_problem(alpha=0.01)
    solution = drive(SOLVERS[name](objective, np.full(5, start)), evaluate)
    assert solution.converged
    assert_allclose(solution.point.position, expected, atol=1e-8)


def test_a_solver_that_runs_out_of_steps_says_so():
    objective, evaluate, _ = logistic_problem(alpha=0.01)
    assert not drive(newton(objective, np.zeros(5), Limits(1e-14, 1)), evaluate).converged


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_lasso_is_exact_on_correlated_columns(seed, form):
    random = np.random.default_rng(seed)
    X = random.standard_normal((60, 8)) + 2 * random.standard_normal((60, 1))
    y = X[:, :3].sum(axis=1) + random.standard_normal(60)
    found = minimise_lasso(form(X.T @ X / 60), -X.T @ y / 60, np.full(8, 0.5), np.zeros(8))
    expected = Lasso(0.5, fit_intercept=False, tol=1e-15, max_iter=10**6).fit(X, y).coef_
    assert_allclose(found, expected, atol=1e-9)
    assert ((found == 0) == (expected == 0)).all()
