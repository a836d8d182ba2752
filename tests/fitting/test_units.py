"""A change of units changes the units of the results, and nothing else."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.api import families

import dlinear as dl
from dlinear.errors import FitWarning


def table(n_rows=500):
    random = np.random.default_rng(0)
    data = pd.DataFrame({name: random.uniform(1, 3, n_rows) for name in ("x", "z", "w", "years")})
    data["g"] = random.choice(list("abc"), n_rows)
    data["firm"], data["day"] = random.integers(0, 12, (2, n_rows))
    data["shift"] = random.uniform(0, 0.3, n_rows)
    mean = np.exp(0.4 * data.x - 0.2 * data.z + 0.3 * (data.g == "b") + data.firm / 30)
    data["y"] = mean * random.gamma(6, 1 / 6, n_rows)
    data["n"] = random.poisson(mean * random.gamma(2, 0.5, n_rows))
    data["some"] = data.y * (data.g != "c")
    data["label"], data["kind"] = 1 * (data.n > 1), data.n.clip(upper=2)
    return data


DATA = table()
RATE, ADDED = {"exposure": "years"}, {"offset": "shift"}
# The estimator, its formula and its other parameters.
MODELS = [
    (dl.LinearRegression, "y ~ x * g + offset(shift)", {"cov_type": "HC1"}),
    (dl.LinearRegression, "y ~ x * g + z", {"solver": "qr", "cluster": "firm"}),
    (dl.LinearRegression, "y ~ x + g + z", {"solver": "lbfgs"}),
    (dl.LinearRegression, "y ~ x + z | firm + day", {"cluster": "firm"}),
    (dl.LinearRegressionCV, "y ~ x * g + z", {"l1_ratio": 1, "alphas": 4}),
    (dl.LogisticRegression, "label ~ x * g + offset(log(years))", {}),
    (dl.LogisticRegression, "label ~ x * g + z", {"alpha": 0.003, "l1_ratio": 1}),
    (dl.LogisticRegression, "kind ~ x + g", {}),
    (dl.GLM, "y ~ x * g", RATE),
    (dl.GLM, "y ~ x + g", {"cluster": "firm", "solver": "lbfgs", **RATE}),
    (dl.GLM, "y ~ x + z | firm + day", RATE),
    (dl.GLM, "y ~ x + g | firm + day", {"cluster": "firm"}),
    (dl.GLM, "some ~ x + g", {"family": "tweedie", **RATE}),
    (dl.GLM, "y ~ x + g", {"family": "quasipoisson", "link": "identity", **ADDED}),
    (dl.GLM, "y ~ x + g", {"family": "gamma", "link": "inverse"}),
    (dl.GLM, "y ~ x + g", {"family": "gaussian", "link": "log", **RATE}),
    (dl.GLM, "n ~ x + g", {"family": "negative_binomial", "cov_type": "HC0", **RATE}),
    (dl.GLM, "label ~ x + g", {"family": "binomial", "link": "probit", "cluster": "firm"}),
    (dl.GLMCV, "y ~ x + g", {"family": "gamma", "alphas": 2, "cv": 2, **RATE}),
]


def results(kind, formula, options, data):
    """The predictions, the t or z of each slope, and how the fit went."""
    model = kind(formula=formula, **options).fit(data, sample_weight="w")
    summary = model.summary()
    slopes = summary.table[["Intercept" not in name for name in summary.table.index]]
    predict = getattr(model, "predict_proba", model.predict)
    course = model.converged_, model.n_iter_, summary.flagged, model.model_.fit.cov_type
    return predict(data), slopes.estimate / slopes.std_error, course


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(MODELS)))
@pytest.mark.filterwarnings("ignore:These terms separate")
def test_no_result_depends_on_units(seed, sizes):
    (kind, formula, options), random = MODELS[seed], np.random.default_rng(seed)
    sizes(sample_rows=[300, 1000][seed % 2])
    predictions, ratios, course = results(kind, formula, options, DATA)
    assert course[0]
    is_amount = formula.startswith(("y", "some"))
    for powers in [[-9] * 4, [9] * 4, random.uniform(-9, 9, 4)]:
        y, x, w, years = 10.0 ** np.array(powers)
        y, w = y if is_amount else 1, 1 if kind is dl.LogisticRegression else w  # these are counts
        units = {"y": y, "some": y, "shift": y, "x": x, "w": w, "years": years}
        data = DATA.assign(**{name: DATA[name] * unit for name, unit in units.items()})
        found = results(kind, formula, options, data)
        assert_allclose(found[0] / y, predictions, rtol=1e-6, atol=1e-8)
        assert_allclose(found[1], ratios, rtol=1e-5)
        assert found[2] == course


@pytest.mark.parametrize(
    "model",
    [
        dl.GLM(formula="n ~ x", exposure="years"),
        dl.LogisticRegression(formula="label ~ x + offset(log(years))"),
    ],
    ids=["poisson", "logistic"],
)
def test_a_group_has_no_sample_and_still_starts_from_its_offset(model):
    plain, *others = (
        dl.fit_by(model, DATA.assign(years=DATA.years * unit), by="g")["a"]
        for unit in (1, 1e-9, 1e9)
    )
    for other in others:
        assert (other.n_iter_, other.n_passes_) == (plain.n_iter_, plain.n_passes_)
        assert_allclose(other.coef_, plain.coef_, rtol=1e-9)


def trade():
    random = np.random.default_rng(1)
    seller, buyer = np.divmod(np.arange(400), 20)
    x, (exports, imports) = random.normal(size=400), random.uniform(-4.5, 4.5, (2, 20))
    value = np.exp(16 + x / 2 + exports[seller] + imports[buyer] + random.normal(0, 0.5, 400))
    return pd.DataFrame({"seller": seller, "buyer": buyer, "x": x, "value": value})


@pytest.mark.parametrize("unit", [1e-6, 1, 1e3, 1e9])
def test_absorbed_poisson_of_values_from_thousands_to_billions(unit):
    data = trade()
    millions = data.assign(value=data.value / 1e6)
    expected = smf.glm("value ~ x + C(seller) + C(buyer)", millions, family=families.Poisson())
    model = dl.GLM(formula="value ~ x | seller + buyer").fit(data.assign(value=data.value * unit))
    assert model.converged_
    assert model.n_iter_ <= 8
    assert model.coef_[0] == pytest.approx(expected.fit().params["x"], rel=1e-9)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_rare_number_that_separates_zeros_is_flagged_in_any_unit(unit):
    data = DATA.assign(rare=unit * DATA.z * ((DATA.n == 0) & (DATA.index % 10 == 0)))
    with pytest.warns(FitWarning, match="separate"):
        model = dl.GLM(formula="n ~ x + rare | firm").fit(data)
    expected = smf.glm("n ~ x + C(firm)", data[data.rare == 0], family=families.Poisson()).fit()
    assert model.summary().flagged == {"rare": "separated"}
    assert model.n_iter_ < 25
    assert model.coef_[0] == pytest.approx(expected.params["x"], rel=1e-7)
