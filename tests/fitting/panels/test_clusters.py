import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import dlinear as dl
from dlinear.stats.draws import assign_folds
from tests.fitting.panels.reference import clustered, random_panel

X = ["x1", "x2"]


@pytest.fixture(scope="module")
def panel():
    frame = random_panel(0, n_rows=3000)
    return frame.assign(high=(frame["y"] > 1).astype(int), third=np.digitize(frame["y"], [-1, 1]))


def errors(model):
    return model.summary().table["std_error"].to_numpy()


def correction(n_rows, n_terms, n_clusters):
    return (n_rows - 1) / (n_rows - n_terms) * n_clusters / (n_clusters - 1)


def test_a_row_without_a_cluster_is_refused_or_dropped():
    frame = pd.DataFrame(
        {"c": [1, 1, 2, 2, 3, 3, 4, None], "x": range(1, 9), "y": [1, 3, 2, 5, 7, 6, 9, 20]}
    )
    with pytest.raises(dl.DataError, match="'c' has missing values"):
        dl.LinearRegression(cluster="c").fit(frame, "y")
    for missing in ("drop", "fill"):
        model = dl.LinearRegression(cluster="c", missing=missing).fit(frame, "y")
        row = model.summary().table.loc["x", ["estimate", "std_error", "p_value"]]
        assert_allclose(row, [1.25, 0.139128, 0.00291], atol=5e-6)
        assert (model.model_.fit.df_tests, model.n_dropped_, model.terms_) == (3, 1, ["x"])
    assert model.predict(frame[["x"]]).shape == (8,)


@pytest.mark.parametrize("column", ["firm", "year"])
def test_petersens_published_errors(shared_data, column):
    published = json.loads((shared_data / "models/published.json").read_text())
    model = dl.LinearRegression(formula="y ~ x", cluster=column)
    model.fit(pd.read_csv(shared_data / "models/petersen.csv"))
    terms = published[f"petersen_{column}"]["terms"]
    assert_allclose(errors(model), [float(each["std_error"]) for each in terms.values()], atol=5e-5)
    if column == "firm":
        matrix = model.model_.estimates.covariance.matrix()
        assert_allclose(
            matrix.ravel()[[0, 1, 3]], [4.490702e-03, -6.473517e-05, 2.559927e-03], 1e-6
        )


