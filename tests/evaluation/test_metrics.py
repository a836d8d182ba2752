import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from scipy.stats import ks_2samp
from sklearn import metrics

import dlinear as dl
from dlinear.stats.summaries.scores import MAX_BINS, ScoreBins
from tests.tables import FEATURES, B, C, mixed, partitioned


@pytest.fixture
def identity():
    """A model whose probability is the logistic function of x."""
    return dl.LogisticRegression().fit(B.assign(x=np.log(9) * B["x"] - np.log(3)), "y")


def test_tied_scores_count_half(identity):
    data = pd.DataFrame({"x": logit([0.1, 0.4, 0.4, 0.8]), "y": [0, 0, 1, 1]})
    assert identity.evaluate(partitioned(data, [2]), "y").metrics["roc_auc"] == 0.875


@pytest.mark.slow
@pytest.mark.parametrize(
    ("log_odds", "decimals", "weighted"),
    [(-1, 12, True), (-7.5, 12, False), (-7.5, 0, True), (-1, 1, False)],
)
def test_class_metrics_against_scikit_learn(identity, log_odds, decimals, weighted):
    random = np.random.default_rng(0)
    x = (log_odds + 1.2 * random.standard_normal(300_000)).round(decimals)
    data = pd.DataFrame({"x": x, "y": (random.random(len(x)) < expit(x)).astype(int)})
    weight = random.random(len(x)) if weighted else None
    identity.threshold_ = expit(log_odds + 1.05)
    evaluation = identity.evaluate(partitioned(data, [1000, 140_000]), "y", weight)
    scores, predicted = identity.predict_proba(data)[:, 1], identity.predict(data)
    for name, reference, values, tolerance in [
        ("roc_auc", metrics.roc_auc_score, scores, 1e-4),
        ("average_precision", metrics.average_precision_score, scores, 1e-3),
        ("log_loss", metrics.log_loss, scores, 1e-9),
        ("brier", metrics.brier_score_loss, scores, 1e-9),
        ("accuracy", metrics.accuracy_score, predicted, 1e-9),
        ("balanced_accuracy", metrics.balanced_accuracy_score, predicted, 1e-9),
        ("precision", metrics.precision_score, predicted, 1e-9),
        ("recall", metrics.recall_score, predicted, 1e-9),
        ("f1", metrics.f1_score, predicted, 1e-9),
    ]:
        expected = reference(data["y"], values, sample_weight=weight)
        assert evaluation.metrics[name] == pytest.approx(expected, abs=tolerance), name
    expected = metrics.confusion_matrix(data["y"], predicted, sample_weight=weight)
    assert_allclose(evaluation.confusion_matrix, expected)
    assert evaluation.metrics["gini"] == 2 * evaluation.metrics["roc_auc"] - 1
    if not weighted:
        distance = ks_2samp(x[data["y"] == 1], x[data["y"] == 0], method="asymp").statistic
        assert evaluation.metrics["ks"] == pytest.approx(distance, abs=1e-4)
    calibration = evaluation.calibration
    assert_allclose(calibration["observed"], calibration["predicted"], atol=0.01)


def test_gains_share_tied_rows_between_deciles(identity):
    """Two rows to a decile. The four at x = 1 hold one positive, and the last fourteen another."""
    data = pd.DataFrame({"x": [3, 2, 1, 1, 1, 1, *[0] * 14], "y": [1, 1, 1, 0, 0, 0, 1, *[0] * 13]})
    evaluation = identity.evaluate(partitioned(data, [3]), "y")
    gains, positives = evaluation.gains, np.array([2, 0.5, 0.5, *[1 / 7] * 7])
    assert_allclose(gains[["weight", "positives", "rate"]].T, [[2] * 10, positives, positives / 2])
    assert_allclose(gains["lift"], positives / 0.4)
    assert_allclose(gains.loc[2, ["gain", "cumulative_lift"]], [0.625, 3.125])
    assert evaluation.metrics["ks"] == 3 / 4 - 3 / 16


def test_each_of_many_classes_has_a_calibration_curve():
    data = mixed(2000)
    model = dl.LogisticRegression(features=FEATURES).fit(data[:300], "kind")
    calibration = model.evaluate(partitioned(data, [900]), "kind").calibration
    for label, probability in enumerate(model.predict_proba(data).T):
        own = calibration.loc[label]
        lowest = np.argsort(probability)[: int(own["weight"][0])]
        expected = [probability[lowest].mean(), (data["kind"][lowest] == label).mean()]
        assert_allclose(own.loc[0, ["predicted", "observed"]], expected)
        assert own["weight"].sum() == 2000


