"""Rebalancing inside a fit, and moving the threshold."""

from contextlib import suppress

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import metrics

import dlinear as dl
from tests.tables import FEATURES, C, cut, estimates, mixed, partitioned, write

METHODS = ["undersample", "oversample", "weights"]
NUMERIC = ["a", "b", "c"]


def test_prevalence_corrects_data_that_was_resampled_elsewhere():
    kept = pd.DataFrame({"x": [0] * 8 + [1] * 12, "y": [1] * 2 + [0] * 6 + [1] * 8 + [0] * 4})
    model = dl.LogisticRegression(prevalence=0.25).fit(kept, "y")
    assert_allclose(model.predict_proba(kept)[[0, -1], 1], [0.1, 0.4])
    assert model.threshold_ == pytest.approx(0.25)


@pytest.mark.parametrize("balance", ["oversample", "weights"])
@pytest.mark.parametrize("positive", [0, 1])
def test_probabilities_are_the_real_ones_and_labels_the_rebalanced_ones(balance, positive):
    model = dl.LogisticRegression(balance=balance, positive=positive).fit(C, "y")
    assert_allclose(model.predict_proba(C)[[0, -1], 1], [0.1, 0.4])
    assert model.threshold_ == pytest.approx(0.25 if positive else 0.75)
    assert model.predict(C)[[0, -1]].tolist() == [0, 1]


