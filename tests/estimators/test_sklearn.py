import pickle

import numpy as np
import pytest
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import dlinear as dl
from tests.tables import mixed

# The checks fit tiny tables with dependent columns and separable classes.
pytestmark = pytest.mark.filterwarnings("ignore::dlinear.errors.FitWarning")


def cannot_apply(estimator):
    if not hasattr(estimator, "cv"):
        return {}
    return {
        "check_sample_weight_equivalence_on_dense_data": (
            "A weighted row goes to one fold, while its repeats are dealt to several."
        )
    }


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
