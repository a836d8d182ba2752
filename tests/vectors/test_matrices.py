"""SciPy's sparse matrices, and Dask arrays of them."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dlinear as dl
from dlinear.errors import DataError, FitWarning, OptionError
from tests.tables import estimates
from tests.vectors.tables import ESTIMATORS, drawn

MATRIX, OTHERS = drawn(size=10, share=0.2)


def words(n_rows=3000, size=6000, seed=0):
    """Counts that follow Zipf's law, of which many columns are empty; and a linear signal."""
    random = np.random.default_rng(seed)
    shares = 1 / np.arange(1, size + 1)
    columns = random.choice(size, 12 * n_rows, p=shares / shares.sum())
    entries = random.uniform(0.2, 1, len(columns)), (np.arange(n_rows).repeat(12), columns)
    matrix = sparse.csr_array(entries, (n_rows, size))
    return matrix, matrix @ random.standard_normal(size) + random.logistic(size=n_rows)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize("target", ["y", "label"])
def test_it_is_as_the_array(form, target, streaming):
    y = OTHERS[target].to_numpy()
    ours, theirs = (ESTIMATORS[target](tol=1e-11).fit(each, y) for each in (form(MATRIX), MATRIX))
    assert (ours.terms_, ours.n_features_in_) == (theirs.terms_, 10)
    assert_allclose(ours.summary().table, theirs.summary().table, rtol=1e-6, atol=1e-9)
    assert "x9" in str(ours.summary())
    for model in (ours, theirs):
        assert_allclose(model.predict(form(MATRIX)), model.predict(MATRIX), atol=1e-12)
        with pytest.raises(DataError, match="X has 9 features"):
            model.predict(form(MATRIX[:, 1:]))


def test_repeated_entries_add_up_and_stored_zeros_are_zeros():
    once = sparse.csr_array(MATRIX)
    entries = (once.data.repeat(3) * np.tile([0.25, 0, 0.75], once.nnz), once.indices.repeat(3))
    thrice, y = sparse.csr_array((*entries, 3 * once.indptr), MATRIX.shape), OTHERS.y.to_numpy()
    fits = (dl.LinearRegression(alpha=0.1).fit(each, y) for each in (thrice, MATRIX))
    assert_allclose(*map(estimates, fits))
    assert thrice.nnz == 3 * once.nnz


def test_columns_can_be_named():
    y, options = OTHERS.y.to_numpy(), {"formula": "~ x1 * x2"}
    ours = dl.LinearRegression(**options).fit(sparse.csr_array(MATRIX), y)
    assert_allclose(
        ours.predict(MATRIX), dl.LinearRegression(**options).fit(MATRIX, y).predict(MATRIX)
    )


def test_constant_and_dependent_columns_are_flagged_as_an_arrays():
    matrix = np.column_stack([MATRIX, 0 * MATRIX[:, 0], MATRIX[:, 0] * 0 + 0.1, MATRIX[:, 1]])
    with pytest.warns(FitWarning):
        ours, theirs = (
            dl.LinearRegression().fit(each, OTHERS.y.to_numpy())
            for each in (sparse.csr_array(matrix), matrix)
        )
    assert ours.summary().flagged == theirs.summary().flagged
    assert_allclose(estimates(ours), estimates(theirs), atol=1e-9)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_many_columns_match_scikit_learn(n_classes, standardize, tmp_path):
    matrix, y = words()
    alpha, close = 0.1 if standardize else 1e-3, {"tol": 1e-12, "max_iter": 10_000}
    scale = StandardScaler(with_mean=False, with_std=standardize).fit(matrix).scale_
    scale = np.ones(6000) if scale is None else scale
    ours = dl.LinearRegression(alpha=alpha, standardize=standardize)
    peer = linear_model.Ridge(alpha * len(y), solver="sparse_cg", **close)
    if n_classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
        ours = dl.LogisticRegression(alpha=alpha, standardize=standardize)
        peer = linear_model.LogisticRegression(C=1 / alpha / len(y), solver="newton-cg", **close)
    ours.fit(matrix, y).save(tmp_path / "model.json")
    peer.fit(matrix.multiply(1 / scale).tocsr(), y)
    assert_allclose(ours.coef_ * scale, peer.coef_, atol=1e-6)
    assert ours.converged_
    assert ours.n_passes_ < 80
    loaded = dl.load(tmp_path / "model.json")
    assert np.array_equal(loaded.predict(matrix), ours.predict(matrix))
    assert loaded.predict_one({"x": matrix[[3]]})["prediction"] == ours.predict(matrix)[3]