@pytest.mark.parametrize("ratio", [1, 0.5])
def test_weights_are_a_weighted_fit_with_its_intercept_moved_back(streaming, ratio):
    data = mixed(8000, log_odds=-3)
    totals = data.groupby("label")["w"].sum()
    factor = ratio * totals[0] / totals[1]
    weight = data["w"] * np.where(data["label"], factor, 1)
    X = sm.add_constant(data[NUMERIC])
    rebalanced = sm.GLM(data["label"], X, sm.families.Binomial(), freq_weights=weight).fit(
        tol=1e-13
    )
    model = dl.LogisticRegression(features=NUMERIC, balance="weights", balance_ratio=ratio)
    model.fit(data, "label", "w")
    assert_allclose(estimates(model), rebalanced.params - [np.log(factor), 0, 0, 0], rtol=1e-7)
    assert np.array_equal(model.predict(data), rebalanced.predict(X) > 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("balance", METHODS)
def test_every_kind_of_input_draws_the_same_rows(streaming, balance, tmp_path):
    data = mixed(8000, log_odds=-3)[[*NUMERIC, "label"]]
    X, y = data[NUMERIC].to_numpy(), data["label"].to_numpy()
    inputs = [
        (data, "label"),
        (X, y),
        (write(tmp_path, *cut(data, [5, 3000])), "label"),
        (partitioned(data, [0, 4000]), "label"),
        (da.from_array(X, chunks=1700), da.from_array(y, chunks=900)),
    ]
    first, *others = (
        estimates(dl.LogisticRegression(balance=balance).fit(*each)) for each in inputs
    )
    for other in others:
        assert_allclose(other, first, rtol=1e-6)
    reseeded = dl.LogisticRegression(balance=balance, random_state=1).fit(data, "label")
    assert np.allclose(estimates(reseeded), first, rtol=1e-6) == (balance == "weights")


@pytest.mark.slow
@pytest.mark.parametrize("balance", METHODS)
def test_balancing_takes_sample_weights_into_account(balance):
    data = mixed(100_000, log_odds=-2).assign(w=lambda frame: np.where(frame["label"], 1.0, 4.0))
    model = dl.LogisticRegression(features=FEATURES, balance=balance).fit(data, "label", "w")
    rate = np.average(data["label"], weights=data["w"])
    assert model.threshold_ == pytest.approx(rate, rel=1e-3)
    mean = np.average(model.predict_proba(data)[:, 1], weights=data["w"])
    assert mean == pytest.approx(rate, rel=0.05)


def test_the_prior_threshold_is_threshold_moving():
    data = mixed(3000, log_odds=-3)
    model = dl.LogisticRegression(features=FEATURES, threshold="prior").fit(data, "label")
    y = model.predict_proba(data)[:, 1]
    negatives, positives = np.bincount(data["label"])
    assert np.array_equal(model.predict(data), y / (1 - y) * (negatives / positives) > 1)


@pytest.mark.slow
@pytest.mark.parametrize("balance", [None, "undersample"])
def test_tuned_thresholds_are_the_best_at_the_true_class_shares(streaming, balance):
    data = mixed(5000, log_odds=-3)
    model = dl.LogisticRegression(features=FEATURES, threshold="f1", balance=balance)
    scores = model.fit(data, "label", "w").predict_proba(data)[:, 1]
    y, weight = data["label"], {"sample_weight": data["w"]}
    precision, recall, _ = metrics.precision_recall_curve(y, scores, **weight)
    best = (2 * precision * recall / (precision + recall + 1e-300)).max()
    assert metrics.f1_score(y, model.predict(data), **weight) == pytest.approx(best)
    false_rate, recall, _ = metrics.roc_curve(y, scores, **weight)
    predicted = model.set_params(threshold="youden").predict(data)
    youden = metrics.balanced_accuracy_score(y, predicted, adjusted=True, **weight)
    assert youden == pytest.approx((recall - false_rate).max())


def test_f1_is_tuned_at_the_stated_prevalence():
    data = mixed(4000)
    rate = data["label"].mean()
    model = dl.LogisticRegression(features=FEATURES, threshold="f1", prevalence=0.02).fit(
        data, "label"
    )
    weight = np.where(data["label"], 0.02 / rate, 0.98 / (1 - rate))
    curves = model.evaluate(data, "label", weight).curves
    best = (2 / (1 / curves["precision"] + 1 / curves["recall"])).max()
    assert model.evaluate(data, "label", weight).metrics["f1"] == pytest.approx(best)


def test_the_threshold_changes_without_a_refit_and_is_saved(tmp_path):
    model = dl.LogisticRegression().fit(C, "y")
    assert (model.threshold_, model.predict(C).sum()) == (0.5, 0)
    model.threshold_ = 0.3
    assert model.predict(C).sum() == 20
    model.save(tmp_path / "model.json")
    loaded = dl.load(tmp_path / "model.json")
    assert (loaded.threshold_, loaded.predict(C).sum()) == (0.3, 20)
    assert loaded.set_params(threshold="prior").threshold_ == 0.25
    with pytest.raises(ValueError, match="from 0 to 1"):
        loaded.threshold_ = 2
    with pytest.raises(ValueError, match="tuned in training"):
        loaded.set_params(threshold="f1").predict(C)


def test_undersampling_does_not_miss_the_heavy_rows():
    data = mixed(60_000, log_odds=-4)
    data["w"] = np.where(data["label"], 50, np.random.default_rng(0).lognormal(0, 3, len(data)))
    drawn, weighted = (
        dl.LogisticRegression(features=NUMERIC, balance=balance).fit(data, "label", "w")
        for balance in ("undersample", "weights")
    )
    means = [np.average(m.predict_proba(data)[:, 1], weights=data["w"]) for m in (drawn, weighted)]
    assert means[0] == pytest.approx(means[1], rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_a_threshold_meets_its_requirement_among_saturated_scores(seed):
    model, random = dl.LogisticRegression().fit(C, "y"), np.random.default_rng(seed)
    x = random.uniform(-600, 100, 300)
    data = pd.DataFrame({"x": x, "y": (x + 30 * random.standard_normal(300) > 30).astype(int)})
    evaluation, n_met = model.evaluate(data, "y"), 0
    for name in ("precision", "recall"):
        for required in (0.3, 0.6, 0.9, 1.0):
            with suppress(dl.DataError):
                model.threshold_ = evaluation.threshold_for(**{name: required})
                assert getattr(metrics, f"{name}_score")(data["y"], model.predict(data)) >= required
                n_met += 1
    assert n_met >= 6
