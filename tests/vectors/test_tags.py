"""Lists of text, each of whose values is a 0/1 term."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import MultiLabelBinarizer

import dlinear as dl
from dlinear.errors import DataError, OptionError, PredictionWarning
from tests.tables import estimates
from tests.vectors.tables import fitted, written


def tagged(n_rows, n_tags, seed=0):
    """Tags may repeat within a row, and later rows have some that the first lack."""
    random = np.random.default_rng(seed)
    shares, effects = 1 / np.arange(1, n_tags + 1), random.standard_normal(n_tags)
    drawn = random.choice(n_tags, (n_rows, 4), p=shares / shares.sum())
    codes = [row[:n] for row, n in zip(drawn, random.integers(5, size=n_rows), strict=True)]
    codes[: n_rows // 3] = [own[own != 1] for own in codes[: n_rows // 3]]
    y = np.array([effects[np.unique(own)].sum() for own in codes]) + random.logistic(size=n_rows)
    tags = [[f"t{k:05}" for k in own] for own in codes]
    return pd.DataFrame({"tags": tags, "x": random.standard_normal(n_rows), "y": y, "label": y > 0})


ROWS = tagged(2400, 8)


@pytest.mark.parametrize(("target", "peer"), [("y", sm.OLS), ("label", sm.Logit)])
def test_they_are_their_indicators(target, peer, streaming, tmp_path):
    folder = written(pa.table(ROWS), tmp_path / "rows")
    fitted(target, "tags + x", folder).save(tmp_path / "model.json")
    model = dl.load(tmp_path / "model.json")
    X = np.column_stack([np.ones(2400), MultiLabelBinarizer().fit_transform(ROWS.tags), ROWS.x])
    wanted = peer(ROWS[target].astype(float), X).fit(**{"disp": 0} if target == "label" else {})
    assert model.terms_[:2] == ["tags[t00000]", "tags[t00001]"]
    assert_allclose(model.summary().table.iloc[:, :2].T, [wanted.params, wanted.bse], rtol=1e-6)
    assert model.summary().level_rows.tolist() == X[:, 1:-1].sum(axis=0).tolist()
    assert_allclose(model.explain(folder).compute().sum(axis=1), X @ wanted.params, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("n_tags", [50, 30_000])
def test_a_ridge_does_not_scale_them(n_tags, streaming, tmp_path):
    rows = tagged(9000, n_tags)
    model = fitted("label", "tags", written(pa.table(rows), tmp_path / "rows"), alpha=1e-3)
    X = MultiLabelBinarizer(sparse_output=True).fit_transform(rows.tags)
    peer = LogisticRegression(C=1 / 9, solver="newton-cg", tol=1e-12).fit(X, rows.label)
    assert model.model_.fit.solver == ("newton" if n_tags == 50 else "lbfgs")
    assert_allclose(model.coef_, peer.coef_, atol=1e-6)


@pytest.mark.parametrize("limit", ["min_count=400", "max_levels=3"])
def test_rare_ones_are_pooled(limit, streaming, tmp_path):
    counts = ROWS.tags.map(set).explode().value_counts()
    kept = counts.index[counts >= 400] if "count" in limit else counts.index[:3]
    pooled = ROWS.assign(tags=[[t if t in kept else "z" for t in own] for own in ROWS.tags])
    model = fitted("y", f"C(tags, {limit})", written(pa.table(ROWS), tmp_path / "rows"))
    assert 1 < len(kept) < 8
    assert model.terms_[-1] == "tags[<other>]"
    assert_allclose(estimates(model), estimates(fitted("y", "tags", pooled)))
    new = model.predict_one({"tags": ["new", "newer"]})["prediction"]
    assert new == pytest.approx(model.intercept_ + model.coef_[-1])


def test_lists_of_numbers_can_be_declared_tags():
    rows = ROWS.assign(tags=[[int(t[1:]) for t in own] for own in ROWS.tags])
    wanted = estimates(fitted("y", "tags", ROWS))
    assert_allclose(estimates(fitted("y", "C(tags)", rows)), wanted)
    model = dl.LinearRegression(features=["tags"], categorical=["tags"]).fit(rows, "y")
    assert_allclose(estimates(model), wanted)


def test_an_unseen_tag_follows_unseen():
    new = pd.DataFrame({"tags": [["t00000"], ["t00000", "new"], [" t00000", None], []]})
    for options in ({"alpha": 0.1}, {"unseen": "reference"}):
        model = fitted("y", "tags", ROWS, **options)
        with pytest.warns(PredictionWarning, match="not met in training"):
            found = model.predict(new)
        assert_allclose(found, model.intercept_ + model.coef_[0] * np.array([1, 1, 1, 0]))
    with pytest.warns(PredictionWarning):
        assert np.isnan(model.set_params(unseen="auto").predict(new)).tolist() == [0, 1, 0, 0]
    with pytest.raises(DataError, match="holds 'new'"):
        model.set_params(unseen="error").predict(new)
    assert model.drift(new, ROWS)["unseen"]["tags"] == 0.25
    assert model.predict_one({"tags": []})["prediction"] == model.intercept_


@pytest.mark.parametrize("terms", ["tags", "C(tags, max_levels=8)", "C(tags, min_count=200)"])
def test_a_null_list_is_missing_and_an_empty_one_is_not(terms):
    rows = ROWS.assign(tags=ROWS.tags.where(ROWS.index % 4 > 0, None))
    with pytest.raises(DataError, match="has missing values"):
        fitted("y", terms, rows)
    dropped = fitted("y", terms, rows, missing="drop")
    assert_allclose(estimates(dropped), estimates(fitted("y", terms, rows.dropna())))
    named = rows.assign(tags=[["z"] if own is None else own for own in rows.tags])
    filled = fitted("y", terms, rows, missing="fill")
    assert "tags[<missing>]" in filled.terms_
    assert_allclose(filled.predict(rows), fitted("y", terms, named).predict(named))


@pytest.mark.slow
def test_folds_a_profile_and_a_report(streaming, tmp_path):
    rows = tagged(3000, 60)[["tags", "x", "label"]]
    formula = dl.profile(rows, "label").formula
    assert formula.startswith("label ~ C(tags, min_count=")
    for each in (formula, "label ~ tags"):
        model = dl.LogisticRegression(formula=each, alpha=1e-3)
        assert dl.cross_validate(model, rows).metrics["roc_auc"].item() > 0.65
    model.fit(rows).evaluate(rows).save_report(tmp_path / "report.html")
    assert "t00000" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("tags:x", "on its own"),
        ("(1 | tags)", "on its own"),
        ("C(tags, ref='t00000')", "no reference"),
        ("tags | label", "absorbed effects"),
    ],
)
def test_refusals(terms, message):
    with pytest.raises(OptionError, match=message):
        fitted("y", terms, ROWS)


@pytest.mark.parametrize("formula", ["y ~ t", "y ~ C(t, min_count=2)"])
def test_text_is_no_list_of_tags(formula):
    rows = pa.table({"t": [["red"], [], ["red"], ["rare"]], "y": [1, 0, 1, 2]})
    with pytest.raises(DataError, match="in training it held lists of tags"):
        dl.LinearRegression(formula=formula).fit(rows).predict_one({"t": "red"})


def test_lists_of_ids_in_files_may_have_any_length(tmp_path):
    rows = pa.table({"ids": [[1], [1, 2], [], [2]], "y": [3, 8, 0, 5]})
    model = dl.LinearRegression(formula="y ~ C(ids)").fit(written(rows, tmp_path / "rows", 1))
    assert_allclose(model.coef_, [3, 5])


def test_lists_that_are_all_empty_are_refused():
    rows = pa.table({"t": pa.array([[], []], pa.list_(pa.string())), "y": [1, 2]})
    with pytest.raises(DataError, match="Every list in column 't' is empty"):
        dl.LinearRegression().fit(rows, "y")
