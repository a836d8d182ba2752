"""Several models on the same rows: out-of-fold metrics, and paired differences."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, recall_score, roc_auc_score

import dlinear as dl
from dlinear.evaluation.paired import measure_together
from dlinear.sources.inputs import Inputs, open_source

N = 600
RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.normal(size=(N, 2)), columns=["x", "z"]).assign(
    g=RANDOM.choice(list("abc"), N),
    w=RANDOM.integers(0, 4, N),
    fold=np.arange(N) % 3,
    late=lambda t: t.x + t.z + RANDOM.logistic(size=N) > 1,
    grade=lambda t: pd.cut(t.x + t.z + RANDOM.logistic(size=N), 3, labels=False),
    y=lambda t: RANDOM.poisson(np.exp((t.x + t.z) / 2)),
)


def fitted_by_fold(formula):
    estimator = dl.LogisticRegression(formula=formula, threshold="prior")
    return [type(estimator)(**estimator.get_params()).fit(ROWS[ROWS.fold != k]) for k in range(3)]


def test_each_row_is_scored_by_the_model_of_its_fold():
    fitted = {"small": fitted_by_fold("late ~ x"), "large": fitted_by_fold("late ~ x + z * g")}
    candidates = {name: [each.model_ for each in own] for name, own in fitted.items()}
    measured = measure_together(candidates, Inputs(open_source(ROWS), "late", None), "fold")
    losses = {}
    for name, models in fitted.items():
        probability, flagged = np.empty(N), np.empty(N, bool)
        for k, model in enumerate(models):
            own = ROWS[is_own := (ROWS.fold == k).to_numpy()]
            probability[is_own], flagged[is_own] = (
                model.predict_proba(own)[:, 1],
                model.predict(own),
            )
            assert dict(measured.folds.loc[name, k]) == pytest.approx(model.evaluate(own).metrics)
        found = measured.metrics.loc[name]
        assert found["roc_auc"] == pytest.approx(roc_auc_score(ROWS.late, probability))
        assert found["log_loss"] == pytest.approx(log_loss(ROWS.late, probability))
        assert found["recall"] == pytest.approx(recall_score(ROWS.late, flagged))
        losses[name] = -np.log(np.where(ROWS.late, probability, 1 - probability))
    gaps, found = losses["large"] - losses["small"], measured.differences.loc["large", "log_loss"]
    assert found["estimate"] == pytest.approx(gaps.mean())
    assert found["std_error"] == pytest.approx(gaps.std(ddof=1) / np.sqrt(N))
    assert list(measured.to_dict()["differences"]) == ["large"]
    assert "large: roc_auc" in str(measured.tables()[1])


def test_a_single_candidate_has_no_differences():
    candidates = {"only": [each.model_ for each in fitted_by_fold("late ~ x")]}
    measured = measure_together(candidates, Inputs(open_source(ROWS), "late", None), "fold")
    assert measured.differences.empty
    assert measured.to_dict()["differences"] == {}
    assert len(measured.tables()) == 1
