"""Bases of a long tail with one outcome, whose columns all but agree on the rows in doubt."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline
from scipy.special import expit

import dlinear as dl

N = 1500
POWERS = "x + I(x**2) + I(x**3) + I(x**4)"


def table(spread, seed):
    rng = np.random.default_rng(seed)
    x, z = np.exp(spread * rng.normal(size=N)), rng.normal(size=N)
    y = rng.random(N) < expit(0.8 * x - 0.5 * z - 0.5)
    return pd.DataFrame({"x": x, "z": z, "y": 1 * y, "g": rng.choice(["a", "b"], N)}).assign(
        count=rng.poisson(np.exp(1 - x + 0.3 * z) * rng.gamma(3, 1 / 3, N)),
        kind=np.where(y, "many", rng.choice(["few", "none"], N)),
        shop=rng.integers(0, 40, N),
    )


def newton_by_qr(X, y):
    """The deviance, the coefficients and their standard errors."""

    def deviance(b):
        return 2 * np.logaddexp(0, (1 - 2 * y) * (X @ b)).sum()

    b = np.zeros(X.shape[1])
    for _ in range(100):
        predictor = X @ b
        weight = expit(predictor) * expit(-predictor)
        root = np.linalg.inv(np.linalg.qr(X * np.sqrt(weight)[:, None], "r"))
        step = root @ (root.T @ (X.T @ np.where(y, expit(-predictor), -expit(predictor))))
        while deviance(b + step) > deviance(b) + 1e-10:
            step /= 2
        b = b + step
    return deviance(b), b, np.linalg.norm(root, axis=1)


def natural(x, df):
    """The span of ns(x, df) and the intercept, in columns that keep their digits."""
    return CubicSpline(
        np.quantile(x, np.linspace(0, 1, df + 1)), np.eye(df + 1), bc_type="natural"
    )(x)


@pytest.mark.parametrize(
    ("terms", "spread", "seed", "columns"),
    [
        ("poly(x, 4)", 1.5, 1, lambda x, a: np.vander(x, 5)),
        ("poly(x, 3)", 2, 1, lambda x, a: np.vander(x, 4)),
        ("poly(x, 2)", 3, 1, lambda x, a: np.vander(x, 3)),
        ("ns(x, df=3)", 3, 0, lambda x, a: natural(x, 3)),
        ("ns(x, df=6)", 2, 1, lambda x, a: natural(x, 6)),
        ("ns(x, df=3) * g", 3, 0, lambda x, a: np.c_[natural(x, 3) * a, natural(x, 3) * ~a]),
    ],
)
def test_the_finite_optimum_is_found(terms, spread, seed, columns):
    rows = table(spread, seed)
    X = np.c_[columns(rows.x.to_numpy(), rows[["g"]].to_numpy() == "a"), rows.z]
    deviance, b, errors = newton_by_qr(X, rows.y.to_numpy())

    model = dl.LogisticRegression(formula=f"y ~ {terms} + z").fit(rows)

    summary = model.summary()
    assert model.converged_
    assert not summary.flagged
    assert summary.statistics["deviance"] == pytest.approx(deviance, abs=1e-6)
    assert_allclose(summary.table.loc["z", ["estimate", "std_error"]], [b[-1], errors[-1]], 1e-6)
    assert_allclose(model.predict_proba(rows)[:, 1], expit(X @ b), atol=1e-6)


def test_a_coefficient_of_1e13_converges():
    rows = table(3, 1)
    assert dl.LogisticRegression(formula="y ~ bs(x, df=5) + z").fit(rows).converged_


@pytest.mark.parametrize(
    ("target", "others", "make"),
    [
        ("y", "", lambda f: dl.LogisticRegression(formula=f, cov_type="HC3", threshold="f1")),
        ("y", "", lambda f: dl.LogisticRegression(formula=f, cluster="shop")),
        ("y", "+ g", lambda f: dl.LogisticRegression(formula=f, balance="oversample")),
        ("y", "+ (1 | shop)", lambda f: dl.LogisticRegression(formula=f)),
        ("kind", "", lambda f: dl.LogisticRegression(formula=f)),
        ("count", "", lambda f: dl.GLM(formula=f, family="quasipoisson")),
        ("count", "", lambda f: dl.GLM(formula=f, family="negative_binomial")),
    ],
)
@pytest.mark.parametrize("is_streamed", [False, True])
def test_orthogonal_polynomials_give_the_fit_of_plain_powers(
    request, is_streamed, target, others, make
):
    if is_streamed:
        request.getfixturevalue("streaming")
    rows = table(2, 0)
    orthogonal, plain = (
        make(f"{target} ~ {terms} + z {others}").fit(rows) for terms in ("poly(x, 4)", POWERS)
    )

    assert orthogonal.converged_
    assert not orthogonal.summary().flagged
    found, wanted = (each.summary().table.filter(like="z", axis=0) for each in (orthogonal, plain))
    assert_allclose(found[["estimate", "std_error"]], wanted[["estimate", "std_error"]], 1e-5)


def test_undersampling_keeps_every_row_where_the_drawn_ones_lack_digits():
    rows = table(2, 0)
    drawn = dl.LogisticRegression(formula="y ~ poly(x, 4) + z", balance="undersample").fit(rows)
    weighted = dl.LogisticRegression(formula=f"y ~ {POWERS} + z", balance="weights").fit(rows)

    assert "all the rows were kept" in repr(drawn.summary())
    assert_allclose(drawn.coef_[0, -1], weighted.coef_[0, -1], 1e-6)


@pytest.mark.parametrize("terms", ["ns(x, df=10)", "bs(x, df=7)"])
@pytest.mark.parametrize("seed", range(4))
def test_a_spline_that_does_separate_is_still_flagged(terms, seed):
    rows = table(1, seed)
    rows.loc[rows.x > rows.x.quantile(0.7), "y"] = 1

    with pytest.warns(dl.FitWarning, match="separate the classes"):
        model = dl.LogisticRegression(formula=f"y ~ {terms} + z").fit(rows)

    assert "z" not in model.summary().flagged


def falling(seed):
    """The optimum of a quartic would turn up again, but for the few farthest rows."""
    rng = np.random.default_rng(seed)
    x, z, g = np.exp(2 * rng.normal(size=3000)), rng.normal(size=3000), rng.choice([*"abc"], 3000)
    y = rng.random(3000) < expit(1 - 0.7 * x + 0.5 * z + 0.3 * (g == "b"))
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": 1 * y})


QUARTIC = "y ~ poly(x, 4) + z + g"


@pytest.mark.parametrize(("seed", "deviance"), [(1, 2875.38068), (17, 2869.78235)])
def test_steps_are_not_held_up_by_far_rows(seed, deviance):
    """The deviances are those of Newton's method by QR on plain powers."""
    model = dl.LogisticRegression(formula=QUARTIC).fit(falling(seed))
    assert model.summary().statistics["deviance"] == pytest.approx(deviance, abs=1e-5)


def test_a_separated_level_does_not_take_a_polynomial_with_it():
    rows = falling(0)
    rows.loc[:29, ["g", "y"]] = "s", 1
    with pytest.warns(dl.FitWarning, match="separate the classes"):
        found = dl.LogisticRegression(formula=QUARTIC).fit(rows).summary()

    wanted = dl.LogisticRegression(formula=QUARTIC).fit(rows[30:]).summary()
    assert found.flagged == {"g[s]": "separated"}
    assert_allclose(found.table.std_error["z"], wanted.table.std_error["z"], 1e-6)


@pytest.mark.parametrize("order", range(3))
def test_a_robust_test_is_right_or_missing(order):
    """The statistic was worked out with sixty digits."""
    rows = falling(0).sample(frac=1, random_state=order)
    summary = dl.LogisticRegression(formula=QUARTIC, cov_type="HC0").fit(rows).summary()

    statistic = summary.tests.statistic.iloc[0]
    assert np.isnan(statistic) or statistic == pytest.approx(534.079, rel=0.01)
    assert np.isfinite(summary.table.std_error["z"])
