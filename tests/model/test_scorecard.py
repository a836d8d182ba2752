"""Points and reasons, against hand calculation and statsmodels, and in SQL against Python."""

import json
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot
import statsmodels.formula.api as smf
from sqlglot import exp

import dlinear as dl
from dlinear.errors import OptionError
from tests.cli.test_cli import run  # noqa: F401
from tests.model.sql import cases
from tests.model.sql.test_query import TABLE, duckdb, engine, postgres  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::dlinear.errors.PredictionWarning")

# The odds against are 2 at (a, u). They double with b, and double again with v.
LOANS = pd.DataFrame(
    [
        (g, h, k == 0)
        for g, h, odds in [("a", "u", 2), ("a", "v", 4), ("b", "u", 4), ("b", "v", 8)]
        for k in range(odds + 1)
    ],
    columns=["g", "h", "bad"],
)
CELLS = LOANS.drop_duplicates(["g", "h"])
EVERYTHING = "qcut(x, 3) + g + C(k, max_levels=2) + h * C(half) + flag + I(z > 0) + isnull(single)"
RULES = {
    "drop": {"missing": "drop"},
    "fill": {"missing": "fill"},
    "reference": {"missing": "drop", "unseen": "reference"},
    "penalised": {"missing": "indicate", "alpha": 0.01, "positive": False},
    "balanced": {"missing": "fill", "unseen": "reference", "balance": "weights"},
}


def fit(formula, rows=LOANS, **options):
    return dl.LogisticRegression(formula=formula, **options).fit(rows)


def listed(frame):
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


@cache
def training():
    rows = cases.with_values(cases.training(), "single", [None] * 30, 20)
    return cases.with_values(rows, "z", [None] * 25, 40)


@cache
def fitted(rule):
    return fit(f"hit ~ {EVERYTHING}", training(), **RULES[rule])


def test_points_and_reasons_by_hand():
    card = fit("bad ~ g + h").scorecard(points=600, odds=4, pdo=20)
    assert listed(card.table) == [
        ["g", "a", 8, 290],
        ["g", "b", 14, 310],
        ["h", "u", 8, 290],
        ["h", "v", 14, 310],
    ]
    found = card.predict_frame(CELLS).compute()
    assert list(found) == ["points", "reason_1", "reason_2", "reason_3"]
    assert listed(found) == [
        [580, "g", "h", None],
        [600, "g", None, None],
        [600, "h", None, None],
        [620, None, None, None],
    ]


def test_ties_go_by_the_order_of_the_features(engine):  # noqa: F811
    dialect, query = engine
    model = dl.LogisticRegression(features=[cases.ODD, "g"])
    card = model.fit(LOANS.rename(columns={"h": cases.ODD}), "bad").scorecard(odds=4)
    row, wanted = pa.table({"g": ["a"], cases.ODD: ["u"]}), [[580, cases.ODD, "g", None]]
    assert listed(card.predict_frame(row).compute()) == wanted
    assert listed(query(card.to_sql(TABLE, dialect), row)) == wanted
    assert listed(query(card.to_sql(TABLE, dialect, reasons=0), row)) == [[580]]


@pytest.mark.parametrize(
    ("options", "points"),
    [
        ({"positive": False}, [540, 520]),  # odds of 1/2 and 1/4 against
        ({"prevalence": 0.1}, [600, 620]),  # 9 to 1 overall, where the rows have 4.5 to 1
    ],
)
def test_the_odds_are_against_the_positive_class_in_the_population(options, points):
    card = fit("bad ~ g + h", **options).scorecard(odds=4)
    assert card.predict_frame(CELLS[:2]).compute().points.tolist() == points


def test_the_points_are_the_rounded_coefficients_of_statsmodels():
    rows = cases.training().select(["x", "h", "flag", "hit"]).to_pandas().astype({"hit": int})
    b = smf.logit("hit ~ h + flag + I(x > 3)", rows).fit(disp=0).params.to_numpy()
    effects = np.array([0, b[1], b[2], 0, b[3], 0, b[4]])
    wanted = (500 - 40 * np.log2(20 * np.exp(b[0]))) / 3 - 40 * np.log2(np.exp(effects))
    table = fit("hit ~ h + flag + I(x > 3)", rows).scorecard(500, 20, 40).table
    assert table.points.tolist() == wanted.round().tolist()
    assert table.feature.tolist() == [*"hhh", "flag", "flag", "x", "x"]
    assert table.bin.tolist() == [*"uvw", "False", "True", "I(x > 3) = False", "I(x > 3) = True"]
    counts = [each.value_counts().sort_index() for each in (rows.h, rows.flag, rows.x > 3)]
    assert table.rows.tolist() == pd.concat(counts).tolist()


