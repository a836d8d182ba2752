"""Commands that compare, bound and export a saved model."""

import duckdb
import pandas as pd
from numpy.testing import assert_allclose

import dlinear as dl
from tests.cli.test_cli import run  # noqa: F401
from tests.model.sql import cases


def test_a_saved_model_is_compared_bounded_and_exported(run):  # noqa: F811
    rows = cases.training().select(["id", "x", "h", "y"]).to_pandas()
    rows.to_parquet("rows.parquet")
    dl.LinearRegression(formula="y ~ x").fit(rows).save("plain.json")
    model = dl.LinearRegression(formula="y ~ x + h").fit(rows)
    model.save("rich.json")

    assert "rich.json" in run("show plain.json rich.json").out.splitlines()[2]
    assert run("show plain.json rich.json --json").json["rich.json"]["tests"]["h"]["df"] == 2
    assert "all terms of" in run("show rich.json").out

    run("predict rich.json rows.parquet --out scored --interval prediction --level 0.5")
    wanted = model.predict_frame(rows, interval="prediction", level=0.5).compute()
    assert_allclose(pd.read_parquet("scored"), wanted)
    assert "Give --interval too" in run("predict rich.json rows.parquet --out no --level 0.5").err

    query = run("export rich.json --sql duckdb --table rows --keep id").out
    assert_allclose(duckdb.sql(query).df().sort_values("id").prediction, wanted.prediction)
    assert run("export rich.json --sql oracle --table rows").code == 1
