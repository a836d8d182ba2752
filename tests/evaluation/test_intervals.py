"""The intervals of metrics: against other libraries and the jackknife, and their coverage."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from statsmodels.stats.proportion import proportion_confint

import dlinear as dl
from dlinear.evaluation.joint import PairedVariances
from dlinear.evaluation.measuring import method_of
from dlinear.evaluation.tallies import PredictedRows, SegmentTally, Tallies
from dlinear.stats.intervals import Interval
from tests.tables import cut, mixed, write


def drawn(kind, n, random, is_weighted=False):
    """The same rows as two models score them. The first sees less of the truth."""
    x, z = random.normal(size=(2, n))
    truth, weight = x + z / 2, np.ones(n)
    if kind == "classes":
        scores = [np.outer(each, [-1, 0, 1]) + np.array([0, 0.5, 0]) for each in (x, truth)]
        target = (random.random((n, 1)) > softmax(scores[1], axis=1).cumsum(axis=1)).sum(axis=1)
    elif kind in ("rare", "even"):
        shift = -4.5 if kind == "rare" else 0.0  # 2% are positive
        scores = [x + shift, truth + shift]
        target = (random.random(n) < expit(scores[1])).astype(np.int64)
        if is_weighted:  # the scores are rounded, and equal rows are counted
            steps = np.round(np.array(scores) * 4)
            keys = [1000, 2] @ steps + target
            _, first, counts = np.unique(keys, return_index=True, return_counts=True)
            scores, target, weight = steps[:, first] / 4, target[first], counts.astype(float)
    else:
        weight = random.uniform(0.5, 5, n) if is_weighted else weight
        scores = [x / 2, truth / 2]
        if kind == "linear":
            target = scores[1] + random.normal(size=n) / np.sqrt(weight)
        else:
            target = random.poisson(weight * np.exp(scores[1])) / weight
    offset = np.zeros((len(target), 1))
    return [PredictedRows(target, weight, s.reshape(len(target), -1), offset) for s in scores]


@cache
def measuring(kind):
    """A model of this kind, whose coefficients go unused, and its method."""
    rows = pd.DataFrame({"x": [0, 1, 2, 3, 2, 1, 0], "y": [0, 1, 2, 0, 1, 2, 1]})
    estimator = {
        "rare": dl.LogisticRegression(formula="I(y > 0) ~ x", threshold=0.02),
        "even": dl.LogisticRegression(formula="I(y > 0) ~ x"),
        "classes": dl.LogisticRegression(formula="y ~ x"),
        "linear": dl.LinearRegression(formula="y ~ x"),
        "poisson": dl.GLM(formula="y ~ x"),
    }[kind]
    model = estimator.fit(rows)._model()
    return model, method_of(model, model.scorer(), model)


def evaluated(kind, rows):
    model, method = measuring(kind)
    tallies = Tallies(SegmentTally.of(method.measure, rows, 0), (), {}, (), np.empty((0, 0)), None)
    return method.evaluation(model, tallies)


def paired_variances(kind, both, evaluations):
    model, method = measuring(kind)
    influences = [partial(method.influences, each._influence) for each in evaluations]
    return PairedVariances.of(influences, both, are_counts=model.classes is not None).each[0]


def coverage(kind, n, is_weighted, n_draws):
    """By metric, the share of the draws whose interval holds the value of the population."""
    random, held = np.random.default_rng(0), []
    population = drawn(kind, 300 * n, random, is_weighted)
    first, second = (evaluated(kind, rows).metrics for rows in population)
    for _ in range(n_draws):
        both = drawn(kind, n, random, is_weighted)
        evaluations = [evaluated(kind, rows) for rows in both]
        a, b = (each.metrics for each in evaluations)
        intervals = evaluations[0]._intervals().items()
        own = {name: low <= first[name] <= high for name, (_, low, high) in intervals}
        for name, variance in paired_variances(kind, both, evaluations).items():
            _, low, high = Interval.normal(b[name] - a[name], np.sqrt(variance))
            own[f"difference in {name}"] = low <= second[name] - first[name] <= high
        held.append(own)
    return pd.DataFrame(held).mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "n", "is_weighted"),
    [
        ("rare", 5000, False),
        ("rare", 5000, True),
        ("classes", 300, False),
        ("linear", 500, True),
        ("poisson", 1000, True),
    ],
)
def test_intervals_hold_the_truth_95_times_in_100(kind, n, is_weighted):
    found = coverage(kind, n, is_weighted, n_draws=800)
    assert dict(found[~found.between(0.92, 0.98)]) == {}


@pytest.mark.parametrize("kind", ["even", "classes", "linear", "poisson"])
def test_errors_are_near_the_jackknifes(kind):
    n, is_weighted = 150, kind in ("linear", "poisson")
    rows, _ = drawn(kind, n, np.random.default_rng(1), is_weighted)
    others = (rows.take(np.delete(np.arange(n), row)) for row in range(n))
    jackknife = pd.DataFrame(evaluated(kind, each).metrics for each in others).std(ddof=0)
    errors = evaluated(kind, rows).intervals["std_error"]
    assert_allclose(errors, jackknife[errors.index] * np.sqrt(n - 1), rtol=0.04)


def test_shares_have_wilsons_interval_and_losses_that_of_a_mean():
    rows, _ = drawn("rare", 1000, np.random.default_rng(2))
    found, probability = evaluated("rare", rows).intervals, expit(rows.predictor[:, 0])
    actual, flagged = rows.target == 1, probability > 0.02
    shares = {"recall": flagged[actual], "precision": actual[flagged], "base_rate": actual}
    for name, hits in (shares | {"accuracy": actual == flagged}).items():
        expected = proportion_confint(hits.sum(), len(hits), method="wilson")
        assert_allclose(found.loc[name, ["ci_low", "ci_high"]], expected)
    means = {"brier": (probability - actual) ** 2, "mean_probability": probability}
    for name, values in means.items():
        mean, error = values.mean(), values.std(ddof=1) / np.sqrt(len(values))
        assert_allclose(
            found.loc[name], [mean, error, *(mean + np.array([-1, 1]) * 1.959964 * error)]
        )


def test_what_the_rows_leave_undefined_has_no_interval():
    rows, _ = drawn("rare", 300, np.random.default_rng(3))
    found = evaluated("rare", rows.take(np.flatnonzero(rows.target == 0))).intervals
    assert found.loc[["roc_auc", "average_precision", "recall"]].isna().all(axis=None)
    assert found.loc["base_rate", "ci_low"] == 0 < found.loc["base_rate", "ci_high"]
    one, _ = drawn("linear", 1, np.random.default_rng(3))
    assert evaluated("linear", one).intervals["std_error"].isna().all()


def test_sorted_files_far_from_zero_give_the_intervals_of_the_whole(tmp_path, streaming):
    rows = mixed(1000).sort_values("y")
    far = rows.assign(y=rows.y + 1e6)
    expected = dl.LinearRegression(formula="y ~ b").fit(rows).evaluate(rows).intervals
    folder = write(tmp_path / "rows", *cut(far, [1, 300]))
    found = dl.LinearRegression(formula="y ~ b").fit(far).evaluate(folder)
    assert_allclose(found.intervals, expected, rtol=1e-6)
    assert found.to_dict()["intervals"]["r2"] == dict(found.intervals.loc["r2"])
