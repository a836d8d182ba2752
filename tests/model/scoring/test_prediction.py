"""Using a model: predictions, and the model file."""

import json
import subprocess
import sys
from pathlib import Path
from pkgutil import iter_modules

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dlinear as dl
from dlinear.model import scoring
from tests.tables import FEATURES, A, cut, mixed, partitioned, write

FIXTURES = Path(__file__).parents[2] / "fixtures" / "model-v1"
MODELS = [
    (dl.LinearRegression(features=FEATURES, missing="fill"), "y"),
    (dl.LogisticRegression(features=FEATURES, balance="undersample", missing="drop"), "label"),
    (dl.LogisticRegressionCV(features=FEATURES, alphas=3, unseen="reference"), "kind"),
]


def test_lazy_input_gives_lazy_output_with_its_index():
    data = mixed(300).set_axis([f"row {n}" for n in range(300)])
    model = dl.LogisticRegression(features=FEATURES).fit(data, "label")
    computed = []
    frame = partitioned(data, [0, 120]).map_partitions(
        lambda p: computed.append(1) or p, meta=data[:0]
    )
    outputs = [model.predict(frame), model.predict_proba(frame), model.decision_function(frame)]
    assert not computed
    expected = [model.predict(data), model.predict_proba(data), model.decision_function(data)]
    for lazy, values in zip(outputs, expected, strict=True):
        assert lazy.compute().index.tolist() == data.index.tolist()
        assert_array_equal(lazy.compute(), values)


def test_dask_arrays_give_dask_arrays():
    data = mixed(300)
    X = data[["a", "b", "c"]].to_numpy()
    model = dl.LogisticRegression().fit(X, data["kind"])
    lazy = model.predict_proba(da.from_array(X, chunks=(70, 2)))
    assert (type(lazy), lazy.shape) == (da.Array, (300, 3))
    assert_array_equal(lazy.compute(), model.predict_proba(X))
    with pytest.raises(dl.DataError, match="X has 4 features"):
        model.predict(np.hstack([X, X[:, :1]]))


@pytest.mark.parametrize("labels", [(0, 1), (False, True), ("no", "yes"), (0.5, 1.5)])
def test_rows_that_cannot_be_scored_get_nulls(labels, tmp_path):
    data = mixed(200).assign(label=lambda frame: np.array(labels)[frame["label"]], id=range(200))
    model = dl.LogisticRegression(features=FEATURES, missing="drop").fit(data, "label")
    data.loc[3, "a"], data.loc[150, "g"] = np.nan, "new"
    folder = write(tmp_path / "in", *cut(data, [100]))
    model.predict_frame(folder, keep=["id", "g"]).to_parquet(tmp_path / "by dask")
    assert model.predict_to_parquet(folder, tmp_path / "streamed", keep=["id", "g"]) == 200
    for name in ("by dask", "streamed"):
        scored = dl.read_parquet(tmp_path / name).compute()
        assert scored.columns.tolist() == ["id", "g", "prediction", "probability"]
        assert scored["id"][scored["prediction"].isna()].tolist() == [3, 150]
        assert set(scored["prediction"].dropna()) == set(labels)
        assert_array_equal(scored["probability"], model.predict_proba(data)[:, 1])
    assert np.flatnonzero(pd.isna(model.predict(data))).tolist() == [3, 150]


def test_predict_frame_takes_data_in_memory():
    model = dl.LinearRegression().fit(A, "y")
    for data in (A[::-1], A[["x1", "x2"]].to_numpy()[::-1]):
        frame = model.predict_frame(data, keep=["x1"])
        assert isinstance(frame, dd.DataFrame)
        assert_allclose(frame.compute(), A[["x1", "y"]][::-1])
    assert model.predict_frame(A.set_index([A.index, A.index])).compute().index[1] == (1, 1)
    with pytest.raises(dl.DataError, match="'prediction' cannot be kept"):
        model.predict_frame(A.assign(prediction=0), keep=["prediction"])


def test_a_failed_prediction_leaves_the_earlier_output_and_nothing_else(tmp_path):
    model, out = dl.LinearRegression().fit(A, "y"), tmp_path / "out" / "scored"
    bad = write(tmp_path / "bad", A, A.assign(x1=np.inf))
    with pytest.raises(dl.DataError, match="infinity"):
        model.predict_to_parquet(bad, out)
    assert list(out.parent.iterdir()) == []
    model.predict_to_parquet(A, out)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        model.predict_to_parquet(A, out)
    with pytest.raises(dl.DataError, match="infinity"):
        model.predict_to_parquet(bad, out, overwrite=True)
    assert_allclose(pd.read_parquet(out)["prediction"], A["y"])