def test_scores_take_bounded_memory_and_an_outlier_costs_no_resolution():
    scores = np.append(np.random.default_rng(0).standard_normal(400_000), [1e12, -1e12])
    bins = ScoreBins.of(scores, scores > 0, np.ones(len(scores)))
    assert MAX_BINS / 4 < len(bins.lowest) <= MAX_BINS


def test_regression_metrics_against_scikit_learn(streaming):
    data = mixed(4000).assign(y=lambda frame: frame["y"] + 1e6)
    model = dl.LinearRegression(features=FEATURES).fit(data[:1000], "y")
    arguments, weight = (data["y"], model.predict(data)), {"sample_weight": data["w"]}
    assert model.evaluate(data, "y", "w").metrics == pytest.approx(
        {
            "n_rows": 4000,
            "n_skipped": 0,
            "rmse": metrics.root_mean_squared_error(*arguments, **weight),
            "mae": metrics.mean_absolute_error(*arguments, **weight),
            "r2": metrics.r2_score(*arguments, **weight),
        },
        abs=1e-9,
    )
    assert np.isnan(model.evaluate(data.assign(y=0.1), "y").metrics["r2"])


def test_skipped_rows_are_counted():
    data = mixed(300)
    model = dl.LogisticRegression(features=FEATURES, missing="drop").fit(data, "label")
    data.loc[0, "a"], data.loc[1, "g"], data.loc[2, "label"] = np.nan, "new", np.nan
    evaluation = model.evaluate(data, "label")
    assert (evaluation.metrics["n_rows"], evaluation.metrics["n_skipped"]) == (297, 3)
    with pytest.warns(UserWarning, match="The score leaves out 3 of 300 rows"):
        model.score(data, "label")
    with pytest.raises(dl.DataError, match="No row of the DataFrame can be scored"):
        model.evaluate(data[:3], "label")
    with pytest.raises(dl.DataError, match="the model's classes are 0, 1"):
        model.evaluate(data, "kind")


def test_undefined_metrics_are_reported_as_undefined():
    model = dl.LogisticRegression().fit(C, "y")
    evaluation = model.evaluate(C, "y")
    assert "flags nothing: the highest probability is 0.4" in str(evaluation)
    assert re.search(r"^precision +undefined$", str(evaluation), re.MULTILINE)
    assert evaluation.to_dict()["precision"] is None
    negatives = model.evaluate(C[C["y"] == 0], "y")
    undefined = {name for name, value in negatives.metrics.items() if np.isnan(value)}
    assert undefined == {
        "roc_auc",
        "gini",
        "ks",
        "average_precision",
        "balanced_accuracy",
        "precision",
        "recall",
        "f1",
    }
    assert len(negatives.plot().axes) == 4


def test_thresholds_for_a_requirement():
    data = mixed(3000)
    model = dl.LogisticRegression(features=FEATURES).fit(data, "label")
    evaluation, y = model.evaluate(data, "label"), data["label"].to_numpy()
    scores = model.predict_proba(data)[:, 1]
    precision, recall, cuts = metrics.precision_recall_curve(y, scores)

    def at(**requirement):
        model.threshold_ = evaluation.threshold_for(**requirement)
        return model.evaluate(data, "label")

    met = at(precision=0.5).metrics
    assert (met["precision"] >= 0.5, met["recall"]) == (True, recall[precision >= 0.5].max())
    met = at(recall=0.9).metrics
    assert (met["recall"] >= 0.9, met["precision"]) == (True, precision[recall >= 0.9].max())
    cells = at(costs=(1, 5)).confusion_matrix
    cheapest = min((scores >= c) @ (1 - y) + 5 * (scores < c) @ y for c in cuts)
    assert cells.loc[0, 1] + 5 * cells.loc[1, 0] == cheapest
    with pytest.raises(ValueError, match="exactly one"):
        evaluation.threshold_for(precision=0.5, recall=0.5)
    assert evaluation.threshold_for(costs=np.array([1, 3])) == evaluation.threshold_for(
        costs=(1, 3)
    )
    with pytest.raises(dl.DataError, match=r"No threshold reaches a precision of 0\.9"):
        dl.LogisticRegression().fit(C, "y").evaluate(C, "y").threshold_for(precision=0.9)
