"""The exported query gives what `predict_frame` does, on real engines."""

import os
from datetime import time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import sqlglot
from numpy.testing import assert_allclose
from sqlglot import exp

import dlinear as dl
from dlinear.errors import DataError, OptionError
from dlinear.model.sql import functions
from dlinear.model.sql.building import Builder
from dlinear.model.sql.dialects import DIALECTS
from dlinear.stats.families.links import LINKS
from tests.conftest import unavailable
from tests.model.sql import cases

TABLE = "new; rows"
# The session's zone must not matter.
IN_ANOTHER_ZONE = "SET TIME ZONE 'Asia/Tokyo'"


@pytest.fixture(scope="module")
def duckdb():
    import duckdb

    def run(query, rows):
        connection.register(TABLE, rows)
        return connection.sql(query).to_arrow_table().to_pandas()

    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
        connection.execute(IN_ANOTHER_ZONE)
        yield run


@pytest.fixture(scope="module")
def postgres():
    if not (url := os.environ.get("DLINEAR_TEST_POSTGRES")):
        unavailable("there is no PostgreSQL server: run under .ci/with-postgres")
    import psycopg
    from psycopg.sql import SQL, Identifier

    types = {
        "double": "float8",
        "float": "float4",
        "int64": "int8",
        "string": "text",
        "large_string": "text",
    }
    types |= {"bool": "bool", "date32[day]": "date", "timestamp[us]": "timestamp"}
    types |= {"binary": "bytea", "time64[us]": "time", "duration[us]": "interval"}
    types |= {"list<item: float>": "float4[]", "list<item: string>": "text[]"}

    def run(query, rows):
        columns = SQL(",").join(
            Identifier(each.name) + SQL(" " + types.get(str(each.type), "timestamptz"))
            for each in rows.schema
        )
        with connection.transaction(force_rollback=True), connection.cursor() as cursor:
            cursor.execute(IN_ANOTHER_ZONE)
            cursor.execute(SQL("CREATE TEMP TABLE {} ({})").format(Identifier(TABLE), columns))
            with cursor.copy(SQL("COPY {} FROM STDIN").format(Identifier(TABLE))) as copy:
                for row in rows.to_pylist():
                    copy.write_row(list(row.values()))
            found = cursor.execute(query).fetchall()
            return pd.DataFrame(found, columns=[each.name for each in cursor.description])

    with psycopg.connect(url) as connection:
        yield run


@pytest.fixture(params=["duckdb", "postgres"])
def engine(request):
    """The dialect, and a function that runs a query on some rows."""
    return request.param, request.getfixturevalue(request.param)


@pytest.mark.slow
@pytest.mark.parametrize("name", cases.MODELS)
def test_the_query_agrees_with_python(name, engine):
    (dialect, run), (model, wanted) = engine, cases.fitted(name)
    cases.assert_agrees(run(model.to_sql(TABLE, dialect, keep="id"), cases.new_rows()), wanted)


@pytest.mark.parametrize("link", LINKS)
def test_a_link_keeps_its_digits_in_the_tails(link, engine):
    dialect, run = engine
    predictor = np.concatenate([np.linspace(-30, 30, 400), [-1e-9, 1e-9]])
    sql = Builder(DIALECTS[dialect], ["e"])
    query = sql.select({"mean": functions.MEANS[link](sql, sql.column("e"))}, [TABLE])
    found = run(query.sql(dialect), pa.table({"e": predictor}))
    assert_allclose(found["mean"], LINKS[link].mean(predictor), rtol=1e-12)


@pytest.mark.parametrize("missing", ["error", "fill"])
def test_a_row_that_python_refuses_is_null(missing, engine):
    dialect, run = engine
    model = dl.GLM(formula="count ~ x + h", exposure="v_1", missing=missing, unseen="error")
    rows = pa.table(
        {"x": [1, np.inf, 1, 1, 1, 1], "h": list("uu?uuu"), "v_1": [1, 1, 1, -1, np.inf, np.nan]}
    )
    found = run(model.fit(cases.training()).to_sql(TABLE, dialect), rows)
    assert found.prediction.notna().tolist() == [True] + [False] * 5


