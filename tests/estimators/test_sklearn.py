import pickle

import numpy as np
import pytest
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import dlinear as dl
from dlinear.estimators.loading import make_estimator
from tests.tables import mixed

# The checks fit tiny tables with dependent columns and separable classes.
pytestmark = pytest.mark.filterwarnings("ignore::dlinear.errors.FitWarning")


def cannot_apply(estimator):
    reason = "A weighted row goes to one fold, while its repeats are dealt to several."
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(checks if hasattr(estimator, "cv") else [], reason)


@pytest.mark.slow
@parametrize_with_checks(
    [
        dl.LinearRegression(),
        dl.LogisticRegression(),
        dl.LinearRegressionCV(alphas=5, cv=3),
        dl.LogisticRegressionCV(alphas=[0.1, 0.01], cv=2),
    ],
    expected_failed_checks=cannot_apply,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_works_in_a_pipeline_and_a_grid_search():
    data = mixed(400)
    pipeline = make_pipeline(StandardScaler(), dl.LogisticRegression())
    search = GridSearchCV(
        pipeline, {"logisticregression__alpha": [1e3, 1e-3]}, scoring="neg_log_loss"
    )
    search.fit(data[["a", "b"]], data["label"])
    assert search.best_params_ == {"logisticregression__alpha": 1e-3}
    copy = pickle.loads(pickle.dumps(search))
    assert np.array_equal(
        copy.predict_proba(data[["a", "b"]]), search.predict_proba(data[["a", "b"]])
    )


def test_scorers_are_right_whichever_class_is_positive():
    data = mixed(400)
    X, y = data[["a", "b"]], data["label"]
    first, last = (
        get_scorer("roc_auc")(dl.LogisticRegression(positive=p).fit(X, y), X, y) for p in (0, 1)
    )
    assert first == pytest.approx(last)
    assert first > 0.6


@pytest.mark.parametrize(
    "kind",
    [dl.LinearRegression, dl.LogisticRegression, dl.LinearRegressionCV, dl.LogisticRegressionCV],
)
def test_an_estimators_defaults_are_those_of_its_options(kind):
    assert kind()._checked_options().model_dump(exclude_defaults=True).keys() <= {"cv"}


def test_labels_that_scikit_learn_recodes_do_not_turn_the_prevalence_round():
    data = mixed(600, log_odds=0)
    X, y = data[["a", "b"]], 2 - data["label"]
    with pytest.raises(ValueError, match="may have recoded the labels"):
        cross_val_predict(
            dl.LogisticRegression(positive=1, prevalence=0.05), X, y, method="predict_proba"
        )
    remedied = dl.LogisticRegression(prevalence=0.95)
    assert cross_val_predict(remedied, X, y, method="predict_proba")[:, 0].mean() == pytest.approx(
        0.05, abs=0.01
    )


@pytest.mark.parametrize(
    ("kind", "parameters", "message"),
    [
        (dl.LinearRegression, {"l1_ratio": 1}, "does nothing without a penalty"),
        (dl.LinearRegressionCV, {"alphas": 3, "cov_type": "HC1"}, "cannot be honoured"),
    ],
)
def test_python_and_plain_values_meet_the_same_rule(kind, parameters, message):
    with pytest.raises(ValueError, match=message):
        kind(**parameters).fit("never read", "y")
    with pytest.raises(ValueError, match=message):
        make_estimator("linear", parameters)


def test_a_lone_float_is_a_penalty_and_an_integer_is_a_count():
    def tried(alphas):
        return (
            dl.LinearRegressionCV(features=["a"], alphas=alphas).fit(mixed(50), "y").path_["alpha"]
        )

    assert tried(2.0).tolist() == [2.0]
    assert len(tried(2)) == 2


@pytest.mark.parametrize("kind", [dl.LinearRegression, dl.LogisticRegression, dl.GLM])
def test_a_warning_points_at_the_callers_line(kind):
    with pytest.warns(dl.FitWarning, match="constant") as caught:
        kind(features=["a", "one"]).fit(mixed(100).assign(one=1), "label")
    assert {each.filename for each in caught} == {__file__}
