"""The metrics of a GLM with an offset or an exposure: deviance explained, and rates."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import dlinear as dl
from tests.tables import partitioned

FAMILIES, LINKS = sm.families, sm.families.links
MODELS = {
    "poisson": ({}, FAMILIES.Poisson()),
    "poisson, identity": ({"link": "identity"}, FAMILIES.Poisson(LINKS.Identity())),
    "negative_binomial": ({"theta": 2.0}, FAMILIES.NegativeBinomial(alpha=0.5)),
    "binomial": ({}, FAMILIES.Binomial()),
    "gaussian": ({}, FAMILIES.Gaussian()),
    "gaussian, log": ({"link": "log"}, FAMILIES.Gaussian(LINKS.Log())),
}


def drawn(name, seed):
    """Two groups with unlike means."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.random((300, 3)), columns=["x", "o", "w"]).assign(g=[0, 1] * 150)
    predictor = 0.5 + rows.x + rows.o + 2 * rows.g
    if name == "binomial":
        return rows.assign(y=random.binomial(5, expit(predictor - 3)) / 5)
    return rows.assign(y=random.poisson(np.exp(predictor)))


def d2(rows, mean, family):
    null = sm.GLM(rows.y, np.ones(len(rows)), family, offset=rows.o, var_weights=rows.w)
    return 1 - family.deviance(rows.y, mean, rows.w) / null.fit(tol=1e-12).deviance


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize("name", MODELS)
def test_d2_is_against_the_best_null_model_of_the_rows_measured(name):
    (options, family), train, test = MODELS[name], drawn(name, 0), drawn(name, 1)
    estimator = dl.GLM(family=name.split(",")[0], formula="y ~ x", offset="o", **options)
    groups = dl.fit_by(estimator, train, sample_weight="w", by="g")
    single = estimator.fit(train, sample_weight="w")
    parts = partitioned(test, [100])
    for model, evaluation in [
        (groups, groups.evaluate(parts)),
        (single, single.evaluate(parts, by="g")),
    ]:
        mean = model.predict_frame(test).compute().prediction
        own = [d2(rows, mean[rows.index], family) for _, rows in test.groupby("g")]
        assert_allclose(evaluation.segments.d2, own, rtol=1e-9)
        assert evaluation.metrics["d2"] == pytest.approx(d2(test, mean, family), rel=1e-9)


@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "binomial"])
def test_d2_is_undefined_for_only_zeros(name):
    rows = drawn(name, 0)
    model = dl.GLM(family=name, formula="y ~ x", offset="o", **MODELS[name][0]).fit(rows)
    assert np.isnan(model.evaluate(rows.assign(y=0)).metrics["d2"])


def test_actual_and_predicted_are_rates_in_every_table(tmp_path, monkeypatch):
    monkeypatch.setattr("dlinear.evaluation.report.data_url", lambda figure: "")
    rows = pd.DataFrame({"claims": [0, 1] * 20, "years": 0.5, "g": np.repeat(["p", "q"], [8, 32])})
    estimator = dl.GLM(formula="claims ~ 1", exposure="years")
    columns = ["actual", "predicted", "exposure"]
    single = estimator.fit(rows).evaluate(rows, by="g")
    assert_allclose(single.deciles[columns], [[1, 1, 20]])
    for evaluation in (single, dl.fit_by(estimator, rows, by="g").evaluate(rows)):
        assert_allclose(evaluation.segments[columns], [[1, 1, 4], [1, 1, 16]])
        assert_allclose([evaluation.metrics[name] for name in columns], [1, 1, 20])
        evaluation.save_report(tmp_path / "report.html", overwrite=True)
        for text in (repr(evaluation), (tmp_path / "report.html").read_text()):
            assert "claims per unit of years" in text


@pytest.mark.parametrize("link", ["log", "cloglog", "logit", "probit"])
def test_rows_are_ranked_for_a_unit_of_exposure(link):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.normal(size=600), "e": random.uniform(0.05, 3, 600)})
    rows["y"] = 1 * (random.random(600) < 1 - np.exp(-0.1 * rows.e))
    model = dl.GLM(family="binomial", link=link, formula="y ~ x", exposure="e").fit(rows)
    evaluation = model.evaluate(partitioned(rows, [200]))
    ranked = rows.assign(mean=model.predict(rows)).iloc[np.argsort(model.predict(rows.assign(e=1)))]
    exposure, target = (np.append(0, ranked[n].cumsum()) / ranked[n].sum() for n in ("e", "y"))
    assert evaluation.metrics["gini"] == pytest.approx(1 - 2 * np.trapezoid(target, exposure))
    first = evaluation.deciles.iloc[0]
    own = ranked[ranked.e.cumsum() < first.exposure + 1e-9].sum()
    assert_allclose(first, [own["mean"] / own.e, own.y / own.e, own.e])


@pytest.mark.parametrize("name", ["binomial", "gaussian"])
def test_an_offset_alone_has_no_gini(name):
    rows = drawn(name, 0)
    model = dl.GLM(family=name, formula="y ~ 1", offset="o").fit(rows)
    assert model.evaluate(rows).metrics["gini"] == pytest.approx(0, abs=1e-12)


def test_r2_does_not_credit_the_offset():
    rows = drawn("gaussian", 0).eval("y = y + 30 * o").eval("o = 30 * o")
    expected = sm.WLS(rows.y - rows.o, sm.add_constant(rows.x), rows.w).fit().rsquared
    model = dl.LinearRegression(formula="y ~ x + offset(o)").fit(rows, sample_weight="w")
    assert model.score(partitioned(rows, [100])) == pytest.approx(expected)
    assert model.summary().statistics["r_squared"] == pytest.approx(expected)