@pytest.mark.slow
def test_a_dask_array_and_a_search(streaming):
    matrix, y = words()
    lazy = da.from_array(sparse.csr_matrix(matrix), (800, -1), asarray=False)
    estimator = dl.LogisticRegressionCV(alphas=[1e-1, 1e-3, 1e-5], cv=3, standardize=False)
    search = estimator.fit(lazy, da.from_array(y > 0, 800))
    wanted = dl.LogisticRegression(alpha=1e-3, standardize=False).fit(matrix, y > 0)
    assert search.alpha_ == 1e-3
    assert_allclose(search.predict_proba(lazy).compute(), wanted.predict_proba(matrix), atol=1e-6)
    assert dl.cross_validate(wanted, lazy, y > 0, cv=3).metrics["roc_auc"].item() > 0.65


def test_hashed_text_whose_array_says_that_it_is_dense():
    texts = pd.Series([f"w{k % 7} w{k % 11} w{k % 2}" for k in range(300)])
    hasher, y = HashingVectorizer(n_features=2**14), pd.Series(np.arange(300) % 7 < 2)
    lazy = dd.from_pandas(texts, 3).map_partitions(
        hasher.transform, meta=sparse.csr_matrix((0, 2**14))
    )
    estimator, lazy_y = dl.LogisticRegression(alpha=1e-2), dd.from_pandas(y, 3)
    wanted = estimates(estimator.fit(hasher.transform(texts), y))
    assert_allclose(estimates(estimator.fit(lazy, lazy_y)), wanted, atol=1e-7)
    assert dl.cross_validate(estimator, lazy, lazy_y, cv=2).metrics["roc_auc"].item() > 0.8


@pytest.mark.slow
def test_a_million_columns_are_never_made_dense():
    matrix, y = words(size=2**20)
    tracemalloc.start()
    model = dl.LogisticRegression(alpha=1e-2, standardize=False).fit(matrix, y > 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6e8
    assert np.count_nonzero(model.coef_) == len(np.unique(matrix.indices))
    assert len(str(model.summary())) < 2000


def test_what_is_refused():
    matrix, y = words(300)
    with pytest.raises(DataError, match=r"lack a class.*over 4,000 sparse columns"):
        dl.LogisticRegression().fit(matrix, y > 0)
    with pytest.raises(OptionError, match="L1 penalty needs a dense matrix"):
        dl.LinearRegression(alpha=1, l1_ratio=1).fit(matrix, y)
    with pytest.raises(DataError, match="the limit is 4,194,304"):
        dl.LinearRegression(alpha=1).fit(sparse.csr_array((300, 2**22 + 1)), y)
    with pytest.raises(DataError, match="Hash them into at most 500,000"):
        dl.LogisticRegression(alpha=1).fit(words(300, 2**20)[0], np.arange(300) % 10)
    with pytest.raises(DataError, match="SQL has no sparse matrices"):
        dl.LinearRegression(alpha=1).fit(matrix, y).to_sql("t")
    matrix.data[0] = np.nan
    with pytest.raises(DataError, match="has missing values"):
        dl.LinearRegression(alpha=1).fit(matrix, y)
    assert dl.LinearRegression(alpha=1, missing="drop").fit(matrix, y).n_dropped_ == 1


def test_after_a_one_hot_encoder():
    encoder = make_column_transformer((OneHotEncoder(), ["g", "w"]), sparse_threshold=1)
    ours = make_pipeline(encoder, dl.LogisticRegression(alpha=1e-3, standardize=False))
    peer = make_pipeline(encoder, linear_model.LogisticRegression(C=0.5, tol=1e-10))
    found, wanted = (each.fit(OTHERS, OTHERS.label).predict_proba(OTHERS) for each in (ours, peer))
    assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize("target", ["y", "grade"])
def test_select_from_model_takes_text_columns(target):
    rows = pd.DataFrame({"g": OTHERS.g, "noise": np.resize(["p", "q"], 2000), "x": OTHERS.x})
    selector = SelectFromModel(ESTIMATORS[target](alpha=1e-6), max_features=2, threshold=0)
    selector.fit(rows, OTHERS[target])
    assert selector.get_feature_names_out().tolist() == ["g", "x"]
    assert selector.transform(rows).shape == (2000, 2)
    assert selector.estimator_.coef_.shape[-1] == 6


@pytest.mark.parametrize("target", ["y", "label"])
def test_a_column_far_from_zero_is_right_or_refused(target):
    matrix, y = np.column_stack([MATRIX, 9000 + OTHERS.x]), OTHERS[target].to_numpy()
    fits = (ESTIMATORS[target]().fit(each, y) for each in (sparse.csr_array(matrix), matrix))
    assert_allclose(*(fit.summary().table.iloc[-1, :2] for fit in fits), rtol=1e-6)
    matrix[:, -1] += 1e6
    with pytest.raises(DataError, match=r"Sparse column 10 of 'x' has a mean of 1\.009e\+06"):
        ESTIMATORS[target]().fit(sparse.csr_array(matrix), y)