def test_a_row_has_the_sum_of_its_bins_in_the_table():
    model = fit("hit ~ cut(x, [3]) + h + I(z > 0)", training(), missing="fill", alpha=0.01)
    card = model.scorecard()
    points = card.table.set_index(["feature", "bin"]).points
    rows = pd.DataFrame({"x": [3, None, 4], "h": ["w", "u", "new"], "z": [-1, 1, None]})
    bins = [
        ("(-inf, 3]", "w", "I(z > 0) = False"),
        ("<unseen>", "u", "I(z > 0) = True"),
        ("(3, inf)", "<unseen>", "<missing>"),
    ]
    found = card.predict_frame(rows, reasons=1).compute()
    for own, (total, reason) in zip(bins, listed(found), strict=True):
        each = points[list(zip("xhz", own, strict=True))].droplevel("bin")
        assert total == each.sum()
        assert reason == (points.groupby("feature", sort=False).max() - each).idxmax()
    z = training()["z"].to_numpy()
    assert card.table.rows[-3:].tolist() == [(z <= 0).sum(), (z > 0).sum(), 25]


def test_names_and_the_bins_that_no_row_can_reach():
    formula = "hit ~ cut(x, [3]) + C(k, max_levels=2) + h * C(flag) + I(z > 0) + I(z > 1)"
    table = fit(formula, cases.training(), unseen="reference").scorecard().table
    bins = table.groupby("feature", sort=False).bin.agg(list)
    assert set(bins.index) == {"x", "k", "h", "flag", "h:C(flag)", "I(z > 0)", "I(z > 1)"}
    assert bins["x"] == ["(-inf, 3]", "(3, inf)"]
    assert bins["k"][2:] == ["<other>"]
    assert bins["h"] == [*"uvw", "<unseen>"]
    assert bins["h:C(flag)"][:2] == ["u:False", "v:False"]
    assert bins["I(z > 0)"] == ["False", "True"]


def test_a_level_that_is_spelt_like_a_special_bin_is_quoted():
    levels = ["<missing>"] * 8 + ["<unseen>"] * 6 + [None] * 4
    rows = pd.DataFrame({"g": levels, "bad": [False, True] * 9})
    formula = "bad ~ C(g, ref='<missing>')"
    model = dl.LogisticRegression(formula=formula, missing="fill", unseen="reference")
    table = model.fit(rows).scorecard().table
    assert listed(table[["bin", "rows"]]) == [
        ["'<missing>'", 8],
        ["'<unseen>'", 6],
        ["<missing>", 4],
        ["<unseen>", 0],
    ]


def test_weights_leave_the_rows_of_a_test_unknown():
    rows = LOANS.assign(flag=LOANS.h == "v")
    model = dl.LogisticRegression(formula="bad ~ g + flag")
    table = model.fit(rows, sample_weight=np.arange(1.0, 23)).scorecard().table
    assert listed(table[["rows"]]) == [[8], [14], [None], [None]]


@pytest.mark.parametrize("rule", RULES)
def test_points_are_within_rounding_of_the_scaled_log_odds(rule):
    model, rows = fitted(rule), cases.new_rows()
    card, p = model.scorecard(), model.predict_frame(rows).compute().probability.astype(float)
    exact = 600 + 20 * np.log2((1 - p) / p / 50)
    found = card.predict_frame(rows).compute()
    assert found.points.isna().tolist() == exact.isna().tolist()
    assert found[exact.isna()].isna().all(axis=None)
    assert (found.points - exact).abs().max() <= card.table.feature.nunique() / 2


@pytest.mark.parametrize("rule", RULES)
def test_the_query_agrees_with_python(rule, engine):  # noqa: F811
    (dialect, query), card, rows = engine, fitted(rule).scorecard(), cases.new_rows()
    wanted = card.predict_frame(rows, "id", reasons=12).compute()
    found = query(card.to_sql(TABLE, dialect, "id", reasons=12), rows).sort_values("id")
    assert list(found) == list(wanted)
    assert listed(found) == listed(wanted)
    assert wanted.reason_3.notna().mean() > 0.5


@pytest.mark.parametrize("dialect", ["postgres", "spark", "bigquery", "snowflake"])
def test_the_other_dialects_parse_with_their_text_intact(dialect):
    rows = training().rename_columns({"h": "it's"})
    card = fit("hit ~ g + `it's` + flag", rows, missing="fill").scorecard()
    (query,) = sqlglot.parse(card.to_sql("t", dialect, reasons=2), dialect)
    assert query.named_selects == ["points", "reason_1", "reason_2"]
    assert {each.this for each in query.find_all(exp.Literal)} >= {"it's", *cases.LEVELS[:3]}


