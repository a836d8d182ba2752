"""Comparisons, bins, levels, keys and filters agree about each value."""

import json
import re
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.sources.inputs import open_files
from tests.expressions.test_times import values
from tests.tables import write

DOSES = pd.DataFrame({"dose": np.float32([0.1, 0.3, 0.7, 2.1]), "y": [0.0, 0, 1, 1]})


def n_rows(path, **selection):
    return len(dl.read_parquet(dl.ParquetSource(path, **selection)))


@pytest.mark.parametrize("right", ["cut(dose, [0.3])", "I(dose > 0.3)"])
def test_a_float32_on_an_edge_is_below_it(right):
    model = dl.LinearRegression(formula=f"y ~ {right}").fit(DOSES)
    assert_allclose(model.coef_, [1])
    for dose in (0.3, float(np.float32(0.3))):
        assert model.predict_one({"dose": dose})["prediction"] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("bins", ["qcut(x, 7)", "cut(x, [1234567.5, 1234568.123456])"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_a_bins_label_is_true_of_every_row_in_it(bins, dtype):
    x = (1_234_560 + 16 * np.random.default_rng(0).random(200)).astype(dtype)
    model = dl.LinearRegression(formula=f"y ~ {bins}").fit(pd.DataFrame({"x": x, "y": x}))
    counts = model.summary().level_rows
    assert counts.sum() == len(x)
    for label, count in counts.items():
        low, high = map(float, re.search(r"\[\((.+), (.+)[])]\]$", label).groups())
        assert ((low < x) & (x <= high)).sum() == count


def test_quantile_bins_hold_the_rows_that_pandas_gives_them():
    x = np.random.default_rng(0).normal(size=1001)
    model = dl.LinearRegression(formula="y ~ qcut(x, 5)").fit(pd.DataFrame({"x": x, "y": x}))
    assert_allclose(
        model.predict(pd.DataFrame({"x": x})),
        pd.Series(x).groupby(pd.qcut(x, 5), observed=True).transform("mean"),
    )
    assert max(map(len, model.terms_)) < len("qcut(x, 5)[(-0.12345678, -0.12345678]]")


def test_padded_text_is_the_level_that_it_makes(tmp_path):
    rows = pd.DataFrame({"g": ["a", "a ", "b", "b"], "y": [1.0, 3, 10, 12]})
    assert n_rows(write(tmp_path, rows, row_group_size=1), where="g == 'a'") == 2
    assert_allclose(dl.LinearRegression(formula="y ~ I(g == 'a')").fit(rows).coef_, [-9])


def test_bounds_of_stored_text_rule_out_no_row_that_matches(tmp_path):
    texts = [" z", "a", "aL", "a\u212a", "b", "b ", "e\u0301", "f", "\u00a0b", "\u00e9"]
    folder = write(tmp_path, {"g": texts}, row_group_size=2)
    counts = {"z": 1, "aK": 1, "b": 3, "\u00e9": 2}
    assert {text: n_rows(folder, where=f"g == '{text}'") for text in counts} == counts
    assert n_rows(folder, where="g > 'x'") == 3


def test_row_groups_of_dates_in_text_are_skipped(tmp_path):
    days = [f"2024-01-0{day}{time}" for day in range(1, 7) for time in (" 23:00", "T01:00")]
    source = dl.ParquetSource(
        write(tmp_path, {"t": days}, row_group_size=2), where="t > '2024-01-05 12:00'"
    )
    assert (len(open_files(source)._spans), len(dl.read_parquet(source))) == (2, 3)


def test_nan_is_missing_to_filters_and_to_where(tmp_path):
    folder = write(tmp_path, {"k": pa.array([np.nan] * 20 + [0.0, 1.0] * 40)})
    assert n_rows(folder, filters=[("k", "!=", 1)]) == n_rows(folder, where="k != 1") == 40


def test_long_decimal_ids_stay_apart(tmp_path):
    ids = pa.array([Decimal(10**19 + k) for k in range(12)] * 10, pa.decimal128(38, 0))
    assert n_rows(write(tmp_path, {"id": ids}), where="id == 10000000000000000003") == 10
    assert n_rows(tmp_path, where="id > 10000000000000000003.00") == 80


@pytest.mark.parametrize("keys", [("1e-05", "2.5"), ("1", "1000000000000000000")])
def test_hive_keys_are_numbers_as_engines_write_them(keys, tmp_path):
    for key in keys:
        write(tmp_path / f"t={key}", {"y": [float(key)]})
    assert dl.read_parquet(dl.ParquetSource(tmp_path, where="t > 1")).compute().y.tolist() == [
        float(keys[1])
    ]


def test_numpys_own_values_find_their_level_and_their_group():
    rows = pd.concat([DOSES] * 2).assign(day=np.array([0, 0, 1, 1] * 2, "M8[D]"))
    models = dl.fit_by(dl.LinearRegression(formula="y ~ 1"), rows, by="dose")
    assert models[np.float32(0.7)].intercept_ == 1
    model = dl.LinearRegression(formula="y ~ C(day)").fit(rows)
    assert model.predict_one({"day": np.datetime64("1970-01-02")})["prediction"] == pytest.approx(1)


def test_columns_of_unlike_numbers_are_compared_exactly():
    columns = {
        "signed": pa.array([2**53 + 1, -1, 2**63 - 1]),
        "unsigned": pa.array([2**53, 2**64 - 1, 2**63], pa.uint64()),
        "double": pa.array([2.0**53, -0.5, 2.0**63]),
        "exact": pa.array([Decimal(2**53 + 1), Decimal("-0.75"), Decimal(2**63 + 1)]),
    }
    for a, b in ((a, b) for a in columns for b in columns):
        pairs = zip(*(map(Fraction, columns[n].to_pylist()) for n in (a, b)), strict=True)
        assert values(f"{a} <= {b}", **columns) == [x <= y for x, y in pairs], (a, b)


def test_a_feature_that_files_store_in_two_widths_is_scored(tmp_path):
    folder = write(tmp_path / "in", DOSES, DOSES.assign(dose=[0.1, 0.3, 0.7, 2.1]))
    rows = dl.read_parquet(folder).compute()
    model = dl.LinearRegression().fit(folder, "y")
    assert_allclose(model.predict(folder).compute(), model.predict(rows), rtol=1e-14)
    for right in ("cut(dose, [0.3])", "C(dose)", "I(dose <= 0.3)", "qcut(dose, 2)"):
        model = dl.LinearRegression(formula=f"y ~ {right}").fit(folder)
        assert_allclose(model.predict(folder).compute(), rows.y, atol=1e-12)
        model.predict_to_parquet(folder, tmp_path / "out", keep="dose", overwrite=True)
        assert_allclose(pd.read_parquet(tmp_path / "out").prediction, rows.y, atol=1e-12)


def test_a_delta_column_is_found_in_any_case(tmp_path):
    write_deltalake(tmp_path, pa.table({"Amount": [1.0, 2.0]}))
    (part,), (log,) = tmp_path.glob("*.parquet"), tmp_path.glob("_delta_log/*.json")
    size = part.stat().st_size
    pq.write_table(pa.table({"amount": [1.0, 2.0]}), part)
    log.write_text(log.read_text().replace(f'"size":{size}', f'"size":{part.stat().st_size}'))
    assert dl.read_parquet(tmp_path).compute().Amount.tolist() == [1, 2]


def test_text_that_was_read_as_missing_cannot_be_asked_for(tmp_path):
    (path := tmp_path / "a.csv").write_text("c,y\nNA,1\nUS,2\nFR,3\n")
    with pytest.raises(dl.DataError, match="holds NA without quotes") as refusal:
        n_rows(path, where="c in ['NA', 'FR']")
    nulls = json.loads(re.search(r"nulls=(\[.*?\])", str(refusal.value))[1])
    assert len(dl.read_parquet(dl.CsvSource(path, nulls=nulls, where="c in ['NA', 'FR']"))) == 2
