"""The groups' memory is bounded, or their fit is refused before any is solved."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.passes.surveyor import Surveyor


def table(n_groups, n_levels, n_rows):
    """Each group has `n_rows` rows, which take the levels in turn."""
    random, row = np.random.default_rng(0), np.arange(n_groups * n_rows)
    x = random.normal(size=len(row))
    columns = {"g": row // n_rows, "a": row % n_levels, "b": random.permutation(row) % n_levels}
    return pd.DataFrame(columns).assign(x=x, y=(random.logistic(size=len(row)) < x).astype(int))


@pytest.fixture
def unsolved(monkeypatch):
    monkeypatch.setattr(
        "dlinear.fitting.fit.check_term_names", lambda *_: pytest.fail("A group was solved.")
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", [dl.LinearRegression, dl.LogisticRegression])
def test_many_groups_with_many_levels_are_refused(unsolved, kind):
    message = r"1.2 GB.*2,002 coefficients.*`where`.*'C\(a\)' has 2,000 levels"
    with pytest.raises(dl.DataError, match=message):
        dl.fit_by(kind(formula="y ~ x + C(a)"), table(200, 2000, 2000), by="g")


@pytest.mark.parametrize(
    "estimator",
    [
        dl.LinearRegression(formula="y ~ C(a) + C(b)", alpha=0.1),
        dl.LinearRegression(formula="y ~ bs(x, df=60)"),
        dl.LinearRegression(formula="y ~ C(a) | b"),
        dl.LinearRegressionCV(formula="y ~ x + C(a)", cv=10),
        dl.LogisticRegression(formula="b ~ C(a)", alpha=0.1),
    ],
    ids=["pairs of levels", "a basis", "absorbed", "folds", "classes"],
)
def test_a_task_stops_once_its_surveys_are_too_large(monkeypatch, estimator):
    monkeypatch.setattr("dlinear.terms.limits.MAX_GROUP_CELLS", 40_000)
    surveyed, of_block = [], Surveyor.of_block
    monkeypatch.setattr(Surveyor, "of_block", lambda *given: surveyed.append(1) or of_block(*given))
    with pytest.raises(dl.DataError, match="The models by 'g' need more than"):
        dl.fit_by(estimator, table(40, 60, 300), by="g")
    assert len(surveyed) < 20


def test_the_remedies_work(monkeypatch):
    monkeypatch.setattr("dlinear.terms.limits.MAX_GROUP_CELLS", 100_000)
    rows, line = table(8, 200, 400), dl.LinearRegression(formula="y ~ x + C(a)")
    with pytest.raises(dl.DataError, match=r"C\(column, max_levels=100\)"):
        dl.fit_by(line, rows, by="g")
    assert len(dl.fit_by(line, rows[rows["g"] < 4], by="g")) == 4
    pooled = dl.LinearRegression(formula="y ~ x + C(a, max_levels=100)")
    assert len(dl.fit_by(pooled, rows, by="g")) == 8


def test_groups_that_take_turns_get_their_own_fits(sizes):
    rows, estimator = table(5, 3, 200), dl.LogisticRegression(formula="y ~ x + C(a)")
    together = dl.fit_by(estimator, rows, by="g")
    sizes(group_solving_cells=260)  # two groups' matrices
    models = dl.fit_by(estimator, rows, by="g")
    assert 2 * together.n_passes_ < models.n_passes_ < 3 * together.n_passes_
    for key, own in rows.groupby("g"):
        expected = smf.logit("y ~ x + C(a)", own).fit(disp=0)
        assert_allclose(models[key].predict_proba(own)[:, 1], expected.predict(own), rtol=1e-7)
