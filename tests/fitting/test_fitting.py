"""The main job, on small tables whose answers are known by hand."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from tests.tables import A_FIT, B_FIT, A, B, C, L, estimates, mixed, partitioned, write

LINEAR_SOLVERS = ["auto", "normal", "qr", "lbfgs", "gradient_descent"]
LOGISTIC_SOLVERS = ["auto", "newton", "lbfgs", "gradient_descent"]
X = ["x1", "x2"]


def lazy(frame):
    return dd.from_pandas(frame, npartitions=3)


def csv(folder):
    A.to_csv(folder / "a.csv", index=False)
    return folder / "a.csv"


INPUTS = {
    "folder": lambda tmp: (write(tmp, A[:2], A[2:]), "y"),
    "file": lambda tmp: (str(write(tmp, A) / "part-0.parquet"), "y"),
    "glob": lambda tmp: (f"{write(tmp, A[:2], A[2:])}/*.parquet", "y"),
    "list": lambda tmp: (sorted(write(tmp, A[:2], A[2:]).iterdir()), "y"),
    "url": lambda tmp: (f"file://{write(tmp, A)}", "y"),
    "source": lambda tmp: (dl.ParquetSource(write(tmp, A)), "y"),
    "path and array": lambda tmp: (write(tmp, A[X][:2], A[X][2:]), A["y"].to_numpy()),
    "csv": lambda tmp: (csv(tmp), "y"),
    "pandas": lambda tmp: (A, "y"),
    "pandas and series": lambda tmp: (A[X], A["y"]),
    "numpy": lambda tmp: (A[X].to_numpy(), A["y"].to_numpy()),
    "lists": lambda tmp: (A[X].to_numpy().tolist(), A["y"].tolist()),
    "dask frame": lambda tmp: (lazy(A), "y"),
    "dask frame and series": lambda tmp: (lazy(A)[X], lazy(A)["y"]),
    "dask frame and array": lambda tmp: (lazy(A)[X], A["y"].to_numpy()),
    "dask frame and other series": lambda tmp: (lazy(A)[X], dd.from_pandas(A["y"], npartitions=2)),
    "dask arrays": lambda tmp: (
        da.from_array(A[X].to_numpy(), chunks=(2, 1)),
        da.from_array(A["y"].to_numpy(), chunks=3),
    ),
    "unknown chunks": lambda tmp: (lazy(A)[X].to_dask_array(), lazy(A)["y"].to_dask_array()),
    "read_parquet": lambda tmp: (dl.read_parquet(write(tmp, A[:2], A[2:])), "y"),
    "read_arrays": lambda tmp: dl.read_arrays(write(tmp, A[:2], A[2:]), "y"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", INPUTS)
def test_every_kind_of_input_gives_the_same_named_values(kind, tmp_path):
    data, target = INPUTS[kind](tmp_path)
    model = dl.LinearRegression(features=X).fit(data, target)
    assert model.summary().table["estimate"].to_dict() == pytest.approx(
        {"Intercept": 7, "x1": 2, "x2": -3}
    )
    predictions = model.predict(data)
    is_lazy = not isinstance(data, pd.DataFrame | np.ndarray) and kind != "lists"
    assert isinstance(predictions, np.ndarray) != is_lazy
    assert_allclose(predictions.compute() if is_lazy else predictions, A["y"])
    assert model.score(data, target) == pytest.approx(1)


def test_junk_rows_filtered_lazily():
    junk = pd.DataFrame({"x1": [5.0, 6.0], "x2": [1.0, 9.0], "y": [-99.0, -50.0]})
    frame = lazy(pd.concat([junk, A, junk], ignore_index=True))
    kept = frame[frame["y"] > 0]
    assert_allclose(estimates(dl.LinearRegression().fit(kept, "y")), A_FIT)
    arrays = kept[X].to_dask_array(), kept["y"].to_dask_array()
    assert np.isnan(arrays[0].shape[0])
    assert_allclose(estimates(dl.LinearRegression().fit(*arrays)), A_FIT)


def test_empty_first_and_middle_partitions():
    frame = partitioned(A, [0, 2, 2])
    model = dl.LinearRegression().fit(frame, "y")
    assert_allclose(estimates(model), A_FIT)
    assert_allclose(model.predict(frame).compute(), A["y"])


def test_x_and_y_of_one_fused_frame_line_up(tmp_path):
    data = mixed(1200)
    frame = dd.read_parquet(write(tmp_path, *(data[i : i + 100] for i in range(0, 1200, 100))))
    numeric = ["a", "b", "c"]
    expected = estimates(dl.LinearRegression().fit(data[numeric], data["y"]))
    assert_allclose(estimates(dl.LinearRegression().fit(frame[numeric], frame["y"])), expected)
    arrays = frame[numeric].to_dask_array(), frame["y"].to_dask_array()
    assert_allclose(estimates(dl.LinearRegression().fit(*arrays)), expected)


@pytest.mark.parametrize("stored", [False, True])
def test_a_missing_target_is_an_error_or_a_counted_drop(stored, tmp_path):
    data = pd.concat([A, pd.DataFrame({"x1": [3.0], "x2": [3.0], "y": [np.nan]})])
    data = write(tmp_path, data) if stored else data
    with pytest.raises(dl.DataError, match=r"'y' has missing values.*missing=\"drop\""):
        dl.LinearRegression().fit(data, "y")
    for missing in ("drop", "fill"):
        model = dl.LinearRegression(missing=missing).fit(data, "y")
        assert_allclose(estimates(model), A_FIT)
        assert (model.n_rows_, model.n_dropped_) == (5, 1)
        assert "5 used, 1 dropped" in str(model.summary())


def test_fill_uses_the_training_mean_and_a_level_of_its_own(streaming):
    data = mixed(4000)
    data.loc[::7, "a"], data.loc[::11, "g"] = np.nan, None
    known = data.dropna(subset="a")
    filled = data.fillna({"a": np.average(known["a"], weights=known["w"]), "g": "zz"})
    for kind, target in [(dl.LinearRegression, "y"), (dl.LogisticRegression, "label")]:
        model = kind(features=["a", "g"], missing="fill").fit(data, target, "w")
        by_hand = kind(features=["a", "g"]).fit(filled, target, "w")
        assert model.terms_[-1] == "g[<missing>]"
        assert_allclose(estimates(model), estimates(by_hand), rtol=1e-7)
        assert_allclose(model.predict(data[:30]), by_hand.predict(filled[:30]), rtol=1e-7)


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (1, 2), (False, True), ("No", "Yes")])
@pytest.mark.parametrize("solver", LOGISTIC_SOLVERS)
def test_any_two_labels(labels, solver):
    data = B.assign(y=np.array(labels)[B["y"]])
    model = dl.LogisticRegression(solver=solver).fit(data, "y")
    assert_allclose(estimates(model), B_FIT, rtol=1e-10)
    assert model.classes_.tolist() == list(labels)
    assert model.predict(data).tolist() == [labels[0]] * 4 + [labels[1]] * 4
    assert (model.coef_.shape, model.intercept_.shape) == ((1, 1), (1,))


def test_positive_names_the_class_that_coefficients_speak_of():
    data = B.assign(y=np.array(["No", "Yes"])[B["y"]])
    model = dl.LogisticRegression(positive="No").fit(data, "y")
    assert_allclose(estimates(model), np.negative(B_FIT))
    assert_allclose(model.predict_proba(data)[0], [0.75, 0.25])
    assert model.predict_frame(data).compute().iloc[0].tolist() == ["No", pytest.approx(0.75)]
    assert "Positive class   No" in str(model.summary())


@pytest.mark.parametrize("solver", LOGISTIC_SOLVERS)
def test_a_huge_ridge_penalty_leaves_the_intercept_alone(solver):
    model = dl.LogisticRegression(alpha=1e9, solver=solver).fit(C, "y")
    assert_allclose(estimates(model), [-np.log(3), 0], atol=1e-8)


@pytest.mark.parametrize("solver", LINEAR_SOLVERS)
def test_linear_solvers(solver):
    assert_allclose(estimates(dl.LinearRegression(solver=solver).fit(L, "y")), [0.9, 1.4])
    through_zero = dl.LinearRegression(solver=solver, fit_intercept=False).fit(L, "y")
    assert_allclose(estimates(through_zero), [0, 25 / 14])
    assert through_zero.summary().table.index.tolist() == ["x"]
    # cov(x, y) = 1.75 and var(x) = 1.25, so the slope is 1.75 / (1.25 + alpha).
    ridge = dl.LinearRegression(solver=solver, alpha=0.5, standardize=False).fit(L, "y")
    assert_allclose(estimates(ridge), [1.5, 1])


@pytest.mark.parametrize("order", [1, -1])
def test_levels_are_matched_across_files(order, tmp_path):
    parts = [{"g": ["p", "q"], "y": [1, 5]}, {"g": ["q", "r"], "y": [5, 9]}][::order]
    model = dl.LinearRegression().fit(write(tmp_path, *parts), "y")
    new = pd.DataFrame({"g": ["p", "q", "r", "s"]})
    assert model.terms_ == ["g[q]", "g[r]"]
    assert_allclose(model.predict(new), [1, 5, 9, np.nan])
    assert_allclose(model.set_params(unseen="reference").predict(new), [1, 5, 9, 1])
    with pytest.raises(dl.DataError, match="'g' holds 's'"):
        model.set_params(unseen="error").predict(new)


def test_without_an_intercept_the_first_category_keeps_every_level():
    data = pd.DataFrame({"g": list("ppqq"), "h": list("uvuv"), "y": [1, 3, 5, 7]})
    model = dl.LinearRegression(fit_intercept=False).fit(data, "y")
    assert dict(zip(model.terms_, model.coef_, strict=True)) == pytest.approx(
        {"g[p]": 1, "g[q]": 5, "h[v]": 2}
    )


def test_terms_follow_the_order_of_the_features():
    model = dl.LinearRegression(features=["c", "g", "a"]).fit(mixed(100), "y")
    assert model.terms_ == ["c", "g[q]", "g[r]", "g[s]", "a"]
    assert model.feature_names_in_.tolist() == ["c", "g", "a"]


@pytest.mark.parametrize("solver", LOGISTIC_SOLVERS)
def test_a_fit_that_has_not_converged_never_looks_like_one_that_has(solver, tmp_path):
    model = dl.LogisticRegression(features=["a", "g"], solver=solver, max_iter=1)
    with pytest.warns(dl.ConvergenceWarning, match="max_iter"):
        model.fit(mixed(500), "label")
    model.save(tmp_path / "model.json")
    for each in (model, dl.load(tmp_path / "model.json")):
        assert not each.converged_
        assert "NOT CONVERGED" in str(each.summary())
        assert each.summary().table["std_error"].isna().all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (dl.LinearRegression(alpha=-1), "alpha=-1 is not valid"),
        (dl.LinearRegression(alpha=np.nan), "alpha=nan"),
        (dl.LinearRegression(l1_ratio=2), "l1_ratio=2"),
        (dl.LinearRegression(solver="newton"), "solver='newton'"),
        (dl.LinearRegression(missing="skip"), "'drop', 'fill' or 'indicate'"),
        (dl.LinearRegression(features="x"), "it must be a list"),
        (dl.LinearRegression(alpha=1, l1_ratio=1, solver="lbfgs"), "cannot honour an L1"),
        (dl.LinearRegression(alpha=1, l1_ratio=1, solver="qr"), "cannot honour an L1"),
        (dl.LinearRegression(alpha=1, cov_type="HC0"), "no valid standard errors"),
        (dl.LinearRegressionCV(cv=1), "cv=1"),
        (dl.LinearRegressionCV(cv=None), "cv=None"),
        (dl.LinearRegressionCV(alphas=[]), "alphas"),
        (dl.LogisticRegression(solver="qr"), "solver='qr'"),
        (dl.LogisticRegression(threshold=1.5), "from 0 to 1"),
        (dl.LogisticRegression(threshold="best"), "youden"),
        (dl.LogisticRegression(balance_ratio=0.5), "needs a `balance`"),
        (dl.LogisticRegression(prevalence=1), "prevalence=1"),
        (dl.LogisticRegression(balance="oversample", cov_type="classical"), "too small"),
    ],
)
def test_bad_options_are_refused_before_the_data_is_opened(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit("no/such/path", "y")


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({}, "no/such/path", "No data files match no/such/path"),
        ({"features": ["X"]}, B, "no column 'X'. Did you mean 'x'"),
        ({"features": ["x", "y"]}, B, "also among the features"),
        ({"features": ["x", "x"]}, B, "listed twice"),
        ({"categorical": ["y"]}, B, "not a feature"),
        ({}, B[["y"]], "no features"),
        ({}, B[:0], "no rows"),
        ({}, B.assign(y=1), "only one class, 1"),
        ({}, B.assign(x=[np.nan, 1.0] * 4), "'x' has missing values"),
        ({"missing": "drop"}, B.assign(x=np.nan), "8 have a missing value"),
        ({"positive": 2}, B, "not a class of 'y'. Choose one of 0, 1"),
        ({}, B.assign(Intercept=1.0), "both be named 'Intercept'"),
        ({}, B.assign(x=B["x"] * 1e200), "'x' are too large or too small"),
        ({}, B.assign(x=B["x"] * 1e-200), "'x' are too large or too small"),
    ],
)
def test_bad_input_names_the_cause(options, data, message):
    with pytest.raises(ValueError, match=message):
        dl.LogisticRegression(**options).fit(data, "y")


def test_misaligned_targets_and_bad_weights_are_refused():
    with pytest.raises(dl.DataError, match="5 rows but y has 4"):
        dl.LinearRegression().fit(A[X], A["y"][:4])
    with pytest.raises(dl.DataError, match="do not hold the same rows"):
        dl.LinearRegression().fit(partitioned(A[X], [2]), partitioned(A, [3])["y"])
    with pytest.raises(dl.DataError, match="negative weights"):
        dl.LinearRegression().fit(A, "y", [1, 1, -1, 1, 1])
