"""Penalties that are defined here, and that the package knows nothing of."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.sparse.linalg import spsolve
from scipy.special import expit

import dlinear as dl
from dlinear.errors import DataError, FitWarning, OptionError
from dlinear.solvers.penalties import Kink, Penalty, Quadratic
from dlinear.terms.variables import Categorical, Numeric
from tests.tables import cut, estimates, write


@dataclass(frozen=True)
class Smooth(Categorical):
    """Ordered levels whose second differences are penalised, as in Whittaker's smoother."""

    kind = "smooth"

    strength: float = 0.5

    def penalty(self):
        return Quadratic(self.strength * roughness(len(self.levels)))


@dataclass(frozen=True)
class Shrunk(Categorical):
    """A ridge on one factor, which is a random effect of a known variance."""

    kind = "shrunk"

    strength: float = 0.05

    def penalty(self):
        return Quadratic(np.full(len(self.levels), self.strength))


class Rising(Numeric):
    """A step at each whole number up to 7, none of which goes down."""

    kind = "rising"

    def columns(self, x):
        return [1.0 * (x >= edge) for edge in range(1, 8)]

    def penalty(self):
        return Quadratic(np.zeros(self.width), Kink(below=np.inf, above=0.0))


class LogCosh(Penalty):
    """Smooth but not quadratic: like a ridge near zero, and like the lasso far from it."""

    def value(self, b):
        return 0.01 * np.log(np.cosh(5 * b)).sum()

    def gradient(self, b):
        return 0.05 * np.tanh(5 * b)

    def hessian(self, b):
        return 0.25 / np.cosh(5 * b) ** 2


class Robust(Categorical):
    kind = "robust"

    def penalty(self):
        return LogCosh()


def roughness(n_levels):
    differences = np.diff(np.eye(n_levels), 2, axis=0)
    return differences.T @ differences


def make_rows(n_rows=4000):
    random = np.random.default_rng(0)
    age, x, g = random.integers(8, size=n_rows), random.standard_normal(n_rows), ["p", "q", "r"]
    rows = pd.DataFrame({"age": age, "x": 100 + 20 * x, "g": random.choice(g, n_rows)})
    signal = np.sin(age) + 0.2 * age + 0.5 * x + 0.4 * (rows.g == "q") - 1
    return rows.assign(
        y=signal + random.standard_normal(n_rows),
        label=(random.random(n_rows) < expit(signal)).astype(int),
        count=random.poisson(np.exp(signal)),
    )


ROWS = make_rows()
AGES, G = np.eye(8)[ROWS.age], pd.get_dummies(ROWS.g).to_numpy(float)
STEPS = ROWS.age.to_numpy()[:, None] >= np.arange(1, 8)
# By target: the estimator, the mean as a function of the predictor, and that function's integral.
MODELS = {
    "y": (dl.LinearRegression, lambda eta: eta, lambda eta: eta**2 / 2),
    "label": (dl.LogisticRegression, expit, lambda eta: np.logaddexp(0, eta)),
    "count": (dl.GLM, np.exp, np.exp),
}


@pytest.fixture(params=["in memory", "streamed"])
def data(request, tmp_path):
    if request.param == "in memory":
        return ROWS
    request.getfixturevalue("streaming")
    return write(tmp_path / "rows", *cut(ROWS, [900, 2500]))


def fitted(target, terms, data=ROWS, **options):
    return MODELS[target][0](formula=f"{target} ~ {terms}", **options).fit(data)


def by_scipy(target, own, penalty, lowest=None, rows=ROWS):
    """The optimum on [1, own, x, g[q], g[r]]. `penalty` gives a value and gradient on `own`."""
    _, mean, cumulant = MODELS[target]
    X = np.column_stack([np.ones(len(ROWS)), own, (ROWS.x - 100) / 20, G[:, 1:]])[rows.index]
    y = rows[target].to_numpy()

    def objective(b):
        value, gradient = penalty(b[1:-3])
        slope = X.T @ (mean(X @ b) - y) / len(y) + np.pad(gradient, (1, 3))
        return np.mean(cumulant(X @ b) - y * (X @ b)) + value, slope

    bounds = [(None, None), *[(lowest, None)] * own.shape[1], *[(None, None)] * 3]
    limits = {"ftol": 0, "gtol": 1e-11, "maxcor": 50}
    b = minimize(objective, np.zeros(X.shape[1]), jac=True, bounds=bounds, options=limits).x
    b[0], b[-3] = b[0] - 5 * b[-3], b[-3] / 20
    return b


def quadratic(matrix):
    return lambda b: (b @ matrix @ b / 2, matrix @ b)


