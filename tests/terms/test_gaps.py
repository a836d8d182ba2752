"""missing="indicate" is scikit-learn's SimpleImputer(add_indicator=True), and then the fit."""

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import dlinear as dl
from dlinear.errors import DataError, OptionError

pytestmark = pytest.mark.filterwarnings("error::dlinear.FitWarning")
NUMBERS = ["a", "b", "c"]


def table(n=600, seed=0):
    """a and c have gaps that tell of the target. `twin` and `kind` are missing wherever a is."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.uniform(1, 4, (n, 4)), columns=[*NUMBERS, "twin"])
    lacks_a, lacks_c = rng.random(n) < 0.2, rng.random(n) < 0.1
    signal = rows.a - rows.b + rows.c / 2 + lacks_a - lacks_c - 1
    rows = rows.assign(
        y=signal + rng.normal(size=n),
        hit=signal + rng.logistic(size=n) > 0,
        g=rng.choice(list("uvw"), n),
        kind=rng.choice(list("pq"), n),
    )
    rows.loc[lacks_a, ["a", "twin", "kind"]] = None
    rows.loc[lacks_c, "c"] = None
    return rows


def linear(right, **options):
    return dl.LinearRegression(formula=f"y ~ {right}", missing="indicate", **options)


def files(rows, folder, n_files=4):
    folder.mkdir(exist_ok=True)
    for k, part in enumerate(np.array_split(np.arange(len(rows)), n_files)):
        rows.iloc[part].to_parquet(folder / f"{k}.parquet", index=False)
    return folder


@pytest.mark.parametrize("columns", [NUMBERS, [*NUMBERS, "twin"]], ids=["apart", "coinciding"])
@pytest.mark.parametrize("alpha", [0, 0.05])
def test_it_is_the_imputer_and_then_the_fit(columns, alpha):
    rows, new = table(), table(50, 1)
    new.loc[:4, "b"] = new.loc[3:9, "twin"] = None  # gaps that training did not have
    model = dl.LinearRegression(missing="indicate", alpha=alpha, standardize=False)
    model.fit(rows[columns], rows.y)
    fit = linear_model.Ridge(alpha * len(rows)) if alpha else linear_model.LinearRegression()
    theirs = make_pipeline(SimpleImputer(add_indicator=True), fit).fit(rows[columns], rows.y)
    assert model.terms_ == [*columns, *(f"isnull({name})" for name in columns if name != "b")]
    assert_allclose(model.coef_, fit.coef_, rtol=1e-9)
    assert_allclose(model.predict(new[columns]), theirs.predict(new[columns]), rtol=1e-9)


@pytest.mark.slow
def test_a_large_table_takes_no_more_passes_than_filling(sizes, tmp_path):
    sizes(sample_rows=10_000)  # so that there is a pilot
    rows = table(200_000)
    folder = files(rows, tmp_path / "rows", 8)
    model, filled = (
        dl.LogisticRegression(features=NUMBERS, missing=missing).fit(folder, "hit")
        for missing in ("indicate", "fill")
    )
    x = sm.add_constant(SimpleImputer(add_indicator=True).fit_transform(rows[NUMBERS]))
    theirs, ours = sm.Logit(rows.hit, x).fit(disp=0), model.summary().table
    assert_allclose(ours.estimate, theirs.params, atol=1e-7)
    assert_allclose(ours.std_error, theirs.bse, rtol=1e-3)
    assert model.n_passes_ == filled.n_passes_ == 3


@pytest.mark.parametrize(
    ("right", "added"),
    [
        ("b + g", []),
        ("a + I(a^2) + scale(a):b", ["isnull(a)"]),
        ("ns(a, df=3) + poly(c, 2)", ["isnull(a)", "isnull(c)"]),
        ("a * g", ["isnull(a)"]),
        ("log(b - 2)", ["isnull(log(b - 2))"]),
        ("I(a * c)", ["isnull(I(a * c))"]),
        ("is.na(a) + a + c", ["isnull(c)"]),
        ("C(isnull(a)) + a", []),
        ("a + b + b:isnull(a)", ["isnull(a)"]),
        ("cut(a, [2]) + qcut(c, 3)", []),
        ("a + c | g", ["isnull(a)", "isnull(c)"]),
    ],
)
def test_it_is_the_formula_with_its_indicators_written_out(right, added):
    rows, (before, bar, absorbed) = table(), right.partition("|")
    model = linear(right).fit(rows)
    written = linear(" + ".join([before, *added]) + bar + absorbed).set_params(missing="fill")
    written.fit(rows)
    assert model.n_passes_ == written.n_passes_
    pd.testing.assert_frame_equal(model.summary().table, written.summary().table, check_like=True)
    pd.testing.assert_frame_equal(model.summary().ranges, written.summary().ranges, check_like=True)


def test_missing_is_a_bin():
    rows = table()
    model = linear("qcut(a, 3)").fit(rows)
    assert model.predict_one({"a": None})["prediction"] == pytest.approx(
        rows.y[rows.a.isna()].mean()
    )


def test_gaps_that_coincide_get_a_note_and_other_dependence_a_warning():
    rows = table()
    summary = linear("a + twin + kind + c").fit(rows).summary()
    assert "share one effect" in repr(summary)
    assert summary.table.std_error[["a", "twin", "kind[q]", "isnull(c)"]].notna().all()
    with pytest.warns(dl.FitWarning, match="linearly dependent"):
        linear("a + twin + b + I(2 * b)").fit(rows)


@pytest.mark.parametrize("missing", ["fill", "indicate"])
def test_the_summary_counts_the_filled_values_of_the_rows_that_count(missing, tmp_path):
    rows = table().assign(w=np.arange(600) % 3)
    rows.loc[:49, "y"] = None
    model = dl.LinearRegression(formula="y ~ ns(c, df=2) + b + C(kind) + g", missing=missing)
    summary = model.fit(files(rows, tmp_path / "rows"), sample_weight="w").summary()
    wanted = rows[rows.y.notna() & (rows.w > 0)][["c", "kind"]].isna().sum().to_dict()
    assert summary.to_dict()["n_filled"] == wanted
    assert f"c ({wanted['c']}), kind ({wanted['kind']})" in repr(summary)


def test_a_file_without_the_number_leaves_its_range_alone(streaming, tmp_path):
    rows = table(2000)
    rows.loc[:499, "a"] = None
    ranges = linear("a").fit(files(rows, tmp_path / "rows")).summary().ranges
    assert_allclose(ranges.loc["a"], [rows.a.mean(), rows.a.min(), rows.a.max()])


def test_every_route_gives_one_prediction(tmp_path):
    rows, new = table(), table(40, 1)
    linear("ns(a, df=2) + twin + c:g").fit(rows).save(tmp_path / "model.json")
    model = dl.load(tmp_path / "model.json")
    wanted = model.predict(new)
    assert model.missing == "indicate"
    assert_allclose([model.predict_one(x)["prediction"] for x in new.to_dict("records")], wanted)
    assert_allclose(duckdb.sql(model.to_sql("new")).df().prediction, wanted)
    parts = model.explain(new).compute()
    assert "isnull(a)" in parts
    assert_allclose(parts.sum(axis=1), wanted)


def test_margins_give_the_slope_and_the_effect_of_a_gap():
    rows = table()
    model = linear("a + c").fit(rows)
    margins = model.margins(rows)
    assert list(margins.index) == ["a", "c", "isnull(a)[True]", "isnull(c)[True]"]
    assert_allclose(margins.estimate, model.coef_)


def test_only_a_fit_adds_indicators():
    rows = table()
    model = linear("a").fit(rows)
    wanted = model.predict(rows)
    assert_allclose(model.set_params(missing="fill").predict(rows), wanted)
    with pytest.warns(dl.PredictionWarning):
        dropped = model.set_params(missing="drop").predict(rows)
    assert_allclose(dropped, np.where(rows.a.isna(), np.nan, wanted))
    assert_allclose(model.set_params(missing="indicate").predict(rows), wanted)
    model.set_params(missing="fill").fit(rows).set_params(missing="indicate")
    with pytest.raises(OptionError, match="only a fit"):
        model.predict(rows)


def test_each_group_gets_the_indicators_of_its_own_gaps():
    rows = table()
    rows["a"] = rows.a.mask(rows.g == "u", rows.b**2)
    models = dl.fit_by(linear("a + c"), rows, by="g")
    assert [models[g].terms_[2:] for g in "uv"] == [["isnull(c)"], ["isnull(a)", "isnull(c)"]]
    found = models.predict_frame(rows).compute().prediction
    for g in "uvw":
        own = rows[rows.g == g]
        assert_allclose(found[rows.g == g], linear("a + c").fit(own).predict(own))


def test_a_search_has_the_indicators():
    rows = table()
    model = dl.LinearRegressionCV(formula="y ~ a + c", missing="indicate", alphas=5).fit(rows)
    assert_allclose(model.coef_, linear("a + c", alpha=model.alpha_).fit(rows).coef_)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "target"), [(dl.LinearRegression, "y"), (dl.LogisticRegression, "hit")]
)
def test_a_refit_follows_the_gaps_of_new_files(kind, target, streaming, tmp_path):
    folder = files(table(4000).dropna(subset="c"), tmp_path / "rows")
    model = kind(features=NUMBERS, missing="indicate", reuse=tmp_path / "kept").fit(folder, target)
    for seed in (1, 2):
        table(1000, seed).to_parquet(folder / f"new{seed}.parquet", index=False)
        fresh = kind(features=NUMBERS, missing="indicate").fit(folder, target)
        assert_allclose(model.fit(folder, target).coef_, fresh.coef_, atol=1e-7)
        assert model.terms_[3:] == ["isnull(a)", "isnull(c)"]


def test_exclude_leaves_columns_out_of_the_default_and_of_the_dot():
    rows = table()[["b", "g", "hit", "y"]].assign(nested=[[1]] * 600)
    out = ["hit", "nested", "g"]
    assert dl.LinearRegression(exclude=out).fit(rows, "y").terms_ == ["b"]
    assert linear(". + log(b)", exclude=["b", *out]).fit(rows).terms_ == ["log(b)"]
    weighted = dl.LinearRegression(exclude=["b", "nested", "g"]).fit(rows, "y", 1 / rows.b)
    assert weighted.terms_ == ["hit"]
    x = np.random.default_rng(0).normal(size=(20, 3))
    model = dl.LinearRegression(exclude="x1").fit(x, x[:, 2])
    assert_allclose(model.predict(x), x[:, 2])


def test_exclude_is_never_ignored():
    with pytest.raises(DataError, match="Did you mean 'twin'"):
        dl.LinearRegression(exclude="twins").fit(table(), "y")
    with pytest.raises(OptionError, match="either `features` or `exclude`"):
        dl.LinearRegression(features=["a"], exclude="b").fit(table(), "y")
    with pytest.raises(OptionError, match="dot"):
        linear("a", exclude="b").fit(table())


def test_a_reference_spelt_like_the_missing_level_keeps_its_own_row_count():
    rows = pd.DataFrame({"g": ["<missing>"] * 3 + ["a"] * 4 + [None] * 5, "y": np.arange(12.0)})
    model = dl.LinearRegression(formula="y ~ C(g, ref='<missing>')", missing="fill").fit(rows)
    assert list(model.terms_) == ["g[a]", "g[<missing>]"]
    counts = {"g['<missing>']": 3, "g[a]": 4, "g[<missing>]": 5}
    assert model.summary().level_rows.to_dict() == counts
    with pytest.raises(ValueError, match="both be named"):
        dl.LinearRegression(formula="y ~ g", missing="fill").fit(rows)
