"""Every family and link against numerical derivatives."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dlinear.stats.families import Bernoulli, Multinomial
from dlinear.stats.families.distributions import family_named
from dlinear.stats.families.exponential import FAMILIES
from dlinear.stats.summaries.derivatives import Derivatives
from tests.summaries import random_block

EXPONENTIAL = [
    family_named(name, link)
    for name, kind in FAMILIES.items()
    if kind.__module__.startswith("dlinear.")
    for link in kind.suitable_links
]


def assert_derivatives(family, block, point, step=1e-5):
    def at(flat):
        coefficients = flat.reshape(family.n_predictors, -1).T
        return Derivatives.of(block, family, coefficients, with_hessian=True)

    pairs = [(at(point + move), at(point - move)) for move in step * np.eye(len(point))]
    slopes = [(up.loss - down.loss) / (2 * step) for up, down in pairs]
    bends = [(up.gradient - down.gradient).T.ravel() / (2 * step) for up, down in pairs]
    assert_allclose(at(point).gradient.T.ravel(), slopes, atol=1e-7)
    assert_allclose(at(point).hessian.assemble(family), bends, atol=1e-7)


@pytest.mark.parametrize("family", [Bernoulli(0), Bernoulli(1), Multinomial(3)], ids=repr)
def test_derivatives_of_classes(family):
    k = family.n_predictors
    block = random_block(50, 2, (3, 2), n_classes=max(k, 2))
    assert_derivatives(family, block, np.random.default_rng(0).standard_normal(8 * k))


@pytest.mark.parametrize("family", EXPONENTIAL, ids=repr)
def test_derivatives_of_exponential_families(family):
    random, typical = np.random.default_rng(0), 0.5 if family.name == "binomial" else 2.0
    block = random_block(50, 2, (3, 2), offset=random.uniform(0, 0.01, 50))
    block = replace(block, target=typical * random.uniform(0.3, 1.9, 50))
    point = np.append(family.link.predictor(np.array(typical)), random.normal(0, 0.005, 7))
    assert_derivatives(family, block, point, step=2e-6)


@pytest.mark.parametrize("family", EXPONENTIAL, ids=repr)
def test_information_is_the_curvature_where_the_target_is_its_mean(family):
    mean = np.linspace(0.1, 0.9, 9)
    predictor = family.link.predictor(mean)[:, None]
    loss, residual = family.loss_and_residual(mean, predictor)
    assert_allclose(np.append(loss, residual), 0, atol=1e-12)
    curvature, *_ = family.curvature(mean, predictor, residual)
    assert_allclose(curvature, family.information(predictor), rtol=1e-10)


@pytest.mark.parametrize("family", [Bernoulli(1), Multinomial(2)], ids=repr)
def test_extreme_predictors_neither_overflow_nor_lose_small_residuals(family):
    log_odds = np.array([1e5, -1e5, 40.0])
    predictor = np.column_stack([0 * log_odds, log_odds])[:, -family.n_predictors :]
    with np.errstate(over="raise", invalid="raise"):
        loss, residual = family.loss_and_residual(np.ones(3, dtype=int), predictor)
    assert_allclose(loss, [0, 1e5, 0], atol=1e-17)
    assert_allclose(residual[:, -1], [0, -1, -np.exp(-40)])
