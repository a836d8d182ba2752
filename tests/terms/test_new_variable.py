"""Kinds of variable that are defined here, and that the package knows nothing of."""

import json
from dataclasses import dataclass, field, replace

import duckdb
import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import dlinear as dl
from dlinear.errors import OptionError
from dlinear.terms.questions import AskQuantiles
from dlinear.terms.variables import Categorical, Numeric
from tests.tables import cut, estimates, write


@dataclass(frozen=True)
class Cycle(Numeric):
    """An hour of the day, say, as a point on a circle."""

    kind = "cycle"

    period: float = 24.0

    def columns(self, x):
        angle = 2 * np.pi * x / self.period
        return [np.sin(angle), np.cos(angle)]


@dataclass(frozen=True)
class Hinge(Numeric):
    """It learns its knot, and has the optional slopes and SQL."""

    kind = "hinge"

    knot: float = field(default=0.0, kw_only=True)

    @property
    def question(self):
        return AskQuantiles(self.name, self.expression)

    def learnt(self, answer):
        return replace(self, knot=answer.at(np.array([0.5])).item())

    def columns(self, x):
        return [x, np.abs(x - self.knot)]

    def slopes(self, x):
        return [np.ones(len(x)), np.sign(x - self.knot)]

    def sql_columns(self, x, sql):
        return [x, sql.call("ABS", sql.apply("-", x, self.knot))]


@dataclass(frozen=True)
class Pair(Numeric):
    """A column of lists of two numbers."""

    kind, width = "pair", 2

    def values(self, rows):
        return pc.list_value_length(super().values(rows))

    def design_columns(self, values, rows):
        lists = rows[self.expression.column]
        return [pc.list_element(lists, k).fill_null(0).to_numpy() for k in range(2)]


class ShrunkToFirst(Categorical):
    """Its baseline has no term even under a penalty."""

    kind = "shrunk_to_first"

    def has_reference(self, penalised):
        return True


def make_rows(n_rows=4000):
    random = np.random.default_rng(0)
    hour, x = random.integers(24, size=n_rows), random.gamma(3, size=n_rows)
    angle = 2 * np.pi * hour / 24
    signal = np.sin(angle + 1) + 0.3 * np.abs(x - 2) - 0.5
    rows = pd.DataFrame({"hour": hour, "x": x, "g": random.choice(["p", "q"], n_rows)})
    rows["y"] = signal + random.standard_normal(n_rows)
    rows["label"] = (random.random(n_rows) < expit(signal)).astype(int)
    return rows.assign(sin=np.sin(angle), cos=np.cos(angle), bend=np.abs(x - np.median(x)))


ROWS = make_rows()


@pytest.fixture(params=["in memory", "streamed"])
def data(request, tmp_path):
    if request.param == "in memory":
        return ROWS
    request.getfixturevalue("streaming")
    return write(tmp_path / "rows", *cut(ROWS, [900, 2500]))


@pytest.mark.parametrize(
    ("estimator", "peer", "target", "output"),
    [
        (dl.LinearRegression, smf.ols, "y", "prediction"),
        (dl.LogisticRegression, smf.logit, "label", "probability"),
    ],
)
def test_it_fits_and_predicts_as_its_columns_do(data, estimator, peer, target, output):
    model = estimator(formula=f"{target} ~ cycle(hour) * g + x").fit(data)
    wanted = peer(f"{target} ~ (sin + cos) * g + x", ROWS).fit()
    names = ["Intercept", "sin", "cos", "g[T.q]", "x", "sin:g[T.q]", "cos:g[T.q]"]
    table = model.summary().table
    assert list(table.index[[1, 2, 5]]) == [
        "cycle(hour)[1]",
        "cycle(hour)[2]",
        "cycle(hour)[1]:g[q]",
    ]
    assert_allclose(table["estimate"], wanted.params[names], atol=1e-6)
    assert_allclose(table["std_error"], wanted.bse[names], rtol=1e-4)
    assert_allclose(np.asarray(model.predict_frame(data)[output]), wanted.predict(), atol=1e-6)
    assert_allclose(model.predict_one(dict(ROWS.iloc[7]))[output], wanted.predict()[7], atol=1e-6)


