"""Least squares from cross-products: directly, by QR, along a path, and with factors eliminated."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import block_diag
from sklearn.linear_model import ElasticNet

from dlinear.solvers.curvature import Elimination
from dlinear.solvers.least_squares import NormalEquations, Ridge
from dlinear.solvers.path import penalised_path
from dlinear.solvers.penalties import Quadratic, TotalPenalty
from dlinear.solvers.projection import Projection
from dlinear.stats.effects.effect_sums import Pairs
from dlinear.stats.summaries.qr import QRFactor
from tests.solvers.problems import Table, random_table


def closed_form(table, matrix):
    """On the centred columns, with the target centred too."""
    y = table.y - np.average(table.y, weights=table.weight)
    return np.linalg.solve(table.xx + matrix, table.X.T @ (table.weight * y) / table.weight.sum())


def refined(table, ridge):
    shift, solution = table.coordinates.shift, ridge.solution.coefficients
    unshifted = table.block.shifted_to(0 * shift)
    return ridge.refined(
        QRFactor.of(unshifted, shift=shift, mixing=ridge.mixing, solution=solution)
    )


@pytest.mark.parametrize("by_qr", [False, True])
@pytest.mark.parametrize("form", ["diagonal", "dense"])
def test_a_quadratic_penalty_has_the_closed_form(form, by_qr):
    table, differences = random_table(n_levels=[3]), np.diff(np.eye(4), 2, axis=0)
    matrix = block_diag(0, differences.T @ differences, 0.1 * np.eye(3))
    given = matrix if form == "dense" else matrix.diagonal()
    equations = NormalEquations(table.gram, table.coordinates)
    ridge = Ridge(equations, TotalPenalty.of(Quadratic(given), 8))
    found = refined(table, ridge) if by_qr else ridge.solution
    b = closed_form(table, given if form == "dense" else np.diag(given))
    residual = table.y - table.X @ b - np.average(table.y, weights=table.weight)
    assert ridge.is_accurate
    assert_allclose(found.coefficients[1:], b[1:])
    assert_allclose(found.mean_square, np.average(residual**2, weights=table.weight))


def test_qr_recovers_the_digits_that_the_normal_equations_lose():
    powers = np.arange(21.0)[:, None] ** np.arange(1, 8)
    table = Table(powers, 1 + powers.sum(axis=1))
    ridge = Ridge(NormalEquations(table.gram, table.coordinates), TotalPenalty(8))
    assert not ridge.is_accurate
    assert np.abs(ridge.solution.coefficients - 1).max() > 1e-6
    assert_allclose(refined(table, ridge).coefficients, 1, atol=1e-7)


@pytest.mark.parametrize("n_levels", [3, 320], ids=["dense", "bordered"])
def test_the_ridge_path_has_the_closed_form(n_levels):
    table, alphas = random_table(700, n_levels=[n_levels]), [10, 0.1, 1e-4]
    equations, none = NormalEquations(table.gram, table.coordinates), TotalPenalty(5 + n_levels)
    for alpha, b in zip(alphas, penalised_path(equations, none, table.net(1), alphas), strict=True):
        matrix = alpha * np.diag(np.arange(len(b)) > 0)
        assert_allclose(b, closed_form(table, matrix), atol=1e-9)


@pytest.mark.parametrize("l1_ratio", [0.3, 1])
def test_the_elastic_net_path_is_that_of_coordinate_descent(l1_ratio):
    table, alphas = random_table(n_numeric=8), [5, 0.2, 0.01]
    equations = NormalEquations(table.gram, table.coordinates)
    path = penalised_path(equations, TotalPenalty(9), table.net(1, l1_ratio), alphas)
    for alpha, b in zip(alphas, path, strict=True):
        peer = ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**5)
        assert_allclose(b[1:], peer.fit(table.X[:, 1:], table.y, table.weight).coef_, atol=1e-10)


def eliminated(table, coordinates, ridge):
    products = table.block.cross_products(table.weight).divided(table.weight.sum())
    return Elimination(coordinates, products, ridge)


def test_elimination_solves_with_the_whole_matrix():
    table, random = random_table(n_levels=[3, 40]), np.random.default_rng(0)
    coordinates = table.coordinates.without(np.isin(np.arange(48), [5, 8]))
    ridge, gradient = random.random(46) * (np.arange(46) > 20), random.standard_normal(46)
    expected = np.linalg.solve(coordinates.pack_matrix(table.xx) + np.diag(ridge), gradient)
    assert_allclose(eliminated(table, coordinates, ridge)(gradient), expected)


def test_elimination_finds_what_the_levels_span():
    table = random_table(n_levels=[3, 40])
    elimination = eliminated(table, table.coordinates, np.zeros(48))
    left_out, null = elimination.dependence()
    assert not elimination.is_usable
    assert left_out.sum() == np.linalg.matrix_rank(null) == 2
    assert_allclose(table.X @ null, 0, atol=1e-12)


def random_effects(*sizes):
    random = np.random.default_rng(0)
    return [random.permutation(np.arange(900) % size) for size in sizes]


@pytest.mark.parametrize(
    "codes",
    [
        random_effects(30),
        random_effects(5, 60),
        random_effects(40, 150, 7),
        [np.arange(900) // 6, (np.arange(900) + 3) // 6],
        [np.arange(900) // 10, np.arange(900) // 100],
    ],
    ids=["one", "two", "three", "a chain", "nested"],
)
def test_projection_is_least_squares_on_the_indicators(codes):
    random, codes = np.random.default_rng(0), [each.astype(np.int32) for each in codes]
    weight, values = 0.5 + random.random(900), random.standard_normal((900, 2))
    totals = [np.bincount(each, weight) for each in codes]
    pairs = {}
    for f, g in combinations(range(len(codes)), 2):
        shape = len(totals[f]), len(totals[g])
        rows, columns = (np.arange(size, dtype=np.int32) for size in shape)
        table = Pairs.of(codes[f], codes[g], weight, shape)
        pairs[f, g] = Pairs.summed([table], [rows], [columns], shape)
    Z = sparse.hstack([sparse.coo_array((np.ones(900), (range(900), c))) for c in codes]).toarray()
    found = Projection(totals, pairs)(Z.T * weight @ values, weight @ values**2)
    root = np.sqrt(weight)[:, None]
    expected = Z @ np.linalg.lstsq(root * Z, root * values)[0]
    assert found.converged
    assert_allclose(Z @ found.effects, expected, atol=1e-8)
    assert_allclose(found.explained, values.T * weight @ expected)
