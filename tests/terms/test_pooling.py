"""Pooling a column that has more values than any one summary may hold."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.errors import DataError
from tests.tables import cut, write


@pytest.fixture(autouse=True)
def few_levels(monkeypatch, streaming):
    for module in ("limits", "questions", "pooling"):
        monkeypatch.setattr(f"dlinear.terms.{module}.MAX_LEVELS", 300)


def devices(seed):
    """Most rows have an id of their own. Some ids are common only in a part of the table."""
    random = np.random.default_rng(seed)
    ids = np.where(random.random(6000) < 0.6, 10**6 + np.arange(6000), random.zipf(1.4, 6000))
    ids[random.integers(1000, 1200, 25)] = -1
    return pd.DataFrame({"id": ids if seed % 2 else ids.astype(str), "y": random.random(6000)})


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("least", "most"), [(25, None), (4, None), (1, 5), (3, 40)])
def test_the_levels_kept_are_those_of_exact_counts(least, most, seed, tmp_path):
    rows = devices(seed)
    limits = f"min_count={least}" + f", max_levels={most}" * bool(most)
    model = dl.LinearRegression(formula=f"y ~ 0 + C(id, {limits})")
    model.fit(write(tmp_path / "rows", *cut(rows, [1100, 4000])))
    counts = rows.id.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    kept = counts[counts >= least].iloc[:most].sort_index()
    assert model.terms_ == [*(f"id[{level}]" for level in kept.index), "id[<other>]"]
    means = rows.groupby(rows.id.where(rows.id.isin(kept.index)), dropna=False).y.mean()
    assert_allclose(model.coef_, means)
    assert model.n_passes_ == 3 or least in (3, 4)


def test_it_is_limited_by_the_levels_that_it_keeps():
    rows = pd.DataFrame({"id": np.arange(2000) // 4, "y": np.arange(2000.0)})
    with pytest.raises(DataError, match="would keep more than 300 levels"):
        dl.LinearRegression(formula="y ~ C(id, min_count=3)").fit(rows)
    many = pd.DataFrame({"id": np.arange(60_000), "y": 1.0})
    with pytest.raises(DataError, match=r"Set a min_count of \d+ or more"):
        dl.LinearRegression(formula="y ~ C(id, min_count=2)").fit(many)
