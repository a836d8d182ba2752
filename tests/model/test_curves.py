"""Curves, against differences of predictions, statsmodels' contrasts and hand calculation."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.errors import DataError, FitWarning, OptionError
from dlinear.model import term_sums
from dlinear.model.curves import Curves
from dlinear.terms.terms import Feature, Terms
from tests.terms.test_new_variable import Cycle, Pair  # noqa: F401


def make_rows(n=600):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "age": random.integers(18, 81, n),
            "x": random.lognormal(1, 0.7, n),
            "z": random.normal(2, 1, n),
            "g": random.choice(list("pqrs"), n, p=[0.5, 0.4, 0.05, 0.05]),
            "h": random.choice(list("uv"), n),
            "flag": random.random(n) < 0.3,
            "t": pd.Timestamp("2024-01-01", tz="Asia/Tokyo")
            + pd.to_timedelta(random.integers(0, 8000, n), "h"),
        }
    )
    signal = (rows.age - 50) ** 2 / 900 + np.log(rows.x) / 2 + (rows.g == "q") * rows.z / 4
    return rows.assign(
        y=signal + random.normal(size=n),
        claims=random.poisson(np.exp(signal - 1)),
        kind=random.integers(0, 3, n),
    )


ROWS = make_rows()
HELD = {name: ROWS[name].mean() for name in ("age", "x", "z")} | {"g": "p", "h": "u", "flag": False}


def fit(right, rows=ROWS, **options):
    return dl.LinearRegression(formula=f"y ~ {right}", **options).fit(rows)


def frame(column, values):
    return pd.DataFrame(HELD | {column: list(values)})


def predicted_change(model, column, values, base):
    return model.predict(frame(column, values)) - model.predict(frame(column, [base]))


def design_change(peer, column, values, base):
    info = peer.model.data.orig_exog.design_info
    rows = np.asarray(patsy.dmatrix(info, frame(column, [*values, base])))
    return rows[:-1] - rows[-1]


@pytest.mark.parametrize(
    ("right", "column"),
    [
        ("age + I(age ** 2) + g", "age"),
        ("bs(x, df=4) * g + x:z", "x"),
        ("z * g + g * h", "g"),
        ("g + z:g", "g"),
        ("z * g * h", "z"),
        ("x + z + I(x / z)", "x"),
        ("flag * z", "flag"),
        ("flag * z", "z"),
        ("g + I(g == 'q'):z", "g"),
    ],
)
def test_effects_and_intervals_are_those_of_statsmodels(right, column):
    curve = fit(right).curve(column)
    peer = smf.ols(f"y ~ {right}", ROWS).fit()
    expected = peer.t_test(design_change(peer, column, curve.index, HELD[column]))
    assert (curve.index.name, curve.attrs["base"]) == (column, pytest.approx(HELD[column]))
    assert list(curve) == ["effect", "std_error", "ci_low", "ci_high"]
    assert_allclose(curve["effect"], expected.effect, atol=1e-8)
    assert_allclose(curve["std_error"], expected.sd, atol=1e-8)
    assert_allclose(curve[["ci_low", "ci_high"]], expected.conf_int(), atol=1e-8)


@pytest.mark.parametrize(
    "right",
    [
        "log(x)",
        "ns(log10(x), df=3) + sqrt(x)",
        "log1p(2 * x + 1)",
        "scale(x) + I(x ** 2)",
        "poly(x, 3):poly(z, 2)",
        "I(3 / x)",
        "I(-x)",
        "I(5 - x ** 3)",
        "exp(x / 10 - 1)",
        "I(2 ** x)",
        "min(x, 3) + max(x - 3, 0)",
        "clip(x, 1, 4) + log(x)",
        "x + qcut(x, 3) + I(x > 5)",
        "cycle(x, period=7)",
    ],
)
def test_the_grid_spans_the_training_range_in_the_columns_own_units(right):
    model = fit(right)
    curve = model.curve("x")
    assert_allclose(curve.index, np.linspace(ROWS.x.min(), ROWS.x.max(), 101))
    expected = predicted_change(model, "x", curve.index, curve.attrs["base"])
    assert_allclose(curve["effect"], expected, atol=1e-8)


def test_a_relativity_by_whole_years_from_the_geometric_mean():
    curve = dl.GLM(family="poisson", formula="claims ~ log(age)").fit(ROWS).curve("age")
    peer = smf.glm("claims ~ np.log(age)", ROWS, family=sm.families.Poisson()).fit(tol=1e-12)
    base = np.exp(np.log(ROWS.age).mean())
    assert curve.index.tolist() == list(range(18, 81))
    assert curve.attrs["base"] == pytest.approx(base)
    assert_allclose(curve["ratio"], (curve.index / base) ** peer.params.iloc[1], rtol=1e-6)
    errors = np.abs(np.log(curve.index / base)) * peer.bse.iloc[1]
    assert_allclose(curve["std_error"], errors, rtol=1e-4)


@pytest.mark.parametrize("right", ["abs(z)", "I(z ** 2)", "I(1 / z)", "qcut(z, 3) + abs(z)"])
def test_a_range_that_cannot_be_known_needs_at(right):
    model, at = fit(right), [-0.5, 1, 4]
    with pytest.raises(OptionError, match=r"range of 'z'.*`at`"):
        model.curve("z")
    effect = model.curve("z", at)["effect"]
    assert_allclose(effect - effect[1], predicted_change(model, "z", at, 1), atol=1e-10)


def test_bins_are_given_by_bin_or_at_raw_values():
    model = fit("cut(age, [30, 60])")
    means = ROWS.y.groupby(np.searchsorted([30, 60], ROWS.age)).mean().to_numpy()
    curve = model.curve("age")
    assert (curve.index.name, *curve.index) == ("age", "(-inf, 30]", "(30, 60]", "(60, inf)")
    assert_allclose(curve["effect"], means - means[0])
    assert_allclose(model.curve("age", [61, 30, 30.5]), curve.iloc[[2, 0, 1]])

    twice = fit("cut(age, [30, 60]) + cut(age, [45]):z")
    curve = twice.curve("age")
    assert list(curve.index) == ["(-inf, 30]", "(30, 45]", "(45, 60]", "(60, inf)"]
    assert_allclose(curve["effect"], predicted_change(twice, "age", [20, 40, 50, 70], 20))


def test_pooled_and_unseen_levels():
    curve = fit("C(g, min_count=100)").curve("g")
    means = ROWS.y.groupby(ROWS.g.replace({"r": "s"})).mean().to_numpy()
    assert list(curve.index) == ["p", "q", "<other>"]
    assert_allclose(curve["effect"], means - means[0])
    assert_allclose(fit("C(g, min_count=100)").curve("g", ["new", "r"]), curve.iloc[[2, 2]])
    assert fit("g").curve("g", ["new", None]).isna().all(axis=None)


def test_a_level_is_measured_from_its_reference_or_else_from_zero():
    named = fit("C(g, ref='r')").curve("g")
    means = ROWS.y.groupby(ROWS.g).mean()
    assert_allclose(named["effect"], means - means["r"])
    assert named.attrs["base"] == "r"
    assert_allclose(fit("0 + g").curve("g")["effect"], means)
    ridge = fit("g", alpha=0.1)
    assert_allclose(ridge.curve("g")["effect"], ridge.coef_)
    assert ridge.curve("g").attrs["base"] is None
    assert ridge.curve("g").drop(columns="effect").isna().all(axis=None)


def test_nested_levels():
    rows = ROWS.assign(city=ROWS.g + ROWS.h)
    model, means = fit("g + g:city", rows), rows.groupby("city").y.mean()
    assert_allclose(model.curve("g")["effect"], means[["pu", "qu", "ru", "su"]] - means["pu"])
    assert_allclose(model.curve("city")["effect"], [0, means["pv"] - means["pu"], *[np.nan] * 6])


def test_missing_values():
    rows = ROWS.assign(x=ROWS.x.mask(ROWS.flag), g=ROWS.g.mask(ROWS.age > 70))
    model = fit("ns(x, df=3) + g", rows, missing="indicate")
    expected = predicted_change(model, "x", [2.0, np.nan], rows.x.mean())
    assert_allclose(model.curve("x", [2, None])["effect"], expected)
    assert_allclose(model.curve("g")["effect"], predicted_change(model, "g", [*"pqrs", None], "p"))
    assert fit("log(x)").curve("x", [None, 0, np.inf]).isna().all(axis=None)


def test_parts_of_a_date():
    by_month = fit("C(month(t))").curve("t")
    means = ROWS.y.groupby(ROWS.t.dt.month).mean()
    assert by_month.index.name == "month(t)"
    assert_allclose(by_month["effect"], means - means[1])
    by_hour, hours = fit("hour(t)").curve("t"), ROWS.t.dt.hour
    slope = np.polyfit(hours, ROWS.y, 1)[0]
    assert_allclose(by_hour["effect"], slope * (np.arange(24) - hours.mean()))

    model, at = fit("C(month(t)) + ns(hour(t), df=3)"), ROWS.t[:5].dt.tz_convert("UTC")
    with pytest.raises(OptionError, match="`at`"):
        model.curve("t")
    assert_allclose(np.diff(model.curve("t", at)["effect"]), np.diff(model.predict(ROWS[:5])))


def test_absorbed_effects_have_no_errors_but_the_slopes_beside_them_do():
    model = fit("z + I(z ** 2) | g", cov_type="classical")
    peer = smf.ols("y ~ 0 + g + z + I(z ** 2)", ROWS).fit()
    assert_allclose(model.curve("g")["effect"], peer.params[:4])
    assert model.curve("g")["std_error"].isna().all()
    expected = peer.t_test(design_change(peer, "z", [0, 5], HELD["z"]))
    assert_allclose(
        model.curve("z", [0, 5])[["effect", "std_error"]].T, [expected.effect, expected.sd]
    )


def test_each_class_is_measured_against_the_first():
    formula, at = "kind ~ z + I(z ** 2)", [0.0, 3.0]
    curve = dl.LogisticRegression(formula=formula).fit(ROWS).curve("z", at)
    peer = smf.mnlogit(formula, ROWS).fit(disp=False)
    rows, covariance = design_change(peer, "z", at, HELD["z"]), peer.cov_params().to_numpy()[3:, 3:]
    assert curve.index.names == ["class", "z"]
    assert list(curve.index) == [(1, 0), (1, 3), (2, 0), (2, 3)]
    assert_allclose(curve["effect"], (rows @ peer.params.to_numpy()).T.ravel(), atol=1e-6)
    errors = np.sqrt(np.diag(rows @ covariance @ rows.T))
    assert_allclose(curve.loc[2, "std_error"], errors, rtol=1e-4)
    ridge = dl.LogisticRegression(formula="kind ~ g", alpha=0.1).fit(ROWS)
    assert_allclose(ridge.curve("g")["effect"], ridge.coef_.ravel())


def test_only_a_separated_level_lacks_an_effect():
    rows = ROWS.assign(late=(ROWS.kind > 0) & (ROWS.g != "s"))
    with pytest.warns(FitWarning):
        curve = dl.LogisticRegression(formula="late ~ g").fit(rows).curve("g")
    share = rows.groupby("g").late.mean()
    odds = share / (1 - share)
    assert_allclose(curve["ratio"], [*odds[:3] / odds["p"], np.nan], rtol=1e-6)
    assert curve["std_error"].isna().tolist() == [False, False, False, True]


def test_a_dependent_term_has_no_error_alone_but_a_determined_sum_has():
    with pytest.warns(FitWarning):
        model = fit("z + I(2 * z) + x + copy", ROWS.assign(copy=ROWS.x))
    assert_allclose(model.curve("z"), fit("z + x").curve("z"), atol=1e-8)
    assert model.curve("copy")["std_error"].isna().all()


def test_a_variable_that_is_no_function_of_one_number_is_measured_from_zero():
    model = fit("pair(both)", ROWS.assign(both=ROWS[["x", "z"]].to_numpy().tolist()))
    with pytest.raises(OptionError, match="`at`"):
        model.curve("both")
    slopes = smf.ols("y ~ x + z", ROWS).fit().params[1:]
    assert_allclose(model.curve("both", [[1.0, 0.0], [0.0, 1.0]])["effect"], slopes)


def test_a_file_without_ranges_needs_at():
    model = dl.load(Path(__file__).parents[1] / "fixtures" / "model-v1" / "linear.json")
    name = next(iter(model.model_.terms.numeric_variables))
    with pytest.raises(OptionError, match="`at`"):
        model.curve(name)
    slope = model.summary().table.loc[name]
    curve = model.curve(name, [1, 3])
    assert_allclose(np.diff(curve["effect"]), 2 * slope["estimate"])


def test_a_random_effect_is_from_zero_and_adds_nothing_to_another_curve():
    @dataclass(frozen=True)
    class Random(Feature):
        role: str = "random"

    model = fit("z + g + z:g", alpha=0.1).model_
    fixed, *others = model.terms.features
    features = (fixed, *(Random(each.variables, rows=each.rows) for each in others))
    curves = Curves(model.model_copy(update={"terms": replace(model.terms, features=features)}))
    slope, intercepts, slopes = np.split(model.coefficients[1:, 0], [1, 5])
    assert_allclose(curves.of_column("z", [5])["effect"], slope * (5 - HELD["z"]))
    assert_allclose(curves.of_column("g")["effect"], intercepts + HELD["z"] * slopes)


def test_many_levels_take_their_stored_errors(monkeypatch):
    model, n = fit("z + g").model_, 100_000
    z, g = model.terms.variables
    variables = z, replace(g, levels=tuple(range(n)))
    terms = Terms(("z", "g"), variables, (Feature(("z",)), Feature(("g",), references=(0,))))
    values = np.arange(n + 1.0)
    stored = {"values": (tuple(values),), "std_errors": (tuple(values / 10),)}
    update = {"terms": terms, "estimates": model.estimates.model_copy(update=stored)}
    monkeypatch.delattr(term_sums, "variances")
    curves = Curves(model.model_copy(update=update))
    expected = np.append(0, values[2:])
    assert_allclose(curves.of_column("g")[["effect", "std_error"]].T, [expected, expected / 10])
    assert_allclose(curves.of_column("z", [HELD["z"] - 2]).iloc[0, :2], [-2, 0.2])


def test_variances_are_the_same_in_runs(monkeypatch):
    model = fit("z * g")
    whole = model.curve("g")
    monkeypatch.setattr(term_sums, "_SUMS_AT_ONCE", 2)
    assert_allclose(model.curve("g"), whole)


@pytest.mark.parametrize(
    ("column", "at", "error", "message"),
    [
        ("log(x)", None, OptionError, r"No feature uses a column 'log\(x\)'.*'x'"),
        ("age", None, OptionError, "enters 'I.age / z.' with 'z'"),
        ("x", [1, "a"], OptionError, "all of one type"),
        ("x", ["a"], DataError, "needs numbers"),
        ("g", [1], DataError, "in training it held text"),
    ],
)
def test_refusals(column, at, error, message):
    with pytest.raises(error, match=message):
        fit("log(x) + g + age + I(age / z)").curve(column, at)


def test_at_may_be_one_value_or_none():
    model = fit("ns(x, df=3) * g")
    assert_allclose(model.curve("x", 2), model.curve("x", np.array([1, 2]))[1:])
    assert model.curve("g", "q").index.tolist() == ["q"]
    assert model.curve("x", []).shape == model.curve("g", []).shape == (0, 4)


def test_the_plot_draws_each_curve_once_and_keeps_text_as_text(tmp_path):
    rows = ROWS.assign(g=ROWS.g + r"$\bad{$", id=np.arange(len(ROWS)) % 30)
    model = fit("age + I(age ** 2) + `$x^$` + g + abs(z) + C(id)", rows.assign(**{"$x^$": rows.x}))
    figure = model.plot_curves()
    figure.savefig(tmp_path / "curves.png")
    titles = [axes.get_title() for axes in figure.axes]
    assert titles == ["age", r"\$x^\$", "g", "abs(z)", "id: 25 of 30 levels"]
    age = model.curve("age")["effect"]
    assert_allclose(figure.axes[0].lines[0].get_data(), [age.index, age])
    assert_allclose(figure.axes[2].lines[0].get_xdata(), model.curve("g")["effect"])
    with pytest.raises(OptionError, match="no range or levels"):
        fit("1").plot_curves()
