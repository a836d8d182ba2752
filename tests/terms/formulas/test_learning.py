"""The summaries that terms learn from."""

from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dlinear.stats.summaries.distribution import Moments, Quantiles
from dlinear.terms.bases import Polynomial

SHARES = np.linspace(0, 1, 41)


def test_quantiles_are_numpys_up_to_100_000_distinct_values():
    x = np.random.default_rng(0).permutation(np.append(np.arange(100_000.0) ** 2, np.zeros(9999)))
    merged = reduce(Quantiles.merge, map(Quantiles.of, np.split(x, [1, 500, 60_000])))
    assert_allclose(merged.at(SHARES), np.quantile(x, SHARES), rtol=1e-14)


@pytest.mark.parametrize("order", [np.sort, np.array])
def test_beyond_that_their_ranks_are_within_a_thousandth(order):
    x = order(np.random.default_rng(0).standard_cauchy(1_000_000))
    merged = reduce(Quantiles.merge, map(Quantiles.of, np.split(x, 20)))
    assert len(merged.values) <= 100_000
    assert (merged.low, merged.high) == (x.min(), x.max())
    assert_allclose(np.searchsorted(np.sort(x), merged.at(SHARES)) / len(x), SHARES, atol=1e-3)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_merged_moments_give_orthonormal_polynomials(offset):
    x = offset + 1000 * np.sort(np.random.default_rng(0).gamma(2, size=5000))
    merged = reduce(
        Moments.merge, (Moments.of(part, 10) for part in np.split(x, [1, 4, 900, 4990]))
    )
    basis = Polynomial(merged.n_rows, *map(tuple, merged.recurrence()))
    columns = np.array([np.full(5000, 5000**-0.5), *basis.columns(x)])
    assert_allclose(columns @ columns.T, np.eye(11), atol=1e-8)
