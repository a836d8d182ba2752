"""ifelse, coalesce, min, max, floor, log10 and days_between, against NumPy and pandas."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import dlinear as dl
from dlinear.errors import DataError
from dlinear.expressions.zones import first_instant, instants_of
from tests.expressions.test_expressions import values

ZONE = "America/New_York"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ifelse(x > 0, log(x) * 0, n)", [100, 0, None]),
        ("ifelse(x > 0, 'up', g)", ["a", "up", None]),
        ("ifelse(True, 1, 2)", [1, 1, 1]),
        ("ifelse(b=1, a=empty, test=x > 0)", [1, None, None]),
        ("coalesce(x, 7)", [-1, 4, 7]),
        ("coalesce(n, 1000)", [100, 0, 1000]),
        ("coalesce(n, 0.5)", [100, 0, 0.5]),
        ("coalesce(id, 0)", [2**63 + 1, 2**63 + 2, 0]),
        ("coalesce(small, 0) == 0.1", [True, False, False]),
        ("coalesce(small, 1e300) > 1", [False, False, True]),
        ("coalesce(price, día.1)", [0.1, 2, 3]),
        ("coalesce(g, ' b') == 'b'", [False, False, True]),
        ("coalesce(empty, empty)", [None] * 3),
        ("coalesce(x > 0, True) and True", [False, True, True]),
        ("coalesce(day, '9999-12-31')", [date(2024, 1, 1), date(2024, 3, 3), date(9999, 12, 31)]),
        ("hour(coalesce(day, '2024-05-05 06:00'))", [0, 0, 6]),
        ("year(coalesce(naive, '9999-12-31'))", [2023, 2024, 9999]),
        ("hour(coalesce(zoned, '2024-07-01 05:00'))", [18, 23, 5]),
        ("min(x, 2)", [-1, 2, None]),
        ("pmax(2, x)", [2, 4, None]),
        ("min(1, 2)", [1, 1, 1]),
        ("max(x, empty)", [None] * 3),
        ("max(day, naive)", [datetime(2024, 1, 1), datetime(2024, 7, 1, 3), None]),
        ("floor(x / 2)", [-1, 2, None]),
        ("log10(n)", [2, None, None]),
        ("days_between(day, '2024-03-01')", [60, -2, None]),
        ("days_between('2024-01-01', '2023-12-31 12:00')", [-0.5] * 3),
        ("days_between(day, naive)", [-1 / 48, 120.125, None]),
        ("days_between('2023-12-31 06:30', zoned) < 0.51", [True, False, None]),
        ("days_between(empty, day)", [None] * 3),
    ],
)
def test_values(text, expected):
    assert values(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ifelse(n, 1, 2)", "true or false"),
        ("ifelse(x > 0, g, 2)", "one type"),
        ("coalesce(day, 0)", "one type"),
        ("coalesce(day, 'never')", "not a date"),
        ("min(naive, zoned)", "with a zone"),
        ("days_between(day, zoned)", "with a zone"),
        ("days_between(n, day)", "needs dates"),
        ("days_between(day, 3)", "needs dates"),
        ("days_between(g, day)", "ISO 8601"),
    ],
)
def test_values_that_do_not_go_together_are_refused(text, message):
    with pytest.raises(DataError, match=message):
        values(text)


def test_ordered_categories_are_not_ordered_by_their_spelling():
    rows = pd.DataFrame({"g": pd.Categorical(["low", "high"], ["low", "high"], True), "y": [1, 2]})
    for right in ("max(g, 'low')", "I(coalesce(g, 'low') < 'high')"):
        with pytest.raises(DataError, match="ordered categories"):
            dl.LinearRegression(formula=f"y ~ {right}").fit(rows)


def table(n=300):
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2024-01-01", tz=ZONE) + pd.to_timedelta(rng.integers(0, 9e6, n), "s")
    end = start + pd.to_timedelta(rng.integers(0, 2e7, n), "s")
    rows = pd.DataFrame(rng.uniform(1, 9, (n, 4)), columns=["a", "b", "c", "y"])
    rows = rows.assign(start=start, end=end.tz_convert("Asia/Tokyo"), g=rng.choice(["u", "v"], n))
    for name in ("c", "end", "g"):
        rows[name] = rows[name].mask(rng.random(n) < 0.2)
    return rows


def test_a_fit_is_that_of_columns_made_with_pandas():
    rows = table()
    made = {
        "ifelse(a > 5, b, 0)": np.where(rows.a > 5, rows.b, 0),
        "coalesce(c, a)": rows.c.fillna(rows.a),
        "min(a, b)": np.minimum(rows.a, rows.b),
        "max(b, 4)": np.maximum(rows.b, 4),
        "floor(a)": np.floor(rows.a),
        "log10(b)": np.log10(rows.b),
        "days_between(start, coalesce(end, '2025-01-01'))": (
            rows.end.fillna(pd.Timestamp("2025-01-01", tz="Asia/Tokyo")) - rows.start
        )
        / pd.Timedelta(days=1),
        "coalesce(g, 'none')": rows.g.fillna("none"),
    }
    model = dl.LinearRegression(formula="y ~ " + " + ".join(made)).fit(rows)
    columns = {f"x{k}": each for k, each in enumerate(made.values())}
    theirs = smf.ols("y ~ " + " + ".join(columns), rows.assign(**columns)).fit()
    assert_allclose(model.predict(rows), theirs.fittedvalues, rtol=1e-10)

    # A row may come in another zone, or with none and so on the clock of training.
    for row, wanted in zip(rows[:30].to_dict("records"), theirs.fittedvalues, strict=False):
        start = row["start"]
        for spelt in (start.tz_convert("UTC"), start.tz_localize(None), str(start)[:19]):
            assert model.predict_one(row | {"start": spelt})["prediction"] == pytest.approx(wanted)


def test_they_choose_rows_and_segments(tmp_path):
    rows = table()
    rows.to_parquet(tmp_path / "rows.parquet", row_group_size=50)
    where = "ifelse(isnull(end), max(a, b) > 5, days_between(start, end) < 100)"
    is_kept = np.where(
        rows.end.isna(), rows[["a", "b"]].max(axis=1) > 5, (rows.end - rows.start).dt.days < 100
    )
    model = dl.LinearRegression(formula="y ~ a")
    assert model.fit(dl.ParquetSource(tmp_path, where=where)).n_rows_ == is_kept.sum()
    for by, wanted in {"coalesce(g, 'a')": rows.g.fillna("a"), "floor(a)": rows.a // 1}.items():
        found = model.evaluate(tmp_path, by=by).segments["n_rows"]
        assert found.to_dict() == wanted.value_counts().to_dict()


def test_margins_follow_the_value_that_is_chosen():
    rows = table().dropna(subset="end")
    right = "ifelse(a > 5, log10(b), 0) + coalesce(c, b) + floor(a / 2) + days_between(start, end)"
    model = dl.LinearRegression(formula=f"y ~ {right}").fit(rows)
    chosen, filled, steps, days = model.coef_
    wanted = {
        "a in ifelse(a > 5, log10(b), 0)[True]": chosen * np.log10(rows.b).mean(),
        "b": np.mean(chosen * (rows.a > 5) / (rows.b * np.log(10)) + filled * rows.c.isna()),
        "c": filled,
        "floor(a / 2)": steps,
        "days_between(start, end)": days,
    }
    assert model.margins(rows).estimate.to_dict() == pytest.approx(wanted)


@pytest.mark.parametrize("change", ["2024-03-10", "2024-11-03"])
def test_clocks_around_a_change_have_their_first_instant(change):
    clocks = pa.scalar(datetime.fromisoformat(change), pa.timestamp("s")).value
    clocks += np.arange(-3, 60) * 1800
    assert_array_equal(instants_of(clocks, ZONE), [first_instant(int(x), ZONE) for x in clocks])