def test_the_query_grows_as_features_times_reasons():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.random((300, 41)) < 0.5).add_prefix("x")

    def size(n_features):
        model = dl.LogisticRegression(alpha=1).fit(rows.iloc[:, : n_features + 1], "x0")
        return len(list(sqlglot.parse_one(model.scorecard().to_sql("t"), "duckdb").walk()))

    assert size(40) < 2.1 * size(20)


def test_files_are_scored_by_a_search_that_was_saved(tmp_path):
    LOANS.to_parquet(data := tmp_path / "loans.parquet")
    model = dl.LogisticRegressionCV(formula="bad ~ g + h", alphas=[1e-6], cv=2).fit(data)
    model.save(tmp_path / "model.json")
    card = dl.load(tmp_path / "model.json").scorecard(odds=4)
    wanted = 580 + 20 * (LOANS.g == "b") + 20 * (LOANS.h == "v")
    assert card.predict_frame(data).compute().points.tolist() == wanted.tolist()
    assert card.predict_to_parquet(data, tmp_path / "out", keep="g", reasons=1) == 22
    written = pd.read_parquet(tmp_path / "out")
    assert list(written) == ["g", "points", "reason_1"]
    assert written.points.tolist() == wanted.tolist()


def test_a_refit_leaves_the_card_as_it_was():
    X = (LOANS[["g", "h"]] == ["b", "v"]).to_numpy(float)
    model = dl.LogisticRegression(categorical=["x0", "x1"]).fit(X, LOANS.bad)
    card = model.scorecard(odds=4)
    model.set_params(categorical=[]).fit(X[:, :1], LOANS.bad)
    assert card.predict_frame(X[[0, -1]]).compute().points.tolist() == [580, 620]


def test_it_is_shown_with_its_text_escaped():
    card = fit("bad ~ g", LOANS.replace({"g": {"a": "<b>\x1b"}})).scorecard(np.int64(600))
    assert "<b>\\x1b" in repr(card)
    assert "Odds of 50 to 1 against True score 600 points, and 20 more" in repr(card)
    assert "&lt;b&gt;" in card._repr_html_()
    assert json.loads(json.dumps(card.to_dict()))["table"] == card.table.to_dict("records")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("hit ~ h + x + flag:h", {}, r"numeric terms: 'x', 'flag:h'.*qcut"),
        ("hit ~ h + offset(z)", {}, "offset .*z.* Fit without it"),
        ("hit ~ 1", {}, "no features"),
        ("label ~ h", {}, "two classes, and 'label' has 4"),
        ("I(hit or h == 'w') ~ h", {}, r"no finite points: 'h\[w\]'.*alpha"),
        ("hit ~ qcut(x, 4)", {"max_iter": 1}, "did not converge.*max_iter"),
    ],
)
def test_a_model_without_points_is_refused(formula, options, message):
    with warnings.catch_warnings(action="ignore", category=dl.FitWarning):
        model = fit(formula, cases.training(), **options)
    with pytest.raises(OptionError, match=message):
        model.scorecard()


def test_bad_arguments_are_refused():
    rows = LOANS.assign(flag=LOANS.h == "v", points=1)
    model = fit("bad ~ g + flag", rows)
    for name, value in [("points", "600"), ("points", np.nan), ("odds", 0), ("pdo", 1e300)]:
        with pytest.raises(OptionError, match=f"`{name}`"):
            model.scorecard(**{name: value})
    card = model.scorecard()
    for reasons in (-1, 1.5, True):
        with pytest.raises(OptionError, match="`reasons` must be a whole number"):
            card.predict_frame(rows, reasons=reasons)
    with pytest.raises(dl.DataError, match="'points' cannot be kept"):
        card.predict_frame(rows, keep="points")
    with pytest.raises(dl.DataError, match="'points' cannot be kept"):
        card.to_sql("t", keep="points")
    with pytest.raises(dl.DataError, match="'flag' holds 2"):
        card.predict_frame(rows.assign(flag=2))


def test_the_command(run, duckdb):  # noqa: F811
    fit("bad ~ g + h").save("model.json")
    assert "Scorecard of bad" in run("scorecard model.json").out
    table = run("scorecard model.json --points 100 --odds 2 --pdo 10 --json").json["table"]
    assert [line["points"] for line in table] == [50, 60, 50, 60]
    text = run("scorecard model.json --odds 4 --sql duckdb --table t --keep h --reasons 1").out
    found = duckdb(text.replace('"t"', f'"{TABLE}"'), pa.table({"g": ["a"], "h": ["v"]}))
    assert listed(found) == [["v", 600, "g"]]
    assert "--pdo must be above 0" in run("scorecard model.json --pdo 0").err
    assert "Add --sql" in run("scorecard model.json --keep g").err
    assert "Give it --table" in run("scorecard model.json --sql duckdb").err
    dl.LinearRegression(formula="bad ~ g").fit(LOANS).save("linear.json")
    assert "needs a logistic model" in run("scorecard linear.json").err
