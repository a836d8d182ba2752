import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import dlinear as dl
from tests.fitting.panels.reference import by_indicators, random_panel, rows_that_count

X = ["x1", "x2"]
FIXTURES = Path(__file__).parents[2] / "fixtures"
PYFIXEST = json.loads((FIXTURES / "pyfixest-0.60.json").read_text())
TRADE = "~ log(dist_km) | Origin + Destination + Product + Year"


@pytest.fixture(scope="module")
def panel():
    return random_panel(1)


def table(model):
    return model.summary().table


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("grunfeld_iid", dl.LinearRegression(formula="inv ~ capital | firm + year")),
        (
            "grunfeld_firm",
            dl.LinearRegression(formula="inv ~ capital | firm + year", cluster="firm"),
        ),
        (
            "grunfeld_two_way",
            dl.LinearRegression(formula="inv ~ capital | firm + year", cluster=["firm", "year"]),
        ),
        (
            "trade_ols_two_way",
            dl.LinearRegression(formula=f"log(Euros) {TRADE}", cluster=["Origin", "Destination"]),
        ),
        (
            "trade_poisson_two_way",
            dl.GLM(formula=f"Euros {TRADE}", cluster=["Origin", "Destination"]),
        ),
    ],
)
def test_fixests_published_results(shared_data, name, model):
    published = json.loads((shared_data / "models/published.json").read_text())[name]
    model.fit(pd.read_csv(shared_data / "models" / published["file"]))
    ((term, expected),) = published["terms"].items()
    found = {**table(model).loc[term], **model.summary().statistics, "n": model.n_rows_}
    if "df_resid" in found and "residual_se" in found:
        found["rmse"] = found["residual_se"] * (found["df_resid"] / found["n"]) ** 0.5
    for key, text in (expected | published.get("statistics", {})).items():
        digits = len(text.partition("e")[0].replace(".", "").lstrip("-0"))
        assert float(f"{found[key]:.{digits}g}") == float(text), key


@pytest.mark.slow
@pytest.mark.parametrize("case", PYFIXEST, ids=lambda case: f"{case['formula']} {case['errors']}")
def test_pyfixests_answers(case):
    kind = dl.GLM if case["formula"].startswith("n") else dl.LinearRegression
    model = kind(formula=case["formula"], **case["errors"])
    model.fit(random_panel(case["seed"]), sample_weight=case["weight"])
    assert model.n_rows_ == case["n_rows"]
    found = table(model)[["estimate", "std_error", "p_value"]].T
    assert_allclose(found, case["table"], rtol=2e-6, atol=1e-15)  # its p-values are 1 - cdf


def test_each_component_takes_a_degree_of_freedom():
    frame = pd.DataFrame(
        {
            "worker": list("aabbccdd"),
            "firm": list("PQPQRSRS"),
            "x": [1, 2, 4, 3, 2, 5, 1, 7],
            "age": [30, 30, 41, 41, 25, 25, 60, 60],
            "y": [2, 5, 7, 7, 4, 9, 3, 14],
        }
    )
    with pytest.warns(dl.FitWarning, match="effects explain these terms.*'age'"):
        model = dl.LinearRegression(absorb=["worker", "firm"]).fit(frame, "y")
    assert_allclose(table(model).loc["x"][:2], [1.846154, 0.230769], atol=5e-7)
    assert model.summary().statistics["df_resid"] == 1
    assert model.summary().flagged == {"age": "absorbed"}
    assert model.effects_["firm"][["P", "R"]].tolist() == [0, 0]
    assert "2 groups that no row connects" in repr(model.summary())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "effects", "weight", "cov_type"),
    [
        (0, ["worker"], None, "classical"),
        (1, ["firm", "worker"], "w", "HC1"),
        (2, ["year", "worker", "firm"], "w", "classical"),
        (3, ["worker", "region:year", "year"], None, "HC0"),
    ],
)
def test_least_squares_is_a_fit_by_indicators(streaming, seed, effects, weight, cov_type):
    frame = random_panel(seed, moves=0.02 if len(effects) == 2 else 0.3)
    formula = "y ~ x1 + x2 + g + x1:g"
    model = dl.LinearRegression(formula=formula, absorb=effects, cov_type=cov_type)
    model.fit(frame, sample_weight=weight)
    kept = rows_that_count(frame, effects).eval("b = 1 * (g == 'b') \n c = 1 * (g == 'c')")
    kept, columns = kept.eval("xb = x1 * b \n xc = x1 * c"), [*X, "b", "c", "xb", "xc"]
    robust = cov_type.replace("classical", "nonrobust")
    fit = by_indicators(kept, "y", columns, effects, weight, cov_type=robust)

    assert (model.n_rows_, model.n_dropped_) == (len(kept), len(frame) - len(kept))
    assert_allclose(table(model)["estimate"], fit.params[:6], rtol=1e-9)
    assert_allclose(table(model)["std_error"], fit.bse[:6], rtol=1e-9)
    statistics, bare = model.summary().statistics, by_indicators(kept, "y", [], effects, weight)
    assert statistics["df_resid"] == fit.df_resid
    assert statistics["adj_r_squared"] == pytest.approx(fit.rsquared_adj)
    assert statistics["within_r_squared"] == pytest.approx(1 - fit.ssr / bare.ssr)
    assert_allclose(model.predict(kept), fit.fittedvalues, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "weight"), [("poisson", None), ("quasipoisson", "w")])