@pytest.mark.parametrize("unseen", ["null", "reference"])
def test_long_decimal_ids_stay_apart(unseen, duckdb):
    ids = pa.array([10**17 + k for k in (0, 0, 1, 1, 2, 2)], pa.decimal128(38, 0))
    rows = pa.table({"id": ids, "y": [1.0, 3, 5, 7, 9, 11]})
    model = dl.LinearRegression(formula="y ~ 1 | id", unseen=unseen).fit(rows)
    assert_allclose(duckdb(model.to_sql(TABLE), rows).prediction, [2, 2, 6, 6, 10, 10])


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_an_absorbed_timestamp_is_matched_as_an_instant(zone, engine):
    dialect, run = engine
    times = np.repeat([0, 500_000, 3_600_000_000], 2) + 1_700_000_000_000_000
    rows = pa.table({"t": pa.array(times, pa.timestamp("us", zone)), "y": [1.0, 3, 5, 7, 9, 11]})
    model = dl.LinearRegression(formula="y ~ 1 | t").fit(rows)
    assert_allclose(run(model.to_sql(TABLE, dialect), rows).prediction, [2, 2, 6, 6, 10, 10])


@pytest.mark.parametrize("zone", ["CET", "EET", "WET", "MET", "EST", "Etc/GMT+5"])
def test_a_zone_keeps_its_summer_time(zone, engine):
    dialect, run = engine
    t = pd.date_range("2024-01-01", periods=200, freq="77777min", tz="UTC", unit="us")
    hours = [each.astimezone(ZoneInfo(zone)).hour for each in t.to_pydatetime()]
    rows = pa.table({"t": pa.array(t).cast(pa.timestamp("us", zone)), "y": hours})
    model = dl.LinearRegression(formula="y ~ hour(t)").fit(rows)
    assert_allclose(run(model.to_sql(TABLE, dialect), rows).prediction, hours, atol=1e-9)


@pytest.mark.parametrize(
    ("values", "right"),
    [
        (["2024-01-05", "2024-01-05 00:00:00", "2024-01-05T00:00:01.5"], "I(v <= '2024-01-05')"),
        (["2024-01-05T09:00+00:00", "2024-01-05 09:30Z", "2024-01-05 10:00Z"], "hour(v)"),
        (["2024-01-05T09:00+09:00", "2024-01-05 00:00:00Z", "?"], "I(v == '2024-01-05T00:00Z')"),
        (["2024-01-05", "open", "shut"], "I(v in ['2024-01-05 00:00', 'open'])"),
        (["\u00e9", " e\u0301", "f"], "I(v == '\u00e9 ')"),
        (["\u00e9".encode(), " e\u0301".encode(), b"f"], "v"),
        (["2024-01-05", "2024-01-05T00:00Z", "2024-01-06 12:00"], "days_between(v, '2024-03-01')"),
        ([100.0, 999.0, 1000.0], "floor(log10(v))"),
        ([0, 2**53, 2**53 + 1], f"I(v in [{2**53 + 1}, 0.5])"),
        ([time(1, 0, 0, 500), time(1, 0, 0, 500), time(1)], "C(v)"),
        ([timedelta(days=-2), timedelta(hours=1), timedelta(days=2)], "I(v < '1 day, 0:00:00')"),
    ],
)
def test_text_and_times_are_compared_as_in_python(values, right, engine):
    dialect, run = engine
    rows = pa.table({"v": values, "y": [1.0, 3, 10]})
    model = dl.LinearRegression(formula=f"y ~ {right}").fit(rows)
    assert_allclose(run(model.to_sql(TABLE, dialect), rows).prediction, [2, 2, 10])


@pytest.mark.parametrize("dialect", ["spark", "bigquery", "snowflake"])
def test_days_run_from_start_to_end_in_the_other_dialects(dialect, duckdb):
    rows = cases.training()
    model = cases.linear("days_between(launch, naive) + log10(x)").fit(rows)
    (query,) = sqlglot.transpile(model.to_sql(TABLE, dialect), dialect, "duckdb")
    assert_allclose(duckdb(query, rows).prediction, model.predict(rows), rtol=1e-12)


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake"])
def test_a_float32_level_is_matched_where_there_are_only_doubles(dialect, duckdb):
    doses = pa.array([0.1, 0.1, 0.7], pa.float32())
    model = dl.LinearRegression(formula="y ~ C(dose)").fit(
        pa.table({"dose": doses, "y": [1, 3, 9]})
    )
    (query,) = sqlglot.transpile(model.to_sql(TABLE, dialect), dialect, "duckdb")
    for loaded in (doses.cast(pa.float64()), [0.1, 0.1, 0.7]):
        assert_allclose(duckdb(query, pa.table({"dose": loaded})).prediction, [2, 2, 9])


def test_names_that_an_engine_takes_for_one_are_refused():
    rows = pa.table({"x": [0, 1, 2, 3], "X": [1, 0, 0, 2], "y": [1.0, 3, 4, 9]})
    model = dl.LinearRegression().fit(rows, "y")
    with pytest.raises(dl.DataError, match="duckdb takes 'x' and 'X' for one name"):
        model.to_sql("t", "duckdb")
    assert '"X"' in model.to_sql("t", "postgres")


