"""What formulas mean, on tables whose answers are known."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet
from sklearn.model_selection import GridSearchCV

import dlinear as dl
from dlinear.errors import DataError, FitWarning, OptionError, PredictionWarning
from tests.tables import L, cut, estimates, mixed, write

DATA = mixed(600).assign(h=lambda frame: np.where(frame.w > 1, "u", "v"))


def fitted(formula, data=DATA, **options):
    return dl.LinearRegression(formula=formula, **options).fit(data)


def rows(**columns):
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("a:h + b + a", "b|a|a:h[v]"),
        ("h:a", "h[u]:a|h[v]:a"),
        ("(a + b + c)^2 - b:a", "a|b|c|a:c|b:c"),
        ("a * b - a:b + a + I(a)", "a|b"),
        ("h * C(label)", "h[v]|label[1]|h[v]:label[1]"),
        ("0 + h + C(label, ref=1)", "h[u]|h[v]|label[0]"),
        (
            "h * poly(a, 2)",
            "h[v]|poly(a, 2)[1]|poly(a, 2)[2]|h[v]:poly(a, 2)[1]|h[v]:poly(a, 2)[2]",
        ),
        (
            "g:h - 1",
            "g[p]:h[u]|g[q]:h[u]|g[r]:h[u]|g[s]:h[u]|g[p]:h[v]|g[q]:h[v]|g[r]:h[v]|g[s]:h[v]",
        ),
        (". - g - label - kind - w", "a|b|c|h[v]"),
        ("I(c^2) + log( a )", "I(c^2)|log( a )"),
        ("cut(a, [990, 1e3])", "cut(a, [990, 1e3])[(990, 1000]]|cut(a, [990, 1e3])[(1000, inf)]"),
        ("1", ""),
    ],
)
def test_terms_are_named_as_written_and_ordered_as_in_r(right, terms):
    assert "|".join(fitted(f"y ~ {right}").terms_) == terms


def test_backticks_hold_any_name():
    data = L.rename(columns={"x": "a ~ `b`", "y": "in €"})
    model = fitted("`in €` ~ `a ~ ``b```", data)
    assert (model.terms_, model.model_.target) == (["a ~ `b`"], "in €")
    assert_allclose(estimates(model), [0.9, 1.4])


def test_terms_learn_from_every_file_and_keep_it(tmp_path):
    data = write(tmp_path, *cut(rows(x=[1, 2, 3, 11, 12, 13], y=[1, 3, 2, 12, 11, 14]), [3]))
    scaled = fitted("y ~ scale(x)", data)
    assert scaled.coef_[0] == pytest.approx(5.693925)
    assert scaled.predict(rows(x=[3]))[0] == pytest.approx(3.062771)
    assert fitted("y ~ bs(x, df=2, degree=1)", data).predict(rows(x=[3]))[0] == pytest.approx(
        2.812771
    )


def test_all_learning_shares_one_pass():
    assert fitted("log(a) ~ cut(b, [0]) * g + g:h + I(c^2)").n_passes_ == 1
    assert (
        fitted("scale(y) ~ ns(a, df=3) + qcut(b, 3) + C(g, min_count=5) + poly(c, 2)").n_passes_
        == 2
    )


def test_an_empty_cell_has_no_prediction():
    data = rows(a=list("ppppqq"), b=list("uuvvuu"), y=[1, 3, 4, 6, 7, 9])
    model = fitted("y ~ a * b", data)
    with pytest.warns(PredictionWarning, match="'a:b'"):
        assert_allclose(model.predict(rows(a=list("ppqq"), b=list("uvuv"))), [2, 5, 8, np.nan])
    assert model.summary().statistics["df_resid"] == 3


def test_nested_categories_are_not_dependent():
    data = rows(state=list("AAAABBBB"), city=list("aabbccdd"), y=[1, 3, 4, 6, 7, 9, 0, 2])
    model = fitted("y ~ state + state:city", data)
    assert model.terms_ == ["state[B]", "state[A]:city[b]", "state[B]:city[d]"]
    assert_allclose(estimates(model), [2, 6, 3, -7])


def test_an_undefined_term_is_missing():
    data = rows(x=[-1, 0, 1, 2, 4, 8], y=[9, 9, 1, 2, 4, 5])
    with pytest.raises(DataError, match=r"log\(x\)"):
        fitted("y ~ log(x)", data)
    table = fitted("y ~ log(x)", data, missing="drop").summary().table
    assert_allclose(
        table[["estimate", "std_error"]].T, [[0.9, 2.019773], [0.264575, 0.204028]], 3e-6
    )


def test_a_mean_is_filled_in_before_products_and_bases():
    formula = "y ~ a * b + a:g + g * h + bs(c, knots=[-3])"
    gaps = DATA.assign(
        **{
            name: DATA[name].mask(DATA.index % n == 1)
            for name, n in zip("acg", (7, 11, 13), strict=True)
        }
    )
    filled = gaps.fillna({"a": gaps.a.mean(), "c": gaps.c.mean(), "g": "z"})
    expected = fitted(formula, filled).predict(filled)
    assert_allclose(fitted(formula, gaps, missing="fill").predict(gaps), expected)


@pytest.mark.parametrize("right", ["g * h", "g:h", "g + g:h", "0 + g:a", "a * g", "g:h:a"])
@pytest.mark.filterwarnings("ignore::dlinear.errors.PredictionWarning")
def test_an_unseen_level_can_count_as_the_reference(right):
    model, new = fitted(f"y ~ {right}"), DATA.head(9)
    assert np.isnan(model.predict(new.assign(g="new"))).all()
    model.set_params(unseen="reference")
    assert_allclose(model.predict(new.assign(g="new")), model.predict(new.assign(g="p")))


def test_rare_and_unseen_levels_are_pooled():
    data = rows(k=[5, 5, 5, 7, 7, 1, 2], y=[1, 2, 3, 5, 7, 10, 20])
    model = fitted("y ~ C(k, min_count=2)", data)
    assert model.summary().level_rows.to_dict() == {"k[5]": 3, "k[7]": 2, "k[<other>]": 2}
    assert_allclose(model.predict(rows(k=[5.0, 7, 1, 99])), [2, 6, 15, 15])
    assert fitted("y ~ C(k, max_levels=1)", data).terms_ == ["k[<other>]"]
    with pytest.raises(DataError, match="in training it held numbers"):
        model.predict(rows(k=["5"]))


@pytest.mark.parametrize("term", ["bs(x, df=5)", "ns(x, df=3)", "bs(x, df=4, degree=2)"])
def test_splines_go_on_as_straight_lines(term):
    x = np.linspace(0, 1, 50)
    model = fitted(f"y ~ {term}", rows(x=x, y=np.exp(3 * x)))
    for end, outward in [(0, -1), (1, 1)]:
        inside, at, near, far = model.predict(rows(x=end + outward * np.array([-1e-7, 0, 1, 10])))
        assert_allclose([near - at, (far - at) / 10], (at - inside) * 1e7, rtol=1e-5)


@pytest.mark.parametrize("term", ["bs(x, df=8)", "ns(x, df=5)", "qcut(x, 10)", "qcut(-x, 2)"])
def test_tied_quantiles_give_fewer_terms(term):
    x = np.append(np.zeros(70), np.arange(1, 31))
    summary = fitted(f"y ~ {term}", rows(x=x, y=np.sin(x))).summary()
    assert len(summary.table) > 1
    assert not summary.flagged


def test_published_splines_and_polynomials(shared_data, streaming):
    folder = shared_data / "models"
    published, wage = (
        json.loads((folder / "published.json").read_text()),
        pd.read_csv(folder / "wage.csv"),
    )
    for name, term in {
        "wage_bs": "bs(age, knots=[25, 40, 60])",
        "wage_poly": "poly(age, 4)",
    }.items():
        table = fitted(f"wage ~ {term}", wage).summary().table
        for row, printed in zip(
            table.to_dict("records"), published[name]["terms"].values(), strict=True
        ):
            for key, text in printed.items():
                assert f"{row[key]:.{len(text.partition('.')[2])}f}" == text


def test_slopes_on_a_large_offset_keep_their_digits():
    t, g = np.tile(np.arange(50.0), 2), np.repeat(["a", "b"], 50)
    y = np.where(g == "a", 2 * t, 5 * t) + np.tile([1, -1, -1, 1], 25)[:100]
    near, far = (fitted("y ~ t * g", rows(t=t + shift, g=g, y=y)) for shift in (0, 1.7e9))
    assert_allclose(far.coef_[[0, 2]], near.coef_[[0, 2]], rtol=1e-7)


def test_constant_dependent_and_separated_terms_are_named():
    data = DATA.assign(z=np.where(DATA.g == "q", 0, DATA.c))
    with pytest.warns(FitWarning):
        flagged = fitted("y ~ z:g + log(a) + log(a^2)", data).summary().flagged
    assert flagged == {"log(a)": "dependent", "log(a^2)": "dependent", "z:g[q]": "constant"}
    data = DATA.assign(label=DATA.label * ((DATA.g != "s") | (DATA.h != "v")))
    with pytest.warns(FitWarning):
        model = dl.LogisticRegression(formula="label ~ g * h + c").fit(data)
    assert model.summary().flagged == {"g[s]:h[v]": "separated"}


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_penalties_scale_a_slope_as_its_number(l1_ratio):
    model = fitted("y ~ b * C(g, ref='q')", alpha=0.003, l1_ratio=l1_ratio)
    b, levels = (
        (DATA.b / DATA.b.std(ddof=0)).values[:, None],
        pd.get_dummies(DATA.g)[[*"prs"]].values,
    )
    X = np.hstack([b, levels, b * levels])
    if l1_ratio:
        expected = ElasticNet(0.003, l1_ratio=l1_ratio, tol=1e-12).fit(X, DATA.y).predict(X)
    else:
        X = X - X.mean(axis=0)
        slopes = np.linalg.solve(X.T @ X + 0.003 * len(X) * np.eye(7), X.T @ DATA.y)
        expected = DATA.y.mean() + X @ slopes
    assert_allclose(model.predict(DATA), expected, atol=1e-7)


@pytest.mark.parametrize(
    "make",
    [
        lambda **terms: dl.LinearRegressionCV(alphas=4, l1_ratio=0.5, **terms),
        lambda **terms: dl.LogisticRegressionCV(alphas=3, cv=3, **terms),
        lambda **terms: dl.LogisticRegression(balance="oversample", **terms),
        lambda **terms: dl.LogisticRegression(solver="lbfgs", alpha=0.01, **terms),
    ],
)
def test_a_formula_fits_as_its_columns_would(make):
    built = DATA.assign(log=np.log(DATA.a), product=DATA.b * DATA.c)
    expected = make(features=["log", "g", "product"]).fit(built, "label")
    assert_allclose(
        estimates(make(formula="label ~ log(a) + g + b:c").fit(DATA)), estimates(expected), 1e-6
    )


@pytest.mark.parametrize("kind", [dl.LinearRegression, dl.LogisticRegression])
@pytest.mark.parametrize("border_cells", [2**21, 0])
def test_slopes_and_cells_among_very_many_levels(kind, border_cells, monkeypatch, sizes):
    model = kind(formula="label ~ a * g + g:h + b:h", alpha=0.01)
    expected = estimates(model.fit(DATA))
    monkeypatch.setattr("dlinear.stats.blocks.products.MAX_DENSE_LEVELS", 3)
    sizes(max_border_cells=border_cells)
    assert_allclose(estimates(model.fit(DATA)), expected, rtol=1e-4, atol=1e-6)


def test_without_a_left_side_y_is_given():
    X = DATA[["b", "a"]]
    search = GridSearchCV(dl.LinearRegression(), {"formula": ["~ b", "~ log(a) + b"]}, cv=2)
    best = search.fit(X, DATA.y).best_estimator_
    assert best.formula == "~ log(a) + b"
    assert_allclose(best.predict(X.values), fitted("y ~ log(a) + b").predict(X))


def test_an_intercept_and_an_offset_need_no_feature(tmp_path):
    assert_allclose(fitted("y ~ 1", write(tmp_path, L)).predict(tmp_path).compute(), [3] * 4)
    model = fitted("y ~ offset(x) + offset(2 * x)", L)
    assert_allclose(model.predict(L), 3 * L.x - 1.5)


def test_weightless_rows_teach_nothing():
    data = pd.concat([DATA, DATA.head(50).assign(a=0.0, w=0.0)])
    model = dl.LinearRegression(formula="y ~ ns(a, df=3)")
    assert_allclose(estimates(model.fit(data, None, "w")), estimates(model.fit(DATA, None, "w")))


@pytest.mark.parametrize("stored", [False, True])
def test_an_ordered_category_keeps_its_order(stored, tmp_path):
    size = pd.Categorical(["S", "L", "M"] * 4, ["XS", "S", "M", "L"], ordered=True)
    data = rows(size=size, y=np.arange(12.0)).sort_values("size", ascending=False)
    source = write(tmp_path, *cut(data, [4])) if stored else data
    assert dl.LinearRegression().fit(source, "y").terms_ == ["size[M]", "size[L]"]
    assert fitted("y ~ C(size, max_levels=2)", source).terms_ == ["size[M]", "size[<other>]"]


def test_bins_from_pandas_are_in_numeric_order():
    data = rows(bin=pd.cut([1, 2, 6, 7, 11, 12], [0, 5, 10, 20]), y=np.arange(6.0))
    assert dl.LinearRegression().fit(data, "y").terms_ == ["bin[(5, 10]]", "bin[(10, 20]]"]


def test_the_summary_shows_ranges_and_rows():
    summary = fitted("y ~ ns(a, df=2) + g * h").summary()
    assert_allclose(summary.ranges.loc["ns(a, df=2)"], DATA.a.agg(["mean", "min", "max"]))
    assert summary.level_rows["g[q]:h[v]"] == ((DATA.g == "q") & (DATA.h == "v")).sum()
    assert f"{DATA.a.max():.6g}" in str(summary)


def test_a_stored_model_carries_its_transforms():
    """It was fitted without error to the sum below."""
    model = dl.load(Path(__file__).parents[2] / "fixtures" / "model-v2" / "formula.json")
    new = rows(x=[2.5, 7], z=[1.0, -2], u=[3, 4], g=["a", "b"], k=[1, 77])
    expected = 2 * new.x + new.z**2 + np.log(new.u) + (new.g == "b") * (new.u + 3 * (new.k != 1))
    assert_allclose(model.predict(new), expected)


WIDE = pd.DataFrame(np.zeros((2, 200))).add_prefix("x").assign(y=0.0)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a + labl", r"(?s)character 9.*Did you mean 'label'\?\n  y ~ a \+ labl\n {10}\^"),
        ("y + a", "has no ~"),
        ("y ~ a +", "ends too soon"),
        ("y ~ standardize(a)", "Did you mean 'scale'"),
        ("y ~ bs(a, knots=1)", r"as in \[1, 2\]"),
        ("y ~ a | log(g)", "Only columns can follow"),
        ("y ~ a^2", r"write I\(x\^2\)"),
        ("y ~ a / b", r"write I\(a / b\)"),
        ("y ~ a > 1", r"inside I\("),
        ("y ~ 2 * a", "0 or 1 of the intercept"),
        ("y ~ 0", "No term is left"),
        ("y ~ a:offset(b)", "only be added"),
        ("y ~ log(ns(a, df=2))", "stand on its own"),
        ("y ~ ns(scale(a), df=2)", "inside another"),
        ("y ~ ns(a)", "either df or knots"),
        ("y ~ bs(a, df=2)", "from 3 to"),
        ("y ~ poly(a, 1e9)", "from 1 to 20"),
        ("y ~ poly(label, 2)", "more than 2 distinct values"),
        ("y ~ scale(a * 0)", "only one value"),
        ("y ~ scale(log(-a))", "no values to learn from"),
        ("y ~ bs(a, knots=[5])", "strictly inside"),
        ("y ~ ns(g, df=2)", "needs numbers"),
        ("y ~ C(g, ref='z')", "Choose one of 'p'"),
        ("y ~ y + a", "also on the right side"),
        ("y ~ " + ":".join(f"bs(a + {i}, df=50)" for i in range(9)), "too many terms"),
        ("y ~ " + "*".join(f"I(a + {i})" for i in range(40)), "too many terms"),
        ("y ~ bs(a, df=30):bs(b, df=30):g", "interactions with categories"),
    ],
    ids=lambda text: text[:24],
)
def test_mistakes_are_named(formula, message):
    with pytest.raises((DataError, OptionError), match=message):
        fitted(formula)


def test_conflicts_with_other_parameters_are_named():
    for call, message in [
        (lambda: fitted("y ~ (.)^99999999999", WIDE), "too many terms"),
        (lambda: fitted("y ~ a", features=["a"]), "not both"),
        (lambda: fitted("y ~ 1 + a", fit_intercept=False), "asks for an intercept"),
        (lambda: fitted("y ~ a", categorical=["w"]), "does not use it"),
        (lambda: fitted("~ a"), "requires y"),
        (lambda: fitted("y ~ a").evaluate(DATA, "b"), "left side"),
        (lambda: dl.LogisticRegression(formula="kind ~ offset(b)").fit(DATA), "two classes"),
    ]:
        with pytest.raises((DataError, OptionError), match=message):
            call()


@pytest.mark.parametrize("right", ["b:flag", "flag:h", "0 + flag", "I(w > 1):b", "flag + flag:b"])
def test_a_boolean_without_its_margin_has_both_levels_as_in_r(right):
    data = DATA.assign(flag=DATA.c > DATA.c.median())
    expected = smf.ols(f"y ~ {right}", data).fit().fittedvalues
    assert_allclose(fitted(f"y ~ {right}", data).predict(data), expected, atol=1e-9)


def test_ordered_categories_are_not_compared_by_spelling(tmp_path):
    levels = ["low", "medium", "high"]
    data = L.assign(risk=pd.Categorical([*levels, "high"], levels, ordered=True))
    data.to_parquet(path := tmp_path / "risks.parquet")
    with pytest.raises(DataError, match="'risk' has ordered categories"):
        fitted("y ~ I(risk > 'low')", data)
    with pytest.raises(DataError, match="'risk' has ordered categories"):
        fitted("y ~ x", dl.ParquetSource(path, where="risk > 'low'"))
    assert fitted("y ~ x", dl.ParquetSource(path, where="risk in ['medium', 'high']")).n_rows_ == 3


def test_a_term_without_nulls_is_said_to_be_undefined():
    with pytest.raises(DataError, match=r"'log\(x\)' .* undefined"):
        fitted("y ~ log(x)", L)
