import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn import datasets, metrics

import dlinear as dl
from tests.tables import FEATURES, FORMULA, mixed, one_hot


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "gradient_descent"])
def test_counts_by_hand(solver):
    data = pd.DataFrame({"x": [0] * 4 + [1] * 4, "y": list("aabc" + "abcc")})
    model = dl.LogisticRegression(solver=solver).fit(data, "y")
    assert_allclose(model.predict_proba(data)[[0, -1]], [[0.5, 0.25, 0.25], [0.25, 0.25, 0.5]])
    assert model.predict(data)[[0, -1]].tolist() == ["a", "c"]
    assert model.predict_frame(data).columns[1:].tolist() == [f"probability[{k}]" for k in "abc"]
    assert model.summary().table.loc[("c", "x"), "estimate"] == pytest.approx(np.log(4))


@pytest.mark.slow
@pytest.mark.parametrize("cov_type", ["classical", "HC0"])
def test_against_statsmodels(streaming, cov_type):
    data = mixed(6000)
    model = dl.LogisticRegression(features=FEATURES, cov_type=cov_type).fit(data, "kind", "w")
    rows = data.loc[data.index.repeat(data["w"])].reset_index()
    result = smf.mnlogit(f"kind ~ {FORMULA}", rows).fit(
        disp=False, tol=1e-12, cov_type=cov_type.replace("classical", "nonrobust")
    )
    assert_allclose(model.predict_proba(data), result.predict(data), atol=1e-6)
    for column, expected in [("estimate", result.params), ("std_error", result.bse)]:
        table = model.summary().table[column].unstack("class")
        expected = expected.rename(lambda name: name.replace("[T.", "["))
        assert_allclose(table, expected.loc[table.index], rtol=1e-5)
    assert model.summary().statistics["aic"] == pytest.approx(result.aic)
    X = one_hot(data).drop(columns="g_p")
    assert_allclose(model.decision_function(data), X @ model.coef_.T + model.intercept_, atol=1e-10)
    assert model.n_passes_ <= 6


@pytest.mark.slow
@pytest.mark.parametrize("balance", ["undersample", "oversample", "weights"])
def test_balancing_corrects_probabilities_and_moves_labels(streaming, balance):
    data = mixed(30_000)
    data = data[(data["kind"] != 2) | (data.index % 10 == 0)]
    plain = dl.LogisticRegression(features=FEATURES).fit(data, "kind")
    model = dl.LogisticRegression(features=FEATURES, balance=balance).fit(data, "kind")
    shares = data["kind"].value_counts(normalize=True).sort_index()
    assert_allclose(model.predict_proba(data).mean(axis=0), shares, rtol=0.05)
    assert plain.evaluate(data, "kind").per_class["recall"][2] < 0.01
    assert model.evaluate(data, "kind").per_class["recall"][2] > 0.3
    prior = plain.set_params(threshold="prior").predict(data)
    assert np.array_equal(prior, (plain.predict_proba(data) / shares.to_numpy()).argmax(axis=1))


def test_evaluation_against_scikit_learn(streaming):
    data = mixed(3000)
    model = dl.LogisticRegression(features=FEATURES).fit(data, "kind")
    evaluation = model.evaluate(data, "kind", "w")
    y, predicted, weight = data["kind"], model.predict(data), {"sample_weight": data["w"]}
    expected = {
        "log_loss": metrics.log_loss(y, model.predict_proba(data), **weight),
        "brier": metrics.brier_score_loss(y, model.predict_proba(data), **weight),
        "accuracy": metrics.accuracy_score(y, predicted, **weight),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted, **weight),
        "f1": metrics.f1_score(y, predicted, average="macro", **weight),
    }
    assert {name: evaluation.metrics[name] for name in expected} == pytest.approx(
        expected, abs=1e-9
    )
    assert_allclose(evaluation.confusion_matrix, metrics.confusion_matrix(y, predicted, **weight))
    assert_allclose(
        evaluation.per_class.T, metrics.precision_recall_fscore_support(y, predicted, **weight)
    )


def test_one_class_of_iris_separates_and_the_other_two_do_not():
    X, y = datasets.load_iris(return_X_y=True)
    with pytest.warns(dl.FitWarning, match="separate the classes"):
        model = dl.LogisticRegression().fit(X, y)
    pair = dl.LogisticRegression().fit(X[y > 0], y[y > 0])
    assert model.converged_
    assert_allclose(model.predict_proba(X[y > 0])[:, 1:], pair.predict_proba(X[y > 0]), atol=1e-6)


@pytest.mark.parametrize(
    "option", [{"positive": 1}, {"prevalence": 0.1}, {"threshold": "f1"}, {"threshold": 0.2}]
)
def test_options_for_two_classes_are_refused(option):
    with pytest.raises(ValueError, match="applies to two classes, but 'kind' has 3"):
        dl.LogisticRegression(features=FEATURES, **option).fit(mixed(100), "kind")


@pytest.mark.slow
def test_memory_does_not_follow_the_pairs_of_classes():
    n_rows, n_classes = 4000, 100
    data = pd.DataFrame({"x": np.arange(n_rows) // n_classes, "y": np.arange(n_rows) % n_classes})
    data["x"] += np.random.default_rng(0).standard_normal(n_rows)
    dl.LogisticRegression().fit(data[data["y"] < 3], "y")  # loads the kernels
    tracemalloc.start()
    try:
        assert dl.LogisticRegression().fit(data, "y").converged_
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    an_array_for_each_pair = 8 * n_rows * n_classes * (n_classes - 1) / 2
    assert peak < an_array_for_each_pair / 3
