import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, Ridge

import dlinear as dl
from dlinear.errors import FitWarning
from dlinear.sources.inputs import open_source
from dlinear.stats.draws import assign_folds
from dlinear.terms.encoder import Encoder
from dlinear.terms.encoding import Encoding
from tests.tables import FEATURES, estimates, mixed, partitioned


def folds_of(data, target, classify, n_folds):
    """The fold of each row, as a search over `FEATURES` with weights deals them."""
    if classify:
        ranks = data.groupby(target).cumcount() + data[target] * (n_folds << 44)
        return assign_folds(ranks.to_numpy(), n_folds, 0)
    encoding = Encoding(("a", "b", "c"), ("g",), target, "w", classify, "error")
    ids = []
    for index, piece in enumerate(open_source(data).pieces(encoding.columns)):
        encoder = Encoder(encoding, index)
        ids += [encoder.encode(batch).block.row_id for batch in piece.read(999)]
    return assign_folds(np.concatenate(ids), n_folds, 0)


def refitted_losses(model, data, target, folds, measure):
    return [
        measure(
            model.fit(data[folds != fold], target, "w")
            .evaluate(data[folds == fold], target, "w")
            .metrics
        )
        for fold in np.unique(folds)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_linear_losses_equal_refits_on_the_same_folds(streaming, l1_ratio):
    data = mixed(5000).sort_values("y")
    options = {"features": FEATURES, "l1_ratio": l1_ratio}
    search = dl.LinearRegressionCV(**options).fit(data, "y", "w")
    assert (search.n_passes_, len(search.path_)) == (1, 100)
    assert search.path_.columns.tolist() == ["alpha", "mean_loss", "std_error", "n_nonzero"]
    folds = folds_of(data, "y", False, 5)
    for row in search.path_.iloc[[0, 40, 99]].itertuples():
        model = dl.LinearRegression(alpha=row.alpha, **options)
        losses = refitted_losses(model, data, "y", folds, lambda metrics: metrics["rmse"] ** 2 / 2)
        assert row.mean_loss == pytest.approx(np.mean(losses), rel=1e-10)
        assert row.std_error == pytest.approx(np.std(losses, ddof=1) / np.sqrt(5), rel=1e-8)
        assert row.n_nonzero == np.count_nonzero(model.fit(data, "y", "w").coef_)
    assert search.alpha_ == search.path_["alpha"][search.path_["mean_loss"].idxmin()]
    final = dl.LinearRegression(alpha=search.alpha_, **options).fit(data, "y", "w")
    assert_allclose(estimates(search), estimates(final), rtol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "l1_ratio"),
    [("label", 0), ("label", 1), ("label", 0.5), ("kind", 0), ("kind", 1)],
)
def test_logistic_losses_equal_refits_on_the_same_folds(streaming, target, l1_ratio):
    data = mixed(6000).sort_values([target, "a"])
    options = {"features": FEATURES, "l1_ratio": l1_ratio}
    search = dl.LogisticRegressionCV(**options).fit(data, target, "w")
    assert len(search.path_) == 20
    assert search.n_passes_ <= 12
    folds = folds_of(data, target, True, 5)
    for row in search.path_.iloc[[0, 8, 19]].itertuples():
        model = dl.LogisticRegression(alpha=row.alpha, **options)
        losses = refitted_losses(model, data, target, folds, lambda metrics: metrics["log_loss"])
        assert row.mean_loss == pytest.approx(np.mean(losses), rel=1e-7)
    final = dl.LogisticRegression(alpha=search.alpha_, **options).fit(data, target, "w")
    assert_allclose(search.predict_proba(data), final.predict_proba(data), rtol=1e-7)


def test_folds_are_stratified_and_random_on_sorted_data(streaming):
    data = mixed(6000, log_odds=-4).sort_values(["label", "a"])
    by_fold = data.groupby(folds_of(data, "label", True, 5))
    assert np.ptp(by_fold["label"].sum()) <= 1
    assert np.ptp(by_fold["a"].mean()) < 0.05 * data["a"].std()


@pytest.mark.slow
@pytest.mark.parametrize("balance", ["undersample", "oversample", "weights"])
def test_held_out_rows_are_never_resampled(streaming, balance):
    data = mixed(8000, log_odds=-3.5)
    search = dl.LogisticRegressionCV(features=FEATURES, alphas=[1e6], balance=balance).fit(
        data, "label"
    )
    # Shrunk to nothing, the model predicts the base rate. Balanced rows would lose far more.
    rate = data["label"].mean()
    entropy = -rate * np.log(rate) - (1 - rate) * np.log(1 - rate)
    assert search.path_["mean_loss"][0] == pytest.approx(entropy, rel=1e-2)


def test_the_lasso_grid_starts_where_every_coefficient_is_zero():
    for kind, target in [(dl.LinearRegressionCV, "y"), (dl.LogisticRegressionCV, "label")]:
        path = kind(features=FEATURES, l1_ratio=1, alphas=30).fit(mixed(800), target).path_
        assert path["n_nonzero"][0] == 0
        assert path["n_nonzero"][1] > 0


