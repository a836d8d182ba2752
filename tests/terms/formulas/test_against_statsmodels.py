"""Random formulas, over random partitions, against statsmodels."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import dlinear as dl
from tests.tables import cut, estimates, partitioned, write

N = 900
# Ours, and the same for patsy.
VARIABLES = {
    "x": "x",
    "log(p)": "np.log(p)",
    "I(x * z - 1)": "I(x * z - 1)",
    "clip(z, -1, 1)": "np.clip(z, -1, 1)",
    "scale(u)": "standardize(u, ddof=1)",
    "poly(v, 2)": "orthogonal(v, 2)",
    "bs(s, df=4)": "bs(s, df=4)",
    "bs(r, knots=[0.5], degree=1)": "bs(r, knots=[0.5], degree=1)",
    "ns(n, df=2)": "natural(n, 2)",
    "g": "g",
    "h": "h",
    "C(k, ref=2)": "C(k, Treatment(2))",
    "C(rare, min_count=40)": "pooled",
    "cut(c, [0.3, 0.6])": "pd.cut(c, [-1, 0.3, 0.6, 2])",
    "qcut(q, 2)": "pd.qcut(q, 2)",
    "C(hour(t))": "C(t.dt.hour)",
}
NESTED = ["{0} + {1} + {2}", "{0} * {1} + {2}", "({0} + {1} + {2})**2", "{0} * {1} * {2}"]
UNNESTED = ["{0}:{1} + {2}", "{0} + {0}:{1}", "0 + {0} * {1} + {2}", "{0}:{1} + {0}:{2} - 1"]
UNNESTED += ["{0} * {1} * {2} - {0}:{1} - {2}", "{0}:{1}:{2} + {1}"]


def orthogonal(x, degree):
    q, r = np.linalg.qr(np.vander(x - x.mean(), degree + 1, increasing=True))
    return (q * np.sign(r.diagonal()))[:, 1:]


def natural(x, df):
    """By truncated powers. They span R's columns, which are zero at the least value too."""
    x, knots = x.to_numpy(), np.quantile(x, np.linspace(0, 1, df + 1))
    d = [np.maximum(x - knot, 0) ** 3 / (knots[-1] - knot) for knot in knots[:-1]]
    return np.column_stack([x - knots[0], *(each - d[-1] for each in d[:-1])])


def table(random):
    frame = pd.DataFrame({name: random.normal(size=N) for name in "xz"})
    frame = frame.assign(**{name: random.random(N) for name in "vsrncq"})
    frame["u"], frame["p"] = 1e4 + 50 * random.normal(size=N), random.lognormal(size=N)
    frame["g"], frame["h"] = random.choice(list("abc"), N), random.choice(list("uv"), N)
    frame["k"] = random.integers(1, 4, N)
    frame["rare"] = np.where(random.random(N) < 0.7, random.integers(0, 2, N), np.arange(N) + 2)
    frame["pooled"] = frame.rare.clip(upper=2).astype(str)
    frame["t"] = pd.Timestamp("2024-03-01 09:00") + pd.to_timedelta(2 * frame.s[::-1].values, "h")
    signal = 0.5 * frame.x * (frame.g == "a") + np.sin(5 * frame.s) / 2
    frame["y"] = signal + random.normal(size=N) * (1 + frame.v)
    frame["label"], frame["w"] = 1 * (random.random(N) < expit(signal)), random.integers(1, 4, N)
    return frame.sort_values(random.choice(["g", "s", "k"]), ignore_index=True)


def design(shape, names, frame):
    return np.asarray(patsy.dmatrix(shape.format(*map(VARIABLES.get, names)), frame))


def stored(frame, random, folder):
    edges = sorted(random.integers(1, N, random.integers(1, 4)))
    way = random.choice(["pandas", "parquet", "parquet", "dask"])
    if way == "parquet":
        return write(folder, *cut(frame, edges), row_group_size=250)
    return partitioned(frame, edges) if way == "dask" else frame


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The `ref` of")
@pytest.mark.parametrize("seed", range(40))
def test_least_squares(seed, tmp_path, streaming):
    random = np.random.default_rng(seed)
    frame, names = table(random), random.choice(list(VARIABLES), 3, replace=False)
    shape = (NESTED + UNNESTED)[seed % 10]
    cov_type, weight = random.choice(["classical", "HC1"]), random.choice([None, "w"])
    model = dl.LinearRegression(formula="y ~ " + shape.format(*names), cov_type=cov_type)
    model.fit(stored(frame, random, tmp_path), sample_weight=weight).save(
        tmp_path.parent / f"{seed}.json"
    )
    X = design(shape, names, frame)
    expected = sm.WLS(frame.y, X, frame.w if weight else 1.0).fit(
        cov_type=cov_type.replace("classical", "nonrobust")
    )
    predictions = dl.load(tmp_path.parent / f"{seed}.json").predict(frame)
    assert_allclose(predictions, expected.fittedvalues, atol=1e-7)
    summary = model.summary()
    assert summary.statistics["df_resid"] == N - len(summary.table) == expected.df_resid
    if shape in NESTED and "ns(n, df=2)" not in names:
        assert_allclose(np.sort(summary.table.std_error), np.sort(expected.bse), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 112))
def test_logistic_regression_with_an_offset(seed, tmp_path, streaming, sizes):
    sizes(sample_rows=400)
    random = np.random.default_rng(seed)
    frame = table(random)
    names = random.choice([name for name in VARIABLES if "ns(" not in name], 3, replace=False)
    shape = NESTED[seed % 3]
    model = dl.LogisticRegression(formula=f"I(label > 0) ~ {shape.format(*names)} + offset(z / 4)")
    model.fit(stored(frame, random, tmp_path))
    X = design(shape, names, frame)
    expected = sm.GLM(frame.label, X, sm.families.Binomial(), offset=frame.z / 4).fit(tol=1e-12)
    assert_allclose(model.predict_proba(frame)[:, 1], expected.fittedvalues, atol=1e-7)
    assert_allclose(np.sort(estimates(model)), np.sort(expected.params), rtol=1e-5, atol=1e-6)
    assert_allclose(np.sort(model.summary().table.std_error), np.sort(expected.bse), rtol=1e-4)
    assert model.evaluate(frame).metrics["log_loss"] == pytest.approx(-expected.llf / N)