def test_a_model_of_version_1_is_exported(duckdb):
    model = dl.load(Path(__file__).parents[2] / "fixtures" / "model-v1" / "linear.json")
    variables = model.model_.terms.variables
    rows = pa.table({v.name: [v.levels[-1] if v.kind == "categorical" else 2] for v in variables})
    assert_allclose(duckdb(model.to_sql(TABLE), rows).prediction, model.predict(rows), rtol=1e-12)


@pytest.mark.parametrize("dialect", ["spark", "bigquery", "snowflake"])
def test_the_other_dialects_parse_with_their_text_intact(dialect):
    for name in ["dates", "days", "choices", "filled", "probit", "multinomial"]:
        text = cases.fitted(name)[0].to_sql("shop.new rows", dialect)
        (query,) = sqlglot.parse(text, dialect)
        assert query.named_selects[0] == "prediction"
        assert [(each.db, each.name) for each in query.find_all(exp.Table)] == [
            ("shop", "new rows")
        ]
    assert {each.this for each in query.find_all(exp.Literal)} >= set(cases.LEVELS[:3])
    assert dialect != "spark" or "${" not in text


@pytest.mark.slow
def test_a_long_sum_is_not_too_deep(engine):
    dialect, run = engine
    rng = np.random.default_rng(0)
    rows = pa.table({f"x{k}": rng.normal(size=8).astype("f4") for k in range(1100)})
    model = dl.LinearRegression(alpha=1).fit(rows, rng.normal(size=8))
    assert_allclose(
        run(model.to_sql(TABLE, dialect), rows).prediction, model.predict(rows), atol=1e-12
    )


def with_lists(n_rows, seed):
    random = np.random.default_rng(seed)
    vectors = random.standard_normal((n_rows, 3)).astype("f4")
    names = ["red", " red", "it's", "é", None, *[f"rare{seed}"] * 2]
    tags = [[names[k] for k in random.integers(6, size=n)] for n in random.integers(4, size=n_rows)]
    is_null = pa.array(random.random(n_rows) < 0.1)
    vectors[::17, 1] = np.nan
    return pa.table(
        {
            "id": np.arange(n_rows),
            "v": pc.if_else(is_null, None, pa.array(list(vectors), pa.list_(pa.float32()))),
            "tags": [None if k % 11 == 0 else own for k, own in enumerate(tags)],
            "y": random.integers(3, size=n_rows),
        }
    )


@pytest.mark.filterwarnings("ignore::dlinear.errors.PredictionWarning")
@pytest.mark.parametrize(
    ("tags", "options"),
    [
        ("tags", {"missing": "drop"}),
        ("tags", {"missing": "indicate", "alpha": 0.1}),
        ("C(tags, max_levels=2)", {"missing": "fill"}),
    ],
)
def test_vectors_and_tags_agree_with_python(tags, options, engine):
    (dialect, run), rows = engine, with_lists(200, 1)
    model = dl.LogisticRegression(formula=f"y ~ v + {tags}", **options).fit(with_lists(300, 0))
    query = model.to_sql([TABLE], dialect, keep="id")
    cases.assert_agrees(run(query, rows), model.predict_frame(rows, "id").compute())
    longer = rows.set_column(1, "v", pa.array([[1, 2, 3, 4]] * 200, pa.list_(pa.float32())))
    assert run(query, longer).prediction.isna().all()


def test_each_dialect_counts_elements_from_its_own_start():
    rows = with_lists(100, 0)
    model = dl.LinearRegression(formula="y ~ v + tags", missing="drop").fit(rows)
    assert "TRY_ELEMENT_AT(`v`, 1)" in model.to_sql("t", "spark")
    assert "`v`[SAFE_OFFSET(0)]" in model.to_sql("t", "bigquery")
    with pytest.raises(DataError, match="tags 'tags' cannot be written in snowflake"):
        model.to_sql("t", "snowflake")
    assert '"v"[0]' in model.set_params(formula="y ~ v").fit(rows).to_sql("t", "snowflake")


def test_what_cannot_be_a_query_is_refused():
    model = cases.fitted("columns")[0]
    with pytest.raises(OptionError, match="not one of duckdb, postgres"):
        model.to_sql("t", "oracle")
    with pytest.raises(dl.DataError, match="bigquery cannot have the name"):
        model.to_sql("t", "bigquery")
    with pytest.raises(dl.DataError, match="cannot be kept"):
        model.to_sql("t", keep=["prediction"])
    rows = pd.DataFrame({"g": np.arange(20_002) // 2, "y": np.arange(20_002.0)})
    with pytest.raises(dl.DataError, match=r"too large.*10,003 coefficients"):
        dl.LinearRegression(categorical=["g"], alpha=1).fit(rows, "y").to_sql("t")