def test_a_search_is_saved_and_plotted(tmp_path):
    search = dl.LinearRegressionCV(features=FEATURES, alphas=[0, 1, 0.1]).fit(mixed(300), "y")
    search.save(tmp_path / "model.json")
    loaded = dl.load(tmp_path / "model.json")
    assert type(loaded) is dl.LinearRegressionCV
    assert loaded.path_.equals(search.path_)
    assert loaded.path_["alpha"].tolist() == [1, 0.1, 0]
    assert [axes.get_title() for axes in loaded.plot_path().axes] == ["Path", "Validation"]


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("outlier", [20.0, 1000.0])
def test_a_search_that_one_outlier_decides_has_a_warning(l1_ratio, outlier):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(1000, 2)), columns=["a", "b"])
    data["y"] = random.poisson(np.exp(0.5 * data.a + 0.3 * data.b))
    search = dl.GLMCV(family="poisson", l1_ratio=l1_ratio)
    assert not search.fit(data, "y").model_.fit.warnings
    data.loc[0, "a"] = outlier
    with pytest.warns(FitWarning, match="rests on one fold"):
        search.fit(data, "y")
    assert search.converged_
    assert search.coef_[1] < 0.2


def test_one_misclassified_row_among_separated_classes_is_no_outlier():
    x = np.append(np.linspace(-2, -1, 50), np.linspace(1, 2, 50))
    data = pd.DataFrame({"x": x, "y": (x > 0) ^ (np.arange(100) == 25)})
    assert not dl.LogisticRegressionCV().fit(data, "y").model_.fit.warnings


def test_too_few_rows_for_the_folds():
    with pytest.raises(dl.DataError, match="cv=5 needs a row for each fold"):
        dl.LinearRegressionCV(features=["a"]).fit(mixed(4), "y")


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize(
    ("kind", "target"), [(dl.LinearRegressionCV, "y"), (dl.LogisticRegressionCV, "label")]
)
def test_one_huge_column_does_not_lift_the_grid_above_the_others(kind, target, l1_ratio):
    data = mixed(3000).assign(epoch=1.7e9 + 1e4 * np.arange(3000))
    search = kind(features=["a", "b", "epoch"], standardize=False, l1_ratio=l1_ratio)
    assert search.fit(data, target).coef_.ravel()[1] == pytest.approx(-40, rel=0.25)


@pytest.mark.slow
def test_candidates_that_lag_turn_to_newton(streaming, monkeypatch):
    data, options = (
        mixed(6000),
        {"features": FEATURES, "alphas": [0.1, 1e-4], "balance": "undersample"},
    )
    expected = dl.LogisticRegressionCV(**options).fit(data, "kind").path_
    monkeypatch.setattr("dlinear.fitting.search.from_passes._QUASI_NEWTON_ROUNDS", 1)
    path = dl.LogisticRegressionCV(**options).fit(data, "kind").path_
    assert_allclose(path["mean_loss"], expected["mean_loss"], rtol=1e-7)


def test_folds_are_stratified_over_the_whole_table():
    data = mixed(200).assign(label=lambda frame: frame.index % 40 == 0)
    search = dl.LogisticRegressionCV(features=["a"], alphas=[1e9])
    spread = search.fit(partitioned(data, range(40, 200, 40)), "label").path_
    # Every fold holds one of the five positives, so all have the same loss.
    assert spread["std_error"][0] == pytest.approx(0, abs=1e-9)
    assert_allclose(spread, search.fit(data, "label").path_, atol=1e-9)


def test_a_fold_without_a_penalty_learns_nothing_from_its_held_out_rows():
    X = np.random.default_rng(0).standard_normal((20, 30))
    search = dl.LogisticRegressionCV(alphas=[1, 0.1, 0]).fit(X, np.arange(20) % 2)
    assert search.path_["mean_loss"].iloc[-1] > np.log(2)
    assert search.alpha_ > 0


@pytest.mark.parametrize("kind", [dl.LinearRegressionCV, dl.LogisticRegressionCV])
def test_more_folds_than_memory_allows_are_refused(kind):
    with pytest.raises(ValueError, match="too many folds for 500 numeric features"):
        kind(cv=1000).fit(np.zeros((2000, 500)), np.arange(2000) % 2)


