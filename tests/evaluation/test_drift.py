"""Drift, against a calculation in pandas."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dlinear as dl
from dlinear.errors import DataError
from dlinear.stats.summaries.value_ranges import ValueRanges
from tests.clusters import dlinear


def loans(n_rows, seed):
    random = np.random.default_rng(seed)
    income = random.lognormal(10, 0.5, n_rows)
    return pd.DataFrame(
        {
            "income": income,
            "age": np.where(random.random(n_rows) < 0.1, np.nan, random.normal(40, 9, n_rows)),
            "job": random.choice(["clerk", "cook", "nurse", None], n_rows),
            "month": random.integers(1, 4, n_rows),
            "bad": (random.logistic(size=n_rows) < 9 - np.log(income)).astype(int),
        }
    )


OLD, NEW = loans(3000, 0), loans(1500, 1)


@pytest.fixture(scope="module")
def model():
    return dl.LogisticRegression(formula="bad ~ log(income) + age + job", missing="fill").fit(OLD)


def psi(new_bins, old_bins):
    shares = [
        pd.Series(each).astype(str).fillna("").value_counts(normalize=True)
        for each in (new_bins, old_bins)
    ]
    p, q = pd.concat(shares, axis=1).fillna(0).clip(lower=1e-4).to_numpy().T
    return np.sum((p - q) * np.log(p / q))


def of_numbers(new, old):
    new, old = pd.Series(new), pd.Series(old)
    edges = [-np.inf, *old.quantile(np.arange(1, 10) / 10), np.inf]
    bins = (
        pd.cut(each, edges, labels=False, include_lowest=True).astype(float) for each in (new, old)
    )
    return [psi(*bins), new.isna().mean(), 0, ((new < old.min()) | (new > old.max())).mean()]


def of_levels(new, old):
    return [psi(new, old), new.isna().mean(), (new.notna() & ~new.isin(old)).mean(), 0]


def by_hand(model, new, old):
    scores = (model.predict_frame(each).compute()["probability"] for each in (new, old))
    numbers = [of_numbers(new[name], old[name]) for name in ("income", "age")]
    return [*numbers, of_levels(new["job"], old["job"]), of_numbers(*scores)]


@pytest.mark.filterwarnings("ignore::dlinear.errors.PredictionWarning")
def test_drift_is_the_calculation_by_hand(model):
    new = NEW.assign(income=NEW["income"] * 1.3, job=NEW["job"].replace("cook", "chef"))
    new.loc[:400, "age"] = np.nan
    found = model.drift(new.drop(columns="bad"), OLD)
    assert found.index.tolist() == ["income", "age", "job", "prediction"]
    assert found.columns.tolist() == ["psi", "missing", "unseen", "out_of_range"]
    np.testing.assert_allclose(found, by_hand(model, new, OLD), rtol=1e-12)
    assert (model.drift(OLD, OLD)["psi"] == 0).all()


def test_one_months_incomes_in_thousands_stand_out(model):
    new = NEW.assign(income=NEW["income"].where(NEW["month"] != 2, NEW["income"] / 1000))
    found = model.drift(new, OLD.drop(columns="month"), by="month")
    assert found.index.names == ["month", "column"]
    assert found.index[found["psi"] > 0.1].tolist() == [(2, "income"), (2, "prediction")]
    for month, own in new.groupby("month"):
        np.testing.assert_allclose(found.loc[month], by_hand(model, own, OLD), rtol=1e-12)
    assert model.drift(new, OLD, by="job").loc[np.nan].loc["job", "missing"] == 1


def test_what_would_stop_a_prediction_is_counted():
    old = pd.DataFrame(
        {"x": np.arange(40.0), "g": [1.0, 2.0] * 20, "years": 1.0, "y": [0, 1, 3, 1] * 10}
    )
    strict = dl.GLM(family="poisson", formula="y ~ x + C(g)", exposure="years", unseen="error")
    new = old.copy()
    new.loc[:2, "x"] = [np.nan, np.inf, -np.inf]
    new.loc[3:5, "g"] = [np.nan, 7, np.inf]
    new.loc[6:8, "years"] = [-1, np.inf, 0]
    shares = 40 * strict.fit(old).drift(new, old).drop(columns="psi")
    assert shares.round().to_numpy().tolist() == [[1, 0, 2], [1, 2, 0], [0, 0, 3], [8, 0, 1]]
    assert (strict.drift(new, new)["psi"] == 0).all()

    empty = pa.table({"x": pa.nulls(3), "g": pa.nulls(3), "years": [1, 1, 1]})
    assert strict.drift(empty, old)["missing"].tolist() == [1, 1, 0, 1]
    assert strict.drift(old, empty).loc["x", "out_of_range"] == 1
    assert strict.drift(old, empty).loc["g", "unseen"] == 1


@pytest.mark.parametrize("usual", [0, 1])
def test_a_value_that_is_every_decile_has_its_own_bin(usual):
    old = pd.DataFrame({"x": [usual] * 95 + [1 - usual] * 5, "y": range(100)})
    new = pd.DataFrame({"x": [0, 1] * 10})
    found = dl.LinearRegression().fit(old, "y").drift(new, old)
    np.testing.assert_allclose(found["psi"], psi(new["x"], old["x"]))


def test_ties_match_between_float32_and_float64():
    old = pd.DataFrame({"x": [0.1, 0.1, 0.3, 0.7] * 9, "y": range(36)})
    found = dl.LinearRegression().fit(old, "y").drift(old.astype("float32"), old)
    assert not found.to_numpy().any()


@pytest.mark.parametrize("as_text", [False, True])
def test_a_date_is_compared_by_the_parts_that_the_model_takes(as_text):
    hours = pd.date_range("2024-01-01", periods=24 * 14, freq="h").to_series(index=range(336))

    def table(times):
        return pd.DataFrame(
            {
                "t": times.astype(str).where(times.notna()) if as_text else times,
                "y": range(len(times)),
            }
        )

    old, later = table(hours), hours + pd.Timedelta(weeks=10)
    model = dl.LinearRegression(formula="y ~ hour(t) + C(weekday(t))").fit(old)
    assert not model.drift(table(later), old).to_numpy().any()
    weekdays = later[later.dt.day_of_week < 5].mask(later.dt.hour == 0)
    found = model.drift(table(weekdays), old)
    assert found.index.tolist() == ["t", "prediction"]
    expected = psi(weekdays.dt.day_of_week, hours.dt.day_of_week.astype(float))
    np.testing.assert_allclose(found.loc["t"], [expected, 1 / 24, 0, 0])


def test_many_levels_share_bins():
    random = np.random.default_rng(0)
    old, new = (pd.DataFrame({"zip": random.integers(3000, size=30_000)}) for _ in range(2))
    model = dl.LinearRegression(formula="y ~ C(zip, max_levels=3)").fit(old.assign(y=old.index))
    assert psi(new["zip"], old["zip"]) > 0.2
    assert model.drift(new, old).loc["zip", "psi"] < 0.02
    assert model.drift(new[new["zip"] < 1500], old).loc["zip", "psi"] > 1
    moved = new + 100
    assert model.drift(moved, old).loc["zip", "unseen"] == (~moved["zip"].isin(old["zip"])).mean()


def test_several_classes_take_the_probability_that_moved_most():
    model = dl.LogisticRegression(features=["income", "bad"]).fit(OLD, "month")
    new = NEW.assign(income=NEW["income"] * 2)
    each = map(of_numbers, model.predict_proba(new).T, model.predict_proba(OLD).T)
    np.testing.assert_allclose(model.drift(new, OLD).loc["prediction"], np.max(list(each), axis=0))


def test_absorbed_effects_and_offsets_are_raw_columns_too():
    old, new = OLD.dropna(), NEW.dropna().assign(month=lambda rows: rows["month"] + 1)
    model = dl.LinearRegression(formula="income ~ bad + offset(age) | month").fit(old)
    found = model.drift(new, old)
    np.testing.assert_allclose(found.loc["age"], of_numbers(new["age"], old["age"]))
    np.testing.assert_allclose(found.loc["month"], of_levels(new["month"], old["month"]))
    assert found.loc["prediction", "missing"] == (new["month"] == 4).mean()


def test_arrays_and_a_column_named_prediction():
    old = pd.DataFrame({"prediction": OLD["income"], "y": OLD["bad"]})
    named = dl.LinearRegression().fit(old, "y").drift(old * 2, old)
    assert named.index.tolist() == ["`prediction`", "prediction"]
    x = old[["prediction"]].to_numpy()
    np.testing.assert_allclose(dl.LinearRegression().fit(x, old["y"]).drift(x * 2, x), named)


def test_other_tables_are_refused_by_name(model):
    with pytest.raises(DataError, match="no column 'age'"):
        model.drift(NEW, OLD.drop(columns="age"))
    with pytest.raises(DataError, match="'income' has more than 2,000 values"):
        model.drift(OLD, OLD, by="income")
    with pytest.raises(DataError, match="no rows"):
        model.drift(NEW[:0], OLD)


@pytest.mark.parametrize("seed", range(4))
def test_ranges_count_exactly_however_the_rows_are_cut(seed):
    random = np.random.default_rng(seed)
    x = random.standard_cauchy(30_000) * 10.0 ** random.integers(-9, 9)
    x += 1e6 * np.median(np.abs(x)) * (seed == 3)
    x[random.random(len(x)) < 0.2] = -0.0
    whole = ValueRanges.of(x, 10_000)
    first, second = (
        ValueRanges.of(part, 10_000) for part in np.split(x, [random.integers(1, len(x))])
    )
    np.testing.assert_equal(vars(first.merge(second)), vars(whole))
    assert 2000 < len(whole.rows) <= 4096
    np.testing.assert_equal(
        whole.rows.cumsum(), np.searchsorted(np.sort(x), whole.highest, "right")
    )
    shares = np.arange(1, 10) / 10
    ranks = np.searchsorted(np.sort(x), [whole.quantiles(shares), np.quantile(x, shares)], "right")
    np.testing.assert_allclose(*ranks / len(x), atol=0.005)


@pytest.mark.slow
def test_the_command_and_a_dask_frame_give_the_same(model, tmp_path, monkeypatch, streaming):
    monkeypatch.chdir(tmp_path)
    new = NEW.assign(income=NEW["income"] / 1000)
    expected = model.drift(new, OLD[OLD["bad"] == 0], by="job")
    lazy = dd.from_pandas(new, 3), dd.from_pandas(OLD[OLD["bad"] == 0], 4)
    pd.testing.assert_frame_equal(model.drift(*lazy, by="job"), expected)

    model.save("model.json")
    new.to_parquet("new.parquet", row_group_size=400)
    OLD.to_csv("old.csv")
    command = ["drift", "model.json", "new.parquet", "--reference", "old.csv", "--by", "job"]
    command += ["--reference-where", "bad == 0"]
    printed = json.loads(dlinear(*command, "--json").out)
    table = pd.DataFrame(printed["table"])
    assert printed["table"]["segment"][::4] == ["clerk", "cook", "nurse", None]
    np.testing.assert_allclose(table[expected.columns], expected)
    assert printed["n_rows"] == len(new)
    assert "in some segments of 'job': 'income', 'prediction'." in dlinear(*command).out
