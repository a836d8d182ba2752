"""A pilot saves a pass where it can, and never costs accuracy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.fitting.surveying import survey
from tests.tables import estimates

N_ROWS = 60_000


@pytest.fixture(autouse=True)
def small_sample(sizes):
    sizes(sample_rows=8000, pilot_share=0.2, memory_piece_cells=30_000)


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    x, g = random.standard_normal(N_ROWS), random.integers(0, 3, N_ROWS)
    y = random.logistic(size=N_ROWS) < x + 0.3 * g - 2
    weight = random.integers(1, 4, N_ROWS)
    return pd.DataFrame({"x": 100 + x, "g": np.array(list("cab"))[g], "y": y, "w": weight})


def passes_of_an_exact_fit(rows, **options):
    model = dl.LogisticRegression(features=["x", "g"], **options).fit(rows, "y", "w")
    X = pd.get_dummies(rows[["x", "g"]], drop_first=True, dtype=float)
    X = sm.add_constant(X.fillna(np.average(X["x"].dropna(), weights=rows["w"][X["x"].notna()])))
    expected = sm.GLM(rows["y"], X, sm.families.Binomial(), freq_weights=rows["w"]).fit(tol=1e-6)
    assert_allclose(estimates(model), expected.params, rtol=1e-7)
    assert_allclose(model.summary().table["std_error"], expected.bse, rtol=1e-5)
    return model.n_passes_


def test_two_passes_are_enough(rows):
    assert passes_of_an_exact_fit(rows) == 2


@pytest.mark.parametrize("column", ["x", "g", "y"])
def test_sorted_rows_cost_at_most_a_pass(rows, column):
    assert passes_of_an_exact_fit(rows.sort_values(column)) <= 3


def test_a_pilot_of_sorted_classes_is_corrected_to_the_tables_shares(rows):
    rows = rows[rows["y"] | (rows.index % 3 == 0)].sort_values("y", ascending=False)
    rows = pd.concat([rows, *[rows[~rows["y"]]] * 4])
    estimator = dl.LogisticRegression(features=["x", "g"])
    design = survey(estimator._inputs(rows, "y", "w"), estimator._checked_options())

    sums = design.start.derivatives
    mean_residual = sums.gradient[0, 0] / sums.weight
    assert abs(mean_residual) < 0.01


def test_a_level_that_the_pilot_missed_costs_at_most_a_pass(rows):
    rows.loc[30_000:31_000, "g"] = "A first level"
    assert passes_of_an_exact_fit(rows) <= 3


def test_filled_gaps_cost_one_pass(rows):
    rows.loc[::50, "x"] = np.nan
    assert passes_of_an_exact_fit(rows, missing="fill") == 3


def test_a_survey_that_is_repeated_for_gaps_starts_from_the_first_ones_sample(rows, sizes):
    sizes(pilot_share=0)
    rows.loc[::50, "x"] = np.nan
    assert passes_of_an_exact_fit(rows, missing="fill") == 3
    assert passes_of_an_exact_fit(rows.sort_values("y"), missing="fill") == 3


def test_a_rare_class_that_comes_last_is_sampled_well(rows, sizes):
    sizes(memory_piece_cells=12_000, max_batch_rows=1000, min_batch_rows=1000)
    rows = rows[~rows["y"] | (rows.index % 5 == 0)].sort_values("y")
    estimator = dl.LogisticRegression(features=["x", "g"])
    found = survey(estimator._inputs(rows, "y", None), estimator._checked_options()).survey
    assert found.sample.n_rows < 1.2 * 8000
    assert found.sample.rows.target.sum() > rows["y"].sum() / 2


def test_a_class_that_the_pilot_missed_is_fitted(rows, sizes):
    rows["y"] = rows["y"].astype(int).mask(rows.index.to_series().between(30_000, 31_000), -1)
    model = dl.LogisticRegression(features=["x", "g"])
    piloted = model.fit(rows, "y").coef_
    sizes(pilot_share=0)
    assert_allclose(piloted, model.fit(rows, "y").coef_, atol=1e-8)


@pytest.mark.parametrize("options", [{"alpha": 0.01, "l1_ratio": 0.5}, {"prevalence": 0.01}])
def test_a_pilot_changes_no_other_fit(rows, sizes, options):
    model = dl.LogisticRegression(features=["x", "g"], **options)
    piloted, n_passes = estimates(model.fit(rows, "y")), model.n_passes_
    sizes(pilot_share=0)
    assert_allclose(piloted, estimates(model.fit(rows, "y")), rtol=1e-7)
    assert (n_passes, model.n_passes_) == (2, 3)


def test_rows_that_repeat_take_one_pass(rows):
    assert passes_of_an_exact_fit(rows.round({"x": 1})) == 1


def test_rows_that_repeat_only_at_the_ends(rows):
    rows["x"] = rows["x"].round(1).mask(rows.index.to_series().between(20_000, 40_000), rows["x"])
    assert passes_of_an_exact_fit(rows) <= 4


def test_robust_errors_count_each_repeated_row(rows):
    rows = rows.round({"x": 1})
    model = dl.LogisticRegression(features=["x"], cov_type="HC0").fit(rows, "y")
    expected = sm.Logit(rows["y"], sm.add_constant(rows["x"])).fit(cov_type="HC0", disp=0)
    assert_allclose(model.summary().table["std_error"], expected.bse, rtol=1e-7)


def test_folds_of_sorted_classes_give_the_same_metrics_with_a_pilot(rows, sizes):
    rows, estimator = rows.sort_values("y"), dl.LogisticRegression(features=["x", "g"])
    piloted = dl.cross_validate(estimator, rows, "y", cv=3).metrics
    sizes(pilot_share=0)
    plain = dl.cross_validate(estimator, rows, "y", cv=3).metrics
    pd.testing.assert_frame_equal(piloted, plain, rtol=1e-6)
