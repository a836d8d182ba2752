"""A value is equal to, and less than, the same others however it is stored and wherever it is used.

Each case has values of one Arrow type at its edges. The answers come from Python's own comparisons
of plain stand-ins, and from `zoneinfo`.
"""

import datetime as dt
import math
import operator
import random
import warnings
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import quote
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
from deltalake import write_deltalake
from numpy.testing import assert_allclose
from pyiceberg.catalog.sql import SqlCatalog

import dlinear as dl
from dlinear.sources.inputs import open_files
from tests.tables import write

OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class Value(NamedTuple):
    """meaning: what Python compares. literal: in an expression. stored: the ways to store it."""

    meaning: Any
    literal: str
    stored: tuple[Any, ...]


def numbers(*values):
    return [Value(x, repr(x), (x, -0.0) if repr(x) == "0.0" else (x,)) for x in values]


def integers(dtype):
    limits = np.iinfo(dtype)
    low, high = int(limits.min), int(limits.max)
    return numbers(*sorted({low, low + 1, 0, 1, high - 1, high}))


def decimals(*texts):
    return [Value(Decimal(text), text, (Decimal(text),)) for text in texts]


def times(*values):
    return [Value(x, f"'{x}'", (x,)) for x in values]


def instants(zone, texts):
    """Written as the zone's clock shows them."""
    clocks = [dt.datetime.fromisoformat(text).replace(tzinfo=zone) for text in texts]
    return [Value(x.timestamp(), f"'{text}'", (x,)) for x, text in zip(clocks, texts, strict=True)]


def texts(encode=str):
    spellings = [
        ("", " "),
        ("B",),
        ("a", "a ", "\u00a0a\t"),
        ("ab",),
        ("z", " z"),
        ("é", "e\u0301"),
    ]
    return [Value(each[0], f"'{each[0]}'", tuple(map(encode, each))) for each in spellings]


DAYS = [(1, 1, 1), (1582, 10, 10), (1969, 12, 31), (2024, 2, 29), (2262, 4, 12), (9999, 12, 31)]
SECONDS = [dt.datetime(*day) for day in DAYS[:-1]] + [dt.datetime(9999, 12, 31, 23, 59, 59)]
MICROSECONDS = [*SECONDS, dt.datetime.max - dt.timedelta(microseconds=1), dt.datetime.max]
NANOSECONDS = [pd.Timestamp(n) for n in (-(9 * 10**18), -1, 0, 17 * 10**17, 17 * 10**17 + 1)]
CLOCKS = ["0001-01-02", "1850-06-01 12:00", "2024-03-10 03:00", "2024-11-03 01:30", "2100-07-01"]
CLOCKS += ["9999-12-30 23:00"]
FLOATS = (-2.5, 0.0, 0.1, 0.3, 0.7, 1000.0)
FILES = ("parquet", "arrow", "pandas")
TABLES = (*FILES, "delta", "iceberg")
EVERYWHERE = (*TABLES, "hive", "csv")
CASES = {
    pa.bool_(): (numbers(False, True), EVERYWHERE),
    **{pa.type_for_alias(n): (integers(n), FILES) for n in ("int8", "int16", "uint8", "uint16")},
    **{pa.type_for_alias(n): (integers(n), FILES) for n in ("uint32", "uint64")},
    pa.int32(): (integers("int32"), EVERYWHERE),
    pa.int64(): (integers("int64"), (*TABLES, "csv")),
    pa.float16(): (numbers(*FLOATS), FILES),
    pa.float32(): (numbers(*FLOATS, 3e38), (*TABLES, "widened")),
    pa.float64(): (numbers(*FLOATS, 0.1 + 0.2, 5e-324, 2.0**63), (*TABLES, "csv")),
    pa.decimal128(9, 2): (decimals("-9999999.99", "0", "0.1", "0.3", "1.15"), EVERYWHERE),
    pa.decimal128(38, 0): (
        decimals("0", *(str(10**n + k) for n in (19, 37) for k in (0, 1))),
        TABLES,
    ),
    pa.decimal128(38, 9): (decimals("0.1", "0.3", str(10**20), str(10**20 + 1)), TABLES),
    pa.decimal256(50, 2): (decimals("-0.3", "0.1", str(10**30), str(10**30 + 1)), FILES),
    pa.string(): (texts(), TABLES),
    pa.large_string(): (texts(), FILES),
    pa.string_view(): (texts(), ("parquet", "arrow")),
    pa.binary(): (texts(str.encode), TABLES),
    pa.dictionary(pa.int8(), pa.string()): (texts(), FILES),
    pa.uuid(): ([Value(k, f"'{UUID(int=k)}'", (UUID(int=k),)) for k in (0, 10, 2**127)], FILES[:2]),
    pa.date32(): (times(*(dt.date(*day) for day in DAYS)), EVERYWHERE),
    pa.date64(): (times(*(dt.date(*day) for day in DAYS)), FILES),
    pa.timestamp("s"): (times(*SECONDS), FILES),
    pa.timestamp("ms"): (times(*SECONDS), FILES),
    pa.timestamp("us"): (times(*MICROSECONDS), (*EVERYWHERE, "int96")),
    pa.timestamp("ns"): (times(*NANOSECONDS), FILES),
    pa.timestamp("us", "UTC"): (instants(dt.UTC, CLOCKS), (*TABLES, "csv")),
    pa.timestamp("ms", "America/New_York"): (instants(ZoneInfo("America/New_York"), CLOCKS), FILES),
    pa.timestamp("ns", "CET"): (instants(ZoneInfo("CET"), CLOCKS[2:5]), FILES),
    pa.timestamp("s", "+05:30"): (instants(dt.timezone(dt.timedelta(hours=5.5)), CLOCKS), FILES),
    pa.time32("ms"): (times(dt.time(0), dt.time(9, 30), dt.time(23, 59, 59, 999_000)), FILES),
    pa.time64("us"): (times(dt.time(0), dt.time(0, 0, 0, 1), dt.time.max), FILES),
    pa.duration("us"): (times(*(dt.timedelta(seconds=s) for s in (-1.5, 0, 1e-6, 1e9))), FILES),
}


