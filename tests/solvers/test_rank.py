"""Terms that have no unique estimate, or no finite one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from dlinear.solvers.newton import newton
from dlinear.solvers.objective import Limits, drive
from dlinear.solvers.rank import (
    Factoring,
    least_penalised,
    null_space,
    spanned_by_earlier,
    square_root,
    unexplained,
)
from dlinear.solvers.separation import separated_directions
from dlinear.stats.summaries.inference import Overlap
from tests.solvers.problems import Logistic, Table

A, B, C, NOISE = np.random.default_rng(0).standard_normal((4, 200))
LEVEL = np.arange(200) % 4
DEPENDENT = np.column_stack([A, B, A - 2 * B, C, 0 * C])
GRAM = DEPENDENT.T @ DEPENDENT


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_the_rank_does_not_depend_on_units(unit):
    table = Table(np.column_stack([A, unit * B, A + B, LEVEL == 2, C]), NOISE, [LEVEL])
    factor = Factoring(table.xx, table.coordinates).from_gram()
    assert (len(factor.kept), factor.null.shape[1]) == (7, 3)
    assert_allclose(table.X @ factor.null / np.abs(table.X @ abs(factor.null)).max(), 0, atol=1e-9)
    assert not table.coordinates.involved(factor.null[:, None])[5].any()
    spanning = np.column_stack([A, B, C, np.eye(4)[LEVEL]])
    expected = spanning @ np.linalg.lstsq(spanning, NOISE)[0]
    assert_allclose(table.X @ factor.solve(table.X.T @ NOISE / 200), expected)


def test_the_inverse_root_gives_the_inverse():
    table = Table(np.column_stack([A, A + 0.01 * B]), NOISE)
    factor = Factoring(table.xx, table.coordinates).from_gram()
    assert_allclose(
        factor.inverse_root() @ factor.inverse_root().T, np.linalg.inv(table.xx), atol=1e-9
    )
    assert_allclose(factor.weakest, 1 - np.corrcoef(A, A + 0.01 * B)[0, 1] ** 2)


def test_a_singular_matrix_has_a_null_space_and_a_short_root():
    null, root = null_space(GRAM), square_root(GRAM)
    assert np.linalg.matrix_rank(null) == 2
    assert root.shape == (3, 5)
    assert_allclose(DEPENDENT @ null, 0, atol=1e-12)
    assert_allclose(root.T @ root, GRAM, atol=1e-10)


def test_a_column_is_spanned_only_by_those_before_it():
    assert spanned_by_earlier(GRAM, 1e-9).tolist() == [False, False, True, False, True]


def test_what_is_unexplained_is_the_share_of_the_residual():
    left = unexplained(GRAM, np.sqrt(GRAM.diagonal()), np.arange(3), np.array([3]))
    assert_allclose(left.item(), np.linalg.lstsq(DEPENDENT[:, :2], C)[1].item() / (C @ C))


def test_the_least_penalised_solution_is_that_of_the_pseudoinverse():
    scale, b = np.array([1, 10, 0.1, 1, 2]), np.arange(5.0)
    expected = np.linalg.pinv(DEPENDENT / scale) @ (DEPENDENT @ b) / scale
    assert_allclose(least_penalised(b, null_space(GRAM), scale), expected, atol=1e-10)


def at_the_limit(numbers, label):
    """Where Newton's method ends, and which columns are separated."""
    problem = Logistic(Table(np.column_stack(numbers), label.astype(np.int64)))
    objective, block = problem.objective, problem.table.block
    solution = drive(newton(objective, objective.null_model, Limits(1e-8, 100)), problem)
    coefficients = objective.coefficients(solution.point.position)
    overlap = Overlap.of(block, objective.family, coefficients, certain=1e-5)
    directions = objective.coordinates.unpack(separated_directions(objective, overlap, len(label)))
    return solution, objective.coordinates.involved(directions)[:, 0].tolist()


def test_classes_that_overlap_are_not_separated():
    solution, separated = at_the_limit([A, B], A + NOISE > 0)
    assert solution.converged
    assert separated == [False] * 3


def test_a_flag_of_one_class_is_separated_and_the_rest_is_fitted_without_its_rows():
    flag = LEVEL == 0
    solution, separated = at_the_limit([A, flag], flag | (A + NOISE > 0))
    assert solution.converged
    assert solution.n_iterations < 15
    assert separated == [False, False, True]
    peer = LogisticRegression(C=1e15, solver="newton-cholesky", tol=1e-12)
    peer.fit(A[~flag, None], (A + NOISE > 0)[~flag])
    assert_allclose(solution.point.position[1], peer.coef_.item(), rtol=1e-7)


def test_certain_rows_of_both_classes_do_not_separate():
    """B acts only on two rows that A already predicts with certainty, and harms one of them."""
    outliers = np.append(A[:-2], [60, -60])
    numbers = [outliers, np.arange(200) >= 198]
    assert at_the_limit(numbers, outliers + NOISE > 0)[1] == [False] * 3


def test_complete_separation_moves_every_term():
    solution, separated = at_the_limit([A, B], A + B > 0.3)
    assert not solution.converged
    assert separated == [True] * 3