def test_poisson_is_a_fit_by_indicators(panel, streaming, family, weight):
    effects, frame = ["worker", "firm"], panel.assign(t=1 + panel.index % 3)
    model = dl.GLM(family=family, features=X, absorb=effects, exposure="t").fit(frame, "n", weight)
    kept = rows_that_count(frame, effects, counts="n").eval("rate = n / t")
    kept = kept.assign(mass=kept["t"] * (kept[weight] if weight else 1))
    scale = "X2" if weight else None
    fit = by_indicators(kept, "rate", X, effects, "mass", sm.families.Poisson(), scale=scale)

    assert model.n_rows_ == len(kept) < len(rows_that_count(frame, effects))
    assert_allclose(table(model)["estimate"], fit.params[:2], rtol=1e-9)
    assert_allclose(table(model)["std_error"], fit.bse[:2], rtol=1e-6)
    statistics = model.summary().statistics
    assert statistics["deviance"] == pytest.approx(fit.deviance)
    assert statistics["null_deviance"] == pytest.approx(fit.null_deviance)
    assert_allclose(model.predict(kept), fit.mu * kept["t"], rtol=1e-8)
    assert model.evaluate(kept, "n", weight).metrics["d2"] == pytest.approx(
        1 - fit.deviance / fit.null_deviance
    )


@pytest.mark.slow
def test_a_term_that_separates_zeros_is_named(panel):
    frame = panel.assign(never=1.0 * ((panel["n"] == 0) & (panel.index % 9 == 0)))
    with pytest.warns(dl.FitWarning, match="'never'"):
        model = dl.GLM(formula="n ~ x1 + never | firm + year").fit(frame)
    rest = dl.GLM(formula="n ~ x1 | firm + year").fit(frame.query("never == 0"))
    assert model.converged_
    assert model.summary().flagged == {"never": "separated"}
    assert_allclose(table(model).loc["x1"][:2], table(rest).loc["x1"][:2], rtol=1e-6)


def test_a_long_chain_of_firms_converges():
    """Each firm is linked to the next by one worker, and the target has no noise."""
    rng, n_firms = np.random.default_rng(0), 5000
    worker = np.arange(6 * n_firms) // 3
    firm = worker // 2 + ((worker % 2 == 1) & (np.arange(len(worker)) % 3 == 2))
    truth, x = rng.normal(size=n_firms + 1).cumsum(), rng.normal(size=len(worker))
    y = 2 * x + truth[firm] + rng.normal(size=2 * n_firms)[worker]
    frame = pd.DataFrame({"worker": worker, "firm": firm, "x": x + firm / 100, "y": y})[:-1]
    model = dl.LinearRegression(formula="y ~ x | worker + firm").fit(frame)
    assert model.converged_
    assert model.coef_[0] == pytest.approx(2, abs=1e-11)
    assert_allclose(
        model.effects_["firm"], (truth - truth[0])[:-1] - np.arange(n_firms) / 50, atol=1e-6
    )