def column(stored, dtype):
    if dtype == pa.float16():
        return pa.array(stored, pa.float32()).cast(dtype)
    if dtype == pa.uuid():
        return pa.array([x and x.bytes for x in stored], pa.binary(16)).cast(dtype)
    return pa.array(stored, dtype)


def stored_as(route, table, folder):
    """What a user would pass as X."""
    folder.mkdir()
    match route:
        case "arrow":
            return table
        case "pandas":  # with its own types where they can hold a null
            is_plain = pa.types.is_timestamp(table["v"].type) or table["v"].type == pa.float32()
            return table.to_pandas(types_mapper=None if is_plain else pd.ArrowDtype)
        case "parquet":
            write(folder, table, row_group_size=2)
        case "int96":
            write(folder, table, use_deprecated_int96_timestamps=True)
        case "widened":
            rest = table[1::2]
            written = pa.array([x and float(str(np.float32(x))) for x in rest["v"].to_pylist()])
            write(folder, table[::2], rest.set_column(0, "v", written), row_group_size=2)
        case "hive":
            for row, value in enumerate(table["v"].to_pylist()):
                key = "__HIVE_DEFAULT_PARTITION__" if is_missing(value) else quote(str(value))
                write(folder / f"v={key}" / str(row), table.drop_columns("v")[row : row + 1])
        case "csv":
            pyarrow.csv.write_csv(table, folder / "rows.csv")
            return folder / "rows.csv"
        case "delta":
            write_deltalake(folder, table)
        case "iceberg":
            catalog = SqlCatalog("lake", uri="sqlite:///:memory:", warehouse=folder.as_uri())
            catalog.create_namespace("a")
            catalog.create_table("a.b", table.schema).append(table)
            return catalog.load_table("a.b").metadata_location
    return folder


def is_missing(value):
    return value is None or value != value


def rows_kept(path, **selection):
    pieces = open_files(dl.ParquetSource(path, **selection)).pieces(["row"])
    return sorted(i for p in pieces for batch in p.read(100) for i in batch.rows["row"].to_pylist())


def means(y, classes):
    """Of each row's class, or NaN for a row that has none."""
    return y.groupby(pd.Series(classes, dtype=object)).transform("mean").to_numpy()