@pytest.mark.parametrize("edges", [[], list(range(500, 2000, 500))])
def test_many_folds_of_many_levels_are_refused_however_the_levels_turn_up(edges):
    rows = np.arange(2000)
    data = pd.DataFrame({"g": rows // 4, "h": rows // 5, "y": rows % 7})
    with pytest.raises(ValueError, match=r"too many folds .* levels or more"):
        dl.LinearRegressionCV(cv=200, categorical=["g", "h"]).fit(partitioned(data, edges), "y")


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_search_over_many_levels_equals_refits(l1_ratio):
    data = mixed(3000).assign(g=lambda frame: "s" + (frame.index % 301).astype(str))
    options = {"features": FEATURES, "l1_ratio": l1_ratio}
    path = dl.LinearRegressionCV(alphas=[1e-2, 1e-3], cv=2, **options).fit(data, "y", "w").path_
    X, y = pd.get_dummies(data[FEATURES], dtype=float), data["y"]
    X.iloc[:, :3] -= X.iloc[:, :3].mean()
    losses, folds = [], folds_of(data, "y", False, 2)
    for held in (folds == 0, folds == 1):
        w = data["w"][~held]
        scale = np.append(
            np.sqrt(np.cov(X[~held].iloc[:, :3].T, aweights=w, ddof=0).diagonal()), np.ones(301)
        )
        model = Lasso(1e-3, tol=1e-12, max_iter=10**5) if l1_ratio else Ridge(1e-3 * w.sum())
        residual = y[held] - model.fit(X[~held] / scale, y[~held], w).predict(X[held] / scale)
        losses.append(np.average(residual**2, weights=data["w"][held]) / 2)
    assert path["mean_loss"][1] == pytest.approx(np.mean(losses), rel=1e-7)


@pytest.mark.parametrize("options", [{}, {"positive": 0}, {"prevalence": 0.01}], ids=str)
def test_a_lasso_grid_starts_where_the_first_term_enters(options):
    data, options = mixed(500), {"features": FEATURES, "l1_ratio": 1, **options}
    top = dl.LogisticRegressionCV(alphas=2, cv=2, **options).fit(data, "label").path_["alpha"][0]
    above, below = (
        dl.LogisticRegression(alpha=factor * top, **options).fit(data, "label").coef_
        for factor in (1.001, 0.999)
    )
    assert (np.count_nonzero(above), np.count_nonzero(below)) == (0, 1)


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize(
    ("kind", "plain", "target"),
    [
        (dl.LinearRegressionCV, dl.LinearRegression, "y"),
        (dl.LogisticRegressionCV, dl.LogisticRegression, "label"),
        (dl.LogisticRegressionCV, dl.LogisticRegression, "kind"),
        (dl.GLMCV, dl.GLM, "kind"),
    ],
)
def test_a_lasso_grid_starts_from_the_fit_of_the_exempt_terms(kind, plain, target, l1_ratio):
    data, factors = mixed(500), {"a": 0, "g": 0, "b": 0.2, "c": 3}
    options = {"features": FEATURES, "l1_ratio": l1_ratio, "penalty_factor": factors}
    top = kind(alphas=2, cv=2, **options).fit(data, target).path_["alpha"][0]
    above, below = (
        plain(alpha=factor * top, **options).fit(data, target).coef_[..., 1:3]
        for factor in (1.0001, 0.9999)
    )
    assert (np.count_nonzero(above), np.count_nonzero(below)) == (0, 1)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize(
    ("kind", "plain", "target", "measure"),
    [
        (dl.LinearRegressionCV, dl.LinearRegression, "y", lambda found: found["rmse"] ** 2 / 2),
        (dl.LogisticRegressionCV, dl.LogisticRegression, "label", lambda found: found["log_loss"]),
    ],
    ids=["linear", "logistic"],
)
@pytest.mark.filterwarnings("ignore:.*linearly dependent")
def test_losses_under_penalty_factors_equal_refits(kind, plain, target, measure, l1_ratio):
    data = mixed(600).assign(twice=lambda frame: 2 * frame["a"])
    factors = {"a": 0, "twice": 0, "g": 0, "b": 0.2}
    options = {"features": [*FEATURES, "twice"], "l1_ratio": l1_ratio, "penalty_factor": factors}
    path = kind(alphas=5, cv=2, **options).fit(data, target, "w").path_
    folds = folds_of(data, target, target == "label", 2)
    losses = refitted_losses(plain(alpha=path["alpha"][2], **options), data, target, folds, measure)
    assert path["mean_loss"][2] == pytest.approx(np.mean(losses), rel=1e-7)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("rounds", [1, 6], ids=["newton", "bfgs"])
def test_a_fold_learns_no_exempt_term_from_its_held_out_rows(monkeypatch, l1_ratio, rounds):
    monkeypatch.setattr("dlinear.fitting.search.from_passes._QUASI_NEWTON_ROUNDS", rounds)
    data = mixed(600)
    folds = folds_of(data, "label", True, 2)
    is_rare = (folds == 0) & (data.index < 40)
    data = data.assign(g=data["g"].mask(is_rare, "z"), flag=1.0 * (is_rare & (data["c"] > -3)))
    options = {"features": [*FEATURES, "flag"], "penalty_factor": {"g": 0, "flag": 0}}
    options |= {"l1_ratio": l1_ratio, "unseen": "reference"}
    path = dl.LogisticRegressionCV(alphas=[0.01], cv=2, **options).fit(data, "label", "w").path_
    model = dl.LogisticRegression(alpha=0.01, **options)
    with pytest.warns(dl.FitWarning):
        losses = refitted_losses(model, data, "label", folds, lambda found: found["log_loss"])
    assert path["mean_loss"][0] == pytest.approx(np.mean(losses), rel=1e-7)
