"""The active-set method, and the choice among its equally good optima."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import lsq_linear
from sklearn.linear_model import Lasso

from dlinear.solvers.lasso import Kink, minimise_lasso
from dlinear.solvers.ties import break_ties


def correlated(seed, n_rows=60):
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, 8)) + 2 * random.standard_normal((n_rows, 1))
    return X, X[:, :3].sum(axis=1) - X[:, 3] + random.standard_normal(n_rows)


def solved(X, y, kink, form=np.array, start=None):
    start = np.zeros(X.shape[1]) if start is None else start
    return minimise_lasso(form(X.T @ X / len(y)), X.T @ (X @ start - y) / len(y), kink, start)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("start", [None, np.linspace(-2, 2, 8)])
def test_the_lasso_is_exact_on_correlated_columns(seed, form, start):
    X, y = correlated(seed)
    found = solved(X, y, Kink(0.5, 0.5), form, start)
    expected = Lasso(0.5, fit_intercept=False, tol=1e-15, max_iter=10**6).fit(X, y).coef_
    assert_allclose(found, expected, atol=1e-9)
    assert ((found == 0) == (expected == 0)).all()


@pytest.mark.parametrize("seed", range(10))
def test_sign_constraints_give_bounded_least_squares(seed):
    X, y = correlated(seed)
    signs = np.random.default_rng(seed).integers(-1, 2, 8)
    below, above = np.where(signs > 0, np.inf, 0.0), np.where(signs < 0, np.inf, 0.0)
    bounds = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
    found = solved(X, y, Kink(below, above), start=1.0 * signs)
    assert_allclose(found, lsq_linear(X, y, bounds, "bvls", tol=1e-14).x, atol=1e-10)
    assert (found * signs >= 0).all()


def test_an_l1_penalty_can_go_with_a_sign_constraint():
    X, y = correlated(0)
    expected = Lasso(0.1, fit_intercept=False, positive=True, tol=1e-15, max_iter=10**6).fit(X, y)
    assert_allclose(solved(X, y, Kink(np.inf, 0.1)), expected.coef_, atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_more_columns_than_rows_meet_the_optimality_conditions(seed):
    X, y = correlated(seed, n_rows=5)
    b = solved(X, y, Kink(0.05, 0.05))
    pull = X.T @ (y - X @ b) / 5
    assert_allclose(pull[b != 0], 0.05 * np.sign(b[b != 0]), atol=1e-9)
    assert np.abs(pull).max() < 0.05 + 1e-9


def test_equally_good_optima_are_moved_to_one_vertex():
    gram, l1 = np.array([[1.0, 1, 0], [1, 1, 0], [0, 0, 1]]), np.full((3, 3), 0.1)
    optima = np.array([[2, 0, 1], [0.5, 1.5, 1], [0, 2, 1]])
    first, *others = break_ties(gram, l1, optima, -l1)
    assert sorted(first[:2]) == [0, pytest.approx(2)]
    assert first[2] == 1
    assert_allclose(others, [first, first])
