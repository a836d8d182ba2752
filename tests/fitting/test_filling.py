"""Means that are found ahead of the survey, from the columns in which the footers show nulls."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.runtime.runner import wrapping_passes
from tests.tables import estimates, write

N = 4000
FEATURES = list("abcde")


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(10 + random.standard_normal((N, 5)), columns=FEATURES)
    rows["y"], rows["w"] = rows.sum(axis=1) + random.standard_normal(N), random.integers(0, 4, N)
    # The gaps, the weights and the dropped rows all move the mean of `a`.
    rows.loc[rows["a"] > 11.5, "y"] = np.nan
    rows["w"] += 3 * (rows["a"] < 9)
    rows["a"] = rows["a"].mask(rows.index % 7 == 0)
    return rows


def fitted(table, folder, missing):
    """The model, and the purpose of each pass."""
    write(folder, table[: N // 2], table[N // 2 :])
    purposes = []

    def noting(inner, this):
        purposes.append(this.purpose)
        return inner(this)

    with wrapping_passes(noting):
        model = dl.LinearRegression(features=FEATURES, missing=missing).fit(folder, "y", "w")
    return model, purposes


def by_hand(rows, missing):
    rows = rows[rows["y"].notna() & (rows["w"] > 0)]
    X = rows[FEATURES].copy()
    for name in X.columns[X.isna().any()]:
        is_gap = X[name].isna()
        X[name] = X[name].fillna(np.average(X[name][~is_gap], weights=rows["w"][~is_gap]))
        if missing == "indicate":
            X[f"isnull({name})"] = 1.0 * is_gap
    counts = rows[FEATURES].isna().sum()
    return sm.WLS(rows["y"], sm.add_constant(X), rows["w"]).fit(), counts[counts > 0].to_dict()


@pytest.mark.parametrize("missing", ["fill", "indicate"])
@pytest.mark.parametrize("has_nan", [False, True])
def test_the_fit_is_that_of_the_filled_table(rows, tmp_path, missing, has_nan):
    rows["c"] = rows["c"].mask(has_nan & (rows.index % 11 == 0))
    # The footers count nulls, but not NaN.
    table = pa.Table.from_pandas(rows).set_column(2, "c", pa.array(rows["c"].to_numpy()))

    model, purposes = fitted(table, tmp_path, missing)

    expected, counts = by_hand(rows, missing)
    assert_allclose(estimates(model), expected.params, rtol=1e-9)
    assert_allclose(model.summary().table["std_error"], expected.bse, rtol=1e-9)
    assert model.model_.fit.n_filled == counts
    again = ["surveying with means filled in"] * has_nan
    assert purposes == ["finding the means to fill in", "surveying", *again]
    assert model.n_passes_ == len(purposes)


def test_with_gaps_in_most_columns_the_survey_finds_the_means(rows, tmp_path):
    rows.loc[::5, FEATURES] = np.nan

    model, purposes = fitted(pa.Table.from_pandas(rows), tmp_path, "fill")

    assert_allclose(estimates(model), by_hand(rows, "fill")[0].params, rtol=1e-9)
    assert purposes == ["surveying", "surveying with means filled in"]


@pytest.mark.parametrize("missing", ["fill", "indicate"])
def test_each_fold_and_each_group_fills_in_its_own_means(rows, tmp_path, missing):
    rows = rows.assign(g=rows.index % 3).dropna(subset="y")
    estimator = dl.LinearRegression(features=FEATURES, missing=missing)
    both = write(tmp_path, rows), rows

    stored, held = (dl.cross_validate(estimator, each, "y", "w").metrics for each in both)
    pd.testing.assert_frame_equal(stored, held, rtol=1e-9)
    by_group = dl.fit_by(estimator, both[0], "y", "w", by="g")
    assert_allclose(estimates(by_group[1]), by_hand(rows[rows["g"] == 1], missing)[0].params, 1e-9)