def test_levels_that_meet_many_others_are_solved_without_forming_their_products():
    rng = np.random.default_rng(0)
    a, b, c = rng.integers([[160], [150], [140]], size=(3, 9000))
    frame = pd.DataFrame({"a": a, "b": b, "c": c, "x": rng.normal(size=9000) + b / 50})
    frame["y"] = frame["x"] + np.sin(a) + np.cos(b) + c + rng.normal(size=9000)
    model = dl.LinearRegression(absorb=["a", "b", "c"]).fit(frame, "y")
    residual = frame["y"] - model.predict(frame)
    gradient = [residual @ frame["x"], *(residual.groupby(each).sum() for each in (a, b, c))]
    assert_allclose(np.hstack(gradient), 0, atol=1e-8)


def test_singletons_are_dropped_until_none_is_left(panel):
    steps = np.arange(41)
    tail = pd.DataFrame(
        {"worker": 1000 + steps // 2, "firm": (1 + steps) // 2, "x1": steps, "y": 1.0}
    )
    tail["firm"] = [f"firm {-each}" for each in tail["firm"]]
    model = dl.LinearRegression(formula="y ~ x1 | worker + firm")
    expected, n_dropped = table(model.fit(panel)), model.n_dropped_
    assert_allclose(table(model.fit(pd.concat([panel, tail], ignore_index=True))), expected)
    assert (model.n_dropped_, model.n_passes_) == (n_dropped + 41, 2)
    with pytest.raises(dl.DataError, match="No rows are left"):
        model.fit(tail)


def test_digits_survive_effects_and_offsets_that_dwarf_the_rest(panel):
    model = dl.LinearRegression(formula="y ~ x1 + x2 | worker + firm", cluster="firm")
    expected = table(model.fit(panel))
    frame = panel.assign(
        x1=panel["x1"] + 1e3 * panel["worker"] + 1e6, y=panel["y"] + 1e4 * panel["region"]
    )
    assert_allclose(table(model.fit(frame)).iloc[:, :2], expected.iloc[:, :2], rtol=1e-7)


def test_terms_that_the_effects_explain_together_are_dependent(panel):
    frame = rows_that_count(panel, ["worker"]).eval("rest = worker - x1")
    with pytest.warns(dl.FitWarning, match="linearly dependent"):
        model = dl.LinearRegression(formula="y ~ x1 + rest + x2 | worker").fit(frame)
    plain = dl.LinearRegression(formula="y ~ x1 + x2 | worker").fit(frame)
    assert model.summary().flagged == {"x1": "dependent", "rest": "dependent"}
    assert_allclose(table(model).loc["x2"], table(plain).loc["x2"])
    assert_allclose(model.predict(frame), plain.predict(frame), atol=1e-9)


def test_the_saved_model_predicts_with_its_effects(panel, tmp_path):
    frame = rows_that_count(panel, ["region:year"])
    frame = frame.assign(day=pd.to_datetime(frame["year"].astype(str)))
    model = dl.LinearRegression(formula="y ~ x1 + x1:year | firm + region:year + day", cluster="g")
    model.fit(frame).save(tmp_path / "model.json")
    loaded = dl.load(tmp_path / "model.json")
    effects, row = loaded.effects_, frame.iloc[7]
    by_hand = loaded.coef_ @ [row["x1"], row["x1"] * row["year"]] + effects["firm"][row["firm"]]
    by_hand += effects["region:year"][row["region"], row["year"]] + effects["day"][str(row["day"])]
    assert loaded.predict(frame)[7] == pytest.approx(by_hand)
    assert loaded.score(frame) == pytest.approx(model.summary().statistics["r_squared"])
    assert repr(loaded.summary()) == repr(model.summary())
    assert "Intercept" not in table(loaded).index
    with pytest.warns(dl.PredictionWarning, match="firm"):
        assert np.isnan(loaded.predict(frame[:2].assign(firm="new"))).all()


def test_every_use_of_a_model_includes_its_effects(panel):
    frame = rows_that_count(panel, ["firm", "region:year"]).reset_index(drop=True)
    frame["day"] = pd.to_datetime(frame["year"].astype(str)).dt.date
    model = dl.LinearRegression(formula="y ~ x1 + g | firm + region:year + day", cluster="firm")
    expected = model.fit(frame).predict(frame)
    assert model.predict_one(frame.iloc[3].to_dict())["prediction"] == pytest.approx(expected[3])
    assert_allclose(duckdb.sql(model.to_sql("frame")).df()["prediction"], expected)
    parts = model.explain(frame).compute()
    assert_allclose(parts.sum(axis=1), expected)
    assert_allclose(parts[["firm", "region:year", "day"]].mean(), 0, atol=1e-12)
    assert_allclose(model.margins(frame), table(model))
    assert model.wald_test("x1 = 0").p_value == pytest.approx(table(model).loc["x1", "p_value"])
    assert_allclose(np.diag(model.cov_params()), table(model)["std_error"] ** 2)
    with pytest.raises(ValueError, match="covariance of the absorbed effects"):
        model.predict_frame(frame, interval="confidence")

    counts = dl.GLM(formula="n ~ x1 | firm").fit(frame)
    margin = counts.margins(frame).loc["x1"]
    assert margin["estimate"] == pytest.approx(counts.coef_[0] * frame["n"].mean())
    assert np.isnan(margin["std_error"])


def test_a_refit_reads_only_new_files(panel, tmp_path):
    model = dl.LinearRegression(formula="y ~ x1 + g | worker + firm", cluster="firm")
    (tmp_path / "data").mkdir()
    for part in range(2):
        panel[part::2].to_parquet(tmp_path / "data" / f"{part}.parquet")
        refitted = table(model.set_params(reuse=tmp_path / "reuse").fit(tmp_path / "data"))
    assert_allclose(refitted, table(model.set_params(reuse=None).fit(panel)))


def test_the_stored_model_file_opens():
    model = dl.load(FIXTURES / "model-v2-effects.json")
    rows = pd.DataFrame({"worker": ["a", "d"], "firm": ["P", "S"], "x": [1, 7]})
    assert_allclose(model.predict(rows), [1.826923, 13.884615], atol=1e-6)


def test_a_missing_level_is_filled_in_as_a_level(panel):
    gaps = panel.assign(firm=panel["firm"].mask(panel["firm"] == "firm 3"))
    model = dl.LinearRegression(formula="y ~ x1 | firm", missing="fill")
    assert_allclose(model.fit(gaps).predict(gaps), model.fit(panel).predict(panel))
    with pytest.raises(dl.DataError, match="'firm' has missing values"):
        model.set_params(missing="error").fit(gaps)


def test_effects_alone(panel):
    model = dl.LinearRegression(formula="y ~ 1 | firm", cluster="year").fit(panel)
    assert_allclose(model.effects_["firm"], panel.groupby("firm")["y"].mean())
    assert "Within R-squared" in repr(model.summary())
    assert model.summary().to_dict()["absorbed"] == {"firm": 25}


def test_too_many_levels_and_pairs_are_refused_during_the_first_pass(panel, streaming, monkeypatch):
    monkeypatch.setattr("dlinear.stats.effects.effect_sums.MAX_CELLS", 900)
    with pytest.raises(dl.DataError, match="The limit is 900"):
        dl.LinearRegression(formula="y ~ x1 | worker + firm").fit(panel)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (dl.LogisticRegression(formula="g ~ x1 | firm"), "only in a linear or a Poisson"),
        (dl.GLM(family="gamma", formula="w ~ x1", absorb="firm"), "only in a linear or a Poisson"),
        (dl.LinearRegressionCV(formula="y ~ x1 | firm"), "without a penalty"),
        (dl.LinearRegression(formula="y ~ x1 | firm", solver="qr"), "cannot absorb"),
        (dl.LinearRegression(formula="y ~ x1 | firm * year"), "Only columns can follow"),
        (dl.LinearRegression(formula="y ~ x1 | firm - year"), "Only columns can follow"),
        (dl.LinearRegression(formula="y ~ x1 | y"), "also absorbed"),
        (dl.LinearRegression(formula="y ~ x1", absorb="firm:yaer"), "'yaer'"),
    ],
)
def test_what_cannot_be_absorbed_is_refused(panel, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(panel)