def closed_form(X, matrix, y=ROWS.y):
    return np.linalg.solve(X.T @ X / len(X) + matrix, X.T @ y / len(X))


@pytest.mark.parametrize("solver", ["auto", "qr", "lbfgs"])
def test_least_squares_has_the_closed_form(data, solver):
    model = fitted("y", "smooth(age) + x + g", data, solver=solver)
    X = np.column_stack([np.ones(len(ROWS)), AGES[:, 1:], ROWS.x, G[:, 1:]])
    expected = closed_form(X, block_diag(0, 0.5 * roughness(8)[1:, 1:], 0, 0, 0))
    assert_allclose(estimates(model), expected, atol=1e-7)
    assert_allclose(model.score(ROWS), 1 - np.var(ROWS.y - X @ expected) / np.var(ROWS.y))
    assert_allclose(model.summary().statistics["r_squared"], model.score(ROWS))
    assert model.n_passes_ == 1 or solver != "auto"


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
@pytest.mark.parametrize("target", ["label", "count"])
def test_a_likelihood_reaches_the_penalised_optimum(data, target, solver):
    model = fitted(target, "smooth(age) + x + g", data, solver=solver)
    expected = by_scipy(target, AGES[:, 1:], quadratic(0.5 * roughness(8)[1:, 1:]))
    assert_allclose(estimates(model), expected, atol=2e-6)


@pytest.mark.parametrize("target", MODELS)
def test_a_shrunk_factor_keeps_every_level_and_the_others_their_references(data, target):
    model = fitted(target, "shrunk(age) + x + g", data)
    assert model.terms_[0] == "shrunk(age)[0]"
    assert model.terms_[-3:] == ["x", "g[q]", "g[r]"]
    assert_allclose(
        estimates(model), by_scipy(target, AGES, quadratic(0.05 * np.eye(8))), atol=2e-6
    )


@pytest.mark.parametrize("target", MODELS)
def test_a_sign_constraint_is_met_exactly(data, target):
    model = fitted(target, "rising(age) + x + g", data)
    expected = by_scipy(target, STEPS, quadratic(np.zeros((7, 7))), lowest=0)
    assert_allclose(estimates(model), expected, atol=2e-6)
    assert np.array_equal(estimates(model) == 0, expected == 0)
    assert (expected == 0).sum() > 1


@pytest.mark.parametrize("target", MODELS)
def test_a_penalty_need_not_be_quadratic(data, target):
    expected = by_scipy(target, AGES, lambda b: (LogCosh().value(b), LogCosh().gradient(b)))
    assert_allclose(estimates(fitted(target, "robust(age) + x + g", data)), expected, atol=2e-6)


def test_penalties_add_up_and_follow_a_variable_into_an_interaction():
    model = fitted("y", "smooth(age):g + x", alpha=0.01, standardize=False)
    X = np.column_stack([np.ones(len(ROWS)), *(AGES * level[:, None] for level in G.T), ROWS.x])
    matrix = block_diag(0, *[0.5 * roughness(8)] * 3, 0) + np.diag([0] + [0.01] * 25)
    assert_allclose(model.predict(ROWS), X @ closed_form(X, matrix))


def test_a_shrunk_factor_does_not_stand_in_for_the_intercept():
    assert fitted("y", "0 + shrunk(age) + g").terms_[-3:] == ["g[p]", "g[q]", "g[r]"]


@pytest.mark.slow
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("term", ["smooth(age)", "rising(age)", "robust(age)"])
@pytest.mark.parametrize(
    ("target", "estimator"), [("y", dl.LinearRegressionCV), ("label", dl.LogisticRegressionCV)]
)
def test_a_search_scales_alpha_alone(target, estimator, term, l1_ratio):
    """Folds are made of whole copies of the rows, so the held-out loss is the training loss."""
    rows = pd.concat([ROWS[:300].assign(copy=copy) for copy in range(8)], ignore_index=True)
    terms, options = f"{term} + x + g", {"l1_ratio": l1_ratio}
    search = estimator(formula=f"{target} ~ {terms}", alphas=[0.05, 0.005], cv=2, **options)
    path = search.set_params(cluster="copy").fit(rows).path_
    for alpha, loss in zip(path["alpha"], path["mean_loss"], strict=True):
        metrics = fitted(target, terms, rows, alpha=alpha, **options).evaluate(rows).metrics
        expected = metrics["log_loss"] if target == "label" else metrics["rmse"] ** 2 / 2
        assert_allclose(loss, expected, rtol=1e-5)


