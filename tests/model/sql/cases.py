"""Models that between them have every term, link and rule, and rows that try each of those."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.testing import assert_allclose

import dlinear as dl

ODD = 'it\'s "a" `name`; -- /*'
LEVELS = ["a", "caf\u00e9", "'); DROP TABLE t; --", "back\\slash\nline ${env:HOME} %s :x", "", "B"]
NEW_LEVELS = [None, "new", " a\t\u00a0", "cafe\u0301", "A", "<other>"]


def table(n, seed):
    rng = np.random.default_rng(seed)
    start = pd.Timestamp("2024-03-01", tz="UTC")
    moments = start + pd.to_timedelta(rng.integers(0, 400 * 86_400, n), "s")
    x, k = rng.uniform(0.5, 9, n), rng.integers(0, 4, n)
    columns = {
        "id": np.arange(n),
        "x": x,
        "z": rng.normal(size=n),
        "k": k,
        "big": 2**60 + rng.integers(0, 3, n),
        "single": rng.choice([0.1, 0.2, 0.7], n).astype("f4"),
        "half": rng.choice([0.5, 1.0, 2.5], n),
        "flag": rng.random(n) < 0.4,
        "g": rng.choice(LEVELS, n),
        "h": rng.choice(["u", "v", "w"], n, p=[0.6, 0.35, 0.05]),
        ODD: rng.normal(size=n),
        "v_1": rng.random(n),
        "at": moments.tz_convert("America/New_York").as_unit("us"),
        "east": moments.tz_convert("+05:30").as_unit("us"),
        "naive": moments.tz_localize(None).as_unit("us"),
        "date": moments.date,
        "launch": rng.choice([start.date(), start.date().replace(day=5)], n),
        "y": x / 3 + rng.normal(size=n),
        "cost": rng.gamma(4, 1 + x / 9),
        "count": rng.poisson(x / 2),
        "hit": rng.random(n) < x / 10,
        "label": rng.choice(LEVELS[:4], n),
    }
    return pa.table(columns)


def with_values(rows, name, values, start):
    column = rows[name].to_pylist()
    column[start : start + len(values)] = values
    return rows.set_column(
        rows.schema.get_field_index(name), name, pa.array(column, rows[name].type)
    )


@cache
def training():
    return with_values(table(600, 0), "g", [None] * 20, 0)


@cache
def new_rows():
    """Each odd value has a row to itself. The last rows are ordinary."""
    rows, start = table(160, 1), 0
    odd = {name: [None] for name in rows.column_names[1:]} | {
        "x": [None, np.nan, 0.0, -1.0, -2.5, 1e-12, 3.0, 40.0, 900.0],
        "z": [None, np.nan, 0.0, 1.0, 1e-17, -60.0, 60.0, 800.0, -800.0],
        "k": [None, 9],
        "single": [None, np.nan, 0.3],
        "half": [None, np.nan, 7.0],
        "v_1": [None, 0.0],
        "g": NEW_LEVELS,
        "h": [None, "new"],
    }
    for name, values in odd.items():
        rows, start = with_values(rows, name, values, start), start + len(values)
    return rows


def linear(right, **options):
    return dl.LinearRegression(formula=f"y ~ {right}", **options)


def glm(target, **options):
    return dl.GLM(formula=f"{target} ~ x + z + h", **options)


LEVELS_AND_CELLS = (
    "g * h + x:h + C(k) + C(single) + C(half) + C(flag) + C(big) + C(launch) + C(z > 0)"
)
POOLED = "C(h, min_count=60) * C(k, max_levels=2) + ns(x, df=2):g"
MODELS = {
    "columns": dl.LinearRegression(features=["x", "k", "flag", "single", "g", ODD, "v_1"]),
    "arithmetic": linear(
        "log(x) + log1p(z / 5) + sqrt(x) + abs(z) + I(1 / x / (k + 1))"
        " + I(x - (z - -2) - k * (x + 1)) + clip(z, -1, x) + scale(v_1) + offset(half / 3)"
    ),
    "powers": linear("I(x ** 2) + I(x ** -0.5) + I(abs(z) ** k) + I(z ** 3) + log(1 + exp(z))"),
    "undefined": linear("isnull(log(z)) + isnull(z ** x) + isnull(exp(z * 400)) + isnull(g) + x"),
    "tests": linear(
        "I(x > 3) + I(0 < z <= 1) + I(not flag or k == 2 and z < x) + I(single == 0.1)"
        " + I(g < 'a') + I(h in ['u', 'w']) + I(k not in [1, 3.0])"
        f" + I(big != {2**60 + 1}) + I(flag == (z > 1))"
    ),
    "dates": linear(
        "C(weekday(at)) + hour(at) + day(at) + hour(east) + year(naive) + hour(naive) + month(date)"
        " + weekday(date) + I(at >= '2024-07-01 03:00') + I(date < '2024-09-01')"
        " + I('2024-12-01T00:00+01:00' < east) + I(naive > '2025-02-01')"
    ),
    "choices": linear(
        "ifelse(z > 0, log(z), k) + coalesce(sqrt(z), half) + min(x, 3) + max(z, k) + floor(3 * z)"
        " + log10(x) + coalesce(g, 'none') + ifelse(flag, h, 'off') + I(coalesce(single, 0) > 0.2)"
        f" + I(coalesce(big, 0) == {2**60 + 1}) + ifelse(k > 1, flag, True) + C(min(k, 2))"
        " + I(max(h, 'v') == 'w') + min(2, flag * v_1)"
    ),
    "days": linear(
        "days_between(launch, date) + log(days_between('2024-01-01 06:00', at))"
        " + sqrt(days_between(date, naive)) + hour(coalesce(at, '2024-07-01 03:00'))"
        " + days_between(min(east, '2024-09-01'), at) + month(max(date, '2024-06-15'))"
        " + day(ifelse(flag, date, naive)) + C(coalesce(launch, '2024-03-05'))"
    ),
    "indicated": linear("g + ns(sqrt(z), df=2) + log(x - 2):h", missing="indicate"),
    "bases": linear(
        "ns(x, df=4) + bs(z, df=5) + poly(v_1, 3):poly(half, 2) + cut(x, [1, 3]) + qcut(z, 3)"
    ),
    "levels": linear(LEVELS_AND_CELLS),
    "levels, reference": linear(LEVELS_AND_CELLS, unseen="reference"),
    "levels, penalised": linear(LEVELS_AND_CELLS, alpha=0.01, missing="fill"),
    "pooled": linear(POOLED),
    "filled": linear(
        f"{POOLED} + log(x):z + flag + offset(v_1)", missing="fill", unseen="reference"
    ),
    "deep": linear("sqrt(" * 14 + "x" + " + 1)" * 14),
    "logistic": dl.LogisticRegression(formula="hit ~ x + z + g", positive=False, threshold=0.3),
    "multinomial": dl.LogisticRegression(formula="label ~ x + z * h", threshold="prior"),
    "poisson": glm("count", exposure="v_1", offset="half"),
    "quasipoisson": glm("count", family="quasipoisson"),
    "negative binomial": glm("count", family="negative_binomial", theta=3),
    "tweedie": glm("count", family="tweedie"),
    "gamma": glm("cost", family="gamma", link="inverse"),
    "gaussian": glm("cost", family="gaussian", link="log"),
    "binomial": glm("hit", family="binomial"),
    "probit": glm("hit", family="binomial", link="probit"),
    "cloglog": glm("hit", family="binomial", link="cloglog"),
}


@cache
def fitted(name):
    """The model, and its predictions for `new_rows`."""
    model = MODELS[name]
    model.set_params(missing=model.missing.replace("error", "drop"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dl.FitWarning)
        warnings.simplefilter("ignore", dl.PredictionWarning)
        model.fit(training(), None if model.formula else "y")
        return model, model.predict_frame(new_rows(), keep=["id"]).compute()


def assert_agrees(found, wanted):
    """found: a DataFrame of a query's rows, in any order."""
    found = found.sort_values("id")
    assert list(found) == list(wanted)
    assert wanted.prediction.notna().sum() > len(wanted) / 2
    for name in wanted:
        is_known = wanted[name].notna().to_numpy()
        assert found[name].notna().tolist() == is_known.tolist()
        ours, theirs = found[name][is_known].tolist(), wanted[name][is_known].tolist()
        if isinstance(theirs[0], float):
            assert_allclose(ours, theirs, rtol=1e-12, atol=1e-12)
        else:
            assert ours == theirs