def test_predictions_never_replace_their_own_input(tmp_path):
    model = dl.LinearRegression().fit(A, "y")
    with pytest.raises(ValueError, match="holds the input"):
        model.predict_to_parquet(write(tmp_path, A), tmp_path, overwrite=True)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path), A)


@pytest.mark.parametrize(("model", "target"), MODELS)
def test_a_loaded_model_predicts_bit_for_bit_the_same(model, target, tmp_path):
    data = mixed(2000)
    model.fit(data, target).save(tmp_path / "model.json")
    loaded = dl.load(tmp_path / "model.json")
    assert loaded.model_ == model.model_
    assert str(loaded.summary()) == str(model.summary())
    method = "predict" if target == "y" else "predict_proba"
    assert_array_equal(
        getattr(loaded, method)(partitioned(data, [3, 777])).compute(), getattr(model, method)(data)
    )
    with pytest.raises(FileExistsError):
        loaded.save(tmp_path / "model.json")
    loaded.save(tmp_path / "model.json", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]


def test_stored_models_of_version_1_open():
    levels = pd.DataFrame({"g": ["p", "q", "r", "s"], "x": [0, 1, np.nan, 0]})
    linear = dl.load(FIXTURES / "linear.json")
    assert_allclose(linear.predict(levels), [1, 7, 10, np.nan])
    x = pd.DataFrame({"x": [0, 1]})
    logistic = dl.load(FIXTURES / "logistic.json")
    assert_allclose(logistic.predict_proba(x)[:, 1], [0.1, 0.4])
    assert logistic.predict(x).tolist() == ["no", "yes"]
    assert logistic.summary().table.loc["x", "std_error"] == pytest.approx(
        (1 / 2 + 1 / 18 + 1 / 8 + 1 / 12) ** 0.5
    )
    searched = dl.load(FIXTURES / "multinomial-search.json")
    assert_allclose(searched.predict_proba(x), [[0.5, 0.25, 0.25], [0.25, 0.25, 0.5]], atol=1e-5)
    assert searched.path_["alpha"].tolist() == [10, 1e-6]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "not a whole dlinear model"),
        (lambda text: "[]", "not a whole dlinear model"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "Upgrade dlinear"),
        (lambda text: json.dumps(json.loads(text) | {"terms": []}), "do not match the features"),
    ],
)
def test_damaged_and_newer_model_files_are_refused(damage, message, tmp_path):
    (tmp_path / "model.json").write_text(damage((FIXTURES / "linear.json").read_text()))
    with pytest.raises(dl.DataError, match=message):
        dl.load(tmp_path / "model.json")


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", None])
def test_an_instant_is_read_in_the_zone_of_training(zone):
    t = pd.Series(pd.date_range("2024-03-09", periods=72, freq="h", tz="America/New_York"))
    data = pd.DataFrame({"t": t, "y": t.dt.hour**2 + 9.0 * (t >= "2024-03-11")})
    model = dl.LinearRegression(formula="y ~ I(hour(t)^2) + I(t >= '2024-03-11')").fit(data)
    moved = data.assign(t=t.dt.tz_convert(zone) if zone else t.dt.tz_localize(None))
    assert_allclose(model.predict(moved), data["y"], atol=1e-9)
    assert model.predict_one({"t": moved["t"][5]})["prediction"] == pytest.approx(25)
    assert model.score(moved) == pytest.approx(1)
    assert model.margins(moved)["estimate"].iloc[0] == pytest.approx(2 * t.dt.hour.mean())


def test_scores_stay_out_of_the_training_folder(tmp_path):
    rows = mixed(50)
    for name in ("north", "south"):
        rows.to_parquet(tmp_path / f"{name}.parquet")
    estimator = dl.LinearRegression(formula="y ~ a")
    for model in (dl.fit_by(estimator, tmp_path, by="g"), estimator.fit(tmp_path)):
        with pytest.raises(ValueError, match="lies inside the input"):
            model.predict_to_parquet(rows, tmp_path / "scores")


@pytest.mark.slow
def test_what_runs_on_workers_does_without_the_packages_that_only_jobs_need():
    modules = [f"{scoring.__name__}.{each.name}" for each in iter_modules(scoring.__path__)]
    script = f"import sys, dlinear.evaluation.tallies, {', '.join(modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"lark", "matplotlib", "pydantic", "sklearn"} & set(loaded)


def test_a_warning_points_at_the_callers_line():
    model = dl.LinearRegression(features=["g"]).fit(mixed(100), "y")
    with pytest.warns(dl.PredictionWarning) as caught:
        model.predict_one({"g": "never seen"})
    assert caught[0].filename == __file__
