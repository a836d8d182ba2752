import numpy as np
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.sources.frames.tables import PandasTable
from dlinear.stats.summaries.folds import Folds
from dlinear.terms.encoder import Encoder
from dlinear.terms.encoding import Encoding
from tests.tables import FEATURES, estimates, mixed


def folds_of(data, target, classify, n_folds):
    """The fold of each row, as a search over `FEATURES` with weights deals them."""
    encoding = Encoding(("a", "b", "c"), ("g",), target, "w", classify, "error")
    folds = []
    for index, piece in enumerate(PandasTable(data).pieces(encoding.columns)):
        encoder = Encoder(encoding, index)
        folds += [Folds(n_folds, 0).of(encoder.encode(batch).block) for batch in piece.read(999)]
    return np.concatenate(folds)


def refitted_losses(model, data, target, folds, measure):
    return [
        measure(
            model.fit(data[folds != fold], target, "w")
            .evaluate(data[folds == fold], target, "w")
            .metrics
        )
        for fold in np.unique(folds)
    ]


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
    # Each piece deals its rows out evenly, and the positives lie in two pieces.
    assert np.ptp(by_fold["label"].sum()) <= 2
    assert np.ptp(by_fold["a"].mean()) < 0.05 * data["a"].std()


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


def test_candidates_that_lag_turn_to_newton(streaming, monkeypatch):
    data, options = (
        mixed(6000),
        {"features": FEATURES, "alphas": [0.1, 1e-4], "balance": "undersample"},
    )
    expected = dl.LogisticRegressionCV(**options).fit(data, "kind").path_
    monkeypatch.setattr("dlinear.fitting.logistic_search._QUASI_NEWTON_ROUNDS", 1)
    path = dl.LogisticRegressionCV(**options).fit(data, "kind").path_
    assert_allclose(path["mean_loss"], expected["mean_loss"], rtol=1e-7)