@pytest.mark.slow
@pytest.mark.parametrize("cluster", [["firm"], ["worker", "firm"]])
@pytest.mark.parametrize("most_cells", [2**23, 400])
def test_weighted_least_squares_in_any_amount_of_memory(
    panel, streaming, sizes, cluster, most_cells
):
    sizes(cluster_cells=most_cells)
    model = dl.LinearRegression(features=[*X, "g"], cluster=cluster).fit(panel, "y", "w")
    design = np.column_stack([sm.add_constant(panel[X]), panel["g"] == "b", panel["g"] == "c"])
    fit = sm.WLS(panel["y"], design, panel["w"]).fit()
    scores = design * (panel["w"] * fit.resid).to_numpy()[:, None]
    expected = clustered(scores, np.asarray(fit.normalized_cov_params), panel, cluster)
    assert_allclose(model.model_.estimates.covariance.matrix(), expected * correction(3000, 5, 25))
    assert model.model_.fit.clusters == {name: panel[name].nunique() for name in cluster}
    n_groups = panel.groupby(cluster).ngroups
    assert model.n_passes_ == 1 + -(-n_groups // (most_cells // 7))
    assert "f_statistic" not in model.summary().statistics


@pytest.mark.parametrize(
    ("model", "target", "peer"),
    [
        (dl.LogisticRegression(), "high", sm.Logit),
        (dl.LogisticRegression(), "third", sm.MNLogit),
        (dl.GLM(), "n", sm.Poisson),
    ],
)
def test_likelihoods_agree_with_statsmodels(panel, streaming, model, target, peer):
    model.set_params(features=X, cluster="worker").fit(panel, target)
    fit = peer(panel[target], sm.add_constant(panel[X])).fit(disp=0, tol=1e-12)
    scores = fit.model.score_obs(np.asarray(fit.params).ravel("F"))
    variances = clustered(scores, np.asarray(fit.cov_params()), panel, ["worker"]).diagonal()
    factor = correction(len(panel), len(variances), panel["worker"].nunique())
    assert_allclose(errors(model), np.sqrt(factor * variances), rtol=1e-6)
    assert model.model_.fit.df_tests is None


def test_a_count_stands_for_that_many_rows_of_its_cluster(panel):
    frame = panel.assign(k=1 + panel["worker"] % 3)
    model = dl.LogisticRegression(features=X, cluster="firm")
    repeated = errors(model.fit(frame.loc[frame.index.repeat(frame["k"])], "high"))
    assert_allclose(errors(model.fit(frame, "high", "k")), repeated, rtol=1e-6)


def test_rebalancing_weights_enter_the_scores(panel):
    model = dl.LogisticRegression(features=X, cluster="firm", balance="weights").fit(panel, "high")
    design, y = sm.add_constant(panel[X]).to_numpy(), panel["high"].to_numpy()
    weights = 1 / np.bincount(y)[y]
    mean = sm.GLM(y, design, sm.families.Binomial(), var_weights=weights).fit(tol=1e-13).mu
    bread = np.linalg.inv(design.T * (weights * mean * (1 - mean)) @ design)
    variances = clustered(design * (weights * (y - mean))[:, None], bread, panel, ["firm"])
    assert_allclose(errors(model), np.sqrt(variances.diagonal() * correction(3000, 3, 25)), 1e-6)


@pytest.mark.parametrize("balance", ["undersample", "oversample"])
def test_with_a_cluster_for_each_row_drawn_errors_are_the_robust_ones(panel, balance):
    model = dl.LogisticRegression(features=X, balance=balance, cov_type="HC1")
    robust = errors(model.fit(panel, "high"))
    model.set_params(cov_type="auto", cluster="row").fit(panel.assign(row=panel.index), "high")
    assert_allclose(errors(model), robust, rtol=1e-3)  # G counts only the rows that were drawn


def test_an_indefinite_matrix_is_repaired_and_reported(panel):
    model = dl.LinearRegression(formula="y ~ x1 + C(year)", cluster=["firm", "year"])
    with pytest.warns(dl.FitWarning, match="negative eigenvalues.*units"):
        model.fit(panel)
    design = np.column_stack(
        [sm.add_constant(panel["x1"]), pd.get_dummies(panel["year"]).iloc[:, 1:]]
    )
    fit = sm.OLS(panel["y"].to_numpy(), design).fit()
    raw = clustered(design * fit.resid[:, None], fit.normalized_cov_params, panel, ["firm", "year"])
    values, vectors = np.linalg.eigh(raw * correction(3000, 7, 6))
    assert values[0] < 0
    expected = vectors * values.clip(min=0) @ vectors.T
    assert_allclose(model.model_.estimates.covariance.matrix(), expected, atol=1e-12)
    assert "negative eigenvalues" in repr(model.summary())


def test_clusters_of_every_type_give_the_same_errors(panel):
    ids = panel["worker"]
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(ids, "D")
    model = dl.LinearRegression(features=X, cluster="c")
    expected = errors(model.fit(panel.assign(c=ids), "y"))
    huge = ids.astype("uint64") + np.uint64(2**63)
    for values in (ids / 7, huge, -ids, days, days.dt.date, ids.astype(str).astype("category")):
        assert_allclose(errors(model.fit(panel.assign(c=values), "y")), expected)


def test_errors_that_cannot_be_known_are_left_out(panel):
    one = dl.LinearRegression(features=X, cluster="c").fit(panel.assign(c=1), "y")
    assert "only one cluster" in repr(one.summary())
    assert np.isnan(errors(dl.LinearRegression(formula="y ~ g", cluster="g").fit(panel))).all()


@pytest.mark.slow
def test_intervals_cover_as_often_as_they_say():
    """600 intervals, of ten independent slopes in each of 60 samples. All the slopes are zero."""
    rng, cluster, is_covered = np.random.default_rng(0), np.arange(1600) // 8, []
    for _ in range(60):
        *x, y = rng.normal(size=(11, 200))[:, cluster] + rng.normal(size=(11, 1600)) / 2
        frame = pd.DataFrame(dict(zip("abcdefghij", x, strict=True))).assign(y=y, k=cluster)
        table = dl.LinearRegression(cluster="k").fit(frame, "y").summary().table[1:]
        low, high = sm.OLS(y, np.transpose(x)).fit().conf_int().T
        is_covered.append([table["ci_low"] * table["ci_high"] < 0, low * high < 0])
    with_clusters, without = np.mean(is_covered, axis=(0, 2))
    assert 0.92 <= with_clusters <= 0.98
    assert without < 0.7


def test_cross_validation_holds_out_whole_clusters(panel, streaming):
    options = {"features": X, "alphas": [0.1], "cv": 3, "standardize": False, "cluster": "worker"}
    folds, losses = assign_folds(panel["worker"].to_numpy(), 3, 0), []
    for fold in range(3):
        train, test = panel[folds != fold], panel[folds == fold]
        ridge = Ridge(0.1 * len(train)).fit(train[X], train["y"])
        losses.append(((test["y"] - ridge.predict(test[X])) ** 2).mean() / 2)
    for model in (dl.LinearRegressionCV(**options), dl.GLMCV(family="gaussian", **options)):
        assert_allclose(model.fit(panel, "y").path_["mean_loss"], np.mean(losses), rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": ["a", "b", "c"]}, "one column, or two"),
        ({"cluster": "firm", "cov_type": "HC1"}, "cannot go with `cluster`"),
        ({"cluster": "firm", "alpha": 1}, "penalised fit"),
        ({"cluster": "frim"}, "'frim'"),
    ],
)
def test_what_cannot_be_honoured_is_refused(panel, options, message):
    with pytest.raises(ValueError, match=message):
        dl.LinearRegression(features=X, **options).fit(panel, "y")