def scores(model, data):
    found = model.predict_frame(data, keep="row").compute()
    return found.sort_values("row").prediction.to_numpy(float, na_value=np.nan)


def scores_in_duckdb(model, table):
    if table["v"].type in (pa.float16(), pa.decimal256(50, 2)):  # DuckDB has neither
        narrower = pa.float32() if table["v"].type == pa.float16() else pa.decimal128(38, 2)
        table = table.set_column(0, "v", table["v"].cast(narrower))
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SET TIME ZONE 'Asia/Tokyo'").register("t", table)
        return connection.sql(model.to_sql("t", keep="row")).df().sort_values("row").prediction


@pytest.fixture(autouse=True)
def null_predictions_are_expected():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dl.PredictionWarning)
        yield


@pytest.mark.slow
@pytest.mark.parametrize("dtype", CASES, ids=str)
def test_every_use_of_a_value_agrees_by_every_route(dtype, tmp_path):
    (values, routes), draw = CASES[dtype], random.Random(str(dtype))
    missing = [None, math.nan if pa.types.is_floating(dtype) else None]
    rows = [(v.meaning, each) for v in values for each in (*v.stored, draw.choice(v.stored))]
    rows.sort(key=operator.itemgetter(0))  # so that the bounds of row groups rule some out
    meanings, stored = zip(*rows, *((None, each) for each in missing), strict=True)
    y = pd.Series([draw.gauss() for _ in stored])
    table = pa.table({"v": column(stored, dtype), "row": range(len(y)), "y": y})
    data = {route: stored_as(route, table, tmp_path / route) for route in routes}

    def outcomes(sign, value):
        return [None if x is None else OPERATORS[sign](x, value.meaning) for x in meanings]

    for route in sorted(set(routes) - {"arrow", "pandas"}):
        for sign in OPERATORS:
            value = draw.choice(values)
            wanted = [row for row, holds in enumerate(outcomes(sign, value)) if holds]
            test = (route, sign, value.literal)
            assert rows_kept(data[route], where=f"v {sign} {value.literal}") == wanted, test
            filters = [("v", sign, draw.choice(value.stored))]
            assert rows_kept(data[route], filters=filters) == wanted, test
        some = draw.sample(values, 2)
        wanted = [row for row, x in enumerate(meanings) if x in [each.meaning for each in some]]
        where = f"v in [{', '.join(each.literal for each in some)}]"
        assert rows_kept(data[route], where=where) == wanted, route
        assert rows_kept(data[route], filters=[("v", "in", [e.stored[0] for e in some])]) == wanted

    greatest = max(values)
    value = draw.choice([each for each in values if each is not greatest])
    formulas = {
        f"I(v == {value.literal})": outcomes("==", value),
        f"I(v > {value.literal})": outcomes(">", value),
        "C(v)": meanings,
        "1 | v": meanings,
    }
    if not value.literal.startswith("'") and dtype != pa.bool_():
        formulas[f"cut(v, [{value.literal}])"] = outcomes("<=", value)
    for right, classes in formulas.items():
        # Text that spells times is text in training, and DuckDB is given the times themselves.
        training = draw.choice([route for route in routes if route not in ("hive", "widened")])
        model = dl.LinearRegression(formula=f"y ~ {right}", missing="drop").fit(data[training])
        model.save(tmp_path / "model.json", overwrite=True)
        assert dl.load(tmp_path / "model.json").model_ == model.model_
        wanted = means(y, classes)
        for route in routes:
            assert_allclose(scores(model, data[route]), wanted, err_msg=f"{right} on {route}")
        singly = [model.predict_one({"v": each})["prediction"] for each in stored]
        assert_allclose(np.array(singly, float), wanted, err_msg=f"{right} on one row")
        assert_allclose(scores_in_duckdb(model, table), wanted, err_msg=f"{right} in SQL")

    training = draw.choice(routes)
    models = dl.fit_by(dl.LinearRegression(formula="y ~ 1"), data[training], by="v")
    wanted = means(y, ["none" if x is None else x for x in meanings])
    assert_allclose([models[each].intercept_ for each in stored], wanted)
    for route in routes:
        assert_allclose(scores(models, data[route]), wanted, err_msg=f"{training}, then {route}")