@pytest.mark.parametrize("target", ["y", "label"])
@pytest.mark.parametrize("term", ["smooth(age)", "shrunk(age)", "rising(age)"])
def test_other_terms_can_still_be_dependent(target, term):
    with pytest.warns(FitWarning, match=r"linearly dependent.*: 'x', 'twice'\."):
        model = fitted(target, f"{term} + x + twice", ROWS.assign(twice=2 * ROWS.x))
    slope = estimates(fitted(target, f"{term} + x"))[-1]
    assert_allclose(estimates(model)[-2:], [slope / 2, slope / 4], rtol=1e-6)


def test_a_term_is_dependent_on_what_a_penalty_leaves_free():
    rows = ROWS.assign(line=1.0 * ROWS.age, square=ROWS.age**2.0)
    with pytest.warns(FitWarning, match="linearly dependent"):
        fitted("label", "line + smooth(age)", rows)
    assert not fitted("label", "square + smooth(age)", rows).model_.fit.warnings


def test_other_terms_can_still_separate(streaming):
    rows = ROWS.assign(label=ROWS.label * (ROWS.g != "r") * (ROWS.age != 3))
    with pytest.warns(FitWarning, match=r"separate the classes.*: 'g\[r\]'\."):
        model = fitted("label", "shrunk(age) + x + g", rows)
    kept = rows[rows.g != "r"]
    expected = by_scipy(
        "label", AGES, quadratic(0.05 * len(rows) / len(kept) * np.eye(8)), rows=kept
    )
    assert_allclose(estimates(model)[:-1], expected[:-1], atol=2e-6)


def test_the_model_is_stored_and_has_no_standard_errors(tmp_path):
    model = fitted("label", "smooth(age, 2) + x")
    model.save(tmp_path / "model.json")
    assert dl.load(tmp_path / "model.json").model_ == model.model_
    assert "a penalty biases the estimates" in str(model.summary())


@pytest.mark.parametrize(
    ("target", "terms", "options", "other"),
    [
        ("label", "rising(age)", {"solver": "lbfgs"}, "solver='lbfgs'"),
        ("y", "robust(age)", {"solver": "qr"}, "solver='qr'"),
        ("y", "smooth(age)", {"cov_type": "HC1"}, "cov_type='HC1'"),
        ("y", "smooth(age)", {"cluster": "g"}, "`cluster`"),
        ("y", "smooth(age) | g", {}, "absorbed effects"),
        ("label", "smooth(age)", {}, "three or more classes"),
    ],
)
def test_what_cannot_go_with_it_is_refused_by_name(target, terms, options, other):
    rows = ROWS.assign(label=ROWS.g) if "classes" in other else ROWS
    with pytest.raises(OptionError, match=rf"penalty of '\w+\(age\)' cannot go with {other}"):
        fitted(target, terms, rows, **options)


class TestManyLevels:
    shop = np.arange(15_000) % 5000
    rows = make_rows(15_000).assign(shop=shop, twice=lambda rows: 2 * rows.x)
    X = sparse.csr_array(
        sparse.hstack(
            [
                np.ones((15_000, 1)),
                sparse.csr_array((np.ones(15_000), (np.arange(15_000), shop))),
                np.column_stack([rows.x, rows.g == "q", rows.g == "r"]),
            ]
        )
    )
    ridge = np.pad(np.full(5000, 1e-3), (1, 3))

    def test_least_squares_has_the_closed_form(self):
        model = fitted("y", "shrunk(shop, 1e-3) + x + g", self.rows)
        matrix = self.X.T @ self.X + sparse.diags_array(15_000 * self.ridge)
        expected = spsolve(matrix.tocsc(), self.X.T @ self.rows.y.to_numpy())
        assert_allclose(estimates(model), expected, atol=1e-8)

    @pytest.mark.parametrize("solver", ["auto", "lbfgs"])
    def test_a_shrunk_level_may_lack_a_class(self, solver):
        b = estimates(fitted("label", "shrunk(shop, 1e-3) + x + g", self.rows, solver=solver))
        gradient = self.X.T @ (expit(self.X @ b) - self.rows.label.to_numpy()) / 15_000
        assert_allclose(gradient + self.ridge * b, 0, atol=1e-7)

    def test_another_level_may_not(self):
        rows = self.rows.assign(label=self.rows.label * (self.rows.g != "r"))
        with pytest.raises(DataError, match="levels of 'g' lack a class"):
            fitted("label", "shrunk(shop) + g", rows)

    def test_other_terms_can_still_be_dependent(self):
        with pytest.warns(FitWarning, match=r"linearly dependent.*: 'x', 'twice'\."):
            fitted("y", "shrunk(shop) + x + twice", self.rows)

    def test_only_a_ridge_needs_no_matrix(self):
        with pytest.raises(OptionError, match=r"penalty of 'smooth\(age\)' needs a dense matrix"):
            fitted("y", "shrunk(shop) + smooth(age)", self.rows)
