"""A series of weights goes by the name of a column only if it has that column's values."""

import dask.dataframe as dd
import pandas as pd
import pytest

import dlinear as dl

ROWS = pd.DataFrame({"x": [0, 1, 2, 3], "y": [1, 2, 5, 6], "v": [1.0, 2.0, 4.0, 8.0]})


@pytest.mark.parametrize(
    "rows", [ROWS, dd.from_pandas(ROWS, npartitions=2)], ids=["pandas", "dask"]
)
def test_weights_made_from_a_column_are_not_that_column(rows):
    model = dl.LinearRegression(formula="y ~ x")
    assert model.fit(rows, sample_weight=rows["v"]).evaluate(rows).weight == "v"
    assert model.fit(rows, sample_weight=1 / rows["v"]).evaluate(rows).weight is None
