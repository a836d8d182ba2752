"""Classes that are too many for a dense Hessian: their optimum, their passes and their outputs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import top_k_accuracy_score

import dlinear as dl
from dlinear.errors import DataError, OptionError

GLOSSES = Path(__file__).parents[1] / "fixtures" / "glosses" / "embeddings.parquet"


def clusters(n_rows, size, n_classes, seed=0):
    """Vectors with a common mean and unequal spreads, in classes of unequal sizes."""
    random = np.random.default_rng(seed)
    shares, spreads = 1 / np.arange(20, n_classes + 20), np.arange(1, size + 1) ** -0.6
    y = np.append(np.arange(n_classes), random.choice(n_classes, n_rows, p=shares / shares.sum()))
    centres = np.random.default_rng(0).standard_normal((n_classes, size))
    return 2 + (centres[y] + random.standard_normal((len(y), size))) * spreads, y


def table_of(X, y):
    return pa.table({"v": pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1]), "y": y})


@pytest.fixture(scope="module")
def many():
    X, y = clusters(3000, 6, 130)
    return X, y, dl.LogisticRegression(alpha=1e-3).fit(table_of(X, y), "y")


@pytest.mark.parametrize("own_blocks", [False, True])
@pytest.mark.parametrize("options", [{}, {"standardize": False}, {"fit_intercept": False}])
def test_the_optimum_is_scikit_learns(options, own_blocks, sizes, streaming):
    X, y = clusters(2500, 8, 110)
    weight = np.random.default_rng(1).integers(1, 4, len(y))
    sizes(class_block_cells=2**23 * own_blocks)
    model = dl.LogisticRegression(alpha=1e-3, **options).fit(table_of(X, y), "y", weight)
    scale = np.sqrt(np.cov(X.T, aweights=weight, ddof=0).diagonal()) ** model.standardize
    peer = LogisticRegression(C=1e3 / weight.sum(), solver="newton-cholesky", tol=1e-12)
    peer.set_params(fit_intercept=model.fit_intercept).fit(X / scale, y, weight)
    assert_allclose(model.coef_ * scale, peer.coef_, atol=1e-6)
    assert_allclose(model.predict_proba(table_of(X, y)), peer.predict_proba(X / scale), atol=1e-7)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:These terms are constant")  # three round to zero
def test_real_embeddings_take_few_passes(streaming):
    rows = pq.read_table(GLOSSES)
    X = rows["embedding"].combine_chunks().flatten().to_numpy().reshape(-1, 384) / 250
    y = np.unique(rows["label"], return_inverse=True)[1]
    model = dl.LogisticRegression(alpha=1e-4, standardize=False).fit(table_of(X, y), "y")
    assert model.n_passes_ <= 45
    residual = softmax(X @ model.coef_.T + model.intercept_, axis=1) - np.eye(y.max() + 1)[y]
    assert_allclose(residual.T @ X / len(y), -1e-4 * model.coef_, atol=1e-10)
    assert_allclose(residual.mean(axis=0), 0, atol=1e-9)


@pytest.mark.slow
def test_a_search_chooses_what_held_out_rows_favour():
    X, y = clusters(2000, 40, 110)
    X, y = np.vstack([X, X[:110] + 0.1]), np.append(y, y[:110])
    alphas = [1e-1, 3e-3, 1e-5]
    search = dl.LogisticRegressionCV(alphas=alphas, cv=3).fit(table_of(X, y), "y")
    fits = [dl.LogisticRegression(alpha=each).fit(table_of(X, y), "y") for each in alphas]
    new = table_of(*clusters(3000, 40, 110, seed=1))
    best = int(np.argmin([each.evaluate(new, "y").metrics["log_loss"] for each in fits]))
    assert search.alpha_ == alphas[best]
    assert_allclose(search.coef_, fits[best].coef_, atol=1e-5)


def test_past_100_classes_only_the_likeliest_are_given(many):
    X, y, model = many
    rows, shares = table_of(X[:50], y[:50]), model.predict_proba(table_of(X[:50], y[:50]))
    frame = model.predict_frame(rows).compute()
    assert list(frame)[:3] == ["prediction", "prediction_1", "probability_1"]
    assert_allclose(frame.filter(like="prediction_").to_numpy(int), np.argsort(-shares)[:, :5])
    assert_allclose(frame.filter(like="probability_"), -np.sort(-shares)[:, :5])
    assert model.predict_one({"v": X[0]}) == pytest.approx(frame.iloc[0].to_dict())
    assert model.predict_frame(rows, top=130).shape[1] == 261
    with pytest.raises(OptionError, match="from 1 to 130"):
        model.predict_frame(rows, top=131)
    with pytest.raises(DataError, match="over 100 classes"):
        model.to_sql("t")


def test_top_gives_labels_and_nulls():
    rows = pd.DataFrame({"x": np.arange(9.0), "y": list("aababcbcc")})
    model = dl.LogisticRegression(missing="drop").fit(rows, "y")
    with pytest.warns(dl.PredictionWarning):
        frame = model.predict_frame(pd.DataFrame({"x": [0, None]}), top=2).compute()
    assert frame.loc[0, ["prediction_1", "prediction_2"]].tolist() == ["a", "b"]
    assert frame.loc[1].isna().all()


@pytest.mark.slow
def test_an_evaluation_stays_readable(many, tmp_path):
    X, y, model = many
    evaluation = model.evaluate(table_of(X, y), "y")
    wanted = top_k_accuracy_score(y, model.predict_proba(table_of(X, y)), k=5)
    assert evaluation.metrics["top_5_accuracy"] == pytest.approx(wanted)
    assert evaluation.intervals.loc["top_5_accuracy", "ci_low"] < wanted
    for text in (str(evaluation), str(model.summary())):
        assert len(lines := text.splitlines()) < 70
        assert max(map(len, lines)) < 120
    evaluation.save_report(tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 400_000


def test_the_limit_is_1000():
    rows = pd.DataFrame({"x": np.arange(2002) % 7, "y": np.arange(2002) // 2})
    assert len(dl.LogisticRegression(alpha=0.1).fit(rows[:2000], "y").classes_) == 1000
    with pytest.raises(DataError, match="more than 1,000 distinct values"):
        dl.LogisticRegression(alpha=0.1).fit(rows, "y")


def test_without_a_ridge_classes_that_are_ruled_out_are_refused():
    random, y = np.random.default_rng(0), np.arange(2200) % 110
    X = y[:, None] + random.normal(0, 3, (len(y), 1))
    with pytest.raises(DataError, match=r"rule out some class.*Set alpha above 0"):
        dl.LogisticRegression(tol=1e-3).fit(X, y)