def test_it_is_explained_evaluated_and_stored(tmp_path):
    model = dl.LinearRegression(formula="y ~ cycle(hour, period=12) + x").fit(ROWS)
    angle = 2 * np.pi * ROWS.hour / 12
    part = model.coef_[:2] @ [np.sin(angle), np.cos(angle)]
    assert_allclose(model.explain(ROWS)["cycle(hour, period=12)"], part - part.mean(), atol=1e-12)
    model.evaluate(ROWS).save_report(tmp_path / "report.html")
    model.save(path := tmp_path / "model.json")
    stored = json.loads(path.read_text())["terms"]["variables"][0]
    assert (stored["kind"], stored["period"], stored["high"]) == ("cycle", 12, 23)
    assert dl.load(path).model_ == model.model_
    path.write_text(path.read_text().replace('"kind": "cycle"', '"kind": "spiral"'))
    with pytest.raises(dl.DataError, match="'spiral' is not defined"):
        dl.load(path)


def test_what_it_does_not_define_is_refused_by_name():
    model = dl.LinearRegression(formula="y ~ cycle(hour) + x").fit(ROWS)
    with pytest.raises(OptionError, match=r"'cycle\(hour\)' is a cycle .* as SQL"):
        model.to_sql("rows")
    with pytest.raises(OptionError, match=r"'cycle\(hour\)' .* no marginal effect"):
        model.margins(ROWS)
    assert_allclose(model.margins(ROWS, ["x"])["estimate"], model.coef_[2])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("cycle(hour, 'day')", "valid number"),
        ("cycle(hour, mean=3)", "no parameter 'mean'"),
        ("log(cycle(hour))", "can only stand on its own"),
        ("cycel(hour)", "cycle"),
    ],
)
def test_its_call_is_checked(term, message):
    with pytest.raises(OptionError, match=message):
        dl.LinearRegression(formula=f"y ~ {term}").fit(ROWS)


def test_it_can_learn_and_have_margins_and_sql(data):
    model = dl.LinearRegression(formula="y ~ hinge(x)").fit(data)
    wanted = smf.ols("y ~ x + bend", ROWS).fit()
    assert_allclose(estimates(model), wanted.params)
    slope = wanted.params["x"] + wanted.params["bend"] * np.sign(ROWS.x - ROWS.x.median())
    assert_allclose(model.margins(data)["estimate"], slope.mean())
    with duckdb.connect() as connection:
        scores = connection.register("rows", ROWS[["x"]]).sql(model.to_sql("rows")).df()
    assert_allclose(scores["prediction"], wanted.predict())


def test_it_can_read_a_column_of_lists(tmp_path):
    rows = ROWS.assign(v=[None, *ROWS[["sin", "x"]].to_numpy().tolist()[1:]])
    model = dl.LinearRegression(formula="y ~ pair(v)", missing="drop").fit(write(tmp_path, rows))
    wanted = smf.ols("y ~ sin + x", ROWS[1:]).fit()
    assert_allclose(estimates(model), wanted.params)
    assert_allclose(model.predict_one({"v": [1.0, 1.0]})["prediction"], wanted.params.sum())


def test_it_can_be_a_category_with_its_own_references():
    model = dl.LinearRegression(formula="y ~ shrunk_to_first(g)", alpha=0.1).fit(ROWS)
    assert list(model.summary().table.index[1:]) == ["shrunk_to_first(g)[q]"]


def test_kept_work_is_not_reused_once_it_is_defined_again(tmp_path):
    data = write(tmp_path / "rows", ROWS)
    for function in (np.sqrt, np.log):
        members = {"kind": "curved", "columns": lambda _, x, f=function: [f(x)]}
        type("Curved", (Numeric,), members | {"__module__": __name__})
        model = dl.LinearRegression(formula="y ~ curved(x)", reuse=tmp_path / "kept").fit(data)
        assert_allclose(estimates(model), np.polyfit(function(ROWS.x), ROWS.y, 1)[::-1])
