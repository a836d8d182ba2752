"""Sums of penalties, against their formulas and numerical derivatives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

from dlinear.solvers.penalties import Kink, Penalty, Quadratic, TotalPenalty, elastic_net

DIFFERENCES = np.diff(np.eye(3), axis=0)
PENALTIES = {
    "ridge": elastic_net(0, np.array([0.0, 1, 2])),
    "lasso": elastic_net(1, np.array([0.0, 1, 2])),
    "differences": Quadratic(DIFFERENCES.T @ DIFFERENCES),
    "definite": Quadratic(DIFFERENCES.T @ DIFFERENCES + np.eye(3)),
    "positive": Quadratic(np.zeros(3), Kink(np.inf, 0.0)),
}


class Quartic(Penalty):
    def value(self, b):
        return np.sum(b**4)

    def gradient(self, b):
        return 4 * b**3

    def hessian(self, b):
        return 12 * b**2


def test_penalties_are_placed_scaled_and_added():
    differences = TotalPenalty.of(PENALTIES["differences"], 3).moved(np.array([-1, 3, 0]), 4)
    net = TotalPenalty.of(elastic_net(0.25, np.arange(4.0)), 4)
    total, b = differences + net * 2 + TotalPenalty.of(Quartic(), 4) * 3, np.array([1, -2, 0.5, 3])

    def smooth(b):
        scaled = np.arange(4) * b
        return (b[3] ** 2 + (b[0] - b[3]) ** 2) / 2 + 0.75 * scaled @ scaled + 3 * np.sum(b**4)

    assert total.value(b) == pytest.approx(smooth(b) + 0.5 * np.abs(np.arange(4) * b).sum())
    assert_allclose(total.gradient(b), approx_fprime(b, smooth), rtol=1e-5)
    assert_allclose(total.hessian(b), approx_fprime(b, total.gradient), rtol=1e-5)
    assert_allclose(total.diagonal, total.hessian().diagonal())
    assert not total.is_quadratic
    assert not total * 0


def test_each_predictor_bears_the_penalty_on_its_free_coefficients():
    free = np.array([[False, True], [True, True], [True, False]])
    total = TotalPenalty.of(PENALTIES["differences"], 3).packed(free)
    by_predictor = np.array([[0, 1, 3], [7, 2, 0]])
    assert total.value(np.array([1.0, 3, 7, 2])) == np.sum(np.diff(by_predictor) ** 2) / 2


@pytest.mark.parametrize(
    ("name", "shrunk", "kinds"),
    [
        ("ridge", [0, 1, 1], {"smooth", "ridge", "diagonal"}),
        ("lasso", [0, 1, 1], {"lasso", "diagonal"}),
        ("differences", [0, 0, 0], {"smooth", "ridge"}),
        ("definite", [1, 1, 1], {"smooth", "ridge"}),
        ("positive", [0, 0, 0], {"diagonal"}),
    ],
)
def test_what_a_fit_asks_follows_from_the_derivatives(name, shrunk, kinds):
    total = TotalPenalty.of(PENALTIES[name], 3)
    assert total.shrunk.tolist() == shrunk
    asked = ("smooth", "ridge", "lasso", "diagonal")
    assert {kind for kind in asked if getattr(total, f"is_{kind}")} == kinds


def test_the_proximal_step_of_the_lasso_is_soft_thresholding():
    total, b = TotalPenalty.of(PENALTIES["lasso"], 3), np.array([0.5, -3, 1.5])
    assert_allclose(b + total.proximal_step(np.eye(3), np.zeros(3), b), [0.5, -2, 0], rtol=1e-7)


def test_a_forbidden_sign_costs_infinitely_much():
    total = TotalPenalty.of(PENALTIES["positive"], 3)
    assert (total.value(np.array([0.0, 1, 2])), total.value(np.array([0.0, -1, 2]))) == (0, np.inf)
