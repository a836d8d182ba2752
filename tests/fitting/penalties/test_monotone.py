"""`increasing` and `decreasing`, against isotonic regression and a general optimiser."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline
from scipy.optimize import LinearConstraint, minimize
from scipy.special import expit
from sklearn.isotonic import isotonic_regression
from sklearn.linear_model import Lasso

import dlinear as dl
from dlinear.errors import DataError, FitWarning, OptionError, PredictionWarning
from tests.fitting.penalties.tables import ESTIMATORS, drawn, fitted
from tests.tables import estimates

ROWS = drawn(3000)
EDGES = [0.5, 1, 2, 3, 4, 5]
BINS = f"cut(x, {EDGES})"
# By target: the mean as a function of the predictor, and that function's integral.
MEANS = {
    "y": (lambda eta: eta, lambda eta: eta**2 / 2),
    "label": (expit, lambda eta: np.logaddexp(0, eta)),
    "count": (np.exp, np.exp),
}


@pytest.fixture(params=["in memory", "streamed"], autouse=True)
def route(request):
    if request.param == "streamed":
        request.getfixturevalue("streaming")


def means_of(model, rows):
    return model.predict_proba(rows)[:, 1] if model.model_.classes else model.predict(rows)


def by_slsqp(target, X, constraints, penalty=0.0):
    """The means at the optimum under constraints @ b >= 0."""
    (mean, cumulant), y = MEANS[target], ROWS[target].to_numpy()

    def objective(b):
        eta, pull = X @ b, np.dot(penalty, b)
        return np.mean(cumulant(eta) - y * eta) + b @ pull / 2, X.T @ (mean(eta) - y) / len(
            y
        ) + pull

    limits, options = LinearConstraint(constraints, 0), {"ftol": 1e-15, "maxiter": 500}
    start = np.zeros(X.shape[1])
    found = minimize(
        objective, start, jac=True, method="SLSQP", constraints=limits, options=options
    )
    return mean(X @ found.x)


@pytest.mark.parametrize("function", ["increasing", "decreasing"])
@pytest.mark.parametrize("target", ESTIMATORS)
def test_the_bins_of_one_column_are_its_isotonic_regression(target, function):
    by_bin = ROWS.groupby(np.searchsorted(EDGES, ROWS.x))[target].agg(["mean", "size"])
    rises = function == "increasing"
    expected = isotonic_regression(by_bin["mean"], sample_weight=by_bin["size"], increasing=rises)
    model = fitted(target, f"{function}({BINS})", ROWS)
    found = means_of(model, pd.DataFrame({"x": [*EDGES, 6]}))
    assert_allclose(found, expected, atol=1e-7)
    assert len(np.unique(found)) == len(np.unique(expected)) < 7


@pytest.mark.parametrize("target", ESTIMATORS)
def test_bins_and_numbers_together_match_a_general_optimiser(target):
    rows = ROWS.assign(v=ROWS.z**3)
    model = fitted(target, f"decreasing({BINS}) + decreasing(z) + increasing(v)", rows)
    X = np.column_stack([np.eye(7)[np.searchsorted(EDGES, ROWS.x)], ROWS.z, ROWS.z**3])
    constraints = np.vstack([-np.diff(np.eye(9)[:7], axis=0), np.eye(9)[7:] * [[-1], [1]]])
    assert_allclose(means_of(model, rows), by_slsqp(target, X, constraints), rtol=1e-5, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("target", ESTIMATORS)
def test_a_smooth_matches_it_too_and_never_rises(target):
    model = fitted(target, "decreasing(s(x, k=7)) + z", ROWS)
    knots = np.quantile(ROWS.x, np.linspace(0, 1, 7))
    basis, grid = CubicSpline(knots, np.eye(7), bc_type="natural"), np.linspace(*knots[::6], 601)
    bends = np.pad(basis(grid, 2), ((0, 0), (0, 1)))
    roughness = np.trapezoid(bends[:, :, None] * bends[:, None], grid, axis=0)
    penalty = model.summary().penalties["strength"].item() * roughness / len(ROWS)
    X, slopes = np.column_stack([basis(ROWS.x), ROWS.z]), np.pad(basis(grid, 1), ((0, 0), (0, 1)))
    assert_allclose(means_of(model, ROWS), by_slsqp(target, X, -slopes, penalty), 1e-3, 1e-3)
    effect = model.curve("x", at=np.linspace(-1, 7, 5001))["effect"]
    assert effect.diff().max() < 1e-12


@pytest.mark.parametrize("target", ESTIMATORS)
def test_a_constraint_that_does_not_bind_changes_nothing(target):
    free, held = (fitted(target, f"{term} + x", ROWS) for term in ("s(z)", "increasing(s(z))"))
    assert_allclose(held.curve("z")[["effect", "std_error"]], free.curve("z").iloc[:, :2], 1e-4)
    assert not held.summary().flagged


@pytest.mark.parametrize("cov_type", ["auto", "HC3"])
@pytest.mark.parametrize("target", ESTIMATORS)
def test_a_number_at_its_bound_is_flagged_and_as_if_left_out(target, cov_type):
    held, without = (
        fitted(target, terms, ROWS, cov_type=cov_type) for terms in ("x + decreasing(z)", "x")
    )
    table = held.summary().table
    assert_allclose(table[:2], without.summary().table, rtol=1e-4, atol=1e-12)
    assert table["estimate"]["z"] == 0
    assert table.loc["z"][1:].isna().all()
    assert held.summary().flagged == {"z": "bound"}
    assert np.isnan(held.summary().tests["p_value"]["decreasing(z)"])
    assert held.summary().statistics["df_resid"] == pytest.approx(len(ROWS) - 2)
    assert "The constraint binds in 'decreasing(z)'" in str(held.summary())
    assert_allclose(held.margins(ROWS).loc["x"], without.margins(ROWS).loc["x"], 1e-4, 1e-12)


def test_the_bin_of_missing_values_is_free():
    rows = ROWS.assign(z=ROWS.z.mask(ROWS.y < -2))
    model = fitted("y", "increasing(qcut(z, 4))", rows, missing="indicate")
    assert model.predict(pd.DataFrame({"z": [np.nan]})) == pytest.approx(ROWS.y[ROWS.y < -2].mean())


def test_a_bin_without_positives_is_merged_if_inner_and_separated_if_at_the_end():
    inner = ROWS.assign(label=ROWS.label * ~ROWS.z.between(0, 0.2))
    model = fitted("label", "increasing(cut(z, [0, 0.2]))", inner)
    assert_allclose(
        means_of(model, inner[inner.z <= 0.2]), inner.label[inner.z <= 0.2].mean(), 1e-7
    )
    end = ROWS.assign(label=ROWS.label * (ROWS.z < 1.5))
    with pytest.warns(FitWarning, match="separate the classes"):
        model = fitted("label", "decreasing(cut(z, [0, 1.5]))", end)
    assert_allclose(means_of(model, end[end.z < 1.5]), end.label[end.z < 1.5].mean(), 1e-6)


def test_numbers_go_with_the_lasso_and_bins_with_a_ridge_search():
    rows, options = ROWS.assign(v=ROWS.z**3), {"alpha": 0.02, "standardize": False}
    model = fitted(
        "y", "increasing(x) + increasing(z) + increasing(v)", rows, l1_ratio=1, **options
    )
    peer = Lasso(0.02, positive=True, tol=1e-12).fit(rows[["x", "z", "v"]], rows.y)
    assert_allclose(model.coef_, peer.coef_, atol=1e-9)
    for target, estimator in {"y": dl.LinearRegressionCV, "label": dl.LogisticRegressionCV}.items():
        search = estimator(formula=f"{target} ~ decreasing({BINS})", alphas=[0.1, 0.001]).fit(rows)
        plain = fitted(target, f"decreasing({BINS})", rows, alpha=search.alpha_)
        assert_allclose(estimates(search), estimates(plain), atol=1e-7)
        assert np.diff(search.coef_).max() == 0


def test_a_dot_leaves_the_column_to_its_constraint():
    assert fitted("y", ". + decreasing(z)", ROWS[["x", "z", "y"]]).terms_ == ["x", "z"]


@pytest.mark.parametrize("target", ["y", "label"])
def test_a_term_that_others_can_undo_is_refused(target):
    with pytest.raises(DataError, match=r"'decreasing\(z\)' is linearly dependent"):
        fitted(target, "decreasing(z) + v", ROWS.assign(v=2 * ROWS.z))


def test_a_test_for_a_special_value_may_stand_beside_it():
    rows = ROWS.assign(z=ROWS.z.round())
    assert fitted("y", "increasing(z) + I(z == 0)", rows).terms_ == ["z", "I(z == 0)"]


@pytest.mark.parametrize("target", ["y", "label"])
def test_what_a_bound_term_may_not_explain_is_left_to_a_random_effect(target):
    random = np.random.default_rng(0)
    rows = drawn(3000, n_groups=100)
    rows["v"] = random.standard_normal(100)[rows.g]
    rows["y"] = random.standard_normal(3000) - rows.v
    rows["label"] = rows.y > 0
    bound, without = (
        fitted(target, terms, rows).summary().penalties["std_dev"].item()
        for terms in ("increasing(v) + (1 | g)", "(1 | g)")
    )
    assert bound == pytest.approx(without, rel=0.01)  # one level in a hundred counts as spent


@pytest.mark.parametrize("options", [{"alpha": 0.001}, {"unseen": "reference"}])
def test_a_bin_without_rows_has_no_estimate(options):
    model = fitted("y", "increasing(cut(z, [-1, 0, 1]))", ROWS[~ROWS.z.between(0, 1)], **options)
    with pytest.warns(PredictionWarning, match="not met in training"):
        predicted = model.predict(pd.DataFrame({"z": [-2, -0.5, 0.5, 2]}))
    assert np.isnan(predicted).tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("increasing(f)", {}, r"takes a number, an s\(\), a cut\(\) or a qcut"),
        ("increasing(ns(x, df=3))", {}, "takes a number"),
        ("increasing(x):f", {}, "only be added, on its own"),
        ("increasing(x) + x:f", {}, "cannot go with x:f"),
        ("increasing(x) + decreasing(x)", {}, r"cannot go with decreasing\(x\)"),
        ("increasing(s(x)) + log(x)", {}, r"cannot go with log\(x\)"),
        ("increasing(x) | g", {}, "cannot go with absorbed effects"),
        ("increasing(x)", {"solver": "lbfgs"}, "cannot go with solver='lbfgs'"),
        (f"increasing({BINS})", {"alpha": 1, "l1_ratio": 1}, "cannot go with an L1 penalty"),
    ],
)
def test_refusals(terms, options, message):
    with pytest.raises(OptionError, match=message):
        fitted("y", terms, ROWS, **options)
